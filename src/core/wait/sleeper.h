/* Sleeping on timepoints. */
#ifndef WEIR_CORE_WAIT_SLEEPER_H
#define WEIR_CORE_WAIT_SLEEPER_H

#include "core/wait/waiter.h"

/* A thread that sleeps until some number of its timepoints are due, or one fires early. */
typedef struct {
    _Atomic int32_t remaining;
    _Atomic(weir__timeline_t *) culprit; /* whoever sets it writes `error`, which is read after unsubscribing */
    weir__saved_error_t error;
} weir__sleeper_t;

typedef struct {
    weir__timepoint_t timepoint;
    weir__sleeper_t *sleeper;
    weir__timeline_t *timeline;
} weir__subscription_t;

void weir__sleeper_init(weir__sleeper_t *sleeper, size_t count);
void weir__sleeper_wake(weir__sleeper_t *sleeper);
void weir__sleep(weir__sleeper_t *sleeper, uint64_t deadline); /* or until the thread is interrupted */

/* OK, or a waiter's error, or that of starting one. */
weir_status_t weir__sleeper_report(const weir__sleeper_t *sleeper);

/* The caller holds the timeline until it has unsubscribed. */
void weir__subscribe(weir__subscription_t *out, weir__sleeper_t *sleeper, weir__sync_point_t point,
                     weir__intent_t intent);
void weir__unsubscribe(weir__subscription_t *subscription);

#endif
