#include "core/wait/sleeper.h"

#include "base/interrupt.h"

void weir__sleeper_init(weir__sleeper_t *sleeper, size_t count) {
    atomic_init(&sleeper->remaining, (int32_t)count);
    atomic_init(&sleeper->culprit, NULL);
}

void weir__sleeper_wake(weir__sleeper_t *sleeper) {
    if (atomic_exchange(&sleeper->remaining, 0) > 0) weir__futex_wake(&sleeper->remaining);
}

void weir__sleep(weir__sleeper_t *sleeper, uint64_t deadline) {
    for (int32_t remaining; (remaining = atomic_load(&sleeper->remaining)) > 0;) {
        if (!weir__futex_wait(&sleeper->remaining, remaining, weir__interrupt_due(deadline)) &&
            weir__is_out_of_time(deadline))
            break;
    }
}

weir_status_t weir__sleeper_report(const weir__sleeper_t *sleeper) {
    return atomic_load(&sleeper->culprit) != NULL ? weir__error_restore(&sleeper->error) : WEIR_OK;
}

static void wake(weir__timepoint_t *timepoint, const weir__saved_error_t *early) {
    const weir__subscription_t *subscription = (weir__subscription_t *)timepoint;
    weir__sleeper_t *sleeper = subscription->sleeper;
    if (early == NULL) {
        if (atomic_fetch_sub(&sleeper->remaining, 1) == 1) weir__futex_wake(&sleeper->remaining);
        return;
    }
    if (weir__is_error(early->status) &&
        atomic_compare_exchange_strong(&sleeper->culprit, &(weir__timeline_t *){NULL}, subscription->timeline))
        sleeper->error = *early;
    weir__sleeper_wake(sleeper);
}

void weir__subscribe(weir__subscription_t *out, weir__sleeper_t *sleeper, weir__sync_point_t point,
                     weir__intent_t intent) {
    *out = (weir__subscription_t){.sleeper = sleeper, .timeline = point.timeline};
    weir__timeline_lock(point.timeline);
    weir_status_t status = weir__waiter_request_locked(point, intent);
    if (status != WEIR_OK) {
        weir__saved_error_t error = weir__error_save(status);
        wake(&out->timepoint, &error);
    } else if (intent != WEIR__TO_STOP && weir__is_fault(weir__outcome(point))) {
        weir__sleeper_wake(sleeper);
    } else {
        weir__timepoint_add_locked(&out->timepoint, point,
                                   intent == WEIR__TO_STOP ? WEIR__ON_STOP : WEIR__ON_COMPLETION, wake);
    }
    weir__timeline_unlock(point.timeline);
}

void weir__unsubscribe(weir__subscription_t *subscription) {
    weir__timeline_lock(subscription->timeline);
    weir__timepoint_cancel_locked(&subscription->timepoint, subscription->timeline);
    weir__timeline_unlock(subscription->timeline);
}
