/* Activation functions. */
#include "ops/rules.h"

#include <math.h>

#define ACTIVATION(id, rule, specs, text)                                                          \
  const gir_op_def gir_op_##id = {.name = #id,                                                     \
                                  .summary = text,                                                 \
                                  .operands = {1, 1},                                              \
                                  .traits = GIR_PURE | GIR_ELEMENTWISE,                            \
                                  .attrs = specs,                                                  \
                                  .infer = rule,                                                   \
                                  .count = gir_count_per_element}
#define FLOAT_ACTIVATION(id, specs, text) ACTIVATION(id, gir_infer_float_elementwise, specs, text)

static const gir_attr_spec gelu_attrs[] = {
    {"approximate", GIR_ATTR_WORD, GIR_DEFAULTED, .words = "none|tanh"}, {0}};
static const gir_attr_spec leaky_relu_attrs[] = {{"alpha", GIR_ATTR_FLOAT, GIR_SHOWN, 0.01}, {0}};
static const gir_attr_spec elu_attrs[] = {{"alpha", GIR_ATTR_FLOAT, GIR_DEFAULTED, 1.0}, {0}};
static const gir_attr_spec hard_sigmoid_attrs[] = {{"alpha", GIR_ATTR_FLOAT, GIR_DEFAULTED, 0.2},
                                                   {"beta", GIR_ATTR_FLOAT, GIR_DEFAULTED, 0.5},
                                                   {0}};
static const gir_attr_spec clamp_attrs[] = {{"min", GIR_ATTR_FLOAT, GIR_DEFAULTED, -INFINITY},
                                            {"max", GIR_ATTR_FLOAT, GIR_DEFAULTED, INFINITY},
                                            {0}};

ACTIVATION(relu, gir_infer_numeric_elementwise, NULL, "max(x, 0).");
ACTIVATION(clamp, gir_infer_numeric_elementwise, clamp_attrs, "min(max(x, `min`), `max`).");
FLOAT_ACTIVATION(tanh, NULL, "The hyperbolic tangent.");
FLOAT_ACTIVATION(sigmoid, NULL, "1 / (1 + exp(-x)).");
FLOAT_ACTIVATION(silu, NULL, "x * sigmoid(x).");
FLOAT_ACTIVATION(softplus, NULL, "log(1 + exp(x)).");
FLOAT_ACTIVATION(gelu, gelu_attrs, "x times the normal distribution function of x.");
FLOAT_ACTIVATION(leaky_relu, leaky_relu_attrs, "x where it is positive, and else `alpha` * x.");
FLOAT_ACTIVATION(elu, elu_attrs, "x where it is positive, and else `alpha` * (exp(x) - 1).");
FLOAT_ACTIVATION(hard_sigmoid, hard_sigmoid_attrs, "`alpha` * x + `beta`, clamped to [0, 1].");
FLOAT_ACTIVATION(hard_swish, NULL, "x times x / 6 + 1 / 2 clamped to [0, 1].");
