/* What the vendor backends share: declaring a library's functions once, finding the library, and naming its codes. */
#ifndef WEIR_BACKENDS_VENDOR_H
#define WEIR_BACKENDS_VENDOR_H

#include <limits.h>
#include <weir/backend.h>

/* A backend lists its functions as X(need, result, name, (parameters)), with one of these as the need. */
#define WEIR__REQUIRED 0
#define WEIR__OPTIONAL WEIR_BACKEND_SYMBOL_OPTIONAL

/* NOLINTNEXTLINE(bugprone-macro-parentheses): a declarator */
#define WEIR__FUNCTION_FIELD(need, result, name, parameters) result(*name) parameters;
#define WEIR__FUNCTION_SYMBOL(type, need, name) {#name, offsetof(type, name), WEIR__##need},

#define WEIR__COUNT(array) (sizeof(array) / sizeof((array)[0]))

typedef struct {
    const char *variable; /* the environment variable that holds the start of the path, or NULL */
    const char *path;     /* NULL ends a list */
} weir__directory_t;

typedef struct {
    const char *key;                      /* the option that names the library, such as "acl.library" */
    const char *const *names;             /* NULL-ended */
    const weir__directory_t *directories; /* searched after the dynamic loader's own; optional */
    const weir_backend_symbol_t *symbols;
    const char *advice; /* what to do when it is absent or broken */
} weir__vendor_library_t;

/* The path that an option such as "acl.library" gives, or "". */
weir_status_t weir__vendor_given_library(const weir_backend_host_t *host, const char *key, char out[PATH_MAX]);

/* Loads the library that the option names, or else searches for it. Fails like the host's `load`, with advice. */
weir_status_t weir__vendor_load(const weir_backend_host_t *host, const weir__vendor_library_t *library,
                                void *functions);

/* The slot event_native, for a backend whose events are the vendor's own. */
static inline void *weir__event_is_native(void *self, void *event) {
    (void)self;
    return event;
}

/* A run of vendor codes that mean the same. */
typedef struct {
    int first;
    int last;
    weir_status_t status;
    const char *meaning;
} weir__vendor_code_t;

/* The row for a code. An unknown one is WEIR_ERROR_BACKEND. */
const weir__vendor_code_t *weir__vendor_code_find(const weir__vendor_code_t *rows, size_t count, int code);

#endif
