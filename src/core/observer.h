/* The one hook through which the core tells its observers what happens. While there are none it costs one branch. */
#ifndef WEIR_CORE_OBSERVER_H
#define WEIR_CORE_OBSERVER_H

#include "core/objects.h"

/* Unless it says otherwise, the core holds no lock. */
typedef enum {
    WEIR__NEWS_SUBMITTED,    /* stream, name, began, accesses */
    WEIR__NEWS_RECORDED,     /* stream, point */
    WEIR__NEWS_WAITED,       /* stream, began, and the point that it now waits for */
    WEIR__NEWS_HOST_WAITED,  /* name, began, status, and perhaps a stream */
    WEIR__NEWS_LEASED,       /* stream, name */
    WEIR__NEWS_LET_GO,       /* stream */
    WEIR__NEWS_POOL_CHANGED, /* device, under its lock and perhaps a stream's */
    WEIR__NEWS_FAULTED,      /* stream, status, and the cause as the name */
    WEIR__NEWS_RECOVERED,    /* device, began, status, the reason as the name, and perhaps a stream */
    WEIR__NEWS_CLOSING,      /* give back every native event */
    WEIR__NEWS_GONE          /* the runtime is being freed */
} weir__news_kind_t;

/* In an access's flags: the calling thread makes it, during the call. */
#define WEIR__ACCESS_BY_CALLER (UINT64_C(1) << 63)

typedef struct weir__news {
    weir__news_kind_t kind;
    weir_status_t status;
    weir__device_t *device;
    weir__stream_t *stream;
    const char *name;
    uint64_t began;
    weir__point_t point;
    const weir_access_t *accesses;
    size_t access_count;
} weir__news_t;

static inline bool weir__is_observed(const weir__runtime_t *runtime) {
    return __builtin_expect(atomic_load_explicit(&runtime->observer_count, memory_order_relaxed) != 0, 0);
}

static inline void weir__tell(weir__runtime_t *runtime, const weir__news_t *news) {
    runtime->observer(runtime, news);
}

/* Builds the news only if somebody listens. */
#define WEIR__TELL(runtime, ...)                                                                                       \
    (weir__is_observed(runtime) ? weir__tell(runtime, &(weir__news_t){.kind = __VA_ARGS__}) : (void)0)

/* Sets the hook, and starts the observers that the options and the environment ask for. It is theirs to define. */
weir_status_t weir__observers_start(weir__runtime_t *runtime);

/* A call that may wait for work. `began` is 0 if nobody was observing then. */
typedef struct {
    uint64_t began;
} weir__question_t;

static inline weir__question_t weir__question_begin(const weir__runtime_t *runtime) {
    return (weir__question_t){weir__is_observed(runtime) ? uv_hrtime() : 0};
}

static inline weir_status_t weir__question_end(weir__runtime_t *runtime, weir__question_t question, const char *name,
                                               weir__stream_t *stream, weir_status_t status) {
    if (question.began != 0) WEIR__TELL(runtime, WEIR__NEWS_HOST_WAITED, status, NULL, stream, name, question.began);
    return status;
}

#endif
