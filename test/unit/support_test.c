#include "support/file.h"
#include "support/quantile.h"
#include "support/text.h"
#include "support/unit.h"
#include "support/unpack.h"

static void reads_counts_that_fit(void) {

  const char *const refused[] = {"", "-1", "+1", " 1", "1 ", "9223372036854775808"};
  for (size_t i = 0; i < GIR_COUNT_OF(refused); i++)
    CU_ASSERT_EQUAL(gir_text_to_count(gir_text_of(refused[i])), -1);
  CU_ASSERT_EQUAL(gir_text_to_count(gir_text_of("09223372036854775807")), INT64_MAX);
}

static void reads_hex_digits_and_nothing_else(void) {
  static const char digits[] = "0123456789abcdef0123456789ABCDEF";
  for (int c = 1; c < 256; c++) {
    const char *found = strchr(digits, c);
    CU_ASSERT_EQUAL(gir_hex_digit((char)c), found ? (found - digits) % 16 : -1);
  }
}

static void keeps_the_first_cause_of_moved_messages(void) {
  gir_diags all = {0}, trial = {0};
  gir_warning(&all, GIR_NOWHERE, "earlier");
  gir_report(&trial, GIR_SEVERITY_ERROR, GIR_IN_FILE("a.gir"), "first");
  gir_diags_move(&all, &trial);
  gir_report(&trial, GIR_SEVERITY_ERROR, GIR_NOWHERE, "second");
  gir_diags_move(&all, &trial);
  CU_ASSERT(gir_text_is(gir_diags_first_cause(&all), "first"));
  gir_diagnostic moved;
  CU_ASSERT_FATAL(gir_diags_at(&moved, &all, 1));
  ASSERT_TEXT(moved.file, "a.gir");
  ASSERT_TEXT(gir_diags_text(&all), "warning: earlier\na.gir: error: first\nerror: second\n");
  gir_diags_clear(&all);
}

/* From `printf abc | gzip -n`. */
#define MEMBER "\x1f\x8b\x08\0\0\0\0\0\0\x03\x4b\x4c\x4a\x06\0\xc2\x41\x24\x35\x03\0\0\0"
enum { MEMBER_BYTES = sizeof MEMBER - 1 };

/* Feeds it a byte at a time, with room for two. */
static void assert_unpacks(gir_text input, const char *expected, const char *problem) {
  gir_buffer out = {0};
  gir_unpacker *unpacker = gir_unpacker_new(input);
  gir_unpack_state state = GIR_UNPACK_NEEDS_INPUT;
  while (input.size && (state == GIR_UNPACK_NEEDS_INPUT || state == GIR_UNPACK_MAY_END)) {
    gir_text piece = gir_text_take(&input, 1);
    do
      state = gir_unpack(&out, unpacker, &piece, 2);
    while (state == GIR_UNPACK_GOES_ON);
  }
  ASSERT_TEXT(gir_buffer_c_string(&out), expected);
  ASSERT_TEXT(gir_unpack_problem(unpacker, state) ? gir_unpack_problem(unpacker, state) : "",
              problem);
  gir_unpacker_free(unpacker);
  gir_buffer_free(&out);
}

static void unpacks_gzip_in_pieces(void) {
  assert_unpacks((gir_text){MEMBER MEMBER, 2 * (size_t)MEMBER_BYTES}, "abcabc", "");
  assert_unpacks((gir_text){MEMBER "\0\0", MEMBER_BYTES + 2}, "abc", "");
  assert_unpacks((gir_text){MEMBER, MEMBER_BYTES - 1}, "abc", "the gzip data is cut off");
  assert_unpacks((gir_text){MEMBER MEMBER, MEMBER_BYTES + 1}, "abc", "the gzip data is cut off");
  assert_unpacks((gir_text){MEMBER "text", MEMBER_BYTES + 4}, "abc", "the gzip data is damaged");
}

/* From `printf abc | zstd`, with its checksum apart. */
#define UNCHECKED "\x28\xb5\x2f\xfd\x04\x58\x19\0\0abc"
#define FRAME UNCHECKED "\x99\x09\x77\xad"
#define SKIPPED "\x50\x2a\x4d\x18\x02\0\0\0xy"
#define BYTES(literal) ((gir_text){literal, sizeof(literal) - 1})

static void unpacks_zstd_in_pieces(void) {
  assert_unpacks(BYTES(SKIPPED FRAME SKIPPED FRAME), "abcabc", "");
  assert_unpacks(BYTES(FRAME "\0\0"), "abc", "");
  assert_unpacks(BYTES("\x28\xb5\x2f\xfd\0\x58\x19\0\0abc"), "abc", "");
  assert_unpacks(BYTES(UNCHECKED), "abc", "the zstd data is cut off");
  assert_unpacks(BYTES(FRAME "\x28"), "abc", "the zstd data is cut off");
  assert_unpacks(BYTES(UNCHECKED "four"), "abc", "the zstd data is damaged");
  assert_unpacks(BYTES(FRAME "some text"), "abc", "the zstd data is damaged");
  assert_unpacks(BYTES("\x28\xb5\x2f\xfd\x01\x58\x07\x19\0\0abc"), "",
                 "the zstd data needs the dictionary that it was made with");
  assert_unpacks(BYTES("\x28\xb5\x2f\xfd\0\xb0\x19\0\0abc"), "",
                 "the zstd data needs a window above the limit of 2 GiB");
}

static void selects_what_sorting_would(void) {
  enum { MOST = 40 };
  unit_random random = {1};
  for (size_t count = 1; count <= MOST; count++) {
    for (size_t rank = 0; rank < count; rank++) {
      double values[MOST], sorted[MOST];
      for (size_t i = 0; i < count; i++)
        sorted[i] = values[i] = (double)unit_random_between(&random, 0, MOST);
      gir_sort_doubles(sorted, count);
      CU_ASSERT_EQUAL(gir_select_double(values, count, rank), sorted[rank]);
    }
  }
}

CU_TestInfo unit_tests[] = {
    UNIT_TEST(selects_what_sorting_would),
    UNIT_TEST(reads_counts_that_fit),
    UNIT_TEST(reads_hex_digits_and_nothing_else),
    UNIT_TEST(keeps_the_first_cause_of_moved_messages),
    UNIT_TEST(unpacks_gzip_in_pieces),
    UNIT_TEST(unpacks_zstd_in_pieces),
    CU_TEST_INFO_NULL,
};
