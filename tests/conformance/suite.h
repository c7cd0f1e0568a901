/* The groups of the conformance suite. */
#ifndef WEIR_TESTS_SUITE_H
#define WEIR_TESTS_SUITE_H

#include <string.h>

#include "rig.h"

typedef struct {
    const char *name;
    const struct CMUnitTest *tests;
    size_t count;
} group_t;

/* Ends a file whose tests are in `tests`. */
#define GROUP(name) const group_t name##_group = {#name, tests, COUNT(tests)}

extern const group_t arguments_group, devices_group, pool_group, stream_kinds_group, current_group, work_group,
    events_group, faults_group, recovery_group, memory_group, transfers_group, peers_group, tensors_group, races_group,
    notifiers_group, native_events_group, graphs_group, foreign_captures_group, cuda_group, launch_queues_group,
    limits_group, close_group;

#endif
