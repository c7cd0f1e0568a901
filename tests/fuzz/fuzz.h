/* What the libFuzzer targets share. */
#ifndef WEIR_TESTS_FUZZ_H
#define WEIR_TESTS_FUZZ_H

#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <weir/weir.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size); /* NOLINT(readability-identifier-naming) */

#define insist(condition) ((condition) ? (void)0 : ((void)fputs("untrue: " #condition "\n", stderr), abort()))

/* Whatever went in, a message is one line of UTF-8 that is safe on a terminal. */
static inline void check_message(const char *text) {
    json_t *valid = json_string(text);
    insist(valid != NULL && text[0] != '\0');
    json_decref(valid);
    for (; *text != '\0'; text++) insist((unsigned char)*text >= ' ' && *text != 0x7f);
}

#endif
