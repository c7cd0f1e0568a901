/* Runs the suite on one backend.
 *
 * The driver is used only in a child process, which is replaced after a failure. So a crash, a hang or a device that
 * one test has lost does not take the other tests with it. */
#include <errno.h>
#include <fnmatch.h>
#include <getopt.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "report.h"

enum { CANNOT_RUN = 2, MOST_HANG_SECONDS = 86400 };

static const char usage[] =
    "usage: weir-conformance [--kernel-faults] [--hang SECONDS] [--report FILE] BACKEND [OPTIONS [PATTERN]]\n"
    "\n"
    "Checks that Weir keeps its promises on a backend, and writes a report. It aborts and recovers\n"
    "streams of its own, so use a device that nothing important is running on.\n"
    "\n"
    "  BACKEND          auto, acl, xpu, cuda, opencl, sim, or a plug-in's path\n"
    "  OPTIONS          the backend's, such as acl.library=PATH\n"
    "  PATTERN          runs only the tests whose names match, such as '*abort*'\n"
    "  --kernel-faults  also make kernels fault, or on acl abort the device. This may disturb the card:\n"
    "                   the driver logs an error, and may reset it under other programs\n"
    "  --hang SECONDS   after which a test counts as hung; 30 by default\n"
    "  --report FILE    in place of weir-conformance.txt\n";

static plan_t *plan;
static atomic_bool held_up; /* the case has needed a new stream or buffer behind a gate */

static void choose_tests(const char *pattern) {
    const group_t *const groups[] = {&arguments_group,     &devices_group,       &pool_group,
                                     &stream_kinds_group,  &current_group,       &work_group,
                                     &events_group,        &faults_group,        &recovery_group,
                                     &memory_group,        &transfers_group,     &peers_group,
                                     &tensors_group,       &races_group,         &notifiers_group,
                                     &native_events_group, &graphs_group,        &foreign_captures_group,
                                     &cuda_group,          &launch_queues_group, &limits_group,
                                     &close_group};
    for (size_t i = 0; i < COUNT(groups); i++) {
        for (const struct CMUnitTest *test = groups[i]->tests; test < groups[i]->tests + groups[i]->count; test++) {
            if (plan->count == MOST_TESTS) abort();
            if (fnmatch(pattern, test->name, 0) == 0)
                plan->entries[plan->count++] = (entry_t){groups[i]->name, test, NULL, false};
        }
    }
}

static void note_code(const char *message) {
    report_note_code(plan, message);
    if (rig.making_waits && strstr(message, "the driver holds up") != NULL) held_up = true;
}

static int describe_backend(void) {
    return report_setting() ? 0 : CANNOT_RUN;
}

/* Ends early after a test that may have spoiled the process. A failure leaves its output in the file behind stdout. */
static int run_cases(void) {
    while (plan->next < plan->count && !rig.spoiled) {
        entry_t *entry = &plan->entries[plan->next];
        const struct CMUnitTest one[] = {*entry->test};
        if (fflush(stdout) != 0 || ftruncate(STDOUT_FILENO, 0) != 0 || lseek(STDOUT_FILENO, 0, SEEK_SET) != 0) abort();
        (void)alarm(hang_seconds());
        rig.lacked = NULL;
        held_up = false;
        rig.hold_ran_out = false;
        bool failed = cmocka_run_group_tests_name(entry->group, one, NULL, NULL) != 0;
        if (failed && !rig.hold_ran_out && !held_up) _exit(EXIT_FAILURE);
        entry->lacked = !failed   ? rig.lacked
                        : held_up ? "a driver that makes streams and buffers beside running work"
                                  : "copies that outlast the case; it failed after they had ended";
        plan->next++;
        if (failed) _exit(EXIT_SUCCESS);
    }
    return 0;
}

/* Gives the child's wait status. `output` is optional. */
static int in_child(int (*run)(void), FILE *output) {
    (void)fflush(NULL);
    pid_t child = fork();
    if (child == 0) {
        if (output != NULL && (dup2(fileno(output), STDOUT_FILENO) < 0 || dup2(fileno(output), STDERR_FILENO) < 0))
            abort();
        (void)alarm(hang_seconds());
        exit(run());
    }
    int status = 0;
    if (child > 0 && waitpid(child, &status, 0) == child) return status;
    perror("weir-conformance: cannot run a child process");
    exit(CANNOT_RUN);
}

static int run_plan(void) {
    bool exit_failed = false;
    while (plan->next < plan->count) {
        FILE *output = tmpfile();
        if (output == NULL) return perror("weir-conformance: cannot make a temporary file"), CANNOT_RUN;
        int status = in_child(run_cases, output);
        if (status != 0) report_failure(plan, status, output);
        exit_failed = status != 0 && plan->next == plan->count;
        if (status != 0 && !exit_failed) plan->entries[plan->next++].failed = true;
        (void)fclose(output);
    }
    return report_results(plan) > 0 || exit_failed ? EXIT_FAILURE : EXIT_SUCCESS;
}

static int cannot_write(const char *path) {
    (void)fprintf(stderr, "weir-conformance: cannot write %s: %s; choose a file with --report\n", path,
                  strerror(errno));
    return CANNOT_RUN;
}

static int run(const char *pattern, const char *path) {
    plan = mmap(NULL, sizeof *plan, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (plan == MAP_FAILED) return perror("weir-conformance: cannot map memory"), CANNOT_RUN;
    choose_tests(pattern);
    if (plan->count == 0) return (void)fputs("weir-conformance: no test matches the pattern\n", stderr), CANNOT_RUN;
    /* A directory that cannot be written to costs only the file, unless the user asked for one. */
    bool usual = path == NULL;
    if (usual) path = "weir-conformance.txt";
    if (!report_open(path) && (cannot_write(path), !usual || !report_open(path = "/dev/null"))) return CANNOT_RUN;
    rig.on_message = note_code;
    int status = in_child(describe_backend, NULL);
    report_ending(status);
    status = status == 0 ? run_plan() : CANNOT_RUN;
    if (!report_close()) return cannot_write(path);
    printf("report    %s\n", path);
    return status;
}

static bool set_hang_seconds(const char *text) {
    char *end = NULL;
    unsigned long seconds = strtoul(text, &end, 10);
    if (*end == '\0' && seconds > 0 && seconds <= MOST_HANG_SECONDS)
        return setenv("WEIR_TEST_HANG_SECONDS", text, 1) == 0;
    (void)fprintf(stderr, "weir-conformance: --hang takes whole seconds, from 1 to %d\n", MOST_HANG_SECONDS);
    return false;
}

int main(int argc, char **argv) {
    static const struct option options[] = {{"kernel-faults", no_argument, NULL, 'k'},
                                            {"hang", required_argument, NULL, 't'},
                                            {"report", required_argument, NULL, 'r'},
                                            {"help", no_argument, NULL, 'h'},
                                            {NULL, 0, NULL, 0}};
    const char *path = NULL;
    for (int option; (option = getopt_long(argc, argv, "h", options, NULL)) != -1;) {
        if (option == 'h') return fputs(usage, stdout) < 0;
        if (option == '?') return (void)fputs(usage, stderr), CANNOT_RUN;
        if (option == 'k') rig.may_disturb = true;
        if (option == 't' && !set_hang_seconds(optarg)) return CANNOT_RUN;
        if (option == 'r') path = optarg;
    }
    argc -= optind;
    argv += optind;
    if (argc < 1 || argc > 3) return (void)fputs(usage, stderr), CANNOT_RUN;
    rig.backend = argv[0];
    if (argc > 1) rig.options = argv[1];
    return run(argc > 2 ? argv[2] : "*", path);
}
