#include "base/lane.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

_Thread_local unsigned weir__this_lane;

static _Atomic bool taken[WEIR__LANES]; /* clearing one releases the lane to its next thread */
static pthread_once_t exit_key_once = PTHREAD_ONCE_INIT;
static pthread_key_t exit_key; /* not uv_key_t, which has no destructor */
static int exit_key_error;

static void give_back(void *flag) {
    weir__this_lane = WEIR__COMMON_LANE;
    atomic_store((_Atomic bool *)flag, false);
}

static void create_exit_key(void) {
    exit_key_error = pthread_key_create(&exit_key, give_back);
}

unsigned weir__lane_claim(void) {
    (void)pthread_once(&exit_key_once, create_exit_key);
    weir__this_lane = WEIR__COMMON_LANE;
    for (unsigned lane = WEIR__COMMON_LANE + 1; lane < WEIR__LANES && exit_key_error == 0; lane++) {
        if (atomic_exchange(&taken[lane], true)) continue;
        weir__this_lane = lane;
        if (pthread_setspecific(exit_key, (void *)&taken[lane]) != 0) give_back((void *)&taken[lane]);
        break;
    }
    return weir__this_lane;
}
