/* Floating-point formats, and numbers as text. */
#ifndef GIR_SUPPORT_NUMBER_H
#define GIR_SUPPORT_NUMBER_H

#include "support/buffer.h"

#include <locale.h>

typedef enum gir_precision {
  GIR_PRECISION_F64,
  GIR_PRECISION_F32,
  GIR_PRECISION_F16,
  GIR_PRECISION_BF16
} gir_precision;

/* Narrowing rounds once, to the nearest even. */
uint16_t gir_f16_from_double(double value);
uint16_t gir_bf16_from_double(double value);
float gir_f16_to_float(uint16_t bits);
float gir_bf16_to_float(uint16_t bits);
double gir_round_to(gir_precision precision, double value);

/* The shortest text that reads back as `value` at that precision, and never as an integer:
 * "2.0", "1e-05", "-inf", "nan". */
void gir_print_float(gir_buffer *out, double value, gir_precision precision);
/* strtod, with '.' as the decimal point whatever the program's locale. */
double gir_parse_float(const char *string);
/* The double that a person who stored this float meant: 0.1f gives 0.1. */
double gir_widen_decimal(float value);

/* Puts this thread in the C locale until gir_locale_leave. */
typedef struct gir_locale_scope {
  locale_t entered, previous;
} gir_locale_scope;

gir_locale_scope gir_locale_enter(void);
void gir_locale_leave(gir_locale_scope scope);

#endif
