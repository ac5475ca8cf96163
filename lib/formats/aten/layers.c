/* Products, windows, norms and attention, and their gradients. */
#include "formats/aten/rules.h"
#include "ops/backward.h"

enum { LEADING_AXES = 2, MAX_OPERANDS = 7 };

typedef struct operands {
  gir_value items[MAX_OPERANDS];
  size_t count;
} operands;

static gir_value tensor(gir_aten *a, const char *names) {
  return gir_aten_tensor(a, gir_aten_named(a, names));
}

static gir_value in_result_dtype(gir_aten *a, const char *names) {
  return gir_aten_cast(a, gir_aten_named(a, names), a->type->dtype);
}

static bool has(gir_aten *a, const char *names) {
  gir_aten_argument argument = gir_aten_named(a, names);
  return argument.kind == GIR_ATEN_TENSOR &&
         gir_type_elements(gir_builder_type_of(a->b, argument.value)) > 0;
}

static void add(operands *list, gir_value value) { list->items[list->count++] = value; }

static void add_if_given(operands *list, gir_aten *a, const char *names) {
  if (has(a, names))
    add(list, tensor(a, names));
}

static gir_value emit(gir_aten *a, const gir_op_def *def, const operands *list, gir_attrs attrs) {
  return gir_emit(a->b, def, (gir_values){list->items, list->count}, attrs);
}

static gir_value product(gir_aten *a) {
  gir_value x = gir_aten_operand(a, 0);
  return gir_matmul(a->b, x, gir_aten_operand(a, 1));
}

/* beta * bias + alpha * (x @ y). */
static gir_value biased_product(gir_aten *a) {
  gir_builder *b = a->b;
  double beta = gir_aten_real(a, "beta", 1), alpha = gir_aten_real(a, "alpha", 1);
  gir_value bias = gir_aten_operand(a, 0), x = gir_aten_operand(a, 1), y = gir_aten_operand(a, 2);
  if (alpha != 1)
    x = gir_mul(b, x, gir_scalar_like(b, x, alpha));
  if (beta == 0)
    return gir_matmul(b, x, y);
  if (beta != 1)
    bias = gir_mul(b, bias, gir_scalar_like(b, bias, beta));
  return gir_emit(b, &gir_op_matmul, GIR_VALUES(x, y, bias), GIR_NO_ATTRS);
}

static gir_value activated_product(gir_aten *a) {
  const gir_op_def *activation = gir_aten_integer(a, "use_gelu", 0) ? &gir_op_gelu : &gir_op_relu;
  return gir_unary(a->b, activation, biased_product(a));
}

typedef struct window {
  size_t axes;
  gir_shape kernel, strides, dilations;
  gir_dim pads[2 * GIR_MAX_RANK];
} window;

static gir_shape per_axis(gir_aten *a, const char *names, size_t axes, const gir_shape *otherwise,
                          gir_dim fill) {
  gir_shape list = gir_aten_integers(a, names, axes);
  if (list.rank == 0 && otherwise)
    return *otherwise;
  for (; list.rank < axes; list.rank++)
    list.dims[list.rank] = fill;
  for (size_t i = 0; i < list.rank; i++)
    if (list.dims[i] < 0 || list.dims[i] > INT32_MAX)
      gir_aten_refuse(a);
  return list;
}

static window read_window(gir_aten *a, gir_value x) {
  size_t rank = gir_builder_type_of(a->b, x)->rank;
  window w = {rank > LEADING_AXES ? rank - LEADING_AXES : 0};
  w.kernel = per_axis(a, "kernel_size", w.axes, NULL, 1);
  w.strides = per_axis(a, "stride", w.axes, &w.kernel, 1);
  w.dilations = per_axis(a, "dilation", w.axes, NULL, 1);
  gir_shape pads = per_axis(a, "padding", w.axes, NULL, 0);
  for (size_t i = 0; i < w.axes; i++)
    w.pads[i] = w.pads[w.axes + i] = pads.dims[i];
  return w;
}

#define WINDOW_ATTRS(w)                                                                            \
  gir_attr_dims("strides", gir_shape_dims(&(w).strides)),                                          \
      gir_attr_dims("pads", (gir_dims){(w).pads, 2 * (w).axes}),                                   \
      gir_attr_dims("dilations", gir_shape_dims(&(w).dilations))

