/* A stream has one subscriber for its callbacks, and an import's is for its owner to choose. So an import's run on a
 * relay: a stream of Weir's that waits for the import, and for which the import then waits. All imports of one native
 * stream share it. */
#ifndef WEIR_BACKENDS_ACL_RELAY_H
#define WEIR_BACKENDS_ACL_RELAY_H

#include "backends/acl/session.h"

/* Queues the token's call in the import's order. UNSUPPORTED if the device has no stream left, and ABORTED if the owner
 * has aborted an earlier call of this import's. */
weir_status_t weir__acl_relay_launch(weir__acl_stream_t *import, void *token);

/* Lets go of the import's relay, if it has one. It can be repeated. */
weir_status_t weir__acl_relay_leave(weir__acl_stream_t *import);

#endif
