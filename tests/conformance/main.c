/* Runs the suite on one backend, and prints a report to paste in a bug.
 *
 * The driver is used only in a child process, which is replaced after a failure. So a crash, a hang or a device that
 * one test has lost does not take the other tests with it. */
#include <fnmatch.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/capabilities.h"
#include "suite.h"

enum { MOST_TESTS = 512, HANG_SECONDS = 120, CANNOT_RUN = 2 };

typedef struct {
    const char *group;
    const struct CMUnitTest *test;
    const char *lacked; /* why it was skipped; a string literal, so the same in both processes */
} entry_t;

/* Shared with the child. */
typedef struct {
    entry_t entries[MOST_TESTS];
    size_t count;
    size_t next;
    size_t failed;
} plan_t;

static const char usage[] =
    "usage: weir-conformance BACKEND [OPTIONS [PATTERN]]\n"
    "\n"
    "Checks that Weir keeps its promises on a backend, and prints a report. It aborts and recovers\n"
    "streams of its own, so use a device that nothing important is running on.\n"
    "\n"
    "  BACKEND   auto, acl, xpu, cuda, opencl, sim, or a plug-in's path\n"
    "  OPTIONS   the backend's, such as acl.library=PATH\n"
    "  PATTERN   runs only the tests whose names match, such as '*abort*'\n";

static void choose_tests(plan_t *plan, const char *pattern) {
    const group_t *const groups[] = {&arguments_group, &devices_group, &pool_group,    &stream_kinds_group,
                                     &current_group,   &work_group,    &events_group,  &faults_group,
                                     &recovery_group,  &memory_group,  &tensors_group, &races_group,
                                     &notifiers_group, &close_group};
    for (size_t i = 0; i < COUNT(groups); i++) {
        for (const struct CMUnitTest *test = groups[i]->tests; test < groups[i]->tests + groups[i]->count; test++) {
            if (plan->count == MOST_TESTS) abort();
            if (fnmatch(pattern, test->name, 0) == 0)
                plan->entries[plan->count++] = (entry_t){groups[i]->name, test, NULL};
        }
    }
}

static void print_device(weir_runtime_t runtime, int index) {
    weir_device_t device;
    weir_device_info_t info = {.struct_size = sizeof info};
    if (weir_device_get(runtime, index, &device) != WEIR_OK || weir_device_info(device, &info) != WEIR_OK) return;
    printf("device %-2d %s:", index, info.name);
    for (size_t i = 0; i < CAPABILITY_COUNT; i++) {
        if ((info.capabilities & capability_names[i].flag) != 0) printf(" %s", capability_names[i].name);
    }
    printf("%s\n", info.capabilities == 0 ? " no optional capability" : "");
}

static int print_setting(plan_t *plan) {
    (void)plan;
    struct utsname system = {0};
    (void)uname(&system);
    printf("Weir conformance report\n");
    printf("weir      %s, libuv %s\n", weir_version(), uv_version_string());
    printf("system    %s %s %s\n", system.sysname, system.release, system.machine);

    weir_runtime_t runtime;
    const char *name = "";
    const char *version = "";
    int count = 0;
    if (try_to_open((weir_config_t){0}, &runtime) || weir_runtime_backend(runtime, &name) ||
        weir_runtime_driver_version(runtime, &version) || weir_device_count(runtime, &count)) {
        printf("backend   %s\n", weir_last_error());
        return CANNOT_RUN;
    }
    printf("backend   %s, %s\n", name, version);
    printf("options   %s\n", rig.options[0] != '\0' ? rig.options : "none");
    for (int index = 0; index < count; index++) print_device(runtime, index);
    return weir_runtime_close(runtime, LONG) == WEIR_OK ? 0 : CANNOT_RUN;
}

/* Stops at the first failure, with that test's output in the file behind stdout. */
static int run_until_failure(plan_t *plan) {
    for (; plan->next < plan->count; plan->next++) {
        entry_t *entry = &plan->entries[plan->next];
        const struct CMUnitTest one[] = {*entry->test};
        if (fflush(stdout) != 0 || ftruncate(STDOUT_FILENO, 0) != 0 || lseek(STDOUT_FILENO, 0, SEEK_SET) != 0) abort();
        (void)alarm(HANG_SECONDS);
        rig.lacked = NULL;
        if (cmocka_run_group_tests_name(entry->group, one, NULL, NULL) != 0) _exit(EXIT_FAILURE);
        entry->lacked = rig.lacked;
    }
    return 0;
}

