/* The error of a context that only a device abort can mend. */
#ifndef WEIR_BACKENDS_ACL_DEVICE_H
#define WEIR_BACKENDS_ACL_DEVICE_H

#include "backends/acl/session.h"

/* Fails the running slot for a context that has stopped, and says what would mend it. */
weir_status_t weir__acl_needs_device_abort(const weir__acl_session_t *session, int code);

#endif
