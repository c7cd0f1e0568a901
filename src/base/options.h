/* Sets of options, as in "sim.devices=2, acl.library=/opt/x". A set is one block, freed with free(). */
#ifndef WEIR_BASE_OPTIONS_H
#define WEIR_BASE_OPTIONS_H

#include <weir/backend.h>

typedef struct {
    const char *key; /* lower case */
    const char *value;
} weir__option_t;

struct weir_backend_options {
    weir_backend_options_t *next; /* for its owner's list */
    size_t count;
    weir__option_t entries[];
};

/* Parses `text`, in which a later key replaces an earlier one, and adds the keys of `defaults` that it leaves unset.
 * Either may be NULL. */
weir_status_t weir__options_parse(const char *text, const weir_backend_options_t *defaults,
                                  weir_backend_options_t **out);

bool weir__options_equal(const weir_backend_options_t *a, const weir_backend_options_t *b);

/* As in weir_backend_host_t. */
const char *weir__option(const weir_backend_options_t *options, const char *key);
weir_status_t weir__option_number(const weir_backend_options_t *options, const char *key, uint64_t limit,
                                  uint64_t *value);

/* The same for a time in seconds, which may have a fraction or be "inf". */
weir_status_t weir__option_seconds(const weir_backend_options_t *options, const char *key, uint64_t *ns);

/* The same for one word of a NULL-ended list, in any letter case. */
weir_status_t weir__option_choice(const weir_backend_options_t *options, const char *key, const char *const *names,
                                  int *index);

/* Whether the key is Weir's own, and no backend's. */
bool weir__is_core_key(const char *key, size_t length);

#endif
