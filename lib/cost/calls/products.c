/* Recorded matrix products and attention. */
#include "cost/calls/rules.h"
#include "cost/model/served.h"

/* Of a matrix in a tensor's last two axes. */
static double alignment_of(const gir_given *x) {
  return gir_matrix_alignment(x->dims, x->steps, gir_size_of(x));
}

static bool runs_along(const gir_given *x, int axis) {
  return x->dims.count < (size_t)-axis || x->steps[x->dims.count - (size_t)-axis] == 1;
}

static gir_kernel *add_product(gir_described *d, gir_product p, const gir_given *a,
                               const gir_given *b, double result_size) {
  p.a_bytes = gir_size_of(a);
  p.b_bytes = gir_size_of(b);
  double result = p.batch * p.m * p.n * result_size;
  double operands = fmin(gir_bytes_of(a), p.batch * p.m * p.k * p.a_bytes) +
                    fmin(gir_bytes_of(b), p.batch * p.n * p.k * p.b_bytes);
  gir_kernel *kernel = gir_add_kernel(d, "matmul", a->dtype, operands + result, result);
  kernel->family = GIR_FAMILY_MATMUL;
  kernel->flops = 2 * p.batch * p.m * p.n * p.k;
  gir_dims rows = GIR_DIMS((gir_dim)p.m, (gir_dim)p.n);
  kernel->matmul = (gir_matmul_shape){
      p,
      b->dtype,
      result,
      fmin(alignment_of(a), alignment_of(b)),
      gir_matrix_alignment(rows, (const int64_t[]){(int64_t)p.n, 1}, result_size),
      .runs_along_k = runs_along(a, -1),
      .is_quantized_in_graph = true,
      .weight_runs_along_k = runs_along(b, -2)};
  return kernel;
}

/* `at` is the place of the first matrix, and `passes` the bytes of an element of the result, unless
 * they are the operands'. */
static void product(gir_described *d) {
  size_t at = (size_t)d->rule->at;
  const gir_given *a = gir_tensor_at(d, at, 2), *b = gir_tensor_at(d, at + 1, 1);
  if (!a || !b)
    return;
  gir_product p = {.m = gir_extent_of(a, -2),
                   .n = b->dims.count > 1 ? gir_extent_of(b, -1) : 1,
                   .k = gir_extent_of(a, -1)};
  p.batch = gir_elements_of(a) / (p.m * p.k);
  gir_kernel *kernel =
      add_product(d, p, a, b, d->rule->passes > 0 ? d->rule->passes : gir_size_of(a));
  const gir_given *bias = at > 0 ? gir_tensor_at(d, 0, 0) : NULL;
  kernel->matmul.has_bias = bias != NULL;
  kernel->bytes += gir_number_at(d, at + 2, 1) != 0 ? gir_bytes_of(bias) : 0;
}

/* Inductor's template for a product has its two matrices side by side, after any bias. */
void gir_describe_template_call(gir_described *d) {
  for (int at = 0; at < 2 && d->count == 0 && gir_call_mentions(d, "mm"); at++) {
    const gir_given *a = gir_tensor_at(d, (size_t)at, 2), *b = gir_tensor_at(d, (size_t)at + 1, 2);
    if (!a || !b || gir_extent_of(a, -1) != gir_extent_of(b, -2))
      continue;
    gir_product p = {gir_elements_of(b) / gir_extent_of(b, -1) / gir_extent_of(b, -2),
                     .n = gir_extent_of(b, -1), .k = gir_extent_of(a, -1)};
    p.m = ceil(gir_elements_of(a) / p.k / p.batch);
    add_product(d, p, a, b, fmax(gir_size_of(a), GIR_ACTIVATION_BYTES))->is_unlike_measurements =
        true;
  }
}

