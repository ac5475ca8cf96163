/* Recorded reductions, softmaxes, norms over rows, concatenations and index ops. */
#include "cost/calls/rules.h"
#include "cost/devices/collectives.h"
#include "cost/model/walk.h"
#include "ir/strides.h"

enum { INDEX_BYTES = 8, SORT_LAUNCHES = 12, FINDS_POSITION = 1 };

/* No list of axes means all of them. A record without values leaves the guess that it is the last.
 */
static bool reduces_axis(const gir_described *d, const gir_given *x, size_t axis) {
  const gir_given *axes = gir_call_at(d->call, (size_t)d->rule->at);
  if (axes->kind == GIR_GIVEN_NUMBER)
    return gir_axis_at(d, (size_t)d->rule->at, x) == axis;
  if (axes->kind != GIR_GIVEN_INTEGERS)
    return true;
  for (size_t i = 0; i < axes->dims.count; i++)
    if (axes->dims.items[i] + (axes->dims.items[i] < 0 ? (int64_t)x->dims.count : 0) ==
        (int64_t)axis)
      return true;
  return axes->dims.count == 0;
}

/* `at` is the place of the axes. */
void gir_describe_reducing_call(gir_described *d) {
  const gir_given *x = gir_tensor_at(d, 0, 0);
  if (!x)
    return;
  double results = 1;
  for (size_t axis = 0; axis < x->dims.count; axis++)
    results *= reduces_axis(d, x, axis) ? 1 : gir_extent_of(x, (int)axis);
  double written = results * gir_size_of(x);
  gir_kernel *kernel =
      gir_add_kernel(d, "reduce_sum", x->dtype, gir_bytes_of(x) + written, written);
  kernel->flops = gir_elements_of(x);
  bool is_along_rows =
      x->dims.count == 0 || reduces_axis(d, x, gir_fastest_axis(x->dims, x->steps));
  kernel->stream = gir_reduction_stream(kernel->flops, results, x->dtype, is_along_rows,
                                        d->rule->form == FINDS_POSITION);
}

/* It reads all its tensors, and also moves `passes` times the one at `at`. If it has a `form`, each
 * element has its address worked out. */
static void pass(gir_described *d) {
  const gir_given *x = gir_tensor_at(d, (size_t)d->rule->at, 0);
  if (!x)
    return;
  double more = d->rule->passes * gir_elements_of(x) * gir_size_of(x);
  gir_kernel *kernel = gir_add_kernel(d, NULL, x->dtype, gir_bytes_from(d, 0) + more, more);
  kernel->stream.indexed_elements = d->rule->form * gir_elements_of(x);
  kernel->is_unlike_measurements = true;
}

/* What it moves is too little to matter beside its launches. */
static void small(gir_described *d) {
  gir_kernel *kernel = gir_add_kernel(d, NULL, GIR_F32, INDEX_BYTES, 0);
  kernel->stream.extra_launches = d->rule->passes;
  kernel->is_unlike_measurements = true;
}

static void arange(gir_described *d) {
  double step = gir_number_at(d, 2, 1), span = gir_number_at(d, 1, 1) - gir_number_at(d, 0, 0);
  double bytes = INDEX_BYTES * (step != 0 ? fmax(ceil(span / step), 1) : 1);
  gir_add_kernel(d, "iota", GIR_I64, bytes, bytes);
}

static void scan(gir_described *d) {
  const gir_given *x = gir_tensor_at(d, 0, 1);
  if (x)
    gir_add_kernel(d, "cumsum", x->dtype, 2 * gir_bytes_of(x), gir_bytes_of(x))->stream =
        gir_scan_shape(gir_elements_of(x), gir_extent_of(x, (int)gir_axis_at(d, 1, x)));
}

/* It writes `passes` times all the keys and their positions. */
static void sort(gir_described *d) {
  const gir_given *x = gir_tensor_at(d, 0, 1);
  if (!x)
    return;
  double written = d->rule->passes * gir_elements_of(x) * (gir_size_of(x) + INDEX_BYTES);
  double length = gir_extent_of(x, (int)gir_axis_at(d, (size_t)d->rule->at, x));
  gir_kernel *kernel = gir_add_kernel(d, "top_k", x->dtype, gir_bytes_of(x) + written, written);
  kernel->stream = gir_sort_shape(gir_elements_of(x), length, x->dtype);
  if (strstr(d->call->kernel, "SortKVInPlace") && written > 0) { /* A row fits in one block. */
    kernel->stream.extra_stages /= 8;
    kernel->stream.extra_launches = 0;
  }
}

