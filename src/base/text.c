#include "base/text.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/hints.h"

static bool is_continuation(char byte) {
    return ((unsigned char)byte & 0xC0) == 0x80;
}

static size_t announced_length(unsigned char lead) {
    if (lead < 0xC2 || lead > 0xF4) return 1;
    if (lead < 0xE0) return 2;
    return lead < 0xF0 ? 3 : 4;
}

WEIR__OUTLINED static void drop_partial_character(char *text, size_t length) {
    if (length == 0) return;
    size_t start = length - 1;
    while (start > 0 && length - start < 4 && is_continuation(text[start])) start--;
    if (announced_length((unsigned char)text[start]) > length - start) text[start] = '\0';
}

void weir__text_copy(char *buffer, size_t size, const char *text) {
    size_t length = strnlen(text, size - 1);
    memcpy(buffer, text, length);
    buffer[length] = '\0';
    if (text[length] != '\0') drop_partial_character(buffer, length);
}

void weir__text_append_list(char *buffer, size_t size, const char *format, va_list arguments) {
    size_t used = strlen(buffer);
    int wanted = vsnprintf(buffer + used, size - used, format, arguments);
    if (wanted < 0) {
        buffer[used] = '\0';
    } else if ((size_t)wanted >= size - used) {
        drop_partial_character(buffer, size - 1);
    }
}

void weir__text_append(char *buffer, size_t size, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    weir__text_append_list(buffer, size, format, arguments);
    va_end(arguments);
}

size_t weir__text_printable_length(const char *text) {
    unsigned char lead = (unsigned char)text[0];
    size_t length = announced_length(lead);
    if (length == 1) return lead >= 0x20 && lead < 0x7F ? 1 : 0;
    for (size_t i = 1; i < length; i++) {
        if (!is_continuation(text[i])) return 0;
    }
    unsigned char second = (unsigned char)text[1];
    bool control = lead == 0xC2 && second < 0xA0;
    bool overlong = (lead == 0xE0 && second < 0xA0) || (lead == 0xF0 && second < 0x90);
    bool no_character = (lead == 0xED && second >= 0xA0) || (lead == 0xF4 && second >= 0x90);
    return control || overlong || no_character ? 0 : length;
}

void weir__text_escape(char *buffer, size_t size, const char *text) {
    size_t used = 0;
    while (*text != '\0') {
        size_t length = weir__text_printable_length(text);
        size_t needed = length > 0 ? length : 4;
        if (used + needed >= size) break;
        if (length > 0) {
            memcpy(buffer + used, text, length);
            text += length;
        } else {
            (void)snprintf(buffer + used, needed + 1, "\\x%02x", (unsigned char)*text++);
        }
        used += needed;
    }
    buffer[used] = '\0';
}

void weir__text_quote(char *buffer, size_t size, const char *text) {
    enum { ROOM = 8 }; /* for the longest form of a character, a quote and the terminator */
    size_t used = 0;
    buffer[used++] = '"';
    for (size_t length = 0; *text != '\0' && used + ROOM <= size; text += length) {
        unsigned char byte = (unsigned char)*text;
        if ((length = weir__text_printable_length(text)) > 0) {
            if (byte == '"' || byte == '\\') buffer[used++] = '\\';
            memcpy(buffer + used, text, length);
            used += length;
        } else if (byte == 0xC2 && is_continuation(text[1])) {
            used += (size_t)snprintf(buffer + used, ROOM, "\\u%04x", (unsigned char)text[1]);
            length = 2;
        } else {
            used += (size_t)snprintf(buffer + used, ROOM, byte < 0x80 ? "\\u%04x" : "\\\\x%02x", byte);
            length = 1;
        }
    }
    buffer[used++] = '"';
    buffer[used] = '\0';
}

char *weir__text_next_field(char **rest, char separator) {
    static const char spaces[] = " \t\r\n";
    char *field = *rest;
    if (field == NULL) return NULL;
    char *end = strchrnul(field, separator);
    *rest = *end != '\0' ? end + 1 : NULL;
    while (end > field && strchr(spaces, end[-1]) != NULL) end--;
    *end = '\0';
    return field + strspn(field, spaces);
}

bool weir__text_number(const char *text, uint64_t limit, uint64_t *out) {
    uint64_t number = 0;
    bool valid = text[0] != '\0';
    for (const char *digit = text; valid && *digit != '\0'; digit++) {
        valid = *digit >= '0' && *digit <= '9' && !__builtin_mul_overflow(number, 10, &number) &&
                !__builtin_add_overflow(number, *digit - '0', &number);
    }
    if (valid && number <= limit) *out = number;
    return valid && number <= limit;
}

bool weir__variable(const char *name, char *buffer, size_t size) {
    const char *value = secure_getenv(name);
    weir__text_copy(buffer, size, value != NULL ? value : "");
    char *text = weir__text_next_field(&(char *){buffer}, '\0');
    size_t length = strlen(text);
    bool quoted = length >= 2 && (text[0] == '"' || text[0] == '\'') && text[length - 1] == text[0];
    if (quoted) text[--length] = '\0';
    memmove(buffer, text + quoted, length + 1 - quoted);
    return buffer[0] != '\0';
}

void weir__text_lower(char *text) {
    for (; *text != '\0'; text++) {
        if (*text >= 'A' && *text <= 'Z') *text = (char)(*text - 'A' + 'a');
    }
}
