/* Whether work that has ended can be taken to have succeeded. In continue mode "complete" says nothing of that. */
#ifndef WEIR_BACKENDS_ACL_TRUST_H
#define WEIR_BACKENDS_ACL_TRUST_H

#include "backends/acl/session.h"

/* Starts a stream that has no doubt about it. */
void weir__acl_trust_init(weir__acl_stream_t *stream);

/* OK, or the fault that Weir knows of and that the driver will not repeat. A failure that only the callback has told of
 * counts `at_once`, or else after the grace. */
weir_status_t weir__acl_recall(weir__acl_stream_t *stream, bool at_once);

/* The same without a call that a host function may not make, and so without telling how far the fault reaches. */
weir_status_t weir__acl_recall_locally(weir__acl_stream_t *stream);

/* For a stream of Weir's. Whether only a synchronize can tell; for a host function, which must not wait for one,
 * whether there is a sign of a failure. */
bool weir__acl_is_in_doubt(weir__acl_stream_t *stream);
bool weir__acl_is_suspect(weir__acl_stream_t *stream);

/* For work that no synchronize can vouch for. Condemns a suspect stream; false if it is too early to say. */
bool weir__acl_judge(weir__acl_stream_t *stream);

/* Notes that the work ahead of the event is good. */
void weir__acl_note_fired(const weir__acl_event_t *event);

/* The same for a stream that was found empty after it had that many records. */
void weir__acl_note_drained(weir__acl_stream_t *stream, uint64_t records);

/* Synchronizes a stream of Weir's, which ends all doubt about the work now on it. TIMEOUT if that takes long. */
weir_status_t weir__acl_confirm(weir__acl_stream_t *stream);

#endif