static gir_kernel *add_rows(gir_described *d, const char *op_name, gir_family_id family,
                            const gir_given *x, double columns) {
  double each = gir_elements_of(x) * gir_size_of(x), inputs = 1 + d->rule->form;
  gir_kernel *kernel = gir_add_kernel(d, op_name, x->dtype, (inputs + 1) * each, each);
  kernel->family = family;
  kernel->flops = 5 * gir_elements_of(x);
  kernel->rows = (gir_rows_shape){gir_elements_of(x) / columns, columns, inputs};
  return kernel;
}

/* `form` is 1 for a gradient. */
static void softmax(gir_described *d) {
  const gir_given *x = gir_tensor_at(d, 0, 1);
  if (!x)
    return;
  bool is_gradient = d->rule->form, is_log = gir_call_mentions(d, "log");
  size_t axis = gir_axis_at(d, 1 + is_gradient, x);
  const char *name = is_gradient ? "softmax_grad" : is_log ? "log_softmax" : "softmax";
  gir_kernel *kernel = add_rows(d, name, GIR_FAMILY_SOFTMAX, x, gir_extent_of(x, (int)axis));
  kernel->rows.is_log = is_log && !is_gradient;
  if (!is_gradient && gir_number_at(d, 2, 0) != 0) /* From f16 to f32. */
    kernel->bytes *= 1.5;
  if (gir_volume((gir_dims){x->dims.items + axis, x->dims.count - axis}) > kernel->rows.columns) {
    kernel->family = GIR_FAMILY_ELEMENTWISE;
    kernel->stream = gir_strided_softmax_shape(gir_elements_of(x), x->dtype);
  }
}

/* `at` is the place of the normalized shape, and `form` is 1 for a gradient. */
static void row_norm(gir_described *d) {
  static const char *const names[2][2] = {{"layer_norm", "layer_norm_grad"},
                                          {"rms_norm", "rms_norm_grad"}};
  const gir_given *x = gir_tensor_at(d, 0, 1), *shape = gir_call_at(d->call, (size_t)d->rule->at);
  if (!x)
    return;
  double columns =
      shape->kind == GIR_GIVEN_INTEGERS ? gir_volume(shape->dims) : gir_extent_of(x, -1);
  if (columns < 1 || columns > gir_elements_of(x))
    return;
  bool is_rms = gir_call_mentions(d, "rms") || gir_call_mentions(d, "RMS");
  gir_kernel *kernel = add_rows(d, names[is_rms][d->rule->form],
                                is_rms ? GIR_FAMILY_RMS_NORM : GIR_FAMILY_LAYER_NORM, x, columns);
  kernel->rows.sums_columns = d->rule->form && gir_integer_in(d, d->call->count - 1, 1, 1) != 0;
  if (!gir_call_mentions(d, "aten::"))
    kernel->library = GIR_LIBRARY_TRITON;
}

static void concat(gir_described *d) {
  const gir_given *list = gir_call_at(d->call, 0);
  gir_dtype dtype = d->call->list_dtype;
  gir_stream_shape shape = {0};
  double elements = 0, largest = 0, size = (double)gir_dtype_size(dtype), axes = 0;
  bool is_dense = true;
  for (size_t i = 0; i < list->count; i++) {
    const gir_given *part = &list->items[i];
    if (part->kind != GIR_GIVEN_TENSOR || gir_elements_of(part) == 0)
      continue;
    /* Channels last is as good as row-major. */
    gir_strides order = gir_given_lies_channels_last(part)
                            ? gir_strides_ordered_like(part->dims, part->steps)
                            : gir_strides_row_major(part->dims);
    gir_walk w = {part->dims, order.steps, gir_elements_of(part), 2 * size};
    is_dense &= gir_walk_operand(&shape, &w, part->dims, part->steps, dtype);
    elements += w.elements;
    largest = fmax(largest, w.elements);
    axes = (double)part->dims.count;
  }
  if (list->count == 0) /* The profiler leaves out a long list. */
    elements = d->call->result.count ? gir_volume(d->call->result) : 0;
  if (elements == 0)
    return;
  if (!is_dense)
    gir_walk_as_cat(&shape, elements, largest, axes);
  gir_add_kernel(d, "concat", dtype, 2 * elements * size, elements * size)->stream = shape;
}

