/* From A2 on, and on the 310B, a failed task halts its stream until the host has collected the report, and the callback
 * comes first. But for a task in a graph it names the graph's own stream, and not the one that launched it.
 *
 * aclrtSetExceptionInfoCallback has one place, which is the host program's. The ways used here add to a list. */
#include "backends/acl/failures.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "backends/acl/errors.h"
#include "base/error.h"

enum { MOST_UNCLEARED = 64, UNKNOWN_ID = -1 };

typedef struct {
    int device;
    int32_t id; /* of the stream that the task was on */
    int code;   /* 0 if there is none */
} failure_t;

/* The first guards what follows it, and each stream's `listener`. The second guards the registration, and is taken
 * before it. libuv's mutex has no static initialiser. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static weir__acl_api_t api; /* of the last session to register */
static weir__link_t streams = {&streams, &streams};
static failure_t uncleared[MOST_UNCLEARED];
static size_t next_uncleared;

static pthread_mutex_t registration = PTHREAD_MUTEX_INITIALIZER;
static size_t sessions;

static _Atomic uint64_t failure_counts[WEIR__ACL_MOST_DEVICES]; /* raised after the streams have been told */

#define STREAM_AT(at) WEIR__CONTAINER(at, weir__acl_stream_t, listener.link)

uint64_t weir__acl_failure_count(const weir__acl_device_t *device) {
    return atomic_load(&failure_counts[device->index]);
}

void weir__acl_count_failure(const weir__acl_device_t *device) {
    atomic_fetch_add(&failure_counts[device->index], 1);
}

/* ---- Whose failure it is ---- */

static void condemn_locked(weir__acl_stream_t *stream, const char *what, int code) {
    if (atomic_load(&stream->failed_at) != 0) return;
    stream->failure = what;
    stream->failure_code = code;
    atomic_store(&stream->failed_at, uv_hrtime());
}

void weir__acl_condemn(weir__acl_stream_t *stream, const char *what, int code) {
    (void)pthread_mutex_lock(&lock);
    condemn_locked(stream, what, code);
    (void)pthread_mutex_unlock(&lock);
}

static bool has_id(const weir__acl_stream_t *stream, int device, int32_t id) {
    return stream->device->index == device && stream->listener.id == id && !stream->listener.gone;
}

/* Whether a graph that has a stream of that id may still run there. */
static bool has_launched(const weir__acl_stream_t *stream, int32_t id) {
    for (size_t i = 0; i < stream->listener.launch_count; i++) {
        const weir__acl_launch_t *launch = &stream->listener.launches[i];
        if (launch->id == id && launch->number > atomic_load(&stream->fired)) return true;
    }
    return false;
}

/* The stream that is at fault has halted at its task, so one that is empty cannot be it. */
static bool is_innocent(const weir__acl_stream_t *stream) {
    const weir__acl_session_t *session = stream->device->session;
    int state = WEIR__ACL_STREAM_COMPLETE;
    if (stream->stops || stream->listener.gone) return true;
    if (!session->halts_at_faults || (stream->imported && !session->hears_of_destroys)) return false;
    return api.aclrtStreamQuery(stream->native, &state) == 0 && state == WEIR__ACL_STREAM_COMPLETE;
}

/* Where streams halt, a graph's failure has a code of its own (a model failed, or its AI CPU task did). */
static bool may_be_a_graphs(const weir__acl_stream_t *stream, const failure_t *failure) {
    if (stream->device->index != failure->device) return false;
    return !stream->device->session->halts_at_faults || failure->code == 507011 || failure->code == 507017 ||
           failure->code == 507018;
}

static bool blame_locked(const failure_t *failure) {
    bool found = false;
    WEIR__EACH_LINK (link, &streams) {
        weir__acl_stream_t *stream = STREAM_AT(link);
        bool ran_it = has_id(stream, failure->device, failure->id);
        if (!ran_it && (!may_be_a_graphs(stream, failure) || !has_launched(stream, failure->id) || is_innocent(stream)))
            continue;
        condemn_locked(stream, ran_it ? "a task failed" : "a task in a graph failed", failure->code);
        found = true;
    }
    return found;
}

/* Only a synchronize could tell, and that would take an import's error from its owner. */
static void suspect_all_locked(const failure_t *failure) {
    WEIR__EACH_LINK (link, &streams) {
        weir__acl_stream_t *stream = STREAM_AT(link);
        if (!may_be_a_graphs(stream, failure) || is_innocent(stream)) continue;
        if (stream->imported || has_launched(stream, UNKNOWN_ID)) {
            condemn_locked(stream, "a task failed that may be part of a graph on this stream", failure->code);
        } else {
            atomic_fetch_add(&stream->doubts, 1);
        }
    }
}

