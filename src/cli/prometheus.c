#include "cli/prometheus.h"

#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "cli/job.h"

static void print_family(const char *name, const char *help) {
    printf("# HELP %s %s\n# TYPE %s gauge\n", name, help, name);
}

/* The format has no escape for other control characters, so they are spelled out first. */
static void print_label(const char *before, const char *name, const char *value) {
    char shown[1024];
    weir__text_escape(shown, sizeof shown, value != NULL ? value : "");
    printf("%s%s=\"", before, name);
    for (const char *at = shown; *at != '\0'; at++) printf("%s%c", *at == '"' || *at == '\\' ? "\\" : "", *at);
    printf("\"");
}

/* Containers share host names and ids, so the file's name tells them apart. */
static void print_sample(const char *name, const json_t *process, const char *health, double value) {
    char rank[32] = "";
    if (number_in(process, "rank") >= 0)
        weir__text_append(rank, sizeof rank, "%lld", (long long)number_in(process, "rank"));
    printf("%s", name);
    print_label("{", "rank", rank);
    print_label(",", "host", text_in(process, "host"));
    print_label(",", "process", text_in(process, "name"));
    if (health != NULL) print_label(",", "health", health);
    printf("} %.16g\n", value);
}

static bool is_current(const json_t *process) {
    return !json_is_true(json_object_get(process, "earlier_run"));
}

static void print_key(const json_t *processes, const char *key, const char *name, const char *help) {
    print_family(name, help);
    for (size_t i = 0; i < json_array_size(processes); i++) {
        const json_t *process = json_array_get(processes, i);
        const json_t *value = json_object_get(process, key);
        if (is_current(process) && (json_is_number(value) || json_is_boolean(value)))
            print_sample(name, process, NULL, json_is_true(value) ? 1 : json_number_value(value));
    }
}

void print_metrics(const json_t *report) {
    const json_t *processes = json_object_get(report, "processes");
    size_t running = 0;
    print_family("weir_process_health", "1 for the health that the process has.");
    for (size_t i = 0; i < json_array_size(processes); i++) {
        const json_t *process = json_array_get(processes, i);
        for (int health = 0; healths[health] != NULL && is_current(process); health++) {
            bool has = strcmp(healths[health], text_in(process, "health")) == 0;
            print_sample("weir_process_health", process, healths[health], has);
            running += has && (health == RUNNING || health > ENDED);
        }
    }
    print_key(processes, "suspect", "weir_process_suspect", "1 if the verdict names the process.");
    print_key(processes, "step", "weir_process_step", "The step that its host is in.");
    print_key(processes, "written", "weir_process_report_time_seconds", "The Unix time of its last report.");
    print_family("weir_running_processes", "How many processes report.");
    printf("weir_running_processes %zu\n", running);
    print_family("weir_trouble", "1 if any process has trouble.");
    printf("weir_trouble %d\n", json_is_true(json_object_get(report, "trouble")));
}
