/* The groups of the conformance suite. Each returns its number of failures. */
#ifndef WEIR_TESTS_SUITE_H
#define WEIR_TESTS_SUITE_H

#include <string.h>

#include "rig.h"

int test_arguments(void);
int test_devices(void);
int test_pool(void);
int test_stream_kinds(void);
int test_current(void);
int test_work(void);
int test_events(void);
int test_faults(void);
int test_recovery(void);
int test_memory(void);
int test_notifiers(void);
int test_close(void);

#endif