static gir_value emit_conv(gir_aten *a, const gir_op_def *def, const operands *list,
                           gir_attr extra) {
  window w = read_window(a, list->items[0]);
  return emit(
      a, def, list,
      GIR_ATTRS(WINDOW_ATTRS(w), gir_attr_dim("groups", gir_aten_integer(a, "groups", 1)), extra));
}

static gir_value convolution(gir_aten *a) {
  operands list = {0};
  add(&list, in_result_dtype(a, "input"));
  add(&list, in_result_dtype(a, "weight"));
  if (has(a, "bias"))
    add(&list, in_result_dtype(a, "bias"));
  if (!gir_aten_integer(a, "transposed", 0))
    return emit_conv(a, &gir_op_conv, &list, (gir_attr){"output_padding"});
  gir_shape extra = per_axis(a, "output_padding", read_window(a, list.items[0]).axes, NULL, 0);
  return emit_conv(a, &gir_op_conv_transpose, &list,
                   gir_attr_dims("output_padding", gir_shape_dims(&extra)));
}

/* The end of the input that no window reached comes back as output padding. */
static gir_value conv_input_gradient(gir_aten *a, gir_value dy, gir_value x, gir_value weight) {
  const gir_type *from = gir_builder_type_of(a->b, dy), *to = gir_builder_type_of(a->b, x);
  const gir_type *filter = gir_builder_type_of(a->b, weight);
  window w = read_window(a, x);
  if (a->b->status != GIR_OK || from->rank != to->rank || filter->rank != to->rank)
    return gir_aten_refuse(a);
  gir_shape extra = {w.axes};
  for (size_t i = 0, axis = LEADING_AXES; i < w.axes; i++, axis++) {
    gir_int128 reached = (gir_int128)(from->dims[axis] - 1) * w.strides.dims[i] +
                         (gir_int128)(filter->dims[axis] - 1) * w.dilations.dims[i] + 1;
    gir_int128 left = to->dims[axis] + 2 * w.pads[i] - reached;
    extra.dims[i] = left >= 0 && left <= INT32_MAX ? (gir_dim)left : -1;
  }
  return emit_conv(a, &gir_op_conv_transpose, &(operands){{dy, weight}, 2},
                   gir_attr_dims("output_padding", gir_shape_dims(&extra)));
}

/* A backward op returns the gradients of the input, the weight and the bias that its mask asks for.
 * Some kernels return the others as well. */
static gir_shape wanted_gradients(gir_aten *a) {
  gir_shape mask = gir_aten_integers(a, "output_mask", 0);
  return mask.rank > 0 ? mask : (gir_shape){3, {1, 1, 1}};
}

static gir_value return_gradients(gir_aten *a, const gir_value *gradients,
                                  const gir_shape *wanted) {
  bool returns_all = a->call->results.count == wanted->rank;
  gir_value first = GIR_NO_VALUE;
  for (size_t i = 0, next = 0; i < 3 && i < wanted->rank; i++) {
    if (!wanted->dims[i] && !returns_all)
      continue;
    first = next == 0 ? gradients[i] : first;
    gir_aten_set_result(a, next++, gradients[i]);
  }
  return first;
}

static gir_value convolution_backward(gir_aten *a) {
  gir_value dy = tensor(a, "grad_output"), x = tensor(a, "input"), weight = tensor(a, "weight");
  bool is_transposed = gir_aten_integer(a, "transposed", 0);
  gir_shape wanted = wanted_gradients(a), others = {0};
  gir_value gradients[3] = {GIR_NO_VALUE, GIR_NO_VALUE, GIR_NO_VALUE};
  if (wanted.dims[0] && is_transposed)
    gradients[0] = emit_conv(a, &gir_op_conv, &(operands){{dy, weight}, 2}, (gir_attr){"shape"});
  else if (wanted.dims[0])
    gradients[0] = conv_input_gradient(a, dy, x, weight);
  if (wanted.dims[1])
    gradients[1] =
        emit_conv(a, &gir_op_conv_weight_grad,
                  &(operands){{is_transposed ? x : dy, is_transposed ? dy : x}, 2},
                  gir_attr_dims("shape", gir_type_dims(gir_builder_type_of(a->b, weight))));
  for (size_t axis = 0; axis < gir_builder_type_of(a->b, dy)->rank; axis++)
    if (axis != 1)
      others.dims[others.rank++] = (gir_dim)axis;
  if (wanted.dims[2])
    gradients[2] = gir_reduce(a->b, &gir_op_reduce_sum, dy, gir_shape_dims(&others), false);
  return return_gradients(a, gradients, &wanted);
}

