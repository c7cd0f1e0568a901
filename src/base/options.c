#include "base/options.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/text.h"

/* Far more than all backends have keys; it bounds the work that a runaway string can cause. */
enum { MOST_OPTIONS = 256 };

static size_t position_of(const weir_backend_options_t *options, const char *key) {
    size_t position = 0;
    while (position < options->count && strcmp(options->entries[position].key, key) != 0) position++;
    return position;
}

static void set(weir_backend_options_t *options, const char *key, const char *value) {
    size_t position = position_of(options, key);
    options->entries[position] = (weir__option_t){key, value};
    if (position == options->count) options->count++;
}

static char *store(char **storage, const char *text) {
    char *copy = *storage;
    *storage = stpcpy(copy, text) + 1;
    return copy;
}

static weir_status_t parse_entries(weir_backend_options_t *options, char *text) {
    for (char *entry; (entry = weir__text_next_field(&text, ',')) != NULL;) {
        if (entry[0] == '\0') continue;
        if (entry[0] == '=' || strchr(entry, '=') == NULL) {
            return WEIR__INVALID("the option \"%.200s\" is not of the form key=value", entry);
        }
        if (options->count == MOST_OPTIONS) return WEIR__INVALID("more than %d options", MOST_OPTIONS);
        char *key = weir__text_next_field(&entry, '=');
        weir__text_lower(key);
        set(options, key, weir__text_next_field(&entry, ','));
    }
    return WEIR_OK;
}

weir_status_t weir__options_parse(const char *text, const weir_backend_options_t *defaults,
                                  weir_backend_options_t **out) {
    if (text == NULL) text = "";
    size_t inherited = defaults != NULL ? defaults->count : 0;
    size_t capacity = inherited;
    size_t bytes = strlen(text) + 1;
    for (const char *sign = text; (sign = strchr(sign, '=')) != NULL; sign++) capacity++;
    for (size_t i = 0; i < inherited; i++) {
        bytes += strlen(defaults->entries[i].key) + strlen(defaults->entries[i].value) + 2;
    }

    weir_backend_options_t *options = calloc(1, sizeof *options + capacity * sizeof *options->entries + bytes);
    if (options == NULL) return WEIR__NO_MEMORY("the options");
    char *storage = (char *)&options->entries[capacity];
    for (size_t i = 0; i < inherited; i++) {
        const char *key = store(&storage, defaults->entries[i].key);
        set(options, key, store(&storage, defaults->entries[i].value));
    }
    weir_status_t status = parse_entries(options, store(&storage, text));
    if (status != WEIR_OK) {
        free(options);
        return status;
    }
    *out = options;
    return WEIR_OK;
}

bool weir__options_equal(const weir_backend_options_t *a, const weir_backend_options_t *b) {
    for (size_t i = 0; i < a->count; i++) {
        const char *other = weir__option(b, a->entries[i].key);
        if (other == NULL || strcmp(other, a->entries[i].value) != 0) return false;
    }
    return a->count == b->count;
}

const char *weir__option(const weir_backend_options_t *options, const char *key) {
    size_t position = position_of(options, key);
    return position < options->count ? options->entries[position].value : NULL;
}

weir_status_t weir__option_number(const weir_backend_options_t *options, const char *key, uint64_t limit,
                                  uint64_t *value) {
    const char *text = weir__option(options, key);
    if (text == NULL) return WEIR_OK;
    uint64_t number = 0;
    bool valid = text[0] != '\0';
    for (const char *digit = text; valid && *digit != '\0'; digit++) {
        valid = *digit >= '0' && *digit <= '9' && !__builtin_mul_overflow(number, 10, &number) &&
                !__builtin_add_overflow(number, *digit - '0', &number);
    }
    if (!valid || number > limit) {
        return WEIR__INVALID("%s is \"%.200s\"; it must be a whole number from 0 to %" PRIu64, key, text, limit);
    }
    *value = number;
    return WEIR_OK;
}
