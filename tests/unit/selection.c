/* Choosing the backend, its options, and plug-ins. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <weir/observe.h>

#include "rig.h"

static char logged[4096];
static weir_runtime_t opened;
static int opened_devices;

static void keep_info(weir_log_level_t level, const char *message, void *arg) {
    (void)arg;
    size_t used = strlen(logged);
    if (level <= WEIR_LOG_INFO) (void)snprintf(logged + used, sizeof logged - used, "%s\n", message);
}

/* Closes what the last try opened. */
static weir_status_t try_open(const char *backend, const char *options) {
    if (opened.id != 0) ok(weir_runtime_close(opened, LONG));
    opened.id = 0;
    logged[0] = '\0';
    weir_status_t status =
        weir_runtime_open(&(weir_config_t){sizeof(weir_config_t), backend, options, .log = keep_info}, &opened);
    if (status == WEIR_OK) ok(weir_device_count(opened, &opened_devices));
    return status;
}

static void expect_chosen(const char *name, const char *backend, const char *options) {
    const char *chosen = "";
    ok(try_open(backend, options));
    ok(weir_runtime_backend(opened, &chosen));
    assert_string_equal(chosen, name);
}

#define refused(status, part, backend, options)                                                                        \
    do {                                                                                                               \
        expect(status, try_open(backend, options));                                                                    \
        expect_message(part);                                                                                          \
        assert_int_equal(opened.id, 0);                                                                                \
    } while (0)

static void set_variable(const char *name, const char *value) {
    assert_int_equal(value != NULL ? setenv(name, value, 1) : unsetenv(name), 0);
}

CASE(the_list_is_tried_in_order_whatever_its_case_and_spaces) {
    expect_chosen("sim", " Auto , SIM,", "sim.devices=3");
    assert_string_equal(strchr(logged, '\n'), "\n");
    expect_text("backend sim, version " PROJECT_VERSION ", 3 devices", logged);
    expect_chosen("sim", "sim," PLUGIN_OLDER, NULL);
    expect_chosen("tiny", "acl,xpu,cuda,opencl," PLUGIN_OLDER ",sim", NULL);
}

CASE(auto_means_hardware_and_says_why_there_is_none) {
    refused(WEIR_ERROR_UNAVAILABLE, "acl: ", NULL, NULL);
    expect_message("; xpu: ");
    expect_message("; cuda: ");
    assert_null(strstr(weir_last_error(), "opencl"));
    expect(WEIR_ERROR_UNAVAILABLE, weir_runtime_open(NULL, &opened));
    refused(WEIR_ERROR_UNAVAILABLE, "opencl: ", "opencl", "opencl.library=/nowhere");
}

CASE(an_absent_backend_passes_and_a_broken_one_is_an_error) {
    expect_chosen("sim", "./no-such-plugin.so,sim", "mine.key=1");
    expect_chosen("sim", PLUGIN_OLDER ",sim", "tiny.devices=0");
    refused(WEIR_ERROR_UNAVAILABLE, "sim: it sees no device", "sim", "sim.devices=0");
    refused(WEIR_ERROR_BACKEND, "exists but cannot be loaded", __FILE__ ",sim", NULL);
    refused(WEIR_ERROR_BACKEND, "lacks the required `copy`", PLUGIN_INCOMPLETE ",sim", NULL);
    refused(WEIR_ERROR_BACKEND, "built for Weir 0.2 or earlier; rebuild it", PLUGIN_RELEASED ",sim", NULL);
}

CASE(unknown_names_and_keys_list_the_valid_ones) {
    refused(WEIR_ERROR_INVALID_ARGUMENT, "\"ascend\"; the valid ones are auto, acl, xpu, cuda, opencl, sim",
            "sim,ascend", NULL);
    refused(WEIR_ERROR_INVALID_ARGUMENT, "\"sim.device\"", "sim", "sim.device=2");
    expect_message(" sim.devices ");
    refused(WEIR_ERROR_INVALID_ARGUMENT, "acl.library", "sim", "acl.lib=x");
    refused(WEIR_ERROR_INVALID_ARGUMENT, "tiny.devices", PLUGIN_OLDER, "tiny.colour=red");
    refused(WEIR_ERROR_INVALID_ARGUMENT, "\"mine.key\"", "sim", "mine.key=1");
    expect_chosen("sim", "sim", "acl.library=/opt/x/libascendcl.so,xpu.library=x,cuda.library=y");
}

