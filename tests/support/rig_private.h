/* How the teardown reaches the gates, latches and threads that a test leaves, also when it fails or skips midway. */
#ifndef WEIR_TESTS_RIG_PRIVATE_H
#define WEIR_TESTS_RIG_PRIVATE_H

void open_everything(void);
void forget_everything(void);

#endif
