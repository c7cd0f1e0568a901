/* weir status. The text and the metrics are printed from the JSON, so that they cannot disagree. */
#include <stdio.h>
#include <stdlib.h>

#include "base/paths.h"
#include "cli/commands.h"
#include "cli/prometheus.h"
#include "cli/verdict.h"
#include "monitor/status_file.h"

static void print_text(const char *before, int width, const char *text) {
    char shown[4 * PATH_MAX];
    if (text == NULL) return;
    weir__text_escape(shown, sizeof shown, text);
    printf("%s%-*s", before, width, shown);
}

static void print_number(const json_t *process, const char *key) {
    if (number_in(process, key) < 0) {
        printf(" %7s", "-");
    } else {
        printf(" %7lld", (long long)number_in(process, key));
    }
}

static void print_details(const json_t *process) {
    const json_t *findings = json_object_get(process, "findings");
    const json_t *marks = json_object_get(process, "marks");
    bool is_stuck = json_array_size(findings) > 0 || json_is_true(json_object_get(process, "suspect"));
    for (size_t i = 0; i < json_array_size(findings); i++)
        print_text("\n  found: ", 0, text_in(json_array_get(findings, i), "message"));
    for (size_t i = 0; i < json_array_size(marks) && is_stuck; i++) {
        char text[512] = "";
        describe_marks(json_array_get(marks, i), text, sizeof text);
        print_text("\n  marks: ", 0, text);
    }
    if (is_stuck) print_text("\n  host: ", 0, text_in(process, "where"));
    if (is_stuck) print_text("\n  evidence: ", 0, text_in(process, "evidence"));
    print_text("\n  trace: ", 0, text_in(process, "trace"));
}

static void print_table(const json_t *report) {
    const json_t *processes = json_object_get(report, "processes");
    if (json_array_size(processes) > 0)
        printf("%-12s %7s %7s %-20s %7s %-13s %7s %7s\n", "health", "rank", "step", "host", "pid", "profiler", "start",
               "stop");
    for (size_t i = 0; i < json_array_size(processes); i++) {
        const json_t *process = json_array_get(processes, i);
        print_text("", 12, text_in(process, "health"));
        print_number(process, "rank");
        print_number(process, "step");
        print_text(" ", 20, text_in(process, "host"));
        print_number(process, "pid");
        print_text(" ", 13, text_in(process, "state"));
        print_number(process, "start_step");
        print_number(process, "stop_step");
        if (json_is_true(json_object_get(process, "earlier_run"))) printf("  (an earlier run)");
        print_details(process);
        printf("\n");
    }
    print_text(json_array_size(processes) > 0 ? "\n" : "", 0, text_in(report, "verdict"));
    printf("\n");
}

static json_t *make_report(job_t *job) {
    json_t *report = judge(job);
    json_t *processes = json_array();
    for (size_t i = 0; i < job->count; i++) (void)json_array_append(processes, job->processes[i].status);
    (void)json_object_set_new(report, "processes", processes);
    return report;
}

int run_status(const arguments_t *arguments) {
    char directory[PATH_MAX];
    if (arguments->count == 0) return refuse_argument("a directory is needed after", "status");
    if (arguments->count > 1) return refuse_argument("one directory too many:", arguments->operands[1]);
    if (arguments->json && arguments->prometheus) return refuse_argument("--json does not go with", "--prometheus");
    weir_status_t status = weir__path_expand(directory, arguments->operands[0]);
    if (status != WEIR_OK) return complain(status);

    job_t job;
    bool complete = job_read(&job, directory);
    json_t *report = make_report(&job);
    if (arguments->json) {
        (void)json_dumpf(report, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(16));
        printf("\n");
    } else if (arguments->prometheus) {
        print_metrics(report);
    } else if (job.count > 0 || complete) {
        print_table(report);
    }
    bool fails = arguments->check && (job.has_trouble || !job.is_reporting);
    json_decref(report);
    job_free(&job);
    return complete && !fails ? EXIT_SUCCESS : EXIT_FAILURE;
}
