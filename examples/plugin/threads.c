/* A whole backend: one device, whose streams are threads and whose memory is the host's.
 *
 * It fills in the required slots and stream_launch. The core does the rest: queries, timeouts, ordered copies, pooling
 * and recovery. Open it by its path:  weir info ./libweir_threads.so */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <weir/backend.h>

/* With one device and no priorities, many parameters have no use here. */
#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters) */

typedef struct {
    bool fired;
} event_t;

/* One of the three pointers is set. */
typedef struct task {
    struct task *next;
    weir_backend_call_t *call;
    event_t *record;
    event_t *wait;
} task_t;

typedef struct {
    pthread_t thread;
    task_t *head; /* stays in the list while it runs */
    task_t *tail;
    bool ending;
} stream_t;

/* Guard every stream and event. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;

/* The backend has no state of its own, so `self` is the host. */
static weir_status_t fail(void *self, weir_status_t status, const char *why) {
    return ((const weir_backend_host_t *)self)->fail(status, 0, "%s", why);
}

/* ---- The device ---- */

static void run_task(const task_t *task) {
    while (task->wait != NULL && !task->wait->fired) pthread_cond_wait(&changed, &lock);
    if (task->record != NULL) task->record->fired = true;
    if (task->call == NULL) return;
    pthread_mutex_unlock(&lock);
    (void)task->call->run(task->call); /* the core sees a failure itself, and skips the calls behind it */
    pthread_mutex_lock(&lock);
}

static void *run_stream(void *arg) {
    stream_t *stream = arg;
    pthread_mutex_lock(&lock);
    while (!stream->ending) {
        task_t *task = stream->head;
        if (task == NULL) {
            pthread_cond_wait(&changed, &lock);
            continue;
        }
        run_task(task);
        stream->head = task->next;
        free(task);
        pthread_cond_broadcast(&changed);
    }
    pthread_mutex_unlock(&lock);
    return NULL;
}

static weir_status_t enqueue(void *self, const weir_backend_stream_t *stream, task_t task) {
    stream_t *native = stream->native; /* not `state`, which an imported stream lacks */
    if (native == NULL) return fail(self, WEIR_ERROR_INVALID_ARGUMENT, "this device has no default stream");
    task_t *queued = malloc(sizeof *queued);
    if (queued == NULL) return fail(self, WEIR_ERROR_OUT_OF_MEMORY, "no memory for a task");
    *queued = task;
    pthread_mutex_lock(&lock);
    if (task.record != NULL) task.record->fired = false;
    *(native->head != NULL ? &native->tail->next : &native->head) = queued;
    native->tail = queued;
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&lock);
    return WEIR_OK;
}

/* ---- The slots ---- */

static weir_status_t open_backend(const weir_backend_host_t *host, weir_backend_t *table,
                                  weir_backend_instance_t *out) {
    out->self = (void *)host;
    out->device_count = 1;
    memcpy(out->version, "1.0", sizeof "1.0");
    return WEIR_OK;
}

static void close_backend(void *self) {
}

static weir_status_t device_describe(void *self, int device, weir_backend_device_t *out) {
    memcpy(out->name, "host threads", sizeof "host threads");
    out->capabilities = WEIR_CAP_ASYNC_HOST_FN;
    return WEIR_OK;
}

static weir_status_t device_bind(void *self, int device, void **out_saved) {
    return WEIR_OK;
}

static void device_restore(void *self, void *saved) {
}

static weir_status_t translate(void *self, int device, const weir_backend_stream_t *stream, int code) {
    return ((const weir_backend_host_t *)self)->fail(WEIR_ERROR_BACKEND, code, "this device has no codes of its own");
}

static weir_status_t stream_create(void *self, int device, weir_priority_t priority,
                                   const weir_backend_options_t *options, weir_backend_stream_t *out) {
    stream_t *stream = calloc(1, sizeof *stream);
    if (stream == NULL || pthread_create(&stream->thread, NULL, run_stream, stream) != 0) {
        free(stream);
        return fail(self, WEIR_ERROR_EXHAUSTED, "cannot start the stream's thread");
    }
    out->native = stream;
    return WEIR_OK;
}

static weir_status_t stream_destroy(void *self, int device, const weir_backend_stream_t *stream) {
    stream_t *native = stream->native;
    pthread_mutex_lock(&lock);
    native->ending = true;
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&lock);
    (void)pthread_join(native->thread, NULL);
    free(native);
    return WEIR_OK;
}

static weir_status_t stream_synchronize(void *self, int device, const weir_backend_stream_t *stream) {
    const stream_t *native = stream->native;
    pthread_mutex_lock(&lock);
    while (native != NULL && native->head != NULL) pthread_cond_wait(&changed, &lock);
    pthread_mutex_unlock(&lock);
    return WEIR_OK;
}

static weir_status_t stream_wait_event(void *self, int device, const weir_backend_stream_t *stream, void *event) {
    return enqueue(self, stream, (task_t){.wait = event});
}

static weir_status_t stream_launch(void *self, int device, const weir_backend_stream_t *stream,
                                   weir_backend_call_t *call) {
    return enqueue(self, stream, (task_t){.call = call});
}

/* A flag is enough: the core records an event again, or destroys it, only once nothing waits for it. */
static weir_status_t event_create(void *self, int device, uint32_t flags, void **out) {
    *out = calloc(1, sizeof(event_t));
    return *out != NULL ? WEIR_OK : fail(self, WEIR_ERROR_OUT_OF_MEMORY, "no memory for an event");
}

static weir_status_t event_destroy(void *self, int device, void *event) {
    free(event);
    return WEIR_OK;
}

static weir_status_t event_record(void *self, int device, const weir_backend_stream_t *stream, void *event) {
    return enqueue(self, stream, (task_t){.record = event});
}

static weir_status_t event_synchronize(void *self, int device, const weir_backend_stream_t *stream, void *event) {
    pthread_mutex_lock(&lock);
    run_task(&(task_t){.wait = event});
    pthread_mutex_unlock(&lock);
    return WEIR_OK;
}

static weir_status_t memory_alloc(void *self, int device, weir_memory_t kind, size_t size, void **out) {
    bool made = size < (size_t)1 << 40 && posix_memalign(out, 64, size) == 0;
    return made ? WEIR_OK : fail(self, WEIR_ERROR_OUT_OF_MEMORY, "the host has no such block");
}

static weir_status_t memory_free(void *self, int device, weir_memory_t kind, void *pointer) {
    free(pointer);
    return WEIR_OK;
}

static weir_status_t copy_now(void *self, int device, const weir_backend_copy_t *copy) {
    memcpy(copy->dst, copy->src, copy->size);
    return WEIR_OK;
}

const weir_backend_t *weir_backend_entry(const weir_backend_host_t *host) {
    static const weir_backend_t table = {
        .struct_size = sizeof table,
        .name = "threads",
        .open = open_backend,
        .close = close_backend,
        .device_describe = device_describe,
        .device_bind = device_bind,
        .device_restore = device_restore,
        .translate = translate,
        .stream_create = stream_create,
        .stream_destroy = stream_destroy,
        .stream_synchronize = stream_synchronize,
        .stream_wait_event = stream_wait_event,
        .event_create = event_create,
        .event_destroy = event_destroy,
        .event_record = event_record,
        .event_synchronize = event_synchronize,
        .memory_alloc = memory_alloc,
        .memory_free = memory_free,
        .copy = copy_now,
        .stream_launch = stream_launch,
    };
    return &table;
}

/* NOLINTEND(misc-unused-parameters) */