static void note_failure(void *report) {
    (void)pthread_mutex_lock(&lock);
    failure_t failure = {(int)api.aclrtGetDeviceIdFromExceptionInfo(report),
                         (int32_t)api.aclrtGetStreamIdFromExceptionInfo(report),
                         (int)api.aclrtGetErrorCodeFromExceptionInfo(report)};
    /* A report without a stream is of the device's memory or its link, and shows in the next call. */
    if (failure.id >= 0 && (unsigned)failure.device < WEIR__ACL_MOST_DEVICES && !weir__acl_is_notice(failure.code)) {
        if (!blame_locked(&failure)) suspect_all_locked(&failure);
        uncleared[next_uncleared++ % MOST_UNCLEARED] = failure;
        atomic_fetch_add(&failure_counts[failure.device], 1);
    }
    (void)pthread_mutex_unlock(&lock);
}

/* ---- Ids, which the driver uses again ---- */

static void forget_locked(int device, int32_t id) {
    for (failure_t *failure = uncleared; failure < uncleared + MOST_UNCLEARED; failure++) {
        if (failure->device == device && (id == UNKNOWN_ID || failure->id == id)) failure->code = 0;
    }
}

void weir__acl_forget_failures(const weir__acl_device_t *device) {
    (void)pthread_mutex_lock(&lock);
    forget_locked(device->index, UNKNOWN_ID);
    (void)pthread_mutex_unlock(&lock);
}

static void note_life(void *native, bool created) {
    int32_t device = 0;
    int32_t id = 0;
    if (created) return;
    (void)pthread_mutex_lock(&lock);
    WEIR__EACH_LINK (link, &streams) {
        weir__acl_stream_t *stream = STREAM_AT(link);
        if (stream->native == native) atomic_store(&stream->released, stream->listener.gone = true);
    }
    if (next_uncleared > 0 && api.aclrtGetDevice(&device) == 0 && api.aclrtStreamGetId(native, &id) == 0)
        forget_locked(device, id);
    (void)pthread_mutex_unlock(&lock);
}

/* ---- Device aborts ---- */

/* `changes` is raised before an abort, so that whoever sees a stream that it emptied sees the count too, and again
 * after it, for the streams made meanwhile. It is odd during one of Weir's. */
static struct {
    _Atomic uint64_t changes;
    _Atomic uint64_t successes;
} device_aborts[WEIR__ACL_MOST_DEVICES];

weir__acl_aborts_t weir__acl_device_aborts(int device) {
    return (weir__acl_aborts_t){atomic_load(&device_aborts[device].changes),
                                atomic_load(&device_aborts[device].successes)};
}

void weir__acl_begin_device_abort(const weir__acl_device_t *device) {
    atomic_fetch_add(&device_aborts[device->index].changes, 1);
}

void weir__acl_end_device_abort(const weir__acl_device_t *device, bool succeeded) {
    atomic_fetch_add(&device_aborts[device->index].changes, 1);
    if (succeeded) atomic_fetch_add(&device_aborts[device->index].successes, 1);
}

/* Anybody's abort calls this before it drops work, and again after. Neither call says that it will succeed. */
static int32_t note_device_abort(uint32_t device, int stage, uint32_t milliseconds, void *arg) {
    (void)stage;
    (void)milliseconds;
    (void)arg;
    if (device < WEIR__ACL_MOST_DEVICES) atomic_fetch_add(&device_aborts[device].changes, 2);
    return 0;
}

/* ---- Registration ---- */

/* The name must differ between copies of Weir. */
static void name_module(char out[32]) {
    (void)snprintf(out, 32, "weir-%p", (void *)&streams);
}

/* CANN 9.2's function is a wrapper around the older one. */
static bool hear_failures(const weir__acl_api_t *driver, bool on) {
    if (driver->aclrtExceptionInfoCallbackRegister != NULL && driver->aclrtExceptionInfoCallbackUnregister != NULL) {
        return (on ? driver->aclrtExceptionInfoCallbackRegister
                   : driver->aclrtExceptionInfoCallbackUnregister)(note_failure) == 0;
    }
    char name[32];
    name_module(name);
    return driver->rtRegTaskFailCallbackByModule != NULL &&
           driver->rtRegTaskFailCallbackByModule(name, on ? note_failure : NULL) == 0;
}

static bool hear_destroys(const weir__acl_api_t *driver, bool on) {
    char name[32];
    name_module(name);
    return driver->rtRegStreamStateCallback != NULL &&
           driver->rtRegStreamStateCallback(name, on ? note_life : NULL) == 0;
}

static void hear_device_aborts(const weir__acl_api_t *driver, bool on) {
    char name[32];
    name_module(name);
    if (driver->rtSetTaskAbortCallBack != NULL)
        (void)driver->rtSetTaskAbortCallBack(name, on ? note_device_abort : NULL, NULL);
}

void weir__acl_listen(weir__acl_session_t *session) {
    weir__acl_api_t *driver = &session->api;
    if (driver->aclrtStreamGetId == NULL) driver->aclrtStreamGetId = driver->rtGetStreamId;
    if (driver->aclrtStreamGetId == NULL || driver->aclrtGetDeviceIdFromExceptionInfo == NULL ||
        driver->aclrtGetStreamIdFromExceptionInfo == NULL || driver->aclrtGetErrorCodeFromExceptionInfo == NULL)
        return;
    (void)pthread_mutex_lock(&registration);
    (void)pthread_mutex_lock(&lock);
    api = *driver;
    if (sessions == 0) memset(uncleared, 0, sizeof uncleared); /* destroys have gone unheard */
    (void)pthread_mutex_unlock(&lock);
    session->hears_of_failures = hear_failures(driver, true);
    session->hears_of_destroys = session->hears_of_failures && hear_destroys(driver, true);
    if (session->hears_of_failures && sessions++ == 0) hear_device_aborts(driver, true);
    (void)pthread_mutex_unlock(&registration);
}