static gir_value emit_pool(gir_aten *a, gir_value x, gir_attr first, gir_attr second) {
  window w = read_window(a, x);
  return gir_emit(a->b, a->rule->def, GIR_VALUES(x),
                  GIR_ATTRS(WINDOW_ATTRS(w), gir_attr_dims("kernel", gir_shape_dims(&w.kernel)),
                            gir_attr_bool("ceil", gir_aten_integer(a, "ceil_mode", 0)), first,
                            second));
}

static gir_value max_pool(gir_aten *a) {
  gir_value y =
      emit_pool(a, gir_aten_operand(a, 0), gir_attr_bool("indices", true), (gir_attr){"shape"});
  gir_aten_set_result(a, 1, gir_later_result(y, 1));
  return y;
}

static gir_value max_pool_backward(gir_aten *a) {
  gir_builder *b = a->b;
  int64_t planes = a->type->rank > LEADING_AXES ? a->type->dims[0] * a->type->dims[1] : 0;
  if (planes == 0)
    return gir_aten_refuse(a);
  gir_value indices = gir_reshape(b, tensor(a, "indices"), GIR_DIMS(planes, -1));
  gir_value dy = gir_reshape(b, gir_aten_operand(a, 0), GIR_DIMS(planes, -1));
  return gir_sum_at_elements(b, GIR_DIMS(planes, gir_type_elements(a->type) / planes), indices, dy,
                             1);
}

/* And its gradient. */
static gir_value avg_pool(gir_aten *a) {
  if (gir_aten_integer(a, "divisor_override", 0))
    return gir_aten_refuse(a);
  gir_attr shape = gir_attr_dims("shape", gir_type_dims(a->type));
  return emit_pool(a, gir_aten_operand(a, 0),
                   gir_attr_bool("count_pads", gir_aten_integer(a, "count_include_pad", 1)),
                   a->rule->def == &gir_op_avg_pool ? (gir_attr){"shape"} : shape);
}

/* Only where the windows tile the input. */
static gir_value adaptive_avg_pool(gir_aten *a) {
  gir_value x = gir_aten_operand(a, 0);
  bool is_forward = a->rule->def == &gir_op_avg_pool;
  const gir_type *given = gir_builder_type_of(a->b, x);
  const gir_type *large = is_forward ? given : a->type, *small = is_forward ? a->type : given;
  gir_shape kernel = {0};
  for (size_t axis = LEADING_AXES; axis < large->rank; axis++) {
    if (small->rank != large->rank || small->dims[axis] == 0 ||
        large->dims[axis] % small->dims[axis])
      return gir_aten_refuse(a);
    kernel.dims[kernel.rank++] = large->dims[axis] / small->dims[axis];
  }
  return gir_emit(
      a->b, a->rule->def, GIR_VALUES(x),
      GIR_ATTRS(gir_attr_dims("kernel", gir_shape_dims(&kernel)),
                gir_attr_dims("strides", gir_shape_dims(&kernel)),
                is_forward ? (gir_attr){"shape"} : gir_attr_dims("shape", gir_type_dims(large))));
}

/* What says which elements a layer, RMS or group norm covers. */
static gir_attr norm_extent(gir_aten *a) {
  if (gir_aten_named(a, "group").kind != GIR_ATEN_NONE)
    return gir_attr_dim("groups", gir_aten_integer(a, "group", 1));
  return gir_attr_dim("dim", -(gir_dim)gir_aten_integers(a, "normalized_shape", 0).rank);
}

static gir_value norm(gir_aten *a) {
  operands list = {{gir_aten_operand(a, 0)}, 1};
  if (has(a, "bias") && !has(a, "weight"))
    return gir_aten_refuse(a);
  add_if_given(&list, a, "weight");
  add_if_given(&list, a, "bias");
  gir_value y =
      emit(a, a->rule->def, &list,
           GIR_ATTRS(norm_extent(a), gir_attr_float("eps", gir_aten_real(a, "eps", 0x1p-23)),
                     gir_attr_bool("statistics", true)));
  gir_aten_set_result(a, 1, gir_later_result(y, 1));
  if (a->rule->def != &gir_op_rms_norm)
    gir_aten_set_result(a, 2, gir_later_result(y, 2));
  return y;
}