static void add_gather(gir_described *d, const gir_given *table, double elements, double row) {
  double written = elements * gir_size_of(table);
  double read = fmin(written, gir_bytes_of(table)) + elements / fmax(row, 1) * INDEX_BYTES;
  gir_add_kernel(d, "gather", table->dtype, read + written, written)->stream =
      gir_gather_shape(elements, row > 1 ? row : 0, table->dtype);
}

static double row_after(const gir_given *x, size_t axis) {
  return gir_volume((gir_dims){x->dims.items + axis + 1, x->dims.count - axis - 1});
}

static void index_select(gir_described *d) {
  const gir_given *x = gir_tensor_at(d, 0, 1), *indices = gir_tensor_at(d, 2, 0);
  if (!x || !indices)
    return;
  size_t axis = gir_call_at(d->call, 1)->kind == GIR_GIVEN_NUMBER ? gir_axis_at(d, 1, x) : 0;
  add_gather(d, x, gir_elements_of(x) / gir_extent_of(x, (int)axis) * gir_elements_of(indices),
             row_after(x, axis));
}

/* Indices that are broadcast along the last axis pick whole rows. */
static double picked_row(const gir_given *indices) {
  return indices->steps[indices->dims.count - 1] == 0 ? gir_extent_of(indices, -1) : 0;
}

static void gather(gir_described *d) {
  const gir_given *x = gir_tensor_at(d, 0, 1), *indices = gir_tensor_at(d, 2, 1);
  if (x && indices)
    add_gather(d, x, gir_elements_of(indices), picked_row(indices));
}

/* The subscripts are not recorded, so without a result it is taken to pick each row once. */
static void subscript(gir_described *d) {
  const gir_given *x = gir_tensor_at(d, 0, 1);
  if (!x)
    return;
  gir_dims result = d->call->result.count ? d->call->result : x->dims;
  bool keeps_rows = x->dims.count > 1 && result.count > 0 &&
                    result.items[result.count - 1] == x->dims.items[x->dims.count - 1];
  if (gir_volume(result) == 0)
    return;
  add_gather(d, x, gir_volume(result), keeps_rows ? gir_extent_of(x, -1) : 0);
  gir_stream_shape *s = &d->kernels[0].stream;
  if (!strstr(d->call->kernel, "vectorized_gather"))
    *s = (gir_stream_shape){.indexed_elements = 2 * gir_volume(result), .extra_stages = 1};
  d->kernels[0].is_unlike_measurements = true;
}

static void embedding_bag(gir_described *d) {
  const gir_given *table = gir_tensor_at(d, 0, 2), *indices = gir_tensor_at(d, 1, 1);
  if (!table || !indices)
    return;
  double elements = gir_elements_of(indices) * gir_extent_of(table, -1);
  gir_kernel *kernel = gir_add_kernel(d, "gather", table->dtype, elements * gir_size_of(table), 0);
  kernel->stream = (gir_stream_shape){.indexed_elements = elements, .extra_stages = 2};
  kernel->is_unlike_measurements = true;
}

typedef enum scatter_form { STORES, ADDS, SORTS_AND_ADDS } scatter_form;

static void add_scatter(gir_described *d, gir_dtype dtype, double elements, bool is_by_element,
                        scatter_form form) {
  double each = elements * (double)gir_dtype_size(dtype);
  gir_kernel *kernel = gir_add_kernel(d, "scatter_elements", dtype,
                                      2 * each + is_by_element * elements * INDEX_BYTES, each);
  kernel->stream = (gir_stream_shape){.indexed_elements = form == SORTS_AND_ADDS ? 0 : elements,
                                      .scattered_elements = is_by_element ? elements : 0,
                                      .extra_bytes = form == STORES ? 0 : each,
                                      .extra_launches = form == SORTS_AND_ADDS ? SORT_LAUNCHES : 0,
                                      .extra_stages = GIR_REDUCTION_STAGES};
  kernel->stream.chores[GIR_CHORE_ATOMIC] = form == ADDS ? elements : 0;
  kernel->is_unlike_measurements = true;
}

static void scatter(gir_described *d) {
  const gir_given *x = gir_tensor_at(d, 0, 1), *indices = gir_tensor_at(d, 2, 1);
  if (x && indices)
    add_scatter(d, x->dtype, gir_elements_of(indices), picked_row(indices) == 0,
                (scatter_form)d->rule->form);
}

