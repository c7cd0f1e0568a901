/* What the rig's files need of each other. */
#ifndef WEIR_TESTS_RIG_PRIVATE_H
#define WEIR_TESTS_RIG_PRIVATE_H

#include "fakes/controls.h"

const fake_controls_t *find_fake(void);
void probe_gates(void); /* once, while no stream is held */

/* For the gates, latches and threads that a test leaves, also when it fails or skips midway. */
void open_everything(void);
void forget_everything(void);

#endif
