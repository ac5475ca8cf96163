/* The optimizer's step, kernel for kernel as PyTorch takes it one tensor at a time. The tensor that
 * PyTorch changes in place is always the first operand. */
#include "ops/constant.h"
#include "ops/formula.h"
#include "passes/rewriter.h"
#include "passes/training/training.h"

/* The defaults of torch.optim's SGD and AdamW. */
#define LEARNING_RATE 1e-3
#define WEIGHT_DECAY 1e-2
#define MEAN_DECAY 0.9
#define VARIANCE_DECAY 0.999
#define EPSILON 1e-8

typedef struct updater {
  gir_builder *b;
  const gir_training_options *options;
  /* Adam's bias corrections, as f64 scalars. */
  gir_value step_size, deviation_scale;
} updater;

static gir_value add_state(gir_builder *b, const char *name, const char *suffix,
                           const gir_type *type) {
  name = gir_name_format(b->context, "%s.%s", name, suffix);
  return gir_builder_check_memory(b, name != NULL)
             ? gir_build_input(b, name, type, GIR_ROLE_STATE, NULL)
             : GIR_NO_VALUE;
}

static gir_value overwrite(gir_builder *b, gir_value input, gir_value value) {
  if (b->status != GIR_OK)
    return GIR_NO_VALUE;
  const char *name = gir_name_format(b->context, "%s.new", gir_value_name(b->graph, input));
  gir_build_output(b, name, gir_builder_set_name(b, value, name), input);
  return value;
}

static gir_value sgd_formula(gir_builder *b, const gir_value *in, const void *state) {
  (void)state;
  return gir_sub(b, in[0], gir_times(b, in[1], LEARNING_RATE));
}

static gir_value mean_formula(gir_builder *b, const gir_value *in, const void *state) {
  (void)state;
  return gir_add(b, in[0], gir_times(b, gir_sub(b, in[1], in[0]), 1 - MEAN_DECAY));
}

static gir_value variance_formula(gir_builder *b, const gir_value *in, const void *state) {
  (void)state;
  return gir_add(b, in[0], gir_times(b, gir_square(b, in[1]), 1 - VARIANCE_DECAY));
}

static gir_value cast_like(gir_builder *b, gir_value x, gir_value like) {
  return gir_cast(b, x, gir_builder_type_of(b, like)->dtype);
}

static gir_value deviation_formula(gir_builder *b, const gir_value *in, const void *state) {
  (void)state;
  return gir_div(b, in[0], cast_like(b, in[1], in[0]));
}

static gir_value adam_formula(gir_builder *b, const gir_value *in, const void *state) {
  enum { WEIGHT, MEAN, DEVIATION, STEP_SIZE };
  (void)state;
  gir_value direction = gir_div(b, in[MEAN], in[DEVIATION]);
  return gir_sub(b, in[WEIGHT], gir_mul(b, direction, cast_like(b, in[STEP_SIZE], in[WEIGHT])));
}

static gir_value one_minus_power(gir_builder *b, double base, gir_value exponent) {
  return gir_one_minus(b, gir_binary(b, &gir_op_pow, gir_scalar(b, GIR_F64, base), exponent));
}

static gir_value step_size_formula(gir_builder *b, const gir_value *in, const void *state) {
  (void)state;
  gir_value correction = one_minus_power(b, MEAN_DECAY, in[0]);
  return gir_div(b, gir_scalar(b, GIR_F64, LEARNING_RATE), correction);
}

static gir_value deviation_scale_formula(gir_builder *b, const gir_value *in, const void *state) {
  (void)state;
  return gir_unary(b, &gir_op_sqrt, one_minus_power(b, VARIANCE_DECAY, in[0]));
}

static void count_step(updater *u) {
  gir_builder *b = u->b;
  gir_builder_set_tags(b, NULL, GIR_PHASE_UPDATE, NULL);
  gir_value before = add_state(b, "adam", "step", gir_build_type(b, GIR_F32, (gir_dims){0}));
  gir_value step = overwrite(b, before, gir_plus(b, before, 1));
  u->step_size = gir_emit_formula(b, step_size_formula, NULL, GIR_VALUES(step));
  u->deviation_scale = gir_emit_formula(b, deviation_scale_formula, NULL, GIR_VALUES(step));
}

