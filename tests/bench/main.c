/* Times Weir, through its shared library and with its defaults, against peers in the same process. */
#include <dlfcn.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>

#include "bench.h"

static const char usage[] =
    "usage: weir-bench [BACKEND] [--options TEXT] [--only PATTERN] [--json FILE] [--chart FILE] [--quick]\n"
    "\n"
    "Times Weir against its peers, and prints a table. On sim, the default, the peer is PoCL; on any\n"
    "other backend it is the same driver without Weir. A missed limit does not change the status.\n"
    "\n"
    "  --options  the backend's, such as cuda.library=PATH\n"
    "  --only     the rows whose names match, such as 'launch*'\n"
    "  --json     also writes the results as JSON\n"
    "  --chart    also draws the ratios as SVG\n"
    "  --quick    only checks that everything runs; the figures mean nothing\n"
    "  --count    runs each hot call 1,000 times for callgrind, and prints its name\n";

bench_t bench = {.backend = "sim", .pattern = "*"};

_Noreturn void give_up(const char *what, const char *why) {
    (void)fprintf(stderr, "weir-bench: %s: %s\n", what, why);
    exit(EXIT_FAILURE);
}

void open_bench(weir_config_t config) {
    if (bench.runtime.id != 0) must(weir_runtime_close(bench.runtime, WEIR_FOREVER));
    config.struct_size = sizeof config;
    config.backend = bench.backend;
    if (config.options == NULL) config.options = bench.options;
    if (weir_runtime_open(&config, &bench.runtime) != WEIR_OK) give_up("cannot start", weir_last_error());
    must(weir_device_get(bench.runtime, 0, &bench.device));
    must(weir_set_current_device(bench.device, 0));
    for (int i = 0; i < 2; i++) must(weir_stream_acquire(bench.device, NULL, 0, &bench.streams[i]));
    prepare_operations();
}

static json_t *describe_setting(void) {
    const char *name = "";
    const char *version = "";
    uv_cpu_info_t *processors = NULL;
    int count = 0;
    weir_device_info_t device = {.struct_size = sizeof device};
    must(weir_runtime_backend(bench.runtime, &name));
    must(weir_runtime_driver_version(bench.runtime, &version));
    must(weir_device_info(bench.device, &device));
    if (uv_cpu_info(&processors, &count) != 0) count = 0;
    const char *model = count > 0 ? processors[0].model : "unknown";
    printf("Weir %s on %s (%s, %s); %d cores of %s\n", weir_version(), name, version, device.name, count, model);
    json_t *setting = json_pack("{ss ss ss ss ss si}", "version", weir_version(), "backend", name, "driver_version",
                                version, "device", device.name, "processor", model, "cores", count);
    uv_free_cpu_info(processors, count);
    bench.simulated = strcmp(name, "sim") == 0;
    bench.null_driver = named_library(name) != NULL && dlsym(named_library(name), "null_driver") != NULL;
    return setting;
}

static bool read_arguments(int argc, char **argv, const char **json_path, const char **chart_path) {
    static const struct option options[] = {{"options", required_argument, NULL, 'o'},
                                            {"only", required_argument, NULL, 'p'},
                                            {"json", required_argument, NULL, 'j'},
                                            {"chart", required_argument, NULL, 'g'},
                                            {"quick", no_argument, NULL, 'q'},
                                            {"count", no_argument, NULL, 'c'},
                                            {NULL, 0, NULL, 0}};
    for (int letter; (letter = getopt_long(argc, argv, "", options, NULL)) != -1;) {
        if (letter == '?') return false;
        if (letter == 'o') bench.options = optarg;
        if (letter == 'p') bench.pattern = optarg;
        if (letter == 'j') *json_path = optarg;
        if (letter == 'g') *chart_path = optarg;
        if (letter == 'q') bench.quick = true;
        if (letter == 'c') bench.counting = true;
    }
    if (optind < argc) bench.backend = argv[optind++];
    return optind == argc;
}

static void end_at_once(void *arg) {
    (void)arg;
}

static void measure(void) {
    if (bench.null_driver) {
        measure_overheads();
    } else {
        compare_operations();
        compare_calls();
        measure_wake_ups();
        compare_layouts();
        compare_graphs();
    }
    measure_blocks();
    measure_threads();
    measure_tracing();
    measure_scale();
    measure_backlogs();
    measure_history();
}

int main(int argc, char **argv) {
    const char *json_path = NULL;
    const char *chart_path = NULL;
    if (argc == 2 && strcmp(argv[1], "--help") == 0) return fputs(usage, stdout) < 0;
    if (!read_arguments(argc, argv, &json_path, &chart_path)) return (void)fputs(usage, stderr), 2;
    (void)setvbuf(stdout, NULL, _IOLBF, 0);
    (void)setenv("UV_THREADPOOL_SIZE", "1", 1);

    uv_thread_t thread; /* glibc's mutex is cheaper in a process that has never had a second one */
    if (uv_thread_create(&thread, end_at_once, NULL) == 0) (void)uv_thread_join(&thread);

    bench.rows = json_array();
    open_bench((weir_config_t){0});
    if (bench.counting) return count_operations(), EXIT_SUCCESS;
    json_t *report = describe_setting();
    (void)json_object_set_new(report, "rows", bench.rows);
    measure();
    must(weir_runtime_close(bench.runtime, WEIR_FOREVER));

    if (json_array_size(bench.rows) == 0) give_up("--only", "no row matches");
    if (json_path != NULL && !write_json(json_path, report)) give_up("cannot write the JSON", strerror(errno));
    if (chart_path != NULL && !write_chart(chart_path)) give_up("cannot write the chart", strerror(errno));
    json_decref(report);
    return EXIT_SUCCESS;
}
