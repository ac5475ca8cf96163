#include "support/number.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { F16_FRACTION_BITS = 10, BF16_FRACTION_BITS = 7, SIGN_BIT = 0x8000, DIGITS_SIZE = 32 };

/* Encodes a 16-bit IEEE format; the bits between the sign and the fraction are its exponent. */
static uint16_t narrow(double value, int fraction_bits) {
  const int exponent_bits = 15 - fraction_bits;
  const int lowest_exponent = 2 - (1 << (exponent_bits - 1));
  const int64_t infinity = (int64_t)((1 << exponent_bits) - 1) << fraction_bits;
  int64_t sign = signbit(value) ? SIGN_BIT : 0;
  if (!isfinite(value))
    return (uint16_t)(sign | infinity | (isnan(value) ? 1 << (fraction_bits - 1) : 0));

  int exponent = value == 0 ? lowest_exponent : (int)gir_max_i64(ilogb(value), lowest_exponent);
  /* The leading one, and any carry from rounding, spill into the exponent field. */
  int64_t significand = llrint(ldexp(fabs(value), fraction_bits - exponent));
  int64_t bits = ((int64_t)(exponent - lowest_exponent) << fraction_bits) + significand;
  return (uint16_t)(sign | gir_min_i64(bits, infinity));
}

uint16_t gir_f16_from_double(double value) { return narrow(value, F16_FRACTION_BITS); }
uint16_t gir_bf16_from_double(double value) { return narrow(value, BF16_FRACTION_BITS); }

float gir_f16_to_float(uint16_t bits) {
  int exponent = bits >> F16_FRACTION_BITS & 0x1f;
  int fraction = bits & 0x3ff;
  float magnitude;
  if (exponent == 0x1f)
    magnitude = fraction ? NAN : INFINITY;
  else if (exponent == 0)
    magnitude = ldexpf((float)fraction, -24);
  else
    magnitude = ldexpf((float)(fraction | 0x400), exponent - 25);
  return bits & SIGN_BIT ? -magnitude : magnitude;
}

float gir_bf16_to_float(uint16_t bits) {
  uint32_t wide = (uint32_t)bits << 16;
  float value;
  memcpy(&value, &wide, sizeof value);
  return value;
}

double gir_round_to(gir_precision precision, double value) {
  switch (precision) {
  case GIR_PRECISION_F32:
    return (float)value;
  case GIR_PRECISION_F16:
    return gir_f16_to_float(gir_f16_from_double(value));
  case GIR_PRECISION_BF16:
    return gir_bf16_to_float(gir_bf16_from_double(value));
  case GIR_PRECISION_F64:
    break;
  }
  return value;
}

static void shortest_digits(char out[DIGITS_SIZE], double value, gir_precision precision) {
  gir_locale_scope locale = gir_locale_enter();
  for (int digits = 1; digits <= 17; digits++) {
    snprintf(out, DIGITS_SIZE, "%.*g", digits, value);
    if (gir_round_to(precision, strtod(out, NULL)) == value)
      break;
  }
  gir_locale_leave(locale);
}

void gir_print_float(gir_buffer *out, double value, gir_precision precision) {
  if (isnan(value)) {
    gir_buffer_string(out, "nan");
  } else if (isinf(value)) {
    gir_buffer_string(out, value < 0 ? "-inf" : "inf");
  } else if (value == trunc(value) && fabs(value) < 1e9) {
    gir_buffer_format(out, "%.1f", value);
  } else {
    char digits[DIGITS_SIZE];
    shortest_digits(digits, value, precision);
    gir_buffer_string(out, digits);
    if (!strpbrk(digits, ".e"))
      gir_buffer_string(out, ".0");
  }
}

double gir_parse_float(const char *string) {
  gir_locale_scope locale = gir_locale_enter();
  double value = strtod(string, NULL);
  gir_locale_leave(locale);
  return value;
}

double gir_widen_decimal(float value) {
  if (!isfinite(value) || (value == truncf(value) && fabsf(value) < 1e9F))
    return value;
  char digits[DIGITS_SIZE];
  shortest_digits(digits, value, GIR_PRECISION_F32);
  return gir_parse_float(digits);
}

gir_locale_scope gir_locale_enter(void) {
  locale_t c_locale = newlocale(LC_ALL_MASK, "C", (locale_t)0);
  return (gir_locale_scope){c_locale, c_locale ? uselocale(c_locale) : (locale_t)0};
}

void gir_locale_leave(gir_locale_scope scope) {
  if (!scope.entered)
    return;
  uselocale(scope.previous);
  freelocale(scope.entered);
}