/* `at` is the place of the updates. */
static void update_rows(gir_described *d) {
  const gir_given *updates = gir_tensor_at(d, (size_t)d->rule->at, 0);
  scatter_form form = (scatter_form)d->rule->form;
  if (gir_call_mentions(d, "index_put") && gir_number_at(d, 3, 0) != 0)
    form = SORTS_AND_ADDS;
  if (updates)
    add_scatter(d, updates->dtype, gir_elements_of(updates), false, form);
}

/* It sorts the indices and sums each run of them, or for few has a block go through all the rows of
 * some columns. Either takes as long for an element as several plain kernels' indexing. */
static void embedding_gradient(gir_described *d) {
  enum { MOST_UNSORTED = 3072, LAUNCHES = 28, SORTED_COST = 7, UNSORTED_COST = 10 };
  const gir_given *dy = gir_tensor_at(d, 0, 1), *indices = gir_tensor_at(d, 1, 0);
  if (!dy || !indices)
    return;
  bool sorts = gir_elements_of(indices) > MOST_UNSORTED;
  add_scatter(d, dy->dtype, gir_elements_of(dy), false, SORTS_AND_ADDS);
  gir_kernel *kernel = &d->kernels[0];
  kernel->op_name = "embedding_grad";
  kernel->stream.indexed_elements = gir_elements_of(dy) * (sorts ? SORTED_COST : UNSORTED_COST);
  kernel->stream.extra_launches = sorts ? LAUNCHES : 0;
}

/* `at` is the place of the targets. Unless they are images, one block takes them 32 at a time. */
static void pick_targets(gir_described *d) {
  enum { THREADS = 1024, STAGES_OF_ROUND = 3 };
  const gir_given *targets = gir_tensor_at(d, (size_t)d->rule->at, 0);
  if (!targets)
    return;
  double rows = gir_elements_of(targets);
  gir_kernel *kernel = gir_add_kernel(d, NULL, GIR_F32, rows * (INDEX_BYTES + GIR_SECTOR_BYTES), 0);
  kernel->stream.extra_stages =
      STAGES_OF_ROUND * (gir_call_mentions(d, "2d") ? 1 : ceil(rows / THREADS));
  kernel->is_unlike_measurements = true;
}

/* Its own kernel reads the logits twice, and overwrites them with their gradient. */
static void chunked_loss(gir_described *d) {
  const gir_given *x = gir_tensor_at(d, 0, 2), *weight = gir_tensor_at(d, 1, 2);
  if (!x || !weight)
    return;
  double logits = gir_bytes_of(x) / gir_extent_of(x, -1) * gir_extent_of(weight, 0);
  gir_add_kernel(d, NULL, x->dtype, 3 * logits, logits)->is_unlike_measurements = true;
}

/* It has the packed weight first, and the weight's shape at `at`. */
static void dequantize(gir_described *d) {
  const gir_given *shape = gir_call_at(d->call, (size_t)d->rule->at);
  double elements = shape->kind == GIR_GIVEN_INTEGERS ? gir_volume(shape->dims) : 0;
  if (elements > 0)
    gir_add_kernel(d, NULL, GIR_BF16, elements * 2.5, elements * 2)->is_unlike_measurements = true;
}

/* bitsandbytes' update, whose weight is its third argument. `form` counts the instructions for an
 * element. */
static void quantized_update(gir_described *d) {
  const gir_given *weight = gir_tensor_at(d, 2, 1);
  if (!weight)
    return;
  gir_kernel *kernel = gir_add_kernel(d, NULL, GIR_F32, 2 * gir_bytes_from(d, 2), 0);
  kernel->stream.arithmetic.instructions = gir_elements_of(weight) * d->rule->form;
}

/* Its arguments are the whole buffer and the number of devices. */
static void collective(gir_described *d) {
  const gir_given *buffer = gir_tensor_at(d, 0, 0);
  double devices = gir_number_at(d, 1, 0);
  if (buffer && devices >= 2 && devices <= 1 << 20)
    d->kernels[d->count++] = gir_collective_kernel((gir_collective_shape){
        (gir_collective_kind)d->rule->form, gir_bytes_of(buffer), {(int64_t)devices}, .stride = 1});
}