CASE(bad_values_are_named) {
    const char *const values[] = {"", "-1", "65", "2x", "1 2", "0x2", "18446744073709551617"};
    for (size_t i = 0; i < COUNT(values); i++) {
        char options[64];
        (void)snprintf(options, sizeof options, "sim.devices=%s", values[i]);
        refused(WEIR_ERROR_INVALID_ARGUMENT, "a whole number from 0 to 64", "sim", options);
    }
    refused(WEIR_ERROR_INVALID_ARGUMENT, "not of the form key=value", "sim", "sim.devices");
    refused(WEIR_ERROR_INVALID_ARGUMENT, "not of the form key=value", "sim", " =2");
    refused(WEIR_ERROR_INVALID_ARGUMENT, "\"wings\"", "sim", "sim.without=abort+wings");
    ok(try_open("sim", ",sim.devices=9, SIM.Devices = 5\r\n"));
    assert_int_equal(opened_devices, 5);
}

CASE(weir_backend_replaces_only_a_list_that_holds_auto) {
    set_variable("WEIR_BACKEND", PLUGIN_OLDER);
    expect_chosen("tiny", NULL, NULL);
    expect_chosen("tiny", "sim,auto", NULL);
    expect_chosen("sim", "sim", NULL);
    set_variable("WEIR_BACKEND", "acl");
    refused(WEIR_ERROR_UNAVAILABLE, "acl: ", "auto,sim", NULL);
    set_variable("WEIR_BACKEND", "smi");
    refused(WEIR_ERROR_INVALID_ARGUMENT, "WEIR_BACKEND: unknown backend \"smi\"", "auto,sim", NULL);
    set_variable("WEIR_BACKEND", NULL);
}

CASE(weir_options_supplies_the_keys_left_unset) {
    set_variable("WEIR_OPTIONS", "sim.devices=4");
    ok(try_open("sim", "sim.max_events=8"));
    assert_int_equal(opened_devices, 4);
    ok(try_open("sim", "sim.devices=2"));
    assert_int_equal(opened_devices, 2);
    set_variable("WEIR_OPTIONS", "junk");
    refused(WEIR_ERROR_INVALID_ARGUMENT, "WEIR_OPTIONS: ", "sim", NULL);
    set_variable("WEIR_OPTIONS", NULL);
}

CASE(visible_devices_variables_are_the_vendors_alone) {
    const char *const names[] = {"ASCEND_RT_VISIBLE_DEVICES", "XPU_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"};
    const char *const values[] = {"", "1,0", "0,0", "-1", "GPU-8932f937-d72c-4106-c12f-20bd9faed9f6", "junk", NULL};
    for (size_t value = 0; value < COUNT(values); value++) {
        for (size_t name = 0; name < COUNT(names); name++) set_variable(names[name], values[value]);
        ok(try_open("sim", "sim.devices=3"));
        assert_int_equal(opened_devices, 3);
    }
}

CASE(the_loader_tells_absent_from_broken) {
    expect_chosen("tiny", PLUGIN_OLDER, "tiny.library=" PLUGIN_INCOMPLETE);
    expect_text("library 1: required 1, optional 0", logged);
    refused(WEIR_ERROR_UNAVAILABLE, "tried libno-such-driver.so, /nowhere/x.so", PLUGIN_OLDER,
            "tiny.library=/nowhere/x.so");
    refused(WEIR_ERROR_BACKEND, "libm.so.6 lacks the symbol weir_backend_entry", PLUGIN_OLDER ",sim",
            "tiny.library=libm.so.6");
}

static int trap(void *native, void *arg) {
    (void)native;
    (void)arg;
    return 42;
}

CASE(tables_from_older_and_newer_headers_work) {
    const char *const plugins[] = {PLUGIN_OLDER, PLUGIN_NEWER};
    for (size_t i = 0; i < COUNT(plugins); i++) {
        weir_device_info_t info = {.struct_size = sizeof info};
        weir_sim_gate_t gate;
        expect_chosen("tiny", plugins[i], NULL);
        eventually(count_threads("weir") == 0);
        ok(weir_device_get(opened, 0, &rig.device));
        ok(weir_device_info(rig.device, &info));
        assert_int_equal(info.capabilities, 0); /* it claims some, but has no slots for them */

        weir_stream_t stream = acquire("A");
        assert_works(stream);
        eventually(count_threads("weir") == 0);
        expect(WEIR_ERROR_STREAM_FAULT, weir_stream_submit(stream, trap, NULL, NULL));
        expect_message("the kernel trapped (vendor code 42)");
        expect(WEIR_ERROR_STREAM_FAULT, weir_stream_query(stream));
        ok(weir_stream_recover(stream, NULL, LONG));
        expect(WEIR_ERROR_UNSUPPORTED, weir_sim_gate(stream, &gate));
        ok(weir_runtime_close(opened, LONG));
        opened.id = 0;
        eventually(count_threads("weir") == 0);
    }
}