static gir_value statistic(gir_aten *a, const char *names, gir_value x) {
  bool is_double = gir_builder_type_of(a->b, x)->dtype == GIR_F64;
  return gir_aten_cast(a, gir_aten_named(a, names), is_double ? GIR_F64 : GIR_F32);
}

static gir_value emit_norm_gradient(gir_aten *a, const operands *list, gir_attr own) {
  gir_shape wanted = wanted_gradients(a);
  bool has_weights = wanted.dims[1] || wanted.dims[2];
  gir_value dx = emit(a, a->rule->def, list, GIR_ATTRS(own, gir_attr_bool("weights", has_weights)));
  gir_value gradients[3] = {dx, gir_later_result(dx, 1), gir_later_result(dx, 2)};
  if (!has_weights)
    gradients[1] = GIR_NO_VALUE;
  if (!has_weights || a->rule->def == &gir_op_rms_norm_grad)
    gradients[2] = GIR_NO_VALUE;
  return return_gradients(a, gradients, &wanted);
}

static gir_value norm_backward(gir_aten *a) {
  operands list = {{tensor(a, "grad_out"), tensor(a, "input")}, 2};
  if (a->rule->def != &gir_op_rms_norm_grad)
    add(&list, statistic(a, "mean", list.items[1]));
  add(&list, statistic(a, "rstd", list.items[1]));
  add_if_given(&list, a, "weight");
  return emit_norm_gradient(a, &list, norm_extent(a));
}

static gir_value per_channel(gir_aten *a, const char *names, gir_value x, double otherwise) {
  const gir_type *type = gir_builder_type_of(a->b, x);
  if (has(a, names) || type->rank < LEADING_AXES)
    return tensor(a, names);
  return gir_aten_filled(a, gir_build_type(a->b, type->dtype, GIR_DIMS(type->dims[1])), otherwise);
}

/* The running statistics are read, and their update is left out. */
static gir_value batch_norm(gir_aten *a) {
  operands list = {{gir_aten_operand(a, 0)}, 1};
  add(&list, per_channel(a, "weight", list.items[0], 1));
  add(&list, per_channel(a, "bias", list.items[0], 0));
  add(&list, per_channel(a, "running_mean", list.items[0], 0));
  add(&list, per_channel(a, "running_var", list.items[0], 1));
  bool is_training = gir_aten_integer(a, "training", 1);
  gir_value y = emit(a, &gir_op_batch_norm, &list,
                     GIR_ATTRS(gir_attr_float("eps", gir_aten_real(a, "eps epsilon", 1e-5)),
                               gir_attr_bool("training", is_training),
                               gir_attr_bool("statistics", is_training)));
  for (size_t i = 1; is_training && i <= 2; i++)
    gir_aten_set_result(a, i, gir_later_result(y, i));
  return y;
}

static gir_value batch_norm_backward(gir_aten *a) {
  gir_builder *b = a->b;
  gir_value x = tensor(a, "input");
  bool is_training = gir_aten_integer(a, "train", 1);
  operands list = {{tensor(a, "grad_out grad_output"), x}, 2};
  add(&list, statistic(a, is_training ? "save_mean" : "running_mean", x));
  gir_value spread = statistic(a, is_training ? "save_invstd save_var" : "running_var", x);
  if (!is_training)
    spread =
        gir_unary(b, &gir_op_rsqrt,
                  gir_add(b, spread, gir_scalar_like(b, spread, gir_aten_real(a, "eps", 1e-5))));
  add(&list, spread);
  add(&list, per_channel(a, "weight", x, 1));
  return emit_norm_gradient(a, &list, gir_attr_bool("training", is_training));
}