/* Gives the child's wait status. `output` is optional. */
static int in_child(int (*run)(plan_t *plan), plan_t *plan, FILE *output) {
    (void)fflush(stdout);
    pid_t child = fork();
    if (child == 0) {
        if (output != NULL && (dup2(fileno(output), STDOUT_FILENO) < 0 || dup2(fileno(output), STDERR_FILENO) < 0))
            abort();
        (void)alarm(HANG_SECONDS);
        exit(run(plan));
    }
    int status = 0;
    if (child > 0 && waitpid(child, &status, 0) == child) return status;
    perror("weir-conformance: cannot run a child process");
    exit(CANNOT_RUN);
}

static void print_ending(int status) {
    if (!WIFSIGNALED(status)) return;
    printf("          %s\n", WTERMSIG(status) == SIGALRM ? "it hung" : strsignal(WTERMSIG(status)));
}

static void print_failure(const plan_t *plan, int status, FILE *output) {
    const entry_t *entry = &plan->entries[plan->next];
    if (plan->next < plan->count) {
        printf("FAILED    %s: %s\n", entry->group, entry->test->name);
    } else {
        printf("FAILED    the exit of the process\n");
    }
    rewind(output);
    for (char line[4096]; fgets(line, sizeof line, output) != NULL;) {
        bool is_cmockas_own = line[0] == '[' && strstr(line, "] --- ") == NULL;
        if (!is_cmockas_own && line[0] != '\n' && strstr(line, "FAILED TEST(S)") == NULL) printf("          %s", line);
    }
    print_ending(status);
}

/* Counts each reason once, by forgetting it as it goes. */
static size_t print_skips(plan_t *plan) {
    size_t total = 0;
    for (entry_t *first = plan->entries; first < plan->entries + plan->count; first++) {
        const char *reason = first->lacked;
        size_t count = 0;
        for (entry_t *entry = first; reason != NULL && entry < plan->entries + plan->count; entry++) {
            if (entry->lacked == NULL || strcmp(entry->lacked, reason) != 0) continue;
            entry->lacked = NULL;
            count++;
        }
        if (count > 0) printf("skipped   %zu for want of %s\n", count, reason);
        total += count;
    }
    return total;
}

static int run_plan(plan_t *plan) {
    bool exit_failed = false;
    while (plan->next < plan->count) {
        FILE *output = tmpfile();
        if (output == NULL) return perror("weir-conformance: cannot make a temporary file"), CANNOT_RUN;
        int status = in_child(run_until_failure, plan, output);
        if (status != 0) print_failure(plan, status, output);
        exit_failed = status != 0 && plan->next == plan->count;
        if (status != 0 && !exit_failed) plan->failed++, plan->next++;
        (void)fclose(output);
    }
    size_t skipped = print_skips(plan);
    printf("result    %zu passed, %zu failed, %zu skipped\n", plan->count - plan->failed - skipped, plan->failed,
           skipped);
    return plan->failed > 0 || exit_failed ? EXIT_FAILURE : EXIT_SUCCESS;
}

int main(int argc, char **argv) {
    if (argc == 2 && (strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0)) return fputs(usage, stdout) < 0;
    if (argc < 2 || argc > 4) return (void)fputs(usage, stderr), CANNOT_RUN;
    rig.backend = argv[1];
    if (argc > 2) rig.options = argv[2];

    plan_t *plan = mmap(NULL, sizeof *plan, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (plan == MAP_FAILED) return perror("weir-conformance: cannot map memory"), CANNOT_RUN;
    choose_tests(plan, argc > 3 ? argv[3] : "*");
    if (plan->count == 0) return (void)fputs("weir-conformance: no test matches the pattern\n", stderr), CANNOT_RUN;
    int status = in_child(print_setting, plan, NULL);
    print_ending(status);
    return status == 0 ? run_plan(plan) : CANNOT_RUN;
}