/* cuBLAS takes one scale for a tensor, a row or a column. Any more are the scales of blocks. */
static void scaled_product(gir_described *d) {
  enum { MX_BLOCK = 32 };
  product(d);
  const gir_given *a = gir_tensor_at(d, 0, 2), *scales = gir_call_at(d->call, 2);
  scales = scales->count > 0 ? scales->items : scales;
  if (d->count == 0 || scales->kind != GIR_GIVEN_TENSOR)
    return;
  gir_kernel *kernel = &d->kernels[0];
  gir_product p = kernel->matmul.product;
  bool is_packed = a->dtype == GIR_U8;
  if (!is_packed && gir_elements_of(scales) <= p.m)
    return;
  gir_product_precision precision = is_packed ? GIR_PRECISION_NVFP4
                                    : gir_elements_of(scales) >= p.m * p.k / MX_BLOCK
                                        ? GIR_PRECISION_MXFP8
                                        : GIR_PRECISION_FP8_BLOCK;
  *kernel = gir_linear_kernel(
      (gir_linear_shape){p.m, p.n, p.k * (1 + is_packed), precision, .is_input_narrow = true},
      GIR_BF16);
}

/* Its weight is [n, k], in a packing of its own. `form` is the precision. */
static void product_with_narrow_weight(gir_described *d) {
  const gir_given *x = gir_tensor_at(d, 0, 2), *weight = gir_tensor_at(d, 1, 2);
  if (!x || !weight)
    return;
  double k = gir_extent_of(x, -1), each = d->rule->form == GIR_PRECISION_INT4 ? 0.5 : 1;
  gir_linear_shape shape = {gir_elements_of(x) / k, ceil(gir_bytes_of(weight) / each / k), k,
                            (gir_product_precision)d->rule->form};
  d->kernels[d->count++] = gir_linear_kernel(shape, x->dtype);
}

/* The offsets cut whichever axis a matrix has in place of a batch. Their values are not recorded,
 * so each row is taken to pick its group at random. */
static void grouped_product(gir_described *d) {
  const gir_given *a = gir_tensor_at(d, 0, 2), *b = gir_tensor_at(d, 1, 2);
  const gir_given *offsets = gir_tensor_at(d, (size_t)d->rule->at, 1);
  if (!a || !b)
    return;
  gir_product p = {0, gir_extent_of(a, -2), gir_extent_of(b, -1), gir_extent_of(a, -1)};
  bool has_batch_a = a->dims.count > 2, has_batch_b = b->dims.count > 2;
  double groups = has_batch_a   ? gir_extent_of(a, 0)
                  : has_batch_b ? gir_extent_of(b, 0)
                  : offsets     ? gir_elements_of(offsets)
                                : 1;
  double *cut = has_batch_a ? (has_batch_b ? NULL : &p.n) : has_batch_b ? &p.m : &p.k;
  p.batch = cut ? fmax(round(groups * (1 - pow(1 - 1 / groups, *cut))), 1) : groups;
  if (cut)
    *cut = ceil(*cut / p.batch);
  gir_kernel *kernel = add_product(d, p, a, b, fmax(gir_size_of(a), GIR_ACTIVATION_BYTES));
  kernel->op_name = cut == &p.k ? "grouped_matmul_weight_grad" : "grouped_matmul";
  kernel->matmul.is_grouped = true;
}

gir_kernel gir_attention_kernel(gir_attention_shape s, gir_dtype dtype, gir_library library) {
  double width = s.key_width + s.value_width, scores = s.batch * s.heads * s.queries * s.keys;
  double elements = s.batch * (s.heads * s.queries + s.kv_heads * s.keys) * width;
  double bytes = (1 + s.is_gradient) * elements * (double)gir_dtype_size(dtype);
  return (gir_kernel){GIR_FAMILY_ATTENTION,
                      dtype,
                      .flops = 2 * scores * (s.is_gradient ? 2 * width + s.key_width : width),
                      .bytes = bytes,
                      .library = library,
                      .op_name = s.is_gradient ? "attention_grad" : "attention",
                      .attention = s};
}

/* Where a backend has its arguments. 0 stands for one that it lacks. */
typedef struct attention_form {
  gir_library library;
  uint8_t mask, offsets, dropout, causal, window;
  bool has_heads_first; /* [batch, heads, seq, width], and not [batch, seq, heads, width]. */
} attention_form;

