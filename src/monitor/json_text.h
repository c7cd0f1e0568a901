/* Users' text in JSON, which takes only well-formed UTF-8. */
#ifndef WEIR_MONITOR_JSON_TEXT_H
#define WEIR_MONITOR_JSON_TEXT_H

#include <jansson.h>

#include "base/text.h"

/* Null for no text. */
static inline json_t *weir__json_text(const char *text) {
    char escaped[8192];
    json_t *exact = text[0] != '\0' ? json_string(text) : json_null();
    if (exact != NULL) return exact;
    weir__text_escape(escaped, sizeof escaped, text);
    return json_string(escaped);
}

/* Null for a negative number, which stands for none. */
static inline json_t *weir__json_count(int64_t number) {
    return number >= 0 ? json_integer(number) : json_null();
}

#endif
