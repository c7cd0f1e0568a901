/* A strict stand-in for AscendCL. With NEW it is CANN 9; without, it lacks all that Weir takes as optional, except the
 * failure callback, aclrtQueryEvent, and the device abort and memory repair of 8.0.RC3. CHIP is its chip, unless the
 * settings name another. Its numbers are written out here, apart from the backend's.
 *
 * The source is github.com/hicann/runtime at 681ef761; files are named as under src/runtime, or src/acl for *.cpp. The
 * firmware is closed, and so is CANN before 8.5: that they agree with it is inferred. Where the driver would block for
 * long or open a default device, or accepts what Weir's backend contract rules out, a call is misuse here. */
#ifndef WEIR_TESTS_FAKE_ACL_H
#define WEIR_TESTS_FAKE_ACL_H

#include "engine.h"

#ifndef CHIP
#define CHIP "Ascend910B3"
#endif

enum { ABORT_TIMEOUT = 107019, DEVICE_ABORTING = 107022, STREAM_ABORTING = 107023 };
enum { MODEL_FAILED = 507011, MEMORY_ERROR = 507053, LOST_HEARTBEAT = 507010 };

/* A test's kernel that gives one of these stands for a copy to or from the host, or for a wait that timed out. */
enum { HOST_COPY_FAILED = 507013, WAIT_TIMED_OUT = 107020 };

/* A graph's own stream has this id, plus the graph's number. */
enum { FIRST_GRAPH_ID = 1 << 16 };

/* A device's state. */
enum { STOP_MODE = 1, BAD_MEMORY = 2, ABORTED_SINCE = 4, DEAD = 8, ABNORMAL = 16 };

/* The families whose runtimes differ. A3 is as A2, and the first 910 as the 310P. */
typedef enum { FAMILY_A2, FAMILY_310B, FAMILY_310P } family_t;

const char *acl_chip(void);
family_t acl_family(void);

/* Notes a code's text for aclGetRecentErrMsg, and gives the code. */
int acl_fail(int code);

/* Takes the report of a failed task on the stream, if there is one. Lets go of the lock meanwhile. */
void acl_collect(fake_stream_t *stream);

/* Tells the program that the stream is about to be destroyed. Likewise. */
void acl_announce_destroy(fake_stream_t *stream);

/* Drops a stream's work for an abort, and waits for it to stop. False if it does not. */
bool acl_stop(fake_stream_t *stream);

#endif
