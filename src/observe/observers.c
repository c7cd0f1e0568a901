#include "observe/observers.h"

#include <stdlib.h>

#include "base/error.h"
#include "observe/tracer.h"

static void pass_on(weir__runtime_t *runtime, const weir__news_t *news) {
    struct weir__observers *observers = runtime->observers;
    if (news->kind == WEIR__NEWS_GONE) {
        free(observers);
        return;
    }
    for (int i = 0; i < WEIR__MOST_TRACES; i++) {
        uint64_t trace = atomic_load_explicit(&observers->traces[i], memory_order_relaxed);
        if (trace != 0) weir__tracer_hear(trace, news);
    }
}

weir_status_t weir__observers_start(weir__runtime_t *runtime) {
    if ((runtime->observers = calloc(1, sizeof *runtime->observers)) == NULL) return WEIR__NO_MEMORY("the runtime");
    runtime->observer = pass_on;
    weir__tracer_start_from_environment(runtime);
    return WEIR_OK;
}
