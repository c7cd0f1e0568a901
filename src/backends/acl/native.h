/* Making and destroying the driver's streams. */
#ifndef WEIR_BACKENDS_ACL_NATIVE_H
#define WEIR_BACKENDS_ACL_NATIVE_H

#include "backends/acl/errors.h"

/* The driver reserves the priority, and gives the host program's streams 0. */
static inline weir_status_t weir__acl_native_create(weir__acl_session_t *session, void **out) {
    return WEIR__ACL(session, aclrtCreateStreamWithConfig, out, 0, WEIR__ACL_STREAM_FAST_LAUNCH);
}

/* The gentle call waits for the stream's tasks, and after a fault some may never end. Once it has accepted its
 * arguments, the driver deletes the stream whatever it answers. */
static inline weir_status_t weir__acl_native_destroy(weir__acl_session_t *session, void *native, bool gently) {
    int code = (gently ? session->api.aclrtDestroyStream : session->api.aclrtDestroyStreamForce)(native);
    weir_status_t status =
        weir__acl_check(session, NULL, gently ? "aclrtDestroyStream" : "aclrtDestroyStreamForce", code);
    return status == WEIR_ERROR_INVALID_ARGUMENT || code == WEIR__ACL_NO_CONTEXT ? status : WEIR_OK;
}

#endif