enum {
  CUDNN,
  CUDNN_GRAD,
  FLASH,
  FLASH_GRAD,
  EFFICIENT,
  EFFICIENT_GRAD,
  /* In some releases, SDPA's own ops launch the kernels. */
  SDPA_CUDNN,
  SDPA_CUDNN_GRAD,
  SDPA_FLASH,
  SDPA_FLASH_GRAD,
  SDPA_EFFICIENT,
  SDPA_EFFICIENT_GRAD,
  /* The flash-attn package's. */
  PACKAGE,
  PACKAGE_GRAD,
  RAGGED,
  RAGGED_GRAD,
  PACKAGE_3, /* Its arguments change between releases, so they are told by their kinds. */
};

static const attention_form attention_forms[] = {
    [CUDNN] = {GIR_LIBRARY_CUDNN, 3, 4, 9, 10, .has_heads_first = true},
    [CUDNN_GRAD] = {GIR_LIBRARY_CUDNN, 8, 9, 13, 14, .has_heads_first = true},
    [FLASH] = {GIR_LIBRARY_FLASH, 0, 3, 7, 8, 11},
    [FLASH_GRAD] = {GIR_LIBRARY_FLASH, 0, 6, 10, 11, 15},
    [EFFICIENT] = {GIR_LIBRARY_EFFICIENT, 3, 4, 8, 9, 13},
    [EFFICIENT_GRAD] = {GIR_LIBRARY_EFFICIENT, 4, 6, 11, 14, 18},
    [SDPA_CUDNN] = {GIR_LIBRARY_CUDNN, 3, 0, 5, 6, .has_heads_first = true},
    [SDPA_CUDNN_GRAD] = {GIR_LIBRARY_CUDNN, 8, 0, 13, 14, .has_heads_first = true},
    [SDPA_FLASH] = {GIR_LIBRARY_FLASH, 0, 0, 3, 4, .has_heads_first = true},
    [SDPA_FLASH_GRAD] = {GIR_LIBRARY_FLASH, 0, 0, 10, 11, .has_heads_first = true},
    [SDPA_EFFICIENT] = {GIR_LIBRARY_EFFICIENT, 3, 0, 5, 6, .has_heads_first = true},
    [SDPA_EFFICIENT_GRAD] = {GIR_LIBRARY_EFFICIENT, 4, 0, 9, 11, .has_heads_first = true},
    [PACKAGE] = {GIR_LIBRARY_FLASH, 0, 0, 3, 5, 6},
    [PACKAGE_GRAD] = {GIR_LIBRARY_FLASH, 0, 0, 9, 11, 12},
    [RAGGED] = {GIR_LIBRARY_FLASH, 0, 3, 7, 9, 10},
    [RAGGED_GRAD] = {GIR_LIBRARY_FLASH, 0, 9, 13, 15, 16},
    /* It is built for Hopper as cuDNN's is, and about as fast. */
    [PACKAGE_3] = {GIR_LIBRARY_CUDNN},
};

static attention_form find_arguments(const gir_described *d) {
  attention_form form = attention_forms[d->rule->form];
  for (size_t i = d->call->count < UINT8_MAX ? d->call->count : 0;
       d->rule->form == PACKAGE_3 && i-- > 0;) {
    const gir_given *given = &d->call->arguments[i];
    if (given->kind == GIR_GIVEN_FLAG)
      form.window = 1 + (form.causal = (uint8_t)i);
    if (given->kind == GIR_GIVEN_TENSOR && given->dtype == GIR_I32 && given->dims.count == 1)
      form.offsets = (uint8_t)i;
  }
  return form;
}

static double option(const gir_described *d, size_t position) {
  return position ? fmax(gir_number_at(d, position, 0), 0) : 0;
}

/* `at` is the place of the queries, which is 1 in a gradient. Packed sequences are taken to be of
 * one length, since their offsets are not recorded. */
