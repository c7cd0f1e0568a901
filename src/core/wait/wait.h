/* Polls and waits, for callers that hold the timelines. None of them blocks in the driver. A fault sets the error. */
#ifndef WEIR_CORE_WAIT_WAIT_H
#define WEIR_CORE_WAIT_WAIT_H

#include "core/wait/sleeper.h"

typedef enum {
    WEIR__UNTIL_OUTCOME,
    WEIR__UNTIL_DRAINED, /* the same, but any fault of the stream or its device ends the wait */
    WEIR__UNTIL_FAULT,   /* only that, for the last target; TIMEOUT if its timeline is retired */
    WEIR__UNTIL_STOPPED
} weir__until_t;

typedef struct {
    weir__sync_point_t point;
    weir__until_t until;
    bool outlasts_close;
    weir__lag_t lag; /* these two are the wait's own */
    weir__subscription_t subscription;
} weir__target_t;

/* Waits for all, by the runtime's policy. Gives OK, TIMEOUT, or the first fault or error of the driver's, and the
 * timeline that this is about. Once the deadline has passed it does not sleep. */
weir_status_t weir__wait_all(weir__target_t *targets, size_t count, uint64_t deadline, weir__timeline_t **out_culprit);

weir_status_t weir__wait(weir__sync_point_t point, weir__until_t until, uint64_t deadline);

/* Where the driver's queries cannot tell, a waiter asks in their place. */
enum {
    WEIR__CONFIRM = 1 << 0,   /* give it a moment to answer, if the work is known to have ended */
    WEIR__THOROUGH = 1 << 1,  /* and in any case: a wait without time */
    WEIR__ANY_FAULT = 1 << 2, /* with that: as WEIR__UNTIL_DRAINED */
    WEIR__BYSTANDER = 1 << 3, /* the user's call does not name the stream */
    WEIR__MARKERS = 1 << 4    /* refresh by markers alone, as is done for any imported stream */
};

/* The outcome, NOT_READY, or an error of the driver's. */
weir_status_t weir__poll(weir__sync_point_t point, unsigned flags);

/* Learns what progress it cheaply can, so that finished operations give back what they hold. */
void weir__refresh(weir__timeline_t *timeline, unsigned flags);

/* Likewise, whether an aborted timeline's work has ended. */
void weir__refresh_stop(weir__timeline_t *timeline);

#endif
