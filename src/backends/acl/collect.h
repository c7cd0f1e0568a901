/* Has the driver collect the reports of a stream's failed tasks. Until then such a stream reads as busy, or on older
 * chips as good; and no query collects, but for the deprecated one of a plain event. These may block for a while. */
#ifndef WEIR_BACKENDS_ACL_COLLECT_H
#define WEIR_BACKENDS_ACL_COLLECT_H

#include "backends/acl/session.h"

/* For a stream that is being polled; most calls do nothing. `event` is optional, and serves for an import that may no
 * longer be named. True if the stream has got through all the work that it had some time ago. */
bool weir__acl_collect_now_and_then(weir__acl_stream_t *stream, const weir__acl_event_t *event);

/* For work that has ended, ahead of the event if there is one. False if it cannot be done just now. */
bool weir__acl_collect(weir__acl_stream_t *stream, const weir__acl_event_t *event);

/* After the first, an import is not named here. The second frees what the others have made. */
void weir__acl_collect_leave(weir__acl_stream_t *stream);
weir_status_t weir__acl_collect_end(weir__acl_stream_t *stream);

#endif
