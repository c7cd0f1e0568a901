/* Streams a file through the device in chunks, breaks a stream midway, recovers, and checks every byte.
 *
 * Each chunk is uploaded, copied on the device, downloaded and summed. Each stage has a leased stream, and events order
 * them, so several chunks are under way at once. A chunk keeps its buffers until it is known to be good, which bounds
 * the memory and lets lost chunks be done again without reading the file twice. */
#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>

#include "check.h"

enum { UPLOAD, COPY, DOWNLOAD, STAGES };
enum { IN_FLIGHT = 8, SMALLEST_CHUNK = 4096, LARGEST_CHUNK = 1 << 20, INJECTED_CODE = 507015 };

#define PATIENCE WEIR_MS(60000)
#define MIB (1024.0 * 1024.0)

typedef struct {
    uint64_t number;
    size_t size;
    uint64_t sum; /* of what came back */
    void *input;
    void *uploaded;
    void *copied;
    void *output;
    weir_event_t done[STAGES];
} chunk_t;

typedef struct {
    weir_device_t device;
    weir_stream_t streams[STAGES];
    chunk_t chunks[IN_FLIGHT];
    size_t chunk_size;
    uint64_t file_size; /* 0 if unknown */
    uint64_t break_at;  /* the chunk whose first try fails */
    bool broken;
    uint64_t started; /* chunks */
    uint64_t finished;
    uint64_t bytes;
    uint64_t file_sum;
    uint64_t device_sum;
} job_t;

