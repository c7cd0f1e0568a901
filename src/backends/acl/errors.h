/* AscendCL's codes and error text as Weir's statuses and causes. */
#ifndef WEIR_BACKENDS_ACL_ERRORS_H
#define WEIR_BACKENDS_ACL_ERRORS_H

#include "backends/acl/session.h"

/* Describes a call's non-zero code, with the driver's text if a context is bound. Only for a failure that is reported:
 * on older chips, asking for that text runs a task. */
weir__acl_error_t weir__acl_describe(weir__acl_session_t *session, const char *call, int code);

/* The same for a code from the driver's callback. The thread's text would be of some other failure. */
weir__acl_error_t weir__acl_describe_report(weir__acl_device_t *device, const char *what, int code);

/* The same for aclInit, whose text needs no context. */
weir__acl_error_t weir__acl_describe_init(weir__acl_session_t *session, int code);

/* What a code means, in a few static words. */
const char *weir__acl_meaning(int code);

/* Fails the running slot with an error. */
weir_status_t weir__acl_report(const weir__acl_session_t *session, const weir__acl_error_t *error);

/* Keeps a stream's first fault. */
void weir__acl_keep_fault(weir__acl_stream_t *stream, const weir__acl_error_t *error);

/* All three, unless the code is 0. `stream` is optional. */
weir_status_t weir__acl_check(weir__acl_session_t *session, weir__acl_stream_t *stream, const char *call, int code);

/* Whether the driver's code says only that a timed wait has expired. If so, its text is dropped. */
bool weir__acl_has_expired(const weir__acl_session_t *session, int code);

/* Whether a synchronize that gives this code has seen the work complete. */
bool weir__acl_is_notice(int code);

/* The code with which the bound context refuses all work and all questions, or 0. It does so from a hardware fault, a
 * failed task in stop mode or the start of a device abort, until such an abort has succeeded. */
int weir__acl_context_error(const weir__acl_session_t *session);

#define WEIR__ACL_ON(session, stream, function, ...)                                                                   \
    weir__acl_check(session, stream, #function, (session)->api.function(__VA_ARGS__))
#define WEIR__ACL(session, function, ...) WEIR__ACL_ON(session, NULL, function, __VA_ARGS__)

#endif
