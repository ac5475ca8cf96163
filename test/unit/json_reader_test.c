/* The JSON tokeniser, against the grammar of RFC 8259. */
#include "support/json_reader.h"
#include "support/unit.h"

/* Each token as a word; an error ends the list with its position and cause. */
static void expect_tokens(gir_text input, const char *expected) {
  static const char *const words[] = {
      [GIR_JSON_END] = "end",        [GIR_JSON_BEGIN_OBJECT] = "{", [GIR_JSON_END_OBJECT] = "}",
      [GIR_JSON_BEGIN_ARRAY] = "[",  [GIR_JSON_END_ARRAY] = "]",    [GIR_JSON_KEY] = "key:",
      [GIR_JSON_STRING] = "string:", [GIR_JSON_NUMBER] = "number:", [GIR_JSON_TRUE] = "true",
      [GIR_JSON_FALSE] = "false",    [GIR_JSON_NULL] = "null"};
  gir_json_reader json = gir_json_reader_of(input);
  gir_buffer seen = {0};
  gir_json_token token;
  while ((token = gir_json_next(&json)) != GIR_JSON_ERROR) {
    gir_buffer_string(&seen, words[token]);
    if (token == GIR_JSON_END)
      break;
    if (strchr(words[token], ':'))
      gir_buffer_append(&seen, json.text.data, json.text.size);
    gir_buffer_char(&seen, ' ');
  }
  if (token == GIR_JSON_ERROR)
    gir_buffer_format(&seen, "at %zu %s", json.position, json.error);
  CU_ASSERT_EQUAL(gir_json_next(&json), token);
  ASSERT_TEXT(gir_buffer_c_string(&seen), expected);
  gir_buffer_free(&seen);
  gir_json_reader_free(&json);
}

static void expect(const char *input, const char *expected) {
  expect_tokens(gir_text_of(input), expected);
}

static void values_nest(void) {
  expect(" {\"a\" : [1, -0.5e+3, true,false,null],\r\n\t\"b\":{}, \"\":[[]]} ",
         "{ key:a [ number:1 number:-0.5e+3 true false null ] key:b { } key: [ [ ] ] } end");
  expect("7", "number:7 end");
}

static void strings_are_unescaped(void) {
  expect("\"a\\\"\\\\\\/\\b\\f\\n\\r\\tz\"", "string:a\"\\/\b\f\n\r\tz end");
  expect("\"\\u00e9\\u20AC\\ud83d\\ude00\"", "string:\xc3\xa9\xe2\x82\xac\xf0\x9f\x98\x80 end");
  expect("\"\\ud83d\\u0041\\ude00\"", "string:\xef\xbf\xbd\x41\xef\xbf\xbd end");
}

static void errors_have_a_place_and_a_cause(void) {
  expect("", "at 0 the text ends too soon");
  expect("[1,]", "[ number:1 at 3 expected a value");
  expect("[1 2]", "[ number:1 at 3 expected ',' or ']'");
  expect("[01]", "[ number:0 at 2 expected ',' or ']'");
  expect("[1.]", "[ at 3 expected a digit");
  expect("[}", "[ at 1 expected a value");
  expect("{a:1}", "{ at 1 expected a key in quotes");
  expect("{\"a\" 1}", "{ at 5 expected ':'");
  expect("{\"a\":1,}", "{ key:a number:1 at 7 expected a key in quotes");
  expect("\"\\x\"", "at 1 a string has an unknown escape");
  expect("\"\\u12g4\"", "at 1 a string has an unknown escape");
  expect("\"a\tb\"", "at 2 a string has a control character");
  expect("{} x", "{ } at 3 more text follows the value");
}

static bool is_one_value(gir_text input) {
  gir_json_reader json = gir_json_reader_of(input);
  bool valid = gir_json_skip_value(&json) && gir_json_next(&json) == GIR_JSON_END;
  gir_json_reader_free(&json);
  return valid;
}

static void no_prefix_of_an_object_is_valid(void) {
  gir_text whole = gir_text_of("{\"k\\u00e9\":[-1.5e2,true,null,\"\\ud83d\\ude00\\n\"],\"o\":{}}");
  CU_ASSERT(is_one_value(whole));
  for (size_t size = 0; size < whole.size; size++)
    CU_ASSERT_FALSE(is_one_value((gir_text){whole.data, size}));
}

static void nesting_is_limited(void) {
  char brackets[2 * (GIR_MAX_JSON_DEPTH + 1)];
  memset(brackets, '[', sizeof brackets / 2);
  memset(brackets + sizeof brackets / 2, ']', sizeof brackets / 2);
  CU_ASSERT(is_one_value((gir_text){brackets + 1, sizeof brackets - 2}));
  CU_ASSERT_FALSE(is_one_value((gir_text){brackets, sizeof brackets}));
}

static bool reads_as(const char *input, int64_t expected) {
  gir_json_reader json = gir_json_reader_of(gir_text_of(input));
  int64_t value;
  return gir_json_next(&json) == GIR_JSON_NUMBER && gir_json_integer(&value, &json) &&
         value == expected;
}

static void integers_are_exact(void) {
  CU_ASSERT(reads_as("9223372036854775807", INT64_MAX));
  CU_ASSERT(reads_as("-9223372036854775808", INT64_MIN));
  CU_ASSERT_FALSE(reads_as("9223372036854775808", INT64_MIN));
  CU_ASSERT_FALSE(reads_as("1.0", 1));
}

CU_TestInfo unit_tests[] = {UNIT_TEST(values_nest),
                            UNIT_TEST(strings_are_unescaped),
                            UNIT_TEST(errors_have_a_place_and_a_cause),
                            UNIT_TEST(no_prefix_of_an_object_is_valid),
                            UNIT_TEST(nesting_is_limited),
                            UNIT_TEST(integers_are_exact),
                            CU_TEST_INFO_NULL};
