/* weir info. The text is printed from the JSON, so that the two cannot disagree. */
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "cli/capabilities.h"
#include "cli/commands.h"
#include "cli/job.h"

enum { TEXT_SIZE = 4096 };

/* JSON takes only well-formed UTF-8, and a terminal obeys control characters. */
static json_t *text_of(const char *text) {
    char escaped[TEXT_SIZE];
    weir__text_escape(escaped, sizeof escaped, text);
    return json_string(escaped);
}

static json_t *describe_device(weir_runtime_t runtime, int index) {
    weir_device_t device;
    weir_device_info_t info = {.struct_size = sizeof info};
    if (weir_device_get(runtime, index, &device) != WEIR_OK || weir_device_info(device, &info) != WEIR_OK) return NULL;
    json_t *capabilities = json_array();
    for (size_t i = 0; i < CAPABILITY_COUNT; i++) {
        if ((info.capabilities & capability_names[i].flag) == 0) continue;
        (void)json_array_append_new(capabilities, json_string(capability_names[i].name));
    }
    return json_pack("{si so so}", "index", index, "name", text_of(info.name), "capabilities", capabilities);
}

static json_t *describe_open(const char *backend, weir_runtime_t runtime) {
    const char *version = "";
    int count = 0;
    (void)weir_runtime_driver_version(runtime, &version);
    (void)weir_device_count(runtime, &count);
    json_t *devices = json_array();
    for (int index = 0; index < count; index++) (void)json_array_append_new(devices, describe_device(runtime, index));
    return json_pack("{so sb ss so so}", "name", text_of(backend), "opens", true, "status", weir_status_name(WEIR_OK),
                     "driver_version", text_of(version), "devices", devices);
}

/* The last error, without the parts that only repeat what was asked. */
static const char *reason_for(const char *backend) {
    const char *reason = weir_last_error();
    const char *const repeated[] = {"weir_runtime_open", "no backend opened", backend};
    for (size_t i = 0; i < sizeof repeated / sizeof *repeated; i++) {
        size_t length = strlen(repeated[i]);
        if (strncmp(reason, repeated[i], length) == 0 && strncmp(reason + length, ": ", 2) == 0) reason += length + 2;
    }
    return reason;
}

static json_t *describe_failure(const char *backend, weir_status_t status) {
    char reason[TEXT_SIZE];
    weir__text_copy(reason, sizeof reason, reason_for(backend));
    char *hint = strstr(reason, "; to run without hardware");
    if (hint != NULL) *hint = '\0';
    return json_pack("{so sb ss so s[]}", "name", text_of(backend), "opens", false, "status", weir_status_name(status),
                     "reason", text_of(reason), "devices");
}

static weir_status_t open_backend(const char *backend, weir_runtime_t *out) {
    return weir_runtime_open(&(weir_config_t){.struct_size = sizeof(weir_config_t), .backend = backend}, out);
}

static json_t *describe_backend(const char *backend) {
    weir_runtime_t runtime;
    weir_status_t status = open_backend(backend, &runtime);
    if (status != WEIR_OK) return describe_failure(backend, status);
    json_t *description = describe_open(backend, runtime);
    (void)weir_runtime_close(runtime, 0);
    return description;
}

static json_t *describe_automatic_choice(void) {
    weir_runtime_t runtime;
    const char *name = "";
    if (open_backend("auto", &runtime) != WEIR_OK) return json_null();
    (void)weir_runtime_backend(runtime, &name);
    json_t *choice = text_of(name);
    (void)weir_runtime_close(runtime, 0);
    return choice;
}

static bool opens(const json_t *backend) {
    return json_is_true(json_object_get(backend, "opens"));
}

static void print_backend(const json_t *backend) {
    if (!opens(backend)) {
        bool absent = strcmp(text_in(backend, "status"), weir_status_name(WEIR_ERROR_UNAVAILABLE)) == 0;
        printf("%s: %s\n  %s\n", text_in(backend, "name"), absent ? "unavailable" : "fails to open",
               text_in(backend, "reason"));
        return;
    }
    printf("%s: opens, version %s\n", text_in(backend, "name"), text_in(backend, "driver_version"));
    const json_t *devices = json_object_get(backend, "devices");
    for (size_t index = 0; index < json_array_size(devices); index++) {
        const json_t *capabilities = json_object_get(json_array_get(devices, index), "capabilities");
        printf("  device %zu: %s [", index, text_in(json_array_get(devices, index), "name"));
        for (size_t i = 0; i < json_array_size(capabilities); i++) {
            printf("%s%s", i > 0 ? " " : "", json_string_value(json_array_get(capabilities, i)));
        }
        printf("]\n");
    }
}

static void print_report(const json_t *report) {
    const json_t *backends = json_object_get(report, "backends");
    const char *choice = text_in(report, "auto");
    printf("Weir %s", text_in(report, "version"));
    if (json_object_get(report, "auto") != NULL)
        printf("; \"auto\" opens %s", choice != NULL ? choice : "nothing here");
    printf("\n");
    for (size_t i = 0; i < json_array_size(backends); i++) {
        printf("\n");
        print_backend(json_array_get(backends, i));
    }
}

/* With no names, describes the built-in backends. NULL if memory runs out. */
static json_t *make_report(const char *const *names, size_t count, bool *out_all_open) {
    static const char *const built_in[] = {"acl", "xpu", "cuda", "opencl", "sim"};
    json_t *backends = json_array();
    json_t *report = json_pack("{ss so}", "version", weir_version(), "backends", backends);
    bool whole = report != NULL;
    for (size_t i = 0; whole && i < (count > 0 ? count : sizeof built_in / sizeof *built_in); i++) {
        json_t *backend = describe_backend(count > 0 ? names[i] : built_in[i]);
        if (!opens(backend)) *out_all_open = false;
        whole = json_array_append_new(backends, backend) == 0;
    }
    if (whole && count == 0) whole = json_object_set_new(report, "auto", describe_automatic_choice()) == 0;
    if (whole) return report;
    json_decref(report);
    return NULL;
}

int run_info(const arguments_t *arguments) {
    size_t named = (size_t)arguments->count;
    for (size_t i = 0; i < named; i++) {
        if (arguments->operands[i][0] == '\0') return refuse_argument("unknown backend", "");
    }
    bool all_open = true;
    json_t *report = make_report((const char *const *)arguments->operands, named, &all_open);
    if (report == NULL) {
        (void)fputs("weir: out of memory\n", stderr);
        return EXIT_FAILURE;
    }
    if (arguments->json) {
        (void)json_dumpf(report, stdout, JSON_INDENT(2));
        printf("\n");
    } else {
        print_report(report);
    }
    json_decref(report);
    return all_open || named == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
