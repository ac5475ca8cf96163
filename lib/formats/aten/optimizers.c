/* The fused optimizers. Each takes lists of parameters, gradients and states, and overwrites them.
 * One parameter's update becomes one fused op. */
#include "formats/aten/rules.h"
#include "ops/formula.h"

enum { PARAM, GRAD, FIRST_STATE, MAX_WRITTEN = FIRST_STATE + 3, MAX_OPERANDS = MAX_WRITTEN + 4 };

/* One parameter's update, as its body is built. */
typedef struct update {
  gir_aten *a;
  size_t item;
  gir_builder body;
  gir_dtype dtype; /* Of the arithmetic. */
  gir_value operands[MAX_OPERANDS];
  size_t operand_count, state_count;
  gir_value old[MAX_WRITTEN], new[MAX_WRITTEN];
} update;

/* Sets the new parameter and states. `grad` is unscaled, and points uphill. */
typedef void update_formula(update *u, gir_value grad, gir_value rate);

/* The argument, or this parameter's item of it, inside the body. */
static gir_value take(update *u, gir_aten_argument argument) {
  if (argument.kind == GIR_ATEN_LIST && u->item < argument.count)
    argument = argument.items[u->item];
  gir_value outer = u->operands[u->operand_count++] = gir_aten_tensor(u->a, argument);
  gir_value inner = gir_body_input(&u->body, gir_builder_type_of(u->a->b, outer)->dtype);
  return gir_cast(&u->body, inner, u->dtype);
}

static double setting(const update *u, const char *name) { return gir_aten_real(u->a, name, 0); }

static gir_value plus_scaled(gir_builder *b, gir_value x, gir_value y, double factor) {
  return factor == 0 ? x : gir_add(b, x, gir_times(b, y, factor));
}

static gir_value with_decay(update *u, gir_value grad) {
  return plus_scaled(&u->body, grad, u->old[PARAM], setting(u, "weight_decay"));
}

static gir_value average(gir_builder *b, gir_value old, gir_value sample, double beta) {
  return plus_scaled(b, gir_times(b, old, beta), sample, 1 - beta);
}

static gir_value unbiased(gir_builder *b, gir_value x, double beta, gir_value step) {
  gir_value left = gir_binary(b, &gir_op_pow, gir_scalar_like(b, x, beta), step);
  return gir_div(b, x, gir_one_minus(b, left));
}

static gir_value over_root(update *u, gir_value x, gir_value square) {
  gir_builder *b = &u->body;
  return gir_div(b, x, gir_plus(b, gir_unary(b, &gir_op_sqrt, square), setting(u, "eps")));
}

static void descend(update *u, gir_value direction, gir_value rate) {
  u->new[PARAM] = gir_sub(&u->body, u->old[PARAM], gir_mul(&u->body, direction, rate));
}

static gir_value adam_direction(update *u, gir_value grad) {
  gir_builder *b = &u->body;
  const gir_value *old = u->old + FIRST_STATE;
  gir_value *new = u->new + FIRST_STATE, step = take(u, gir_aten_named(u->a, "state_steps"));
  double beta1 = setting(u, "beta1"), beta2 = setting(u, "beta2");
  new[0] = average(b, old[0], grad, beta1);
  gir_value square = new[1] = average(b, old[1], gir_square(b, grad), beta2);
  if (u->state_count == 3) /* AMSGrad. */
    square = new[2] = gir_binary(b, &gir_op_max, old[2], square);
  gir_value mean = unbiased(b, new[0], beta1, step);
  return over_root(u, mean, unbiased(b, square, beta2, step));
}

static void adam_formula(update *u, gir_value grad, gir_value rate) {
  descend(u, adam_direction(u, with_decay(u, grad)), rate);
}

static void adamw_formula(update *u, gir_value grad, gir_value rate) {
  descend(u, with_decay(u, adam_direction(u, grad)), rate);
}

static void sgd_formula(update *u, gir_value grad, gir_value rate) {
  gir_builder *b = &u->body;
  double momentum = setting(u, "momentum");
  grad = with_decay(u, grad);
  if (u->state_count > 0) {
    gir_value velocity = grad;
    if (!gir_aten_integer(u->a, "is_first_step", 0))
      velocity = plus_scaled(b, gir_times(b, u->old[FIRST_STATE], momentum), grad,
                             1 - setting(u, "dampening"));
    u->new[FIRST_STATE] = velocity;
    grad =
        gir_aten_integer(u->a, "nesterov", 0) ? plus_scaled(b, grad, velocity, momentum) : velocity;
  }
  descend(u, grad, rate);
}

