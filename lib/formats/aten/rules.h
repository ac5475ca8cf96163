/* What the rules for ATen's operators share. A rule may fail through the builder at any point; the
 * call then becomes opaque. */
#ifndef GIR_FORMATS_ATEN_RULES_H
#define GIR_FORMATS_ATEN_RULES_H

#include "formats/aten/aten.h"
#include "ops/emit.h"

typedef struct gir_aten_rule gir_aten_rule;

typedef struct gir_aten {
  gir_builder *b;
  const gir_aten_call *call;
  const gir_aten_rule *rule;
  const gir_type *type; /* Of the first result. */
  gir_value *results;
} gir_aten;

/* A table of these ends with a zeroed one. */
struct gir_aten_rule {
  /* With a space between them, and without "aten::" or the "_" of an in-place op. */
  const char *names;
  /* Gives the first result, and sets any others. Each is then cast and reshaped to its type. */
  gir_value (*lower)(gir_aten *a);
  const gir_op_def *def;
};

extern const gir_aten_rule gir_aten_elementwise_rules[], gir_aten_tensor_rules[],
    gir_aten_layer_rules[];

/* NONE if there is no such argument. `names` are alternatives, with a space between them. */
gir_aten_argument gir_aten_at(const gir_aten *a, size_t position);
gir_aten_argument gir_aten_named(const gir_aten *a, const char *names);

gir_value gir_aten_tensor(gir_aten *a, gir_aten_argument argument);
/* A tensor or a number, in that dtype. */
gir_value gir_aten_cast(gir_aten *a, gir_aten_argument argument, gir_dtype dtype);
/* The same in the first result's dtype. */
static inline gir_value gir_aten_operand(gir_aten *a, size_t position) {
  return gir_aten_cast(a, gir_aten_at(a, position), a->type->dtype);
}
double gir_aten_real(gir_aten *a, const char *names, double otherwise);
int64_t gir_aten_integer(gir_aten *a, const char *names, int64_t otherwise);
/* A list of integers, or one integer. A single one is repeated `repeat` times, if that is not 0. */
gir_shape gir_aten_integers(gir_aten *a, const char *names, size_t repeat);
bool gir_aten_string_is(const gir_aten *a, const char *names, const char *value);

gir_value gir_aten_refuse(gir_aten *a);
/* Does nothing if the call has no such result. */
void gir_aten_set_result(gir_aten *a, size_t index, gir_value value);
gir_value gir_aten_filled(gir_aten *a, const gir_type *type, double value);

#endif
