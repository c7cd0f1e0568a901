/* Each tile is rearranged into a buffer that stays in the first-level cache, and leaves that in long runs. */
#include "tensor/tiles.h"

#include <stdint.h>
#include <string.h>

#include "base/cache.h"

enum { TILE_BYTES = 16384, PIECE_BYTES = 512 };

/* A block is C0 channels. */
enum { BATCH, ROW, BLOCK, POSITION, AXES };

typedef struct {
    size_t start[AXES];
    size_t count[AXES]; /* padding included */
    size_t rows;        /* these two without it */
    size_t channels;
} tile_t;

/* A tile in memory, as outer * inner runs of bytes. */
typedef struct {
    char *first;
    size_t outer;
    size_t outer_stride;
    size_t inner;
    size_t inner_stride;
    size_t size;
} runs_t;

static const runs_t no_runs = {.inner_stride = 1};

typedef struct {
    weir__blocking_t shape;
    const weir__kernels_t *kernels;
    bool streaming;
    char *plain;
    char *storage;
    size_t cell; /* the bytes of C0 elements */
    size_t extent[AXES];
    size_t step[AXES];
} job_t;

static size_t smaller(size_t a, size_t b) {
    return a < b ? a : b;
}

static job_t plan(const weir__blocking_t *shape, const weir__kernels_t *kernels, bool streaming) {
    job_t job = {*shape, kernels, streaming && kernels->stream != NULL, .cell = shape->c0 * shape->element_size};
    job.extent[BATCH] = shape->batches;
    job.extent[ROW] = shape->stored_rows;
    job.extent[BLOCK] = (shape->channels + shape->c0 - 1) / shape->c0;
    job.extent[POSITION] = shape->positions;

    size_t cells = TILE_BYTES / job.cell;
    job.step[BATCH] = 1;
    job.step[ROW] = smaller(shape->stored_rows, WEIR__FRACTAL_ROWS);
    job.step[POSITION] = smaller(shape->positions, cells / job.step[ROW]);
    job.step[BLOCK] = cells / job.step[ROW] / job.step[POSITION];
    /* A power of two makes it likely that runs end with a cache line. */
    while ((job.step[BLOCK] & (job.step[BLOCK] - 1)) != 0) job.step[BLOCK] &= job.step[BLOCK] - 1;
    return job;
}

static void measure(const job_t *job, tile_t *tile) {
    for (int axis = 0; axis < AXES; axis++)
        tile->count[axis] = smaller(job->step[axis], job->extent[axis] - tile->start[axis]);
    tile->rows = smaller(tile->count[ROW], job->shape.rows - tile->start[ROW]);
    tile->channels =
        smaller(tile->count[BLOCK] * job->shape.c0, job->shape.channels - tile->start[BLOCK] * job->shape.c0);
}

static bool advance(const job_t *job, tile_t *tile) {
    for (int axis = AXES - 1; axis >= 0; axis--) {
        tile->start[axis] += job->step[axis];
        if (tile->start[axis] < job->extent[axis]) {
            measure(job, tile);
            return true;
        }
        tile->start[axis] = 0;
    }
    return false;
}

/* By row and channel. */
static runs_t plain_runs(const job_t *job, const tile_t *tile) {
    const weir__blocking_t *shape = &job->shape;
    size_t channel_size = shape->positions * shape->element_size;
    size_t row = tile->start[BATCH] * shape->rows + tile->start[ROW];
    size_t channel = row * shape->channels + tile->start[BLOCK] * shape->c0;
    return (runs_t){job->plain + channel * channel_size + tile->start[POSITION] * shape->element_size,
                    tile->rows,
                    shape->channels * channel_size,
                    tile->channels,
                    channel_size,
                    tile->count[POSITION] * shape->element_size};
}

/* By block and position. */
static runs_t storage_runs(const job_t *job, const tile_t *tile) {
    size_t position_size = job->shape.stored_rows * job->cell;
    size_t block = tile->start[BATCH] * job->extent[BLOCK] + tile->start[BLOCK];
    size_t position = block * job->shape.positions + tile->start[POSITION];
    return (runs_t){job->storage + position * position_size + tile->start[ROW] * job->cell,
                    tile->count[BLOCK],
                    job->shape.positions * position_size,
                    tile->count[POSITION],
                    position_size,
                    tile->count[ROW] * job->cell};
}

static runs_t without_gaps(runs_t runs, char *buffer) {
    return (runs_t){buffer, runs.outer, runs.inner * runs.size, runs.inner, runs.size, runs.size};
}

static runs_t joined(runs_t runs) {
    if (runs.inner_stride != runs.size) return runs;
    size_t size = runs.inner * runs.size;
    if (runs.outer_stride == size) return (runs_t){runs.first, 1, 0, 1, 0, runs.outer * size};
    return (runs_t){runs.first, 1, 0, runs.outer, runs.outer_stride, size};
}

/* The place of a walk through runs. */
typedef struct {
    runs_t runs;
    size_t outer;
    size_t inner;
    size_t offset;
} walk_t;

/* The next piece, of at most `size` bytes; 0 at the end. */
static inline size_t take(walk_t *walk, size_t size, char **out) {
    const runs_t *runs = &walk->runs;
    if (walk->outer == runs->outer) return 0;
    *out = runs->first + walk->outer * runs->outer_stride + walk->inner * runs->inner_stride + walk->offset;
    /* Pieces end with a cache line, unless the run ends first. */
    size = smaller(size - (uintptr_t)*out % WEIR__CACHE_LINE, runs->size - walk->offset);
    if ((walk->offset += size) < runs->size) return size;
    walk->offset = 0;
    if (++walk->inner < runs->inner) return size;
    walk->inner = 0;
    walk->outer++;
    return size;
}

