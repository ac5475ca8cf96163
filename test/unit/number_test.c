/* The 16-bit float formats against IEEE 754's definition, and numbers as text. */
#include "support/unit.h"

#include "support/number.h"

#include <math.h>

static void f16_landmarks(void) {
  CU_ASSERT_EQUAL(gir_f16_from_double(1.0), 0x3c00);
  CU_ASSERT_EQUAL(gir_f16_from_double(-0.0), 0x8000);
  CU_ASSERT_EQUAL(gir_f16_from_double(0x1p-24), 0x0001);
  CU_ASSERT_EQUAL(gir_f16_from_double(65519.9), 0x7bff);
  CU_ASSERT_EQUAL(gir_f16_from_double(65520.0), 0x7c00);
  CU_ASSERT_EQUAL(gir_f16_from_double(-1e300), 0xfc00);
  CU_ASSERT(isnan(gir_f16_to_float(gir_f16_from_double(NAN))));
  CU_ASSERT_EQUAL(gir_bf16_from_double(1.0), 0x3f80);
}

static void check_rounding(uint16_t (*narrow)(double), float (*widen)(uint16_t), uint16_t largest) {
  for (uint16_t bits = 0; bits < largest; bits++) {
    uint16_t next = (uint16_t)(bits + 1);
    double middle = ((double)widen(bits) + widen(next)) / 2;
    CU_ASSERT_EQUAL(narrow(widen(bits)), bits);
    CU_ASSERT_EQUAL(narrow(nextafter(middle, 0)), bits);
    CU_ASSERT_EQUAL(narrow(middle), bits % 2 ? next : bits);
    CU_ASSERT_EQUAL(narrow(nextafter(middle, INFINITY)), next);
  }
}

static void narrowing_rounds_to_nearest_even(void) {
  check_rounding(gir_f16_from_double, gir_f16_to_float, 0x7bff);
  check_rounding(gir_bf16_from_double, gir_bf16_to_float, 0x7f7f);
}

static void numbers_print_short(void) {
  gir_buffer text = {0};
  gir_print_float(&text, 0.1F, GIR_PRECISION_F32);
  gir_buffer_char(&text, ' ');
  gir_print_float(&text, 0.1F, GIR_PRECISION_F64);
  gir_buffer_char(&text, ' ');
  gir_print_float(&text, 1e10, GIR_PRECISION_F64);
  gir_buffer_char(&text, ' ');
  gir_buffer_integer(&text, -((gir_int128)1 << 100));
  ASSERT_TEXT(gir_buffer_c_string(&text),
              "0.1 0.10000000149011612 1e+10 -1267650600228229401496703205376");
  gir_buffer_free(&text);
  CU_ASSERT(gir_widen_decimal(1e-5F) == 1e-5);
}

CU_TestInfo unit_tests[] = {UNIT_TEST(f16_landmarks), UNIT_TEST(narrowing_rounds_to_nearest_even),
                            UNIT_TEST(numbers_print_short), CU_TEST_INFO_NULL};
