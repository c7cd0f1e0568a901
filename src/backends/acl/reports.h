/* The thread that takes a device's callbacks from the driver. It is Weir's own, since the one behind
 * aclrtLaunchHostFunc spins for good once the last stream that it served is gone. */
#ifndef WEIR_BACKENDS_ACL_REPORTS_H
#define WEIR_BACKENDS_ACL_REPORTS_H

#include "backends/acl/session.h"

/* Queues the token's call on a stream of Weir's, which it subscribes to that thread unless the flag says it has. */
weir_status_t weir__acl_launch_callback(weir__acl_stream_t *blamed, void *native, bool *subscribed, void *token);

/* For a stream that is about to be destroyed. `gently` says that it has ended well. */
void weir__acl_unsubscribe(weir__acl_device_t *device, void *native, bool *subscribed, bool gently);

/* Wakes the thread, since the driver may hold callbacks that no token stands for. */
void weir__acl_expect_strays(weir__acl_device_t *device);

void weir__acl_report_threads_stop(weir__acl_session_t *session);

#endif