void weir__acl_stop_listening(const weir__acl_session_t *session) {
    if (!session->hears_of_failures) return;
    (void)pthread_mutex_lock(&registration);
    if (--sessions == 0) {
        (void)hear_failures(&session->api, false);
        (void)hear_destroys(&session->api, false);
        hear_device_aborts(&session->api, false);
    }
    (void)pthread_mutex_unlock(&registration);
}

/* ---- Streams ---- */

static void inherit_locked(weir__acl_stream_t *stream) {
    for (const failure_t *failure = uncleared; failure < uncleared + MOST_UNCLEARED; failure++) {
        if (failure->code != 0 && has_id(stream, failure->device, failure->id))
            condemn_locked(stream, "a task had failed before the import, and no recovery has followed", failure->code);
    }
}

weir_status_t weir__acl_listen_to(weir__acl_stream_t *stream, bool forget) {
    weir__acl_session_t *session = stream->device->session;
    if (!session->hears_of_failures) return WEIR_OK;
    weir_status_t status = WEIR__ACL(session, aclrtStreamGetId, stream->native, &stream->listener.id);
    if (status != WEIR_OK) return status;
    (void)pthread_mutex_lock(&lock);
    stream->listener.listening = true;
    weir__list_append(&streams, &stream->listener.link);
    if (forget) forget_locked(stream->device->index, stream->listener.id);
    if (stream->imported && session->hears_of_destroys) inherit_locked(stream);
    (void)pthread_mutex_unlock(&lock);
    return WEIR_OK;
}

weir_status_t weir__acl_listen_again(weir__acl_stream_t *import) {
    int32_t id = 0;
    weir_status_t status = WEIR__ACL(import->device->session, aclrtStreamGetId, import->native, &id);
    if (status != WEIR_OK) return status;
    (void)pthread_mutex_lock(&lock);
    import->listener.id = id;
    import->listener.gone = false;
    if (import->device->session->hears_of_destroys) inherit_locked(import);
    atomic_store(&import->released, false);
    (void)pthread_mutex_unlock(&lock);
    return WEIR_OK;
}

void weir__acl_stop_listening_to(weir__acl_stream_t *stream) {
    (void)pthread_mutex_lock(&lock);
    if (stream->listener.listening) weir__list_remove(&stream->listener.link);
    (void)pthread_mutex_unlock(&lock);
    free(stream->listener.launches);
}

/* Launches end in order. Those that have are dropped only when room runs out, so that each is moved once or so. */
static bool make_room_locked(weir__acl_stream_t *stream, size_t wanted) {
    weir__acl_launch_t *launches = stream->listener.launches;
    size_t count = stream->listener.launch_count;
    size_t ended = 0;
    if (count + wanted <= stream->listener.launch_capacity) return true;
    while (ended < count && launches[ended].number <= atomic_load(&stream->fired)) ended++;
    if (ended > 0) memmove(launches, launches + ended, (count - ended) * sizeof *launches);
    stream->listener.launch_count = count - ended;
    size_t capacity = 2 * (count - ended + wanted);
    if (capacity <= stream->listener.launch_capacity) return true;
    if ((launches = realloc(launches, capacity * sizeof *launches)) == NULL) return false;
    stream->listener.launches = launches;
    stream->listener.launch_capacity = capacity;
    return true;
}

weir_status_t weir__acl_note_launch(weir__acl_stream_t *stream, const int32_t *ids, size_t count) {
    static const int32_t unknown = UNKNOWN_ID;
    if (count == 0) ids = &unknown;
    if (count == 0) count = 1;
    (void)pthread_mutex_lock(&lock);
    bool fits = make_room_locked(stream, count);
    for (size_t i = 0; fits && i < count; i++) {
        stream->listener.launches[stream->listener.launch_count++] =
            (weir__acl_launch_t){ids[i], atomic_load(&stream->records) + 1};
    }
    (void)pthread_mutex_unlock(&lock);
    return fits ? WEIR_OK : WEIR__NO_MEMORY("a graph's launch");
}

static void note_abort(weir__acl_stream_t *stream, bool succeeded) {
    atomic_store(&stream->aborted, true);
    if (succeeded) atomic_fetch_add(&stream->aborts, 1);
}

void weir__acl_note_abort(weir__acl_stream_t *stream, bool succeeded) {
    (void)pthread_mutex_lock(&lock);
    note_abort(stream, succeeded);
    WEIR__EACH_LINK (link, &streams) {
        if (STREAM_AT(link) != stream && has_id(STREAM_AT(link), stream->device->index, stream->listener.id))
            note_abort(STREAM_AT(link), succeeded);
    }
    if (succeeded) forget_locked(stream->device->index, stream->listener.id);
    (void)pthread_mutex_unlock(&lock);
}
