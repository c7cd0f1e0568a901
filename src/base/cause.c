/* The half of error.h that libweir-monitor shares. */
#include <string.h>
#include <weir/observe.h>

#include "base/error.h"

static _Thread_local weir__cause_t cause;

weir__cause_t *weir__cause(void) {
    return &cause;
}

void weir__cause_set_list(int vendor_code, const char *format, va_list arguments) {
    weir__cause_t fresh = {.vendor_code = vendor_code}; /* the arguments may point into the old cause */
    weir__text_append_list(fresh.text, sizeof fresh.text, format, arguments);
    cause = fresh;
}

void weir__cause_set(int vendor_code, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    weir__cause_set_list(vendor_code, format, arguments);
    va_end(arguments);
}

void weir__cause_prefix(const char *format, ...) {
    char prefix[256] = "";
    va_list arguments;
    va_start(arguments, format);
    weir__text_append_list(prefix, sizeof prefix, format, arguments);
    va_end(arguments);
    weir__cause_set(cause.vendor_code, "%s: %s", prefix, cause.text);
}

void weir__cause_append(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    weir__text_append_list(cause.text, sizeof cause.text, format, arguments);
    va_end(arguments);
}

void weir__error_publish(const char *call) {
    weir__cause_prefix("%s", call);
    weir_set_last_error(cause.text, cause.vendor_code);
}

weir_status_t weir__passed_on(weir_status_t status) {
    if (!weir__is_error(status)) return status;
    const char *rest = strstr(weir_last_error(), ": ");
    weir__cause_set(weir_last_vendor_code(), "%s", rest != NULL ? rest + 2 : weir_last_error());
    return status;
}
