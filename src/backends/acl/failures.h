/* What the driver's callback tells of failed tasks. Unlike a synchronize, it takes no error away from a stream's owner.
 * It serves all runtimes of the process. */
#ifndef WEIR_BACKENDS_ACL_FAILURES_H
#define WEIR_BACKENDS_ACL_FAILURES_H

#include "backends/acl/session.h"

/* The first sets the session's hears_of_ flags. */
void weir__acl_listen(weir__acl_session_t *session);
void weir__acl_stop_listening(const weir__acl_session_t *session);

/* An import takes over a failure of its native stream, until that is recovered, aborted or destroyed. With `forget`,
 * this is that recovery. */
weir_status_t weir__acl_listen_to(weir__acl_stream_t *stream, bool forget);
void weir__acl_stop_listening_to(weir__acl_stream_t *stream);

/* For a released import that is taken up again. Its handle may be a new stream's by now. */
weir_status_t weir__acl_listen_again(weir__acl_stream_t *import);

/* Notes a launch of a graph whose streams have those ids. With none, they are unknown. */
weir_status_t weir__acl_note_launch(weir__acl_stream_t *stream, const int32_t *ids, size_t count);

/* Fails the stream for good, unless it has failed. `what` is static, and the code may be 0. */
void weir__acl_condemn(weir__acl_stream_t *stream, const char *what, int code);

/* How many failures the device has had; and one more, which a synchronize has found. */
uint64_t weir__acl_failure_count(const weir__acl_device_t *device);
void weir__acl_count_failure(const weir__acl_device_t *device);

/* What has become of a device's aborts, the host program's too; and the two ends of one of Weir's. */
weir__acl_aborts_t weir__acl_device_aborts(int device);
void weir__acl_begin_device_abort(const weir__acl_device_t *device);
void weir__acl_end_device_abort(const weir__acl_device_t *device, bool succeeded);

/* Spares later imports the failures that the device has had. */
void weir__acl_forget_failures(const weir__acl_device_t *device);

/* Tells all who use the native stream that an abort begins, and that it has succeeded. */
void weir__acl_note_abort(weir__acl_stream_t *stream, bool succeeded);

#endif
