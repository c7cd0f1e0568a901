/* What a driver gets in place of a host function's pointer.
 *
 * After an abort or a fault a driver may run a queued callback late, or never, and may call a stream empty while one
 * still runs. A token is a handle, so it can be voided, and a late callback finds it stale. It has 48 bits, which is
 * all that Ascend's runtime keeps of a callback's argument.
 */
#ifndef WEIR_BACKENDS_TOKENS_H
#define WEIR_BACKENDS_TOKENS_H

#include <weir/backend.h>

/* The argument for weir__token_redeem, or NULL with the error set. `device` is any address that stands for one. */
void *weir__token_issue(const void *device, const weir_backend_stream_t *stream, weir_backend_call_t *call);

/* The driver's callback. */
void weir__token_redeem(void *token);

/* Takes back a token that the driver refused. False, once the call has ended, if it had begun or been voided. */
bool weir__token_return(void *token);

/* Whether any of the device's calls, or with NULL the process's, has neither ended nor been voided. */
bool weir__tokens_pending(const void *device);

/* Makes sure that no more of a stream's calls begin; with NULL, none of the device's. */
void weir__tokens_void(const void *device, const weir_backend_stream_t *stream);

/* Whether one of the stream's calls, or with NULL of the device's, had begun when it was voided, and still runs. */
bool weir__tokens_linger(const void *device, const weir_backend_stream_t *stream);

/* Voids those calls, and blocks until none lingers. */
void weir__tokens_await(const void *device, const weir_backend_stream_t *stream);

#endif