CASE(statuses_and_the_version_have_names) {
    assert_string_equal(weir_status_name(WEIR_OK), "WEIR_OK");
    assert_string_equal(weir_status_name(WEIR_ERROR_BACKEND), "WEIR_ERROR_BACKEND");
    assert_string_equal(weir_status_name((weir_status_t)17), "unknown status");
    assert_string_equal(weir_status_name((weir_status_t)-1), "unknown status");
    assert_string_equal(weir_version(), PROJECT_VERSION);
}

CASE(options_mean_the_same_however_they_are_joined) {
    const char *const joins[] = {" ", ";", " ; ", "\n", ", ", "\xEF\xBC\x8C"};
    for (size_t i = 0; i < COUNT(joins); i++) {
        char options[128];
        (void)snprintf(options, sizeof options, "acl.library=/my libs/a;b.so%ssim.devices=3%sCHECK=Races", joins[i],
                       joins[i]);
        ok(try_open("sim", options));
        assert_int_equal(opened_devices, 3);
        ok(weir_race_count(opened, &(uint64_t){0}));
    }
    ok(try_open("sim", "sim.failure_mode=Continue sim.without=ABORT"));
    refused(WEIR_ERROR_UNAVAILABLE, "tried /a,b)", "xpu", "xpu.library='/a,b'");
    refused(WEIR_ERROR_INVALID_ARGUMENT, "put quotes around", "xpu", "xpu.library=/a,b");
    refused(WEIR_ERROR_INVALID_ARGUMENT, "begins with a quote", "xpu", "xpu.library=\"/a");
}

CASE(a_bad_value_is_named_also_for_a_backend_that_is_not_chosen) {
    refused(WEIR_ERROR_INVALID_ARGUMENT, "acl.failure_mode is \"halt\"", "sim", "acl.failure_mode=halt");
    refused(WEIR_ERROR_INVALID_ARGUMENT, "opencl.device_type is \"npu\"", "sim", "opencl.device_type=npu");
    refused(WEIR_ERROR_INVALID_ARGUMENT, "sim.devices is \"two\"", PLUGIN_OLDER, "sim.devices=two");
}

static int64_t rank_with(const char *options) {
    int64_t rank = -2;
    ok(try_open("sim", options));
    ok(weir_runtime_rank(opened, &rank));
    return rank;
}

CASE(the_rank_is_the_programs_or_else_the_innermost_launchers) {
    const char *const outermost_first[] = {"RANK_ID",           "SLURM_PROCID",       "MV2_COMM_WORLD_RANK",
                                           "PMI_RANK",          "PMIX_RANK",          "OMPI_COMM_WORLD_RANK",
                                           "PADDLE_TRAINER_ID", "PADDLE_GLOBAL_RANK", "RANK"};
    for (size_t i = 0; i < COUNT(outermost_first); i++) set_variable(outermost_first[i], NULL);
    assert_int_equal(rank_with(NULL), -1);
    for (size_t i = 0; i < COUNT(outermost_first); i++) {
        set_variable(outermost_first[i], (char[]){' ', (char)('0' + i), ' ', '\r', '\0'});
        assert_int_equal(rank_with(NULL), i);
    }
    assert_int_equal(rank_with("rank=40"), 40);
    set_variable("RANK", "first");
    assert_int_equal(rank_with(NULL), 7);
    expect_text("RANK is \"first\"", logged);
    refused(WEIR_ERROR_INVALID_ARGUMENT, "rank is \"-1\"", "sim", "rank=-1");
    for (size_t i = 0; i < COUNT(outermost_first); i++) set_variable(outermost_first[i], NULL);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_list_is_tried_in_order_whatever_its_case_and_spaces),
        cmocka_unit_test(auto_means_hardware_and_says_why_there_is_none),
        cmocka_unit_test(an_absent_backend_passes_and_a_broken_one_is_an_error),
        cmocka_unit_test(unknown_names_and_keys_list_the_valid_ones),
        cmocka_unit_test(bad_values_are_named),
        cmocka_unit_test(weir_backend_replaces_only_a_list_that_holds_auto),
        cmocka_unit_test(weir_options_supplies_the_keys_left_unset),
        cmocka_unit_test(visible_devices_variables_are_the_vendors_alone),
        cmocka_unit_test(the_loader_tells_absent_from_broken),
        cmocka_unit_test(tables_from_older_and_newer_headers_work),
        cmocka_unit_test(statuses_and_the_version_have_names),
        cmocka_unit_test(options_mean_the_same_however_they_are_joined),
        cmocka_unit_test(a_bad_value_is_named_also_for_a_backend_that_is_not_chosen),
        cmocka_unit_test(the_rank_is_the_programs_or_else_the_innermost_launchers),
    };
    return cmocka_run_group_tests_name("selection", tests, NULL, NULL);
}