static gir_value adam_step(updater *u, const char *name, gir_value weight, gir_value gradient) {
  gir_builder *b = u->b;
  gir_value old_mean = add_state(b, name, "exp_avg", gir_builder_type_of(b, weight));
  gir_value old_variance = add_state(b, name, "exp_avg_sq", gir_builder_type_of(b, weight));
  weight = gir_times(b, weight, 1 - LEARNING_RATE * WEIGHT_DECAY);
  gir_value mean = overwrite(
      b, old_mean, gir_emit_formula(b, mean_formula, NULL, GIR_VALUES(old_mean, gradient)));
  gir_value variance = gir_times(b, old_variance, VARIANCE_DECAY);
  variance = overwrite(b, old_variance,
                       gir_emit_formula(b, variance_formula, NULL, GIR_VALUES(variance, gradient)));
  gir_value deviation = gir_unary(b, &gir_op_sqrt, variance);
  deviation =
      gir_emit_formula(b, deviation_formula, NULL, GIR_VALUES(deviation, u->deviation_scale));
  deviation = gir_plus(b, deviation, EPSILON);
  return gir_emit_formula(b, adam_formula, NULL, GIR_VALUES(weight, mean, deviation, u->step_size));
}

/* The module that holds a param: its name without the last part. */
static const char *module_of(gir_builder *b, const char *name) {
  const char *dot = strrchr(name, '.');
  return gir_name(b->context, (gir_text){name, dot ? (size_t)(dot - name) : 0});
}

static void update_param(updater *u, gir_value param, gir_value gradient) {
  gir_builder *b = u->b;
  const gir_type *type = gir_builder_type_of(b, param);
  const char *name = gir_value_name(b->graph, param);
  gir_value weight = param;
  gir_builder_set_tags(b, module_of(b, name), GIR_PHASE_UPDATE, NULL);
  if (u->options->master_weights && gir_dtype_size(type->dtype) < gir_dtype_size(GIR_F32))
    weight = add_state(b, name, "master", gir_build_type(b, GIR_F32, gir_type_dims(type)));
  if (u->options->optimizer == GIR_NO_OPTIMIZER)
    return;
  gradient = cast_like(b, gradient, weight);
  gir_value updated = u->options->optimizer == GIR_ADAM
                          ? adam_step(u, name, weight, gradient)
                          : gir_emit_formula(b, sgd_formula, NULL, GIR_VALUES(weight, gradient));
  overwrite(b, weight, updated);
  if (weight != param)
    overwrite(b, param, gir_cast(b, updated, type->dtype));
}

/* PyTorch has no gradient for a param that the loss does not depend on, and leaves it alone. */
static bool is_absent(const gir_graph *graph, gir_value gradient) {
  const gir_op *producer = gir_value_producer(graph, gradient);
  double number;
  if (gir_op_is(producer, &gir_op_expand))
    gradient = producer->operands[0];
  return gir_value_splat(&number, graph, gradient) && number == 0;
}

static gir_status finish(gir_rewriter *rw) {
  const gir_graph *old = rw->old;
  size_t names = rw->context->names.entries.count;
  const gir_output **output_by_name = GIR_ARENA_NEW(&rw->scratch, const gir_output *, names);
  if (!output_by_name)
    return gir_out_of_memory(rw->diags);
  for (size_t i = 0; i < old->outputs.count; i++)
    output_by_name[gir_intern_id(old->outputs.items[i].name)] = &old->outputs.items[i];

  updater u = {rw->builder, &rw->options->training};
  if (u.options->optimizer == GIR_ADAM)
    count_step(&u);
  for (size_t i = 0; i < old->inputs.count && u.b->status == GIR_OK; i++) {
    const gir_input *input = &old->inputs.items[i];
    const char *name = gir_name_format(rw->context, "%s%s", gir_value_name(old, input->value),
                                       GIR_GRADIENT_SUFFIX);
    if (!name)
      return gir_out_of_memory(rw->diags);
    const gir_output *gradient =
        gir_intern_id(name) < names ? output_by_name[gir_intern_id(name)] : NULL;
    u.b->position = input->position;
    if (input->role == GIR_ROLE_PARAM && gradient && !is_absent(old, gradient->value))
      update_param(&u, gir_rewriter_value(rw, input->value),
                   gir_rewriter_value(rw, gradient->value));
  }
  return u.b->status;
}

const gir_pass_def gir_pass_update = {
    .name = "update",
    .summary = "After -grad: add the optimizer's step.",
    .rewrite = gir_rewriter_keep,
    .finish = finish,
};
