#include "support/json_writer.h"
#include "support/unit.h"

#include <math.h>

static void assert_quoted(const char *bytes, const char *expected) {
  gir_buffer out = {0};
  gir_json_write_string(&(gir_json_writer){&out}, NULL, bytes);
  ASSERT_TEXT(gir_buffer_c_string(&out), expected);
  gir_buffer_free(&out);
}

static void escapes_what_json_requires(void) {
  assert_quoted("a\"b\\c\n\x7f", "\"a\\\"b\\\\c\\u000a\\u007f\"");
}

static void keeps_well_formed_utf8(void) {
  assert_quoted("\xc3\xa9 \xe2\x82\xac\xf0\x9f\x98\x80",
                "\"\xc3\xa9 \xe2\x82\xac\xf0\x9f\x98\x80\"");
}

static void replaces_ill_formed_utf8(void) {
  assert_quoted("\xff", "\"\\ufffd\"");
  assert_quoted("\xe2\x82", "\"\\ufffd\\ufffd\"");                       /* Cut short. */
  assert_quoted("\xc0\xaf", "\"\\ufffd\\ufffd\"");                       /* Overlong. */
  assert_quoted("\xed\xa0\x80", "\"\\ufffd\\ufffd\\ufffd\"");            /* A surrogate. */
  assert_quoted("\xf4\x90\x80\x80", "\"\\ufffd\\ufffd\\ufffd\\ufffd\""); /* Past U+10FFFF. */
}

static void nests_and_breaks_lines(void) {
  gir_buffer out = {0};
  gir_json_writer json = {&out, .line_depth = 1};
  gir_json_begin_object(&json, NULL);
  gir_json_write_integer(&json, "big", (gir_int128)1 << 70);
  gir_json_begin_array(&json, "reals");
  gir_json_write_real(&json, NULL, 2);
  gir_json_write_real(&json, NULL, 0.25);
  gir_json_write_real(&json, NULL, INFINITY);
  gir_json_end_array(&json);
  gir_json_begin_object(&json, "empty");
  gir_json_end_object(&json);
  gir_json_end_object(&json);
  ASSERT_TEXT(gir_buffer_c_string(&out), "{\n  \"big\": 1180591620717411303424,\n"
                                         "  \"reals\": [2.0, 0.25, null],\n  \"empty\": {}\n}\n");
  gir_buffer_free(&out);
}

CU_TestInfo unit_tests[] = {
    UNIT_TEST(escapes_what_json_requires),
    UNIT_TEST(keeps_well_formed_utf8),
    UNIT_TEST(replaces_ill_formed_utf8),
    UNIT_TEST(nests_and_breaks_lines),
    CU_TEST_INFO_NULL,
};