/* gir's attention has no dropout, which changes no matmul. */
static gir_value emit_attention(gir_aten *a, operands *list, gir_attr extra) {
  add_if_given(list, a, "attn_mask attn_bias");
  bool has_scale = gir_aten_named(a, "scale").kind != GIR_ATEN_NONE;
  return emit(a, a->rule->def, list,
              GIR_ATTRS(gir_attr_bool("causal", gir_aten_integer(a, "is_causal", 0)),
                        has_scale ? gir_attr_float("scale", gir_aten_real(a, "scale", 1))
                                  : (gir_attr){"scale"},
                        extra));
}

static gir_value attention(gir_aten *a) {
  operands list = {{tensor(a, "query"), tensor(a, "key"), tensor(a, "value")}, 3};
  const gir_type *saved = a->call->results.count > 1 ? a->call->results.items[1] : NULL;
  bool saves = saved && saved->rank >= 3 && gir_type_elements(saved) > 0 && a->type->rank == 4;
  gir_value y = emit_attention(a, &list, gir_attr_bool("statistics", saves));
  if (saves) {
    /* One of PyTorch's kernels pads the rows of its log-sum-exp. */
    gir_dim pads[6] = {[5] = saved->dims[2] - a->type->dims[2]};
    gir_aten_set_result(a, 1, gir_pad_with_zeros(a->b, gir_later_result(y, 1), pads, 3));
  }
  return y;
}

static gir_value attention_backward(gir_aten *a) {
  gir_builder *b = a->b;
  gir_value q = tensor(a, "query");
  const gir_type *type = gir_builder_type_of(b, q);
  if (type->rank != 4)
    return gir_aten_refuse(a);
  gir_value saved =
      gir_slice_axis(b, statistic(a, "logsumexp", q), 2, (gir_range){0, type->dims[2], 1});
  operands list = {{q, tensor(a, "key"), tensor(a, "value"), tensor(a, "out"),
                    gir_reshape(b, saved, (gir_dims){type->dims, 3}),
                    tensor(a, "grad_out grad_out_")},
                   6};
  gir_value dq = emit_attention(a, &list, (gir_attr){"scores"});
  gir_aten_set_result(a, 1, gir_later_result(dq, 1));
  gir_aten_set_result(a, 2, gir_later_result(dq, 2));
  return dq;
}

const gir_aten_rule gir_aten_layer_rules[] = {
    {"mm bmm mv dot", product},
    {"addmm baddbmm addmv", biased_product},
    {"_addmm_activation", activated_product},
    {"convolution _convolution", convolution},
    {"convolution_backward", convolution_backward},
    {"max_pool2d_with_indices max_pool3d_with_indices", max_pool, &gir_op_max_pool},
    {"max_pool2d_with_indices_backward max_pool3d_with_indices_backward", max_pool_backward},
    {"avg_pool2d avg_pool3d", avg_pool, &gir_op_avg_pool},
    {"avg_pool2d_backward avg_pool3d_backward", avg_pool, &gir_op_avg_pool_grad},
    {"_adaptive_avg_pool2d", adaptive_avg_pool, &gir_op_avg_pool},
    {"_adaptive_avg_pool2d_backward", adaptive_avg_pool, &gir_op_avg_pool_grad},
    {"native_layer_norm", norm, &gir_op_layer_norm},
    {"native_group_norm", norm, &gir_op_group_norm},
    {"_fused_rms_norm", norm, &gir_op_rms_norm},
    {"native_layer_norm_backward", norm_backward, &gir_op_layer_norm_grad},
    {"native_group_norm_backward", norm_backward, &gir_op_group_norm_grad},
    {"_fused_rms_norm_backward", norm_backward, &gir_op_rms_norm_grad},
    {"native_batch_norm cudnn_batch_norm miopen_batch_norm", batch_norm},
    {"native_batch_norm_backward cudnn_batch_norm_backward miopen_batch_norm_backward",
     batch_norm_backward, &gir_op_batch_norm_grad},
    {"_scaled_dot_product_flash_attention _scaled_dot_product_flash_attention_for_cpu "
     "_scaled_dot_product_efficient_attention _scaled_dot_product_cudnn_attention",
     attention, &gir_op_attention},
    {"_scaled_dot_product_flash_attention_backward "
     "_scaled_dot_product_flash_attention_for_cpu_backward "
     "_scaled_dot_product_efficient_attention_backward "
     "_scaled_dot_product_cudnn_attention_backward",
     attention_backward, &gir_op_attention_grad},
    {0},
};
