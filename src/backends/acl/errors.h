/* AscendCL's codes and error text as Weir's statuses and causes. These need a context bound, if the call did. */
#ifndef WEIR_BACKENDS_ACL_ERRORS_H
#define WEIR_BACKENDS_ACL_ERRORS_H

#include "backends/acl/session.h"

/* Describes a call's non-zero code, and takes the text that the driver has for this thread. */
weir__acl_error_t weir__acl_describe(weir__acl_session_t *session, const char *call, int code);

/* Fails the running slot with an error. */
weir_status_t weir__acl_report(const weir__acl_session_t *session, const weir__acl_error_t *error);

/* Keeps a stream's first fault. An imported stream has no place for one. */
void weir__acl_keep_fault(const weir_backend_stream_t *stream, const weir__acl_error_t *error);

/* All three, unless the code is 0. `stream` is optional. */
weir_status_t weir__acl_check(weir__acl_session_t *session, const weir_backend_stream_t *stream, const char *call,
                              int code);

/* Drops the text of a failure that was expected, which would otherwise be added to the thread's next. */
static inline void weir__acl_forget_text(const weir__acl_session_t *session) {
    (void)session->api.aclGetRecentErrMsg();
}

#define WEIR__ACL_ON(session, stream, function, ...)                                                                   \
    weir__acl_check(session, stream, #function, (session)->api.function(__VA_ARGS__))
#define WEIR__ACL(session, function, ...) WEIR__ACL_ON(session, NULL, function, __VA_ARGS__)

#endif
