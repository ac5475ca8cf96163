/* The bytes here follow NumPy's description of the format, in numpy.lib.format. */
#include "formats/npy.h"
#include "support/file.h"
#include "support/unit.h"

#include <stdlib.h>
#include <unistd.h>

#define BYTES(literal) ((gir_text){literal, sizeof(literal) - 1})

static gir_buffer file_of(int version, const char *header, gir_text body) {
  gir_buffer file = {0};
  size_t length = strlen(header);
  char prefix[] = {(char)version, 0, (char)length, (char)(length >> 8), 0, 0};
  gir_buffer_string(&file, "\x93NUMPY");
  gir_buffer_append(&file, prefix, version == 1 ? 4 : 6);
  gir_buffer_string(&file, header);
  gir_buffer_append(&file, body.data, body.size);
  return file;
}

/* The array's summary, or else the error. It reads from an exact copy, so an overrun shows. */
static gir_buffer outcome(gir_text contents) {
  gir_buffer text = {0};
  gir_arena arena = {0};
  gir_diags diags = {0};
  gir_array array;
  char *copy = malloc(contents.size + !contents.size);
  if (!copy)
    abort();
  memcpy(copy, contents.data, contents.size);
  if (gir_npy_parse(&array, &arena, (gir_text){copy, contents.size}, "x.npy", &diags) == GIR_OK)
    gir_array_summarize(&text, &array);
  gir_buffer_string(&text, gir_diags_text(&diags));
  free(copy);
  gir_diags_clear(&diags);
  gir_arena_free(&arena);
  return text;
}

static void expect(int version, const char *header, gir_text body, const char *part) {
  gir_buffer file = file_of(version, header, body);
  gir_buffer text = outcome((gir_text){file.data, file.size});
  ASSERT_CONTAINS(gir_buffer_c_string(&text), part);
  gir_buffer_free(&text);
  gir_buffer_free(&file);
}

#define HEADER(descr, order, shape)                                                                \
  "{'descr': " descr ", 'fortran_order': " order ", 'shape': " shape ", }\n"

static void reads_every_version(void) {
  for (int version = 1; version <= 3; version++)
    expect(version, HEADER("'<i2'", "False", "(2,)"), BYTES("\1\0\xfe\xff"), "i16[2] = 1 -2");
  expect(4, HEADER("'<i2'", "False", "()"), BYTES("\1\0"), "version 4, and gir reads 1 to 3");
}

static void reads_any_spelling(void) {
  expect(1, "{\"shape\":(1L,2L),\"fortran_order\":False,\"descr\":\"u1\"}", BYTES("\7\10"),
         "u8[1,2] = 7 8");
  expect(1, HEADER("'|b1'", "False", "()"), BYTES("\1"), "bool[] = true");
  expect(1, HEADER("'<f8'", "True", "(3, 0)"), BYTES(""), "f64[3,0]");
  expect(1, HEADER("'|V2'", "False", "(1,)"), BYTES("\xc0\x3f"), "bf16[1] = 1.5");
}

static void rearranges_other_orders(void) {
  expect(1, HEADER("'>f4'", "False", "(1,)"), BYTES("\x3f\xc0\0\0"), "f32[1] = 1.5");
  expect(1, HEADER("'>u2'", "True", "(2, 3)"), BYTES("\0\1\0\4\0\2\0\5\0\3\1\0"),
         "u16[2,3] = 1 2 3 4 5 256");
  expect(1, HEADER("'|u1'", "True", "(2, 3, 2)"), BYTES("\0\6\2\10\4\12\1\7\3\11\5\13"),
         "= 0 1 2 3 4 5 6 7 8 9 10 11");
}

static void names_what_is_wrong(void) {
  static const char *const cases[][2] = {
      {HEADER("'|O'", "False", "()"), "x.npy: error: it holds pickled Python objects"},
      {HEADER("'<c8'", "False", "()"), "its dtype '<c8' is not"},
      {HEADER("[('a', '<f4')]", "False", "()"), "it holds records"},
      {HEADER("'<f4'", "0", "()"), "expected True or False"},
      {HEADER("'<f4'", "False", "(-1,)"), "expected a dim"},
      {HEADER("'<f4'", "False", "(3,)"), "needs 12 bytes of elements, and it has 4"},
      {HEADER("'<f4'", "False", "(99999999999999999999999,)"), "shape is too large"},
      {HEADER("'<f4'", "False", "(0, 4294967296, 4294967296)"), "shape is too large"},
      {HEADER("'<f4'", "False", "(1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1)"), "more than 16 axes"},
      {"{'descr': '<f4', 'shape': ()}", "expected the keys"},
      {"{'descr", "the end of a string"},
  };
  for (size_t i = 0; i < GIR_COUNT_OF(cases); i++)
    expect(1, cases[i][0], BYTES("1234"), cases[i][1]);
}

static void survives_damage(void) {
  gir_buffer file = file_of(2, HEADER("'>i2'", "True", "(2, 2)"), BYTES("12345678"));
  for (size_t size = 0; size < file.size; size++) {
    gir_buffer text = outcome((gir_text){file.data, size});
    ASSERT_CONTAINS(gir_buffer_c_string(&text), "x.npy: error: ");
    gir_buffer_free(&text);
  }
  for (size_t i = 0; i < 8 * file.size; i++) {
    file.data[i / 8] = (char)(file.data[i / 8] ^ 1 << i % 8);
    gir_buffer text = outcome((gir_text){file.data, file.size});
    CU_ASSERT(text.size > 0);
    gir_buffer_free(&text);
    file.data[i / 8] = (char)(file.data[i / 8] ^ 1 << i % 8);
  }
  gir_buffer_free(&file);
}

static void writes_an_aligned_header(void) {
  char path[] = "npy-test-XXXXXX";
  int descriptor = mkstemp(path);
  CU_ASSERT_FATAL(descriptor >= 0);
  close(descriptor);
  gir_file file = {0};
  gir_buffer expected = {0};
  gir_buffer_append(&expected, "\x93NUMPY\1\0\x76", 10);
  gir_buffer_format(&expected, "%-117s\nabcd",
                    "{'descr': '<i2', 'fortran_order': False, 'shape': (2,), }");
  CU_ASSERT(gir_npy_write(path, &(gir_array){GIR_I16, {1, {2}}, "abcd"}, NULL) == GIR_OK);
  CU_ASSERT(gir_file_map(&file, path, NULL) == GIR_OK);
  CU_ASSERT(gir_text_equal(file.contents, (gir_text){expected.data, expected.size}));
  gir_file_close(&file);
  gir_buffer_free(&expected);
  unlink(path);
}

CU_TestInfo unit_tests[] = {
    UNIT_TEST(reads_every_version),
    UNIT_TEST(reads_any_spelling),
    UNIT_TEST(rearranges_other_orders),
    UNIT_TEST(names_what_is_wrong),
    UNIT_TEST(survives_damage),
    UNIT_TEST(writes_an_aligned_header),
    CU_TEST_INFO_NULL,
};
