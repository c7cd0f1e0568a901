/* Admission to a stream: every thread that adds work enters here, and recovery and close shut it. */
#ifndef WEIR_CORE_ENTRY_H
#define WEIR_CORE_ENTRY_H

#include "core/driver.h"
#include "core/objects.h"

typedef enum {
    WEIR__ENTER_SHARED = 0,
    WEIR__ENTER_TURN = 1 << 0,    /* take the turn; the step is in the list from the start */
    WEIR__ENTER_INLINE = 1 << 1,  /* one at a time among those that run their work on the caller's thread */
    WEIR__ENTER_NO_WAIT = 1 << 2, /* NOT_READY rather than wait for anything */
    WEIR__ENTER_NO_WORK = 1 << 3, /* only make sure of the native stream */
    WEIR__ENTER_EVENT = 1 << 4,   /* give the step a native event without timing, if one is ready */
    WEIR__ENTER_EARLY = 1 << 5    /* do not wait for a recovery that is still draining */
} weir__enter_flags_t;

typedef struct {
    weir__queue_t *queue; /* good until the entry is left */
    weir__step_t *step;   /* for the entrant to fill in */
    unsigned flags;
    weir__step_t *previous; /* the step before it, unless that has been completed since */
    bool untidy;            /* set on leaving: enough steps have gathered that somebody should look at them */
} weir__entry_t;

/* Enters a healthy stream, making its native stream if need be. Gives its fault otherwise. */
weir_status_t weir__enter(weir__stream_t *stream, unsigned flags, weir__entry_t *out);

/* Leaves. The step counts if `status` is OK; a fault, with its cause set, is struck. Returns the status to report. */
weir_status_t weir__leave(weir__entry_t *entry, weir_status_t status);

/* Makes a queue's native stream. The caller keeps the backend open and others out. */
weir_status_t weir__native_stream_create(weir__stream_t *stream, weir_backend_stream_t *out);

#endif
