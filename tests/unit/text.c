/* Text that is cut or escaped stays well-formed. */
#include <string.h>

#include "base/text.h"
#include "rig.h"

CASE(cuts_fall_between_characters) {
    const char *text = "a\xc3\xa9\xe6\xb5\x81\xf0\x9f\x8c\x8a";
    const size_t kept[] = {0, 1, 1, 3, 3, 3, 6, 6, 6, 6, 10};
    for (size_t room = 0; room < COUNT(kept); room++) {
        char copied[16];
        char appended[16] = "";
        char escaped[16];
        weir__text_copy(copied, room + 1, text);
        weir__text_append(appended, room + 1, "%s", text);
        weir__text_escape(escaped, room + 1, text);
        assert_int_equal(strlen(copied), kept[room]);
        assert_string_equal(appended, copied);
        assert_string_equal(escaped, copied);
    }
}

CASE(controls_and_broken_sequences_are_escaped) {
    const char *const cases[][2] = {
        {"a\nb\x7f", "a\\x0ab\\x7f"},        {"\xc2\x9b", "\\xc2\\x9b"},     {"\xc2\xa0", "\xc2\xa0"},
        {"\xe6\xb5", "\\xe6\\xb5"},          {"\xc0\x8a", "\\xc0\\x8a"},     {"\xe0\x80\x8a", "\\xe0\\x80\\x8a"},
        {"\xed\xa0\x80", "\\xed\\xa0\\x80"}, {"100% \"%s\"", "100% \"%s\""},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        char escaped[32];
        weir__text_escape(escaped, sizeof escaped, cases[i][0]);
        assert_string_equal(escaped, cases[i][1]);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(cuts_fall_between_characters),
        cmocka_unit_test(controls_and_broken_sequences_are_escaped),
    };
    return cmocka_run_group_tests_name("text", tests, NULL, NULL);
}
