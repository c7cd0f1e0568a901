/* How a test steers a fake vendor library. Each exports one such table, as `fake_controls`.
 * A fake that is misused says how on stderr, and aborts the process. */
#ifndef WEIR_TESTS_FAKE_CONTROLS_H
#define WEIR_TESTS_FAKE_CONTROLS_H

#include <weir/sim.h>

enum { FAKE_GATES = 4096 };

/* Zero is the default throughout. */
typedef struct {
    bool no_devices; /* there are two otherwise */
    uint64_t max_streams;
    const char *chip;
    bool is_board;       /* ACL runs on the device, and misaligns pinned memory */
    bool no_pools;       /* the GPU has no stream-ordered allocator */
    bool no_peers;       /* there is no path between the cards */
    int foreign_events;  /* hardware events that the host program holds */
    const char *failing; /* a function that does nothing but give `code`, once it has been called `passes` times */
    int code;
    int passes;
    unsigned failing_one_in; /* so many of all calls do that, at random; no destroy that would leak a scratch stream */
    bool stream_faults;      /* on XRE 5 a fault stays on its stream */
    bool stays_abnormal;     /* Ascend's device abort does not clear the device's status */
    bool half_launches;      /* Ascend refuses a host function after it has queued it */
    bool synchronizing_device; /* some thread is in aclrtSynchronizeDevice */
    bool synchronizes_outlast; /* Ascend's without a time limit miss the end of their work, until more is queued */
    bool waits_time_out;       /* aclrtStreamWaitEvent for a pending event runs into the host program's limit */
    bool was_reset;            /* by the host program's aclrtResetDeviceForce */
    bool exits_slowly;         /* the driver frees its state at exit, and leaves other threads time to call it */
    bool captures_a_record;    /* CUDA's next record falls into another thread's capture, which then ends */
    bool records_start_late;   /* any other is held up as it enters cuEventRecord */
    bool records_return_late;  /* or as it leaves */
    bool queues_are_full;      /* an enqueue blocks while its stream has any work */
    bool making_waits;         /* for the device, in CUDA's creation of a stream, pinned allocation and registration */
    bool waits_hold_a_lock;    /* which CUDA's other calls need, while one waits for the device */
    bool no_host_pointers;     /* the GPU knows registered memory by another address */
    int capture_mode;          /* 1 + the mode in which captures begin, whatever their callers ask for */
} fake_settings_t;

typedef struct {
    /* The vendor's kernel launch, on the bound device. What `fn` returns is the vendor's code for its fault. */
    int (*launch)(void *stream, int (*fn)(void *arg), void *arg);

    /* Launches a kernel that runs until the gate is opened, and that an abort can stop. */
    int (*gate)(void *stream, size_t number);
    void (*open)(size_t number);

    void (*set)(const fake_settings_t *settings);
    void (*stats)(int device, weir_sim_stats_t *out);
    /* Also counts "captured" commands, "violations" of capture's rules, "graphs" and "probes" that are alive, and
     * "spins": threads of the driver's that have begun to spin for good. */
    uint64_t (*calls)(const char *function);

    /* Mends the devices, takes back what was abandoned on them, and zeroes the counts and settings. */
    void (*reset)(void);

    int kernel_fault; /* the code of an ordinary one */

    /* Where a test's kernel finds device memory. */
    void *(*reach)(int device, const void *address);

    int (*capture_mode)(void); /* this thread's */
} fake_controls_t;

#endif
