/* Bounded strings that stay well-formed. */
#ifndef WEIR_BASE_TEXT_H
#define WEIR_BASE_TEXT_H

#include <stdarg.h>
#include <weir/backend.h>

#define WEIR__VPRINTF(format_index) __attribute__((format(printf, format_index, 0)))

/* These cut text that does not fit between UTF-8 characters, and always terminate it. */
void weir__text_copy(char *buffer, size_t size, const char *text);
void weir__text_append(char *buffer, size_t size, const char *format, ...) WEIR_BACKEND_PRINTF(3);
void weir__text_append_list(char *buffer, size_t size, const char *format, va_list arguments) WEIR__VPRINTF(3);

/* The length of the printable character that `text` starts with, or 0. */
size_t weir__text_printable_length(const char *text);

/* Copies text as one line that is safe on a terminal: control characters and broken UTF-8 become \xNN. */
void weir__text_escape(char *buffer, size_t size, const char *text);

/* Writes text as a JSON string, with its quotes. A byte that is not UTF-8 becomes the characters \xNN. */
void weir__text_quote(char *buffer, size_t size, const char *text);

/* Cuts the next field off `*rest` in place and trims its spaces. Returns NULL when there is none left. */
char *weir__text_next_field(char **rest, char separator);

/* Reads a decimal number of at most `limit`. If it gives false, it leaves `*out` alone. */
bool weir__text_number(const char *text, uint64_t limit, uint64_t *out);

/* Copies an environment variable without the spaces and quotes around it, which files of variables leave there. False
 * if it is unset or blank, or the program is set-user-ID. */
bool weir__variable(const char *name, char *buffer, size_t size);

/* Lowers ASCII letters in place, whatever the locale. */
void weir__text_lower(char *text);

#endif