static void adagrad_formula(update *u, gir_value grad, gir_value rate) {
  gir_builder *b = &u->body;
  gir_value earlier = gir_plus(b, take(u, gir_aten_named(u->a, "state_steps")), -1);
  rate = gir_div(b, rate, gir_plus(b, gir_times(b, earlier, setting(u, "lr_decay")), 1));
  grad = with_decay(u, grad);
  u->new[FIRST_STATE] = gir_add(b, u->old[FIRST_STATE], gir_square(b, grad));
  descend(u, over_root(u, grad, u->new[FIRST_STATE]), rate);
}

static void build_body(update *u, update_formula *formula) {
  gir_aten *a = u->a;
  gir_builder *b = &u->body;
  size_t lists = FIRST_STATE + u->state_count;
  for (size_t list = 0; list < lists; list++) {
    u->old[list] = take(u, gir_aten_at(a, list));
    u->new[list] = GIR_NO_VALUE;
  }
  gir_value grad = u->old[GRAD];
  if (gir_aten_has(a, "grad_scale"))
    grad = u->new[GRAD] = gir_div(b, grad, take(u, gir_aten_named(a, "grad_scale")));
  if (gir_aten_integer(a, "maximize", 0))
    grad = gir_unary(b, &gir_op_neg, grad);
  gir_aten_argument rate = gir_aten_named(a, "lr");
  formula(u, grad,
          rate.kind == GIR_ATEN_TENSOR ? take(u, rate) : gir_scalar(b, u->dtype, setting(u, "lr")));
  /* A step whose gradients overflowed changes nothing. */
  gir_value skips = gir_aten_has(a, "found_inf")
                        ? gir_with_number(b, &gir_op_eq, take(u, gir_aten_named(a, "found_inf")), 1)
                        : GIR_NO_VALUE;
  for (size_t list = 0; list < lists; list++) {
    gir_value value = u->new[list];
    if (value == GIR_NO_VALUE)
      continue;
    if (skips != GIR_NO_VALUE)
      value = gir_where(b, skips, u->old[list], value);
    gir_dtype dtype = gir_builder_type_of(a->b, u->operands[list])->dtype;
    gir_build_output(b, NULL, gir_cast(b, value, dtype), GIR_NO_VALUE);
  }
}

/* The results are the lists one after another. The last state's list is empty if it is not kept. */
static gir_value update_each(gir_aten *a, update_formula *formula, size_t fewest, size_t most) {
  size_t count = gir_aten_at(a, PARAM).count;
  size_t states = gir_aten_at(a, FIRST_STATE + most - 1).count ? most : fewest;
  if (!gir_aten_is_in_place(a->call->name) ||
      a->call->results.count < count * (FIRST_STATE + states))
    return gir_aten_refuse(a);
  for (size_t item = 0; item < count && a->b->status == GIR_OK; item++) {
    bool is_double = a->call->results.items[item]->dtype == GIR_F64;
    update u = {a, item, .dtype = is_double ? GIR_F64 : GIR_F32, .state_count = states};
    gir_builder_init_body(&u.body, a->b);
    build_body(&u, formula);
    gir_value first =
        gir_build(a->b, &(gir_op_spec){.def = &gir_op_fused_elementwise,
                                       .operands = {u.operands, u.operand_count},
                                       .body = gir_builder_finish_body(&u.body, a->b)});
    for (size_t list = 0, made = 0; list < FIRST_STATE + states; list++)
      if (u.new[list] != GIR_NO_VALUE)
        a->results[list * count + item] = gir_later_result(first, made++);
  }
  return a->results[0];
}

static gir_value fused_adam(gir_aten *a) { return update_each(a, adam_formula, 2, 3); }
static gir_value fused_adamw(gir_aten *a) { return update_each(a, adamw_formula, 2, 3); }
static gir_value fused_sgd(gir_aten *a) { return update_each(a, sgd_formula, 0, 1); }
static gir_value fused_adagrad(gir_aten *a) { return update_each(a, adagrad_formula, 1, 1); }

const gir_aten_rule gir_aten_optimizer_rules[] = {
    {"_fused_adam", fused_adam},
    {"_fused_adamw", fused_adamw},
    {"_fused_sgd", fused_sgd},
    {"_fused_adagrad", fused_adagrad},
    {0},
};
