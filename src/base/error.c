#include "base/error.h"

#include "base/text.h"

#define SPELL(number) #number
#define VERSION_TEXT(major, minor, patch) SPELL(major) "." SPELL(minor) "." SPELL(patch)

static _Thread_local weir__cause_t cause;
static _Thread_local weir__cause_t last_error;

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
    weir__text_escape(last_error.text, sizeof last_error.text, cause.text);
    last_error.vendor_code = cause.vendor_code;
}

void weir__error_clear(void) {
    last_error.text[0] = '\0';
    last_error.vendor_code = 0;
}

const char *weir_last_error(void) {
    return last_error.text[0] != '\0' ? last_error.text : "no error";
}

int weir_last_vendor_code(void) {
    return last_error.vendor_code;
}

const char *weir_status_name(weir_status_t status) {
#define NAME(status) [status] = #status
    static const char *const names[] = {
        NAME(WEIR_OK),
        NAME(WEIR_NOT_READY),
        NAME(WEIR_ERROR_TIMEOUT),
        NAME(WEIR_ERROR_INVALID_ARGUMENT),
        NAME(WEIR_ERROR_STALE_HANDLE),
        NAME(WEIR_ERROR_OUT_OF_MEMORY),
        NAME(WEIR_ERROR_EXHAUSTED),
        NAME(WEIR_ERROR_UNSUPPORTED),
        NAME(WEIR_ERROR_UNAVAILABLE),
        NAME(WEIR_ERROR_WOULD_DEADLOCK),
        NAME(WEIR_ERROR_FORKED),
        NAME(WEIR_ERROR_STREAM_FAULT),
        NAME(WEIR_ERROR_DEVICE_FAULT),
        NAME(WEIR_ERROR_DEVICE_LOST),
        NAME(WEIR_ERROR_ABORTED),
        NAME(WEIR_ERROR_BACKEND),
    };
#undef NAME
    return (size_t)status < sizeof names / sizeof *names ? names[status] : "unknown status";
}

const char *weir_version(void) {
    return VERSION_TEXT(WEIR_VERSION_MAJOR, WEIR_VERSION_MINOR, WEIR_VERSION_PATCH);
}
