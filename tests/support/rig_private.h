/* What the rig's files need of each other. */
#ifndef WEIR_TESTS_RIG_PRIVATE_H
#define WEIR_TESTS_RIG_PRIVATE_H

#include "rig.h"

const fake_controls_t *find_fake(void);
void probe_gates(void);

/* For a driver that cannot make them behind a gate. */
void make_in_advance(void); /* once, while no stream is held */

void close_guest(void);

/* Queues copies that last at least that long. */
void launch_long_copies(weir_stream_t stream, uint64_t duration, const weir_work_t *work);

/* By the means of a real device. */
bool can_fail_real_kernel(void);
void fail_real_kernel(weir_stream_t stream);

/* For the gates, latches and threads that a test leaves, also when it fails or skips midway. */
void forget_everything(void);

#endif