#define REDUCE gir_describe_reducing_call
const gir_call_rule gir_stream_call_rules[] = {
    {"sum mean prod nansum amax amin aminmax any all var std var_mean std_mean count_nonzero",
     REDUCE, 1},
    {"norm linalg_vector_norm", REDUCE, 2},
    {"max min argmax argmin", REDUCE, 1, FINDS_POSITION},
    {"cumsum cumprod logcumsumexp _logcumsumexp _cummax_helper _cummin_helper", scan},
    {"sort", sort, 2, .passes = 1},
    {"_unique _unique2 unique_consecutive randperm", sort, GIR_MAX_RANK, .passes = 1},
    {"topk kthvalue", sort, 2},
    {"_softmax _log_softmax", softmax},
    {"_softmax_backward_data _log_softmax_backward_data", softmax, .form = 1},
    {"native_layer_norm _fused_rms_norm LigerRMSNormFunction LigerLayerNormFunction", row_norm, 1},
    {"native_layer_norm_backward _fused_rms_norm_backward LigerRMSNormFunctionBackward "
     "LigerLayerNormFunctionBackward",
     row_norm, 2, 1},
    {"cat _cat", concat},
    {"index_select", index_select},
    {"gather", gather},
    {"index _unsafe_index", subscript},
    {"_embedding_bag _embedding_bag_forward_only", embedding_bag},
    {"scatter", scatter, .form = STORES},
    {"scatter_add scatter_reduce", scatter, .form = ADDS},
    {"_index_put_impl index_put put masked_scatter", update_rows, 2, STORES},
    {"index_copy", update_rows, 3, STORES},
    {"index_add index_reduce", update_rows, 3, ADDS},
    {"_embedding_bag_dense_backward", update_rows, 0, SORTS_AND_ADDS},
    {"embedding_dense_backward", embedding_gradient},
    {"nll_loss_forward nll_loss2d_forward", pick_targets, 1},
    {"nll_loss_backward nll_loss2d_backward", pick_targets, 2},
    {"arange", arange},
    {"roll flip tril triu reflection_pad1d reflection_pad2d reflection_pad3d replication_pad1d "
     "replication_pad2d replication_pad3d channel_shuffle grid_sampler_2d cudnn_grid_sampler "
     "_transform_bias_rescale_qkv "
     "_masked_softmax unfold_backward",
     pass, 0, 1, 1},
    {"reflection_pad1d_backward reflection_pad2d_backward replication_pad1d_backward "
     "replication_pad2d_backward col2im nonzero histc bincount dot vdot batch_norm_stats "
     "batch_norm_backward_reduce searchsorted bucketize repeat_interleave equal",
     pass, 0, 1},
    {"glu", pass, 0, 1, 0.5},
    {"glu_backward", pass, 1, 1, 1},
    {"batch_norm_elemt batch_norm_backward_elemt _weight_norm_interface "
     "_weight_norm_interface_backward _thnn_fused_lstm_cell _thnn_fused_gru_cell "
     "split_with_sizes_copy fsdp::split_with_sizes_copy LigerSiLUMulFunction LigerGELUMulFunction "
     "LigerRopeFunction LigerRopeFunctionBackward LigerCrossEntropyFunction",
     pass, .passes = 1},
    {"_thnn_fused_lstm_cell_backward_impl _thnn_fused_gru_cell_backward "
     "LigerSiLUMulFunctionBackward "
     "LigerGELUMulFunctionBackward",
     pass, .passes = 4},
    {"_chunk_cat fsdp::chunk_cat", pass, 3, 1, 0.5},
    {"_local_scalar_dense _amp_update_scale _assert_async batch_norm_gather_stats_with_counts "
     "linspace _fill_mem_eff_dropout_mask bitsandbytes::dequantize_blockwise",
     small},
    {"LigerFusedLinearCrossEntropyFunction", chunked_loss},
    {"bitsandbytes::dequantize_4bit", dequantize, 4},
    {"bitsandbytes::gemm_4bit", dequantize, 2},
    {"bitsandbytes::optimizer_update_8bit_blockwise", quantized_update,
     .form = GIR_ADAM_8BIT_INSTRUCTIONS},
    {"bitsandbytes::optimizer_update_32bit", quantized_update},
    {"nccl:all_reduce", collective, .form = GIR_ALL_REDUCE},
    {"nccl:all_gather", collective, .form = GIR_ALL_GATHER},
    {"nccl:reduce_scatter", collective, .form = GIR_REDUCE_SCATTER},
    {"nccl:all_to_all", collective, .form = GIR_ALL_TO_ALL},
    {"nccl:send", collective, .form = GIR_SEND},
    {0},
};