static inline bool prefetch_piece(walk_t *walk) {
    char *piece = NULL;
    size_t size = take(walk, PIECE_BYTES, &piece);
    for (size_t offset = 0; offset < size; offset += WEIR__CACHE_LINE) __builtin_prefetch(piece + offset);
    return size > 0;
}

/* Reading the next tile meanwhile keeps memory busy in both directions. */
static void write_out(const job_t *job, runs_t runs, const char *buffer, runs_t next) {
    walk_t writing = {.runs = joined(runs)};
    walk_t reading = {.runs = joined(next)};
    char *piece = NULL;
    for (size_t size; (size = take(&writing, PIECE_BYTES, &piece)) > 0; buffer += size) {
        (void)prefetch_piece(&reading);
        if (job->streaming) {
            job->kernels->stream(piece, buffer, size);
        } else {
            memcpy(piece, buffer, size);
        }
    }
    while (prefetch_piece(&reading)) {
    }
}

WEIR__SPECIALIZED void copy_sized(char *dst, size_t dst_stride, const char *src, size_t src_stride, size_t count,
                                  size_t size) {
    for (size_t i = 0; i < count; i++) memcpy(dst + i * dst_stride, src + i * src_stride, size);
}

static void copy_cells(char *dst, size_t dst_stride, const char *src, size_t src_stride, size_t count, size_t size) {
    if (size == 32) {
        copy_sized(dst, dst_stride, src, src_stride, count, 32);
    } else if (size == 64) {
        copy_sized(dst, dst_stride, src, src_stride, count, 64);
    } else {
        copy_sized(dst, dst_stride, src, src_stride, count, size);
    }
}

/* These two follow the order of their source. With one position, a row's channels are adjacent on both sides. */

static void pack_row(const job_t *job, const runs_t *storage, char *dst, const runs_t *plain, const char *src) {
    const weir__blocking_t *shape = &job->shape;
    size_t channel = 0;
    if (shape->positions == 1) {
        size_t whole = plain->inner / shape->c0;
        copy_cells(dst, storage->outer_stride, src, job->cell, whole, job->cell);
        channel = whole * shape->c0;
        dst += whole * storage->outer_stride;
    }
    for (; channel < plain->inner; channel += shape->c0, dst += storage->outer_stride) {
        weir__transposition_t matrix = {dst,
                                        src + channel * plain->inner_stride,
                                        storage->inner_stride,
                                        plain->inner_stride,
                                        smaller(shape->c0, plain->inner - channel),
                                        storage->inner};
        job->kernels->transpose(&matrix, shape->element_size);
    }
}

static void unpack_block(const job_t *job, const runs_t *plain, char *dst, const runs_t *storage, const char *src,
                         size_t channels) {
    if (job->shape.positions == 1) {
        copy_cells(dst, plain->outer_stride, src, job->cell, plain->outer, channels * job->shape.element_size);
        return;
    }
    for (size_t row = 0; row < plain->outer; row++) {
        weir__transposition_t matrix = {dst + row * plain->outer_stride, src + row * job->cell, plain->inner_stride,
                                        storage->inner_stride,           storage->inner,        channels};
        job->kernels->transpose(&matrix, job->shape.element_size);
    }
}

static void pack_tile(const job_t *job, const tile_t *tile, const tile_t *next, char *buffer) {
    runs_t plain = plain_runs(job, tile);
    runs_t storage = storage_runs(job, tile);
    runs_t packed = without_gaps(storage, buffer);
    bool padded = tile->rows < tile->count[ROW] || tile->channels % job->shape.c0 != 0;
    if (padded) memset(buffer, 0, packed.outer * packed.outer_stride);
    for (size_t row = 0; row < tile->rows; row++) {
        pack_row(job, &packed, buffer + row * job->cell, &plain, plain.first + row * plain.outer_stride);
    }
    write_out(job, storage, buffer, next != NULL ? plain_runs(job, next) : no_runs);
}

static void unpack_tile(const job_t *job, const tile_t *tile, const tile_t *next, char *buffer) {
    runs_t plain = plain_runs(job, tile);
    runs_t storage = storage_runs(job, tile);
    runs_t unpacked = without_gaps(plain, buffer);
    for (size_t block = 0, channel = 0; block < storage.outer; block++, channel += job->shape.c0) {
        unpack_block(job, &unpacked, buffer + channel * unpacked.inner_stride, &storage,
                     storage.first + block * storage.outer_stride, smaller(job->shape.c0, tile->channels - channel));
    }
    write_out(job, plain, buffer, next != NULL ? storage_runs(job, next) : no_runs);
}

static void convert(const job_t *job,
                    void (*convert_tile)(const job_t *job, const tile_t *tile, const tile_t *next, char *buffer)) {
    _Alignas(WEIR__CACHE_LINE) char buffer[TILE_BYTES];
    tile_t next = {0};
    measure(job, &next);
    for (bool more = true; more;) {
        tile_t tile = next;
        more = advance(job, &next);
        convert_tile(job, &tile, more ? &next : NULL, buffer);
    }
    if (job->streaming) job->kernels->end_streaming();
}

void weir__pack_blocks(const weir__blocking_t *blocking, const weir__kernels_t *kernels, bool streaming, void *storage,
                       const void *plain) {
    job_t job = plan(blocking, kernels, streaming);
    job.storage = storage;
    job.plain = (char *)plain;
    convert(&job, pack_tile);
}

void weir__unpack_blocks(const weir__blocking_t *blocking, const weir__kernels_t *kernels, bool streaming, void *plain,
                         const void *storage) {
    job_t job = plan(blocking, kernels, streaming);
    job.storage = (char *)storage;
    job.plain = plain;
    convert(&job, unpack_tile);
}