static void attention(gir_described *d) {
  size_t at = (size_t)d->rule->at;
  attention_form form = find_arguments(d);
  const gir_given *q = gir_tensor_at(d, at, 3), *v = gir_tensor_at(d, at + 2, 3);
  if (!q || !v || q->dims.count > 4 || q->dims.count != v->dims.count)
    return;
  const gir_given *mask = form.mask ? gir_tensor_at(d, form.mask, 2) : NULL;
  const gir_given *offsets = form.offsets ? gir_tensor_at(d, form.offsets, 1) : NULL;
  double sequences = offsets ? fmax(gir_elements_of(offsets) - 1, 1) : 1;
  bool has_batch = q->dims.count == 4;
  int heads = form.has_heads_first && has_batch ? -3 : -2, seq = heads == -3 ? -2 : -3;
  gir_attention_shape s = {.batch = (has_batch ? gir_extent_of(q, 0) : 1) * sequences,
                           .heads = gir_extent_of(q, heads),
                           .kv_heads = gir_extent_of(v, heads),
                           .queries = ceil(gir_extent_of(q, seq) / sequences),
                           .keys = ceil(gir_extent_of(v, seq) / sequences),
                           .window = option(d, form.window),
                           .key_width = gir_extent_of(q, -1),
                           .value_width = gir_extent_of(v, -1),
                           .has_mask = mask != NULL,
                           .has_dropout = option(d, form.dropout) > 0,
                           .is_gradient = at > 0};
  s.is_causal = option(d, form.causal) > 0 && s.queries > 1;
  gir_kernel *kernel = &d->kernels[d->count++];
  *kernel = gir_attention_kernel(s, q->dtype, form.library);
  kernel->bytes += gir_bytes_of(mask);
  kernel->is_unlike_measurements = offsets || d->rule->form == PACKAGE_3;
}

const gir_call_rule gir_product_call_rules[] = {
    {"mm bmm mv", product},
    {"addmm baddbmm addmv _addmm_activation", product, 1},
    {"_int_mm", product, .passes = 4},
    {"_scaled_mm _scaled_mm_v2", scaled_product, .passes = GIR_ACTIVATION_BYTES},
    {"_weight_int4pack_mm", product_with_narrow_weight, .form = GIR_PRECISION_INT4},
    {"_weight_int8pack_mm", product_with_narrow_weight, .form = GIR_PRECISION_W8A16},
    {"_grouped_mm", grouped_product, 2},
    {"_scaled_grouped_mm", grouped_product, 4},
    {"_scaled_grouped_mm_v2", grouped_product, 8},
    {"_cudnn_attention_forward", attention, 0, CUDNN},
    {"_cudnn_attention_backward", attention, 1, CUDNN_GRAD},
    {"_flash_attention_forward", attention, 0, FLASH},
    {"_flash_attention_backward", attention, 1, FLASH_GRAD},
    {"_efficient_attention_forward", attention, 0, EFFICIENT},
    {"_efficient_attention_backward", attention, 1, EFFICIENT_GRAD},
    {"_scaled_dot_product_cudnn_attention", attention, 0, SDPA_CUDNN},
    {"_scaled_dot_product_cudnn_attention_backward", attention, 1, SDPA_CUDNN_GRAD},
    {"_scaled_dot_product_flash_attention", attention, 0, SDPA_FLASH},
    {"_scaled_dot_product_flash_attention_backward", attention, 1, SDPA_FLASH_GRAD},
    {"_scaled_dot_product_efficient_attention", attention, 0, SDPA_EFFICIENT},
    {"_scaled_dot_product_efficient_attention_backward", attention, 1, SDPA_EFFICIENT_GRAD},
    {"flash_attn::_flash_attn_forward FlashAttnFunc", attention, 0, PACKAGE},
    {"flash_attn::_flash_attn_backward", attention, 1, PACKAGE_GRAD},
    {"flash_attn::_flash_attn_varlen_forward FlashAttnVarlenFunc", attention, 0, RAGGED},
    {"flash_attn::_flash_attn_varlen_backward", attention, 1, RAGGED_GRAD},
    {"flash_attn_3::_flash_attn_forward flash_attn_3::fwd", attention, 0, PACKAGE_3},
    {"flash_attn_3::_flash_attn_backward flash_attn_3::bwd", attention, 1, PACKAGE_3},
    {0},
};
