/* What every backend must do. Usage: conformance BACKEND [OPTIONS [TEST-PATTERN]] */
#include <stdio.h>

#include "suite.h"

int main(int argc, char **argv) {
    if (argc < 2 || argc > 4) {
        (void)fprintf(stderr, "usage: %s BACKEND [OPTIONS [TEST-PATTERN]]\n", argv[0]);
        return 2;
    }
    rig.backend = argv[1];
    if (argc > 2) rig.options = argv[2];
    if (argc > 3) cmocka_set_test_filter(argv[3]);

    int failures = test_arguments() + test_devices() + test_pool() + test_stream_kinds() + test_current() +
                   test_work() + test_events() + test_faults() + test_recovery() + test_memory() + test_notifiers() +
                   test_close();
    return failures > 0;
}
