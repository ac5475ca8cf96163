/* What the rules for ATen's operators share. A rule may fail through the builder at any point; the
 * call then becomes opaque. */
#ifndef GIR_FORMATS_ATEN_RULES_H
#define GIR_FORMATS_ATEN_RULES_H

#include "formats/aten/aten.h"
#include "ops/backward.h"
#include "ops/shaping.h"
#include "support/words.h"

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
  gir_aten_level level;
};

#define COMPOSITE(names, ...)                                                                      \
  { names, __VA_ARGS__, .level = GIR_ATEN_COMPOSITE }

extern const gir_aten_rule gir_aten_view_rules[], gir_aten_elementwise_rules[],
    gir_aten_activation_rules[], gir_aten_tensor_rules[], gir_aten_layout_rules[],
    gir_aten_index_rules[], gir_aten_reduction_rules[], gir_aten_loss_rules[],
    gir_aten_product_rules[], gir_aten_window_rules[], gir_aten_norm_rules[],
    gir_aten_recurrent_rules[], gir_aten_expert_rules[], gir_aten_optimizer_rules[];

/* NONE if there is no such argument. `names` are alternatives, with a space between them. */
gir_aten_argument gir_aten_at(const gir_aten *a, size_t position);
gir_aten_argument gir_aten_named(const gir_aten *a, const char *names);

/* Whether there is such an argument, other than an empty tensor. */
bool gir_aten_has(const gir_aten *a, const char *names);

gir_value gir_aten_tensor(gir_aten *a, gir_aten_argument argument);
static inline gir_value gir_aten_self(gir_aten *a) { return gir_aten_tensor(a, gir_aten_at(a, 0)); }
static inline gir_value gir_aten_input(gir_aten *a, const char *names) {
  return gir_aten_tensor(a, gir_aten_named(a, names));
}
/* A tensor or a number, in that dtype. */
gir_value gir_aten_cast(gir_aten *a, gir_aten_argument argument, gir_dtype dtype);
/* The same in the first result's dtype. */
static inline gir_value gir_aten_operand(gir_aten *a, size_t position) {
  return gir_aten_cast(a, gir_aten_at(a, position), a->type->dtype);
}
static inline gir_value gir_aten_named_operand(gir_aten *a, const char *names) {
  return gir_aten_cast(a, gir_aten_named(a, names), a->type->dtype);
}
/* A tensor in the dtype that statistics of x have. */
gir_value gir_aten_statistic(gir_aten *a, const char *names, gir_value x);
double gir_aten_real(gir_aten *a, const char *names, double otherwise);
int64_t gir_aten_integer(gir_aten *a, const char *names, int64_t otherwise);
/* A list of integers, or one integer. A single one is repeated `repeat` times, if that is not 0. */
gir_shape gir_aten_integers(gir_aten *a, const char *names, size_t repeat);
/* The same two for integers that may be symbolic. */
gir_dim gir_aten_dim(gir_aten *a, const char *names, gir_dim otherwise);
gir_shape gir_aten_dims(gir_aten *a, const char *names, size_t repeat);
/* Counted from the front. It is always below GIR_MAX_RANK; a scalar has the axis 0. */
size_t gir_aten_check_axis(gir_aten *a, int64_t axis, size_t rank);
static inline size_t gir_aten_axis(gir_aten *a, int64_t otherwise, size_t rank) {
  return gir_aten_check_axis(a, gir_aten_integer(a, "dim", otherwise), rank);
}
/* A slice's start, end and step. */
gir_range gir_aten_range(gir_aten *a);
bool gir_aten_string_is(const gir_aten *a, const char *names, const char *value);

bool gir_aten_is_empty(const gir_type *type);
/* Whether the indices come from a sort, and so name each of so many places once. */
bool gir_aten_is_permutation(const gir_builder *b, gir_value indices, gir_dim length);

/* A rule's operands, of which some are optional. */
typedef struct gir_aten_operands {
  gir_value items[7];
  size_t count;
} gir_aten_operands;

static inline void gir_aten_push(gir_aten_operands *list, gir_value value) {
  list->items[list->count++] = value;
}
void gir_aten_push_given(gir_aten_operands *list, gir_aten *a, const char *names);
gir_value gir_aten_emit(gir_aten *a, const gir_op_def *def, const gir_aten_operands *list,
                        gir_attrs attrs);

/* A backward op returns the gradients of the input, the weight and the bias that its mask asks for.
 * Some kernels return the others as well. */
gir_shape gir_aten_wanted_gradients(gir_aten *a);
gir_value gir_aten_return_gradients(gir_aten *a, const gir_value *gradients);

gir_value gir_aten_refuse(gir_aten *a);
/* Does nothing if the call has no such result. */
void gir_aten_set_result(gir_aten *a, size_t index, gir_value value);
gir_value gir_aten_filled(gir_aten *a, const gir_type *type, double value);
/* Room for so many values, until the graph is freed. NULL after a failure. */
gir_value *gir_aten_values(gir_aten *a, size_t count);

#endif
