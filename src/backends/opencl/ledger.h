/* The events of the commands that Weir has put on one of its queues, kept until they have ended.
 *
 * OpenCL tells of a failed command only through events that were pending at the time: clFinish succeeds, and later
 * commands run. PoCL 3.1 also aborts the process if it fails a command whose event nobody holds, or if
 * that is released while it does so; so a failed event and those behind it stay to the end. */
#ifndef WEIR_BACKENDS_OPENCL_LEDGER_H
#define WEIR_BACKENDS_OPENCL_LEDGER_H

#include "backends/opencl/session.h"

typedef struct weir__cl_ledger weir__cl_ledger_t;

weir__cl_ledger_t *weir__cl_ledger_create(const weir__cl_api_t *api); /* NULL if memory runs out */
void weir__cl_ledger_destroy(weir__cl_ledger_t *ledger);

/* Makes room for one entry, before its command is enqueued. One thread at a time may reserve and add. */
weir_status_t weir__cl_ledger_reserve(weir__cl_ledger_t *ledger);

/* Takes over a reference to the event, and gives its number. */
uint64_t weir__cl_ledger_add(weir__cl_ledger_t *ledger, void *event);

/* The same from any thread, without a reservation. */
void weir__cl_ledger_keep(weir__cl_ledger_t *ledger, void *event);

/* Note a failure that was seen elsewhere: behind all that has ended, and behind all entries. The first takes NULL. */
void weir__cl_ledger_fail(weir__cl_ledger_t *ledger, int status);
void weir__cl_ledger_fail_next(weir__cl_ledger_t *ledger, int status);

/* These give the code of a call that failed, which says nothing of any command; else 0. */

/* Lets go of what has ended. Sets `*status` to that of the first failure, if its number is at most `number`. Right
 * after a command's enqueue, that finds a failure which came too early to reach it. It takes NULL. */
int weir__cl_ledger_settle(weir__cl_ledger_t *ledger, uint64_t number, int *status);

/* A command's status now, and once it has ended. Only the second makes its writes visible. */
int weir__cl_read_status(const weir__cl_api_t *api, void *event, int *out);
int weir__cl_await_status(const weir__cl_api_t *api, void *event, int *out);

#endif
