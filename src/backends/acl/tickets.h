/* What the driver gets in place of a host function's pointer.
 *
 * After an abort the driver may run a queued callback late, or never, and may call a stream empty while one still runs.
 * A ticket is a handle, so it can be voided, and a late callback finds it stale. Nothing here takes a lock. */
#ifndef WEIR_BACKENDS_ACL_TICKETS_H
#define WEIR_BACKENDS_ACL_TICKETS_H

#include "backends/acl/session.h"

/* The argument for weir__acl_ticket_redeem, or NULL with the cause set. */
void *weir__acl_ticket_issue(const weir__acl_device_t *device, const weir_backend_stream_t *stream,
                             weir_backend_call_t *call);

/* The driver's callback. */
void weir__acl_ticket_redeem(void *ticket);

/* Takes back a ticket that the driver refused. */
void weir__acl_ticket_return(void *ticket);

/* Makes sure that no more of a stream's calls begin; with NULL, none of the device's. */
void weir__acl_tickets_void(const weir__acl_device_t *device, const weir_backend_stream_t *stream);

/* Whether one of the stream's calls had begun when it was voided, and still runs. */
bool weir__acl_tickets_linger(const weir__acl_device_t *device, const weir_backend_stream_t *stream);

#endif
