#include "base/options.h"

#include <inttypes.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/waiting.h"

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

static const char spaces[] = " \t\r\n";

bool weir__is_core_key(const char *key, size_t length) {
    static const char *const keys[] = {"check", "enqueue_timeout", "rank", "trace"};
    for (size_t i = 0; i < sizeof keys / sizeof *keys; i++) {
        if (length == strlen(keys[i]) && strncasecmp(key, keys[i], length) == 0) return true;
    }
    return false;
}

/* How many bytes of separators the text starts with. A Chinese keyboard gives the full-width comma and semicolon. */
static size_t span_separators(const char *text) {
    const char *end = text;
    for (;; end += 3) {
        end += strspn(end, ",; \t\r\n");
        if (strncmp(end, "\xEF\xBC\x8C", 3) != 0 && strncmp(end, "\xEF\xBC\x9B", 3) != 0) return (size_t)(end - text);
    }
}

/* Whether the text starts with `backend.key=`, or the same with a key of the core's. */
static bool starts_with_key(const char *text) {
    size_t length = strspn(text, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.");
    bool named = (text[0] != '.' && memchr(text, '.', length) != NULL) || weir__is_core_key(text, length);
    return named && text[length + strspn(text + length, spaces)] == '=';
}

/* A comma always ends a value. Spaces and semicolons may be part of one, so they end it only before another key. */
static char *end_of_plain_value(char *text) {
    for (;;) {
        size_t length = span_separators(text);
        if (text[length] == '\0' || memchr(text, ',', length) != NULL || (length > 0 && starts_with_key(text + length)))
            return text;
        text += length > 0 ? length : 1;
    }
}

/* Cuts the value off `*rest` in place. */
static weir_status_t take_value(const char *key, char **rest, char **out) {
    char *start = *rest + strspn(*rest, spaces);
    bool quoted = *start == '"' || *start == '\'';
    char *end = quoted ? strchr(start + 1, *start) : end_of_plain_value(*rest);
    if (end == NULL || (quoted && end[1] != '\0' && span_separators(end + 1) == 0))
        return WEIR__INVALID("the value of %.200s begins with a quote, and does not end with one", key);
    *rest = end + quoted + span_separators(end + quoted);
    *end = '\0';
    *out = quoted ? start + 1 : start < end ? start : end;
    return WEIR_OK;
}

static weir_status_t parse_entries(weir_backend_options_t *options, char *text) {
    for (text += span_separators(text); *text != '\0';) {
        size_t length = strcspn(text, "=,");
        if (length == 0 || text[length] != '=') {
            return WEIR__INVALID(
                "the option \"%.*s\" is not of the form key=value; put quotes around a value that holds a comma",
                (int)weir__min(strcspn(text, ","), 200), text);
        }
        if (options->count == MOST_OPTIONS) return WEIR__INVALID("more than %d options", MOST_OPTIONS);
        char *key = weir__text_next_field(&text, '=');
        char *value = NULL;
        weir__text_lower(key);
        weir_status_t status = take_value(key, &text, &value);
        if (status != WEIR_OK) return status;
        set(options, key, value);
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
    if (text == NULL || weir__text_number(text, limit, value)) return WEIR_OK;
    return WEIR__INVALID("%s is \"%.200s\"; it must be a whole number from 0 to %" PRIu64, key, text, limit);
}

/* strtod would take the decimal sign from the host program's locale. */
weir_status_t weir__option_seconds(const weir_backend_options_t *options, const char *key, uint64_t *ns) {
    const char *text = weir__option(options, key);
    if (text == NULL) return WEIR_OK;
    locale_t plain = newlocale(LC_ALL_MASK, "C", NULL);
    if (plain == NULL) return WEIR__NO_MEMORY("the options");
    char *end = NULL;
    double seconds = strtod_l(text, &end, plain);
    freelocale(plain);
    if (end == text || *end != '\0' || !(seconds >= 0))
        return WEIR__INVALID("%s is \"%.200s\"; it must be a number of seconds, such as 600, 0.5 or inf", key, text);
    *ns = seconds * 1e9 < (double)INT64_MAX ? (uint64_t)(seconds * 1e9) : WEIR_FOREVER;
    return WEIR_OK;
}

weir_status_t weir__option_choice(const weir_backend_options_t *options, const char *key, const char *const *names,
                                  int *index) {
    const char *text = weir__option(options, key);
    if (text == NULL) return WEIR_OK;
    for (int i = 0; names[i] != NULL; i++) {
        if (strcasecmp(text, names[i]) != 0) continue;
        *index = i;
        return WEIR_OK;
    }
    weir__error_set(0, "%s is \"%.200s\"; it must be %s", key, text, names[0]);
    for (int i = 1; names[i] != NULL; i++) weir__error_append("%s%s", names[i + 1] != NULL ? ", " : " or ", names[i]);
    return WEIR_ERROR_INVALID_ARGUMENT;
}
