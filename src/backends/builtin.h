/* The backends that are compiled in. They enter as plug-ins do. */
#ifndef WEIR_BACKENDS_BUILTIN_H
#define WEIR_BACKENDS_BUILTIN_H

#include <weir/backend.h>

typedef struct {
    const char *name; /* NULL ends the list */
    weir_backend_entry_fn entry;
    bool automatic; /* "auto" stands for it; they are tried in this order */
} weir__builtin_t;

extern const weir__builtin_t weir__builtins[];

#endif
