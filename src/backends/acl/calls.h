/* The end of a stream's host functions. */
#ifndef WEIR_BACKENDS_ACL_CALLS_H
#define WEIR_BACKENDS_ACL_CALLS_H

#include "backends/acl/session.h"

/* Makes sure that no more of them begin. False while one still runs. */
bool weir__acl_calls_void(weir__acl_stream_t *stream);

/* The same, but it waits for that one, and gives back what they needed. `gently` says that the stream has ended well.
 * It can be repeated. */
weir_status_t weir__acl_calls_end(weir__acl_stream_t *stream, bool gently);

#endif
