/* profiler_config.json. Whatever is accepted must be safe to count steps with. */
#include "monitor/config.h"

#include <string.h>

#include "base/error.h"
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static weir__config_t config;
    weir_status_t status = weir__config_parse((const char *)data, size, (int64_t)(size % 3) - 1, &config);
    if (status != WEIR_OK) {
        insist(status == WEIR_ERROR_INVALID_ARGUMENT);
        (void)weir__finish("config", status);
        check_message(weir_last_error());
        return 0;
    }
    const weir__request_t *request = &config.request;
    insist(request->start_step >= -1 && request->warmup >= 0 && request->active >= 1);
    insist(request->active <= INT64_MAX - request->warmup &&
           request->start_step <= INT64_MAX - request->warmup - request->active);
    insist(strnlen(config.directory, sizeof config.directory) < sizeof config.directory);
    insist(strnlen(config.ignored_keys, sizeof config.ignored_keys) < sizeof config.ignored_keys);
    return 0;
}
