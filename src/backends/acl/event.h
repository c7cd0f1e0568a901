/* A stream's wait for an event, as Weir makes it. */
#ifndef WEIR_BACKENDS_ACL_EVENT_H
#define WEIR_BACKENDS_ACL_EVENT_H

#include "backends/acl/session.h"

/* Where the driver allows, it is exempt from the host program's time limit, at which it would end without a word. */
weir_status_t weir__acl_wait_natively(weir__acl_stream_t *blamed, void *stream, void *event);

#endif
