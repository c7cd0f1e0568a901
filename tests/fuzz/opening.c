/* A backend list, the options and a recovery's options, with a | between them. No library is ever loaded. */
#include <string.h>

#include "fuzz.h"

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker chooses this name */
void *__wrap_dlopen(const char *name, int flags);
void *__wrap_dlopen(const char *name, int flags) {
    (void)name;
    (void)flags;
    return NULL;
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static void check_log(weir_log_level_t level, const char *message, void *arg) {
    (void)level;
    (void)arg;
    check_message(message);
}

static void recover_with(weir_runtime_t runtime, const char *text) {
    weir_device_t device;
    insist(weir_device_get(runtime, 0, &device) == WEIR_OK);
    weir_status_t status = weir_device_recover(
        device, &(weir_recover_options_t){sizeof(weir_recover_options_t), text, text, 0}, WEIR_FOREVER);
    insist(status == WEIR_OK || status == WEIR_ERROR_INVALID_ARGUMENT);
    if (status != WEIR_OK) check_message(weir_last_error());
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    char *text = strndup((const char *)data, size);
    char *rest = text;
    weir_config_t config = {sizeof config, .log = check_log};
    config.backend = strsep(&rest, "|");
    config.options = strsep(&rest, "|");
    weir_runtime_t runtime;
    weir_status_t status = weir_runtime_open(&config, &runtime);
    if (status == WEIR_OK) {
        recover_with(runtime, rest);
        insist(weir_runtime_close(runtime, WEIR_FOREVER) == WEIR_OK);
    } else {
        insist(status == WEIR_ERROR_INVALID_ARGUMENT || status == WEIR_ERROR_UNAVAILABLE ||
               status == WEIR_ERROR_BACKEND);
        check_message(weir_last_error());
    }
    free(text);
    return 0;
}