static double now(void) {
    struct timespec time;
    (void)clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static uint64_t mix(uint64_t sum, uint64_t word) {
    sum = (sum ^ word) * UINT64_C(0x9E3779B97F4A7C15);
    return sum ^ sum >> 32;
}

static uint64_t checksum(const unsigned char *bytes, size_t size) {
    uint64_t sum = mix(1, size);
    size_t offset = 0;
    for (uint64_t word = 0; offset + sizeof word <= size; offset += sizeof word) {
        memcpy(&word, bytes + offset, sizeof word);
        sum = mix(sum, word);
    }
    for (; offset < size; offset++) sum = mix(sum, bytes[offset]);
    return sum;
}

static int sum_chunk(void *arg) {
    chunk_t *chunk = arg;
    chunk->sum = checksum(chunk->output, chunk->size);
    return 0;
}

static int break_stream(void *arg) {
    (void)arg;
    return INJECTED_CODE;
}

static void print_pool(const job_t *job, const char *when) {
    weir_pool_info_t pool = {.struct_size = sizeof pool};
    check(weir_pool_info(job->device, &pool));
    printf("pool      %u held, %u draining, %u idle, of %u (%s)\n", pool.held, pool.draining, pool.idle, pool.capacity,
           when);
}

/* A refusal for a fault needs no handling here: a faulted stream still records, and the last event tells. */
static void enqueued(weir_status_t status) {
    if (status != WEIR_ERROR_STREAM_FAULT) check(status);
}

static void start_chunk(job_t *job, chunk_t *chunk) {
    const weir_stream_t *streams = job->streams;
    enqueued(weir_stream_copy(streams[UPLOAD], chunk->uploaded, chunk->input, chunk->size, WEIR_COPY_TO_DEVICE));
    enqueued(weir_event_record(chunk->done[UPLOAD], streams[UPLOAD]));

    enqueued(weir_stream_wait_event(streams[COPY], chunk->done[UPLOAD]));
    if (!job->broken && chunk->number == job->break_at) {
        job->broken = true;
        weir_work_t work = {.struct_size = sizeof work, .name = "injected fault"};
        enqueued(weir_stream_launch(streams[COPY], break_stream, NULL, &work));
    }
    enqueued(weir_stream_copy(streams[COPY], chunk->copied, chunk->uploaded, chunk->size, WEIR_COPY_ON_DEVICE));
    enqueued(weir_event_record(chunk->done[COPY], streams[COPY]));

    enqueued(weir_stream_wait_event(streams[DOWNLOAD], chunk->done[COPY]));
    enqueued(weir_stream_copy(streams[DOWNLOAD], chunk->output, chunk->copied, chunk->size, WEIR_COPY_TO_HOST));
    enqueued(weir_stream_launch(streams[DOWNLOAD], sum_chunk, chunk, NULL));
    enqueued(weir_event_record(chunk->done[DOWNLOAD], streams[DOWNLOAD]));
}

/* Only after recovery has the device let go of the buffers. Streams that are healthy drain, and lose nothing. */
static void recover_and_redo(job_t *job) {
    weir_recover_options_t options = {.struct_size = sizeof options, .reason = "a chunk was lost"};
    for (int stage = 0; stage < STAGES; stage++) {
        weir_status_t health = describe(job->streams[stage]).health;
        check(weir_stream_recover(job->streams[stage], &options, PATIENCE));
        weir_stream_info_t info = describe(job->streams[stage]);
        printf("recovery  \"%s\" was %s, and is now at generation %" PRIu64 "\n", info.name,
               health == WEIR_OK ? "healthy" : "faulted", info.generation);
    }
    printf("redo      chunks %" PRIu64 " to %" PRIu64 "\n", job->finished, job->started - 1);
    for (uint64_t number = job->finished; number < job->started; number++)
        start_chunk(job, &job->chunks[number % IN_FLIGHT]);
}

static void finish_oldest_chunk(job_t *job) {
    const chunk_t *chunk = &job->chunks[job->finished % IN_FLIGHT];
    weir_status_t status = weir_event_synchronize(chunk->done[DOWNLOAD], PATIENCE);
    if (status == WEIR_ERROR_STREAM_FAULT) {
        printf("fault     at chunk %" PRIu64 ": %s\n", chunk->number, weir_last_error());
        recover_and_redo(job);
        status = weir_event_synchronize(chunk->done[DOWNLOAD], PATIENCE);
    }
    check(status);
    job->device_sum = mix(job->device_sum, chunk->sum);
    job->bytes += chunk->size;
    job->finished++;
}

/* An empty file makes one empty chunk, so that there is something to lose. */
static bool read_and_start_chunk(job_t *job, FILE *file) {
    chunk_t *chunk = &job->chunks[job->started % IN_FLIGHT];
    chunk->size = fread(chunk->input, 1, job->chunk_size, file);
    if (chunk->size == 0 && (job->started > 0 || ferror(file))) return false;
    chunk->number = job->started++;
    if (chunk->size < job->chunk_size && chunk->number < job->break_at) job->break_at = chunk->number;
    job->file_sum = mix(job->file_sum, checksum(chunk->input, chunk->size));
    start_chunk(job, chunk);
    return true;
}

static void print_progress(const job_t *job) {
    printf("progress  %.0f MiB", (double)job->bytes / MIB);
    if (job->file_size > 0) printf(" of %.0f", (double)job->file_size / MIB);
    printf("\n");
}

/* Returns the errno of a read that failed, or 0. */
static int stream_file(job_t *job, FILE *file) {
    double last_report = now();
    while (read_and_start_chunk(job, file)) {
        if (job->started - job->finished == IN_FLIGHT) finish_oldest_chunk(job);
        if (now() - last_report < 1) continue;
        print_progress(job);
        last_report = now();
    }
    int error = ferror(file) ? errno : 0;
    while (job->finished < job->started) finish_oldest_chunk(job);
    return error;
}

/* Small files get small chunks, so that they too have a middle. */
static void plan(job_t *job, const struct stat *about) {
    job->file_size = S_ISREG(about->st_mode) ? (uint64_t)about->st_size : 0;
    job->chunk_size = job->file_size > 0 ? SMALLEST_CHUNK : LARGEST_CHUNK;
    while (job->chunk_size < LARGEST_CHUNK && job->file_size / job->chunk_size > 32) job->chunk_size *= 2;
    job->break_at = job->file_size / job->chunk_size / 2;
}

static void prepare(job_t *job) {
    static const char *const names[STAGES] = {"upload", "copy", "download"};
    for (int stage = 0; stage < STAGES; stage++) job->streams[stage] = acquire_named(job->device, names[stage]);
    for (chunk_t *chunk = job->chunks; chunk < job->chunks + IN_FLIGHT; chunk++) {
        check(weir_memory_alloc(job->device, WEIR_MEMORY_PINNED_HOST, job->chunk_size, &chunk->input));
        check(weir_memory_alloc(job->device, WEIR_MEMORY_DEVICE, job->chunk_size, &chunk->uploaded));
        check(weir_memory_alloc(job->device, WEIR_MEMORY_DEVICE, job->chunk_size, &chunk->copied));
        check(weir_memory_alloc(job->device, WEIR_MEMORY_PINNED_HOST, job->chunk_size, &chunk->output));
        for (int stage = 0; stage < STAGES; stage++) check(weir_event_create(job->device, 0, &chunk->done[stage]));
    }
}

static void print_backend(weir_runtime_t runtime, weir_device_t device) {
    const char *backend = NULL;
    weir_device_info_t info = {.struct_size = sizeof info};
    check(weir_runtime_backend(runtime, &backend));
    check(weir_device_info(device, &info));
    printf("backend   %s, device %d (%s)\n", backend, info.index, info.name);
}

/* A file's name may hold bytes that a terminal would obey. */
static void print_path(FILE *out, const char *path) {
    for (const unsigned char *byte = (const unsigned char *)path; *byte != '\0'; byte++) {
        bool control = *byte < 0x20 || *byte == 0x7F || (byte[0] == 0xC2 && byte[1] >= 0x80 && byte[1] < 0xA0);
        (void)fprintf(out, control ? "\\x%02x" : "%c", *byte);
    }
}

static int fail_to_read(const char *path, int error) {
    (void)fputs("demo: cannot read ", stderr);
    print_path(stderr, path);
    (void)fprintf(stderr, ": %s\n", strerror(error));
    return EXIT_FAILURE;
}

static int run(const char *path, FILE *file) {
    struct stat about;
    if (fstat(fileno(file), &about) != 0) return fail_to_read(path, errno);
    if (S_ISDIR(about.st_mode)) return fail_to_read(path, EISDIR);

    weir_runtime_t runtime;
    job_t job = {.device = open_first_device(NULL, &runtime)};
    plan(&job, &about);
    prepare(&job);
    print_backend(runtime, job.device);
    printf("file      ");
    print_path(stdout, path);
    printf(", in chunks of %zu KiB\n", job.chunk_size / 1024);
    print_pool(&job, "at work");

    double start = now();
    int error = stream_file(&job, file);
    double seconds = now() - start;
    for (int stage = 0; stage < STAGES; stage++) check(weir_stream_release(job.streams[stage]));
    print_pool(&job, "released");
    check(weir_runtime_close(runtime, PATIENCE));
    if (error != 0) return fail_to_read(path, error);

    bool intact = job.device_sum == job.file_sum;
    printf("speed     %" PRIu64 " bytes in %.3f s, %.0f MiB/s\n", job.bytes, seconds,
           (double)job.bytes / MIB / seconds);
    printf("checksum  file %016" PRIx64 ", device %016" PRIx64 ": %s\n", job.file_sum, job.device_sum,
           intact ? "they match" : "THEY DIFFER");
    return intact ? EXIT_SUCCESS : EXIT_FAILURE;
}

int main(int argc, char **argv) {
    if (argc > 2) {
        (void)fputs("usage: demo [FILE]\n", stderr);
        return 2;
    }
    (void)setvbuf(stdout, NULL, _IOLBF, 0);
    const char *path = argc == 2 ? argv[1] : "/proc/self/exe";
    FILE *file = fopen(path, "rb");
    if (file == NULL) return fail_to_read(path, errno);
    int result = run(path, file);
    (void)fclose(file);
    return result;
}
