/* The activation functions that configs name, as transformers spells each. */
#include "formats/config/modules.h"

#define ROOT_OF_TWO_OVER_PI 0.7978845608028654
#define GELU_CUBE_WEIGHT 0.044715

static gir_value tanh_gelu(gir_builder *b, gir_value x) {
  return gir_emit(b, &gir_op_gelu, GIR_VALUES(x), GIR_ATTRS(gir_attr_word("approximate", "tanh")));
}

static gir_value spelled_out_gelu(gir_builder *b, gir_value x) {
  gir_value half = gir_times(b, x, 0.5);
  gir_value cube = gir_times(b, gir_with_number(b, &gir_op_pow, x, 3), GELU_CUBE_WEIGHT);
  gir_value inner = gir_times(b, gir_add(b, x, cube), ROOT_OF_TWO_OVER_PI);
  return gir_mul(b, half, gir_plus(b, gir_unary(b, &gir_op_tanh, inner), 1));
}

static gir_value fast_gelu(gir_builder *b, gir_value x) {
  gir_value half = gir_times(b, x, 0.5), scaled = gir_times(b, x, ROOT_OF_TWO_OVER_PI);
  gir_value square = gir_mul(b, gir_times(b, x, GELU_CUBE_WEIGHT), x);
  gir_value inner = gir_mul(b, scaled, gir_plus(b, square, 1));
  return gir_mul(b, half, gir_plus(b, gir_unary(b, &gir_op_tanh, inner), 1));
}

static gir_value quick_gelu(gir_builder *b, gir_value x) {
  return gir_mul(b, x, gir_unary(b, &gir_op_sigmoid, gir_times(b, x, 1.702)));
}

static gir_value squared_relu(gir_builder *b, gir_value x) {
  return gir_with_number(b, &gir_op_pow, gir_unary(b, &gir_op_relu, x), 2);
}

static const struct activation {
  const char *name;
  const gir_op_def *op;
  gir_value (*build)(gir_builder *b, gir_value x);
} activations[] = {
    {"silu", &gir_op_silu},
    {"swish", &gir_op_silu},
    {"relu", &gir_op_relu},
    {"leaky_relu", &gir_op_leaky_relu},
    {"tanh", &gir_op_tanh},
    {"sigmoid", &gir_op_sigmoid},
    {"gelu", &gir_op_gelu},
    {"gelu_pytorch_tanh", .build = tanh_gelu},
    {"gelu_new", .build = spelled_out_gelu},
    {"gelu_accurate", .build = spelled_out_gelu},
    {"gelu_fast", .build = fast_gelu},
    {"quick_gelu", .build = quick_gelu},
    {"relu2", .build = squared_relu},
};

gir_value gir_activation(gir_tower *t, gir_value x, const char *function) {
  const char *name = gir_word(t, function);
  for (const struct activation *a = activations; a < activations + GIR_COUNT_OF(activations); a++)
    if (strcmp(a->name, name) == 0)
      return a->op ? gir_unary(t->b, a->op, x) : a->build(t->b, x);
  gir_config_refuse(t->model, "gir does not know the activation '%s'", name);
  return GIR_NO_VALUE;
}
