/* Megatron-LM with Transformer Engine: PyTorch with fused kernels, gradients that are summed in
 * place, and tensor-parallel collectives that run beside the matmuls of the backward pass. */
#include "cost/framework/experts.h"
#include "cost/framework/framework.h"
#include "cost/framework/held.h"
#include "cost/model/served.h"
#include "cost/model/streams.h"
#include "ops/ops.h"
#include "passes/compile/compile.h"
#include "passes/model/model.h"
#include "passes/passes.h"
#include "passes/recognize/recognize.h"
#include "passes/training/training.h"

#include <math.h>
#include <stdlib.h>

static bool is_backward_matmul(const gir_op *op) {
  return op->tags->phase == GIR_PHASE_BACKWARD && gir_op_is(op, &gir_op_matmul);
}

static gir_kernel pass_over(const gir_type *type, double bytes) {
  gir_kernel kernel = gir_dense_kernel(type, 0);
  kernel.bytes = kernel.cold_bytes = bytes;
  return kernel;
}

/* A matmul reads and writes the running sum in place of writing a gradient. Any other gradient is
 * added to it by a kernel of its own. */
static void accumulate_gradients(gir_kernels *out, const gir_dispatcher *d, const gir_op *op) {
  const gir_graph *graph = d->layout->graph;
  double own = 0, sums = 0;
  for (uint32_t i = 0; i < op->result_count && !gir_op_passes_on(op); i++) {
    if (!d->is_weight_gradient[op->first_result + i])
      continue;
    const gir_type *type = gir_op_result_type(graph, op, i);
    int64_t width = gir_updated_width(type->dtype, d->has_f32_gradients);
    own += (double)gir_type_bytes(type);
    sums += 2 * (double)gir_type_elements(type) * (double)width;
  }
  gir_kernel *last = &out->items[out->count - 1];
  if (own > 0 && last->family == GIR_FAMILY_MATMUL) {
    last->bytes += sums - own;
    last->matmul.result_bytes += sums - own;
  } else if (own > 0) {
    out->items[out->count++] = pass_over(gir_op_result_type(graph, op, 0), own + sums);
  }
}

static bool is_routing(const gir_op *op) {
  return GIR_OP_IS_ONE_OF(op, &gir_op_dispatch, &gir_op_combine);
}

/* Each of its layers, norms and mixers is a module with much Python around its kernels. The
 * experts' products are launched one by one, once the host has read how many rows each has. */
static void count_host_calls(gir_kernels *out, const gir_graph *graph, const gir_op *op) {
  const gir_kernel *last = &out->items[out->count - 1];
  bool is_product = last->family == GIR_FAMILY_MATMUL,
       is_experts = is_product && last->matmul.is_grouped;
  bool is_module = is_experts || is_routing(op) ||
                   (is_product && gir_op_operand_type(graph, op, 1)->rank == 2) ||
                   last->family == GIR_FAMILY_ATTENTION || last->family == GIR_FAMILY_RECURRENCE ||
                   last->family == GIR_FAMILY_RMS_NORM || last->family == GIR_FAMILY_LAYER_NORM;
  out->host = (gir_host_calls){is_module, is_experts ? last->matmul.product.batch : 0,
                               is_experts && op->tags->phase != GIR_PHASE_BACKWARD &&
                                   gir_is_first_product_of_experts(graph, op)};
}

/* The graph picks each row's bias just before the product. */
static bool has_bias(const gir_graph *graph, const gir_op *op) {
  enum { REACH = 8 };
  for (const gir_op *near = op; near-- > graph->ops.items && op - near <= REACH;)
    if (gir_op_is(near, &gir_op_gather) && gir_value_is_weight(graph, near->operands[0]) &&
        gir_op_result_type(graph, near, 0) == gir_op_result_type(graph, op, 0))
      return true;
  return false;
}

/* The router's weights have scaled the activation, so they must scale the last bias too. Plain
 * PyTorch does that expert by expert, in the router's f32, and joins the results. */
static void add_last_bias(gir_kernels *out, gir_dispatcher *d, const gir_op *op) {
  /* The bytes that each kernel moves for an element. Forwards: bias times weight, the sum, the
   * join and the cast. Backwards: two casts, the join, and for the bias and for the weight a
   * product and its sum. */
  static const double forward[] = {4, 10, 8, 6, 0}, backward[] = {6, 6, 4, 8, 4, 8, 4, 0};
  const gir_graph *graph = d->layout->graph;
  if (!gir_op_is(op, &gir_op_grouped_matmul) || gir_is_first_product_of_experts(graph, op))
    return;
  bool is_backward = op->tags->phase == GIR_PHASE_BACKWARD;
  d->experts_have_bias = is_backward ? d->experts_have_bias : has_bias(graph, op);
  const gir_type *rows = gir_outer_rows(graph, op);
  for (const double *bytes = is_backward ? backward : forward; d->experts_have_bias && *bytes > 0;
       bytes++) {
    gir_kernel pass = pass_over(rows, *bytes * (double)gir_type_elements(rows));
    pass.stream.extra_launches = (double)gir_op_operand_type(graph, op, 1)->dims[0] - 1;
    out->items[out->count++] = pass;
  }
}

/* It keeps tensors with the sequence first, and the mixers' kernels take the batch first. So their
 * projected input is copied, with its gate, and so is their result. */
static void turn_mixer_tensors(gir_kernels *out, const gir_graph *graph, const gir_op *op) {
  const gir_kernel *last = &out->items[out->count - 1];
  const gir_recurrence *r = &last->recurrence.sizes;
  if (last->family != GIR_FAMILY_RECURRENCE || r->batch == 1 || r->steps == 1)
    return;
  double bytes = 2 * (double)r->batch * (double)r->steps * (double)gir_dtype_size(last->dtype);
  double values = (double)r->heads * (double)r->value_width;
  double keys = 2 * (double)r->groups * (double)r->key_width;
  const gir_type *type = gir_op_result_type(graph, op, 0);
  out->items[out->count++] = pass_over(type, bytes * (2 * values + keys));
  out->items[out->count++] = pass_over(type, bytes * values);
}

static void dispatch(gir_kernels *out, gir_dispatcher *d, const gir_op *op, const gir_work *work) {
  gir_dispatch(out, d, op, work);
  /* Its softmax keeps a row in registers, where PyTorch's reads a long row several times. */
  if (GIR_OP_IS_ONE_OF(op, &gir_op_softmax, &gir_op_softmax_grad)) {
    out->items[0] =
        pass_over(gir_op_result_type(d->layout->graph, op, 0), (double)work->bytes_moved);
    out->count = 1;
  }
  if (is_routing(op) && gir_op_result_type(d->layout->graph, op, 0)->rank > 1 &&
      gir_uses_deepep(d->expert_exchange, d->gpu, gir_op_dim(op, "devices")))
    out->items[0] = gir_exchange_kernel(gir_deepep_shape(d->gpu, d->layout->graph, op));
  count_host_calls(out, d->layout->graph, op);
  accumulate_gradients(out, d, op);
  turn_mixer_tensors(out, d->layout->graph, op);
  gir_sort_rows(out, d->layout->graph, op, true);
  add_last_bias(out, d, op);
}

static bool is_fused(const gir_graph *graph, const gir_op *op) {
  if (gir_op_has_trait(op, GIR_COLLECTIVE) || gir_op_is(op, &gir_op_hold))
    return gir_op_is(op, &gir_op_hold) && gir_op_is_of_loss(op);
  return gir_op_is_of_loss(op) || gir_op_is(op, &gir_op_dropout) || gir_op_is_generated(graph, op);
}

/* What the graph saves or spells out, and it does not: the one-hot gradient of the loss, the
 * experts' results, as it applies the router's weights to their activations instead, and a copy of
 * attention's result, which it writes token by token. */
static bool is_never_kept(const gir_layout *layout, const gir_storage *storage) {
  const gir_graph *graph = layout->graph;
  const gir_op *op = gir_value_producer(graph, storage->owner);
  if (!op || storage->last == graph->ops.count)
    return false;
  if (op->tags->phase == GIR_PHASE_BACKWARD)
    return gir_op_is_of_loss(op) && gir_op_is(op, &gir_op_scatter_elements);
  if (graph->ops.items[storage->last].tags->phase != GIR_PHASE_BACKWARD)
    return false;
  if (!gir_op_is(op, &gir_op_reshape))
    return GIR_OP_IS_ONE_OF(op, &gir_op_combine, &gir_op_local_combine);
  gir_value source = layout->storages[layout->values[op->operands[0]].storage].owner;
  return gir_op_is(gir_value_producer(graph, source), &gir_op_attention);
}

/* It has a kernel, written or compiled, for nearly all that lies between two calls of a library:
 * the rotary embedding, a bias with its dropout and residual sum, the routing of tokens with its
 * weighted sum, and the loss. */
static bool fuse(gir_fused_ops *fused) {
  const gir_graph *graph = fused->layout->graph;
  uint32_t *regions = GIR_ARENA_NEW(fused->arena, uint32_t, graph->ops.count);
  if (regions)
    gir_find_regions(regions, graph, true, is_fused);
  if (!regions || !gir_fuse_regions(fused, regions))
    return false;
  /* The loss works in place on its copy of the logits. */
  for (uint32_t index = 0; index < graph->ops.count; index++)
    if (gir_op_is_of_loss(&graph->ops.items[index]))
      gir_overwrite_operands_of(fused, index, NULL);
  for (size_t i = 0; i < fused->layout->storage_count; i++)
    if (is_never_kept(fused->layout, &fused->layout->storages[i]))
      fused->layout->storages[i].bytes = 0;
  return true;
}

/* The two matmuls of a linear layer's backward pass. */
typedef struct linear_backward {
  double input_gradient_us, weight_gradient_us;
} linear_backward;

typedef struct overlapper {
  const gir_graph *graph;
  const bool *is_weight_gradient;
  linear_backward *by_origin; /* By name id. */
  double *cover_us;           /* By value: the work beside which a collective of it can run. */
} overlapper;

static linear_backward *linear_of(const overlapper *o, const gir_op *op) {
  return &o->by_origin[gir_intern_id(op->tags->origin)];
}

/* The sum of an input's gradient over the devices runs beside the weight's gradient. */
static void overlap_reductions(double *head_start_us, const overlapper *o) {
  GIR_FOR_EACH_OP (op, o->graph) {
    double *cover_us = &o->cover_us[op->first_result];
    if (is_backward_matmul(op) && !o->is_weight_gradient[op->first_result])
      *cover_us = linear_of(o, op)->weight_gradient_us;
    else if (GIR_OP_IS_ONE_OF(op, &gir_op_all_reduce, &gir_op_reduce_scatter))
      head_start_us[gir_op_index(o->graph, op)] = o->cover_us[op->operands[0]];
    else if (op->def->alias || gir_op_is(op, &gir_op_add))
      for (size_t i = 0; i < op->operand_count; i++)
        *cover_us += o->cover_us[op->operands[i]];
  }
}

/* Gathering a saved input again, for the weight's gradient alone, runs beside the input's. Any
 * other reader of the gathered value rules that out. */
static void overlap_gathers(double *head_start_us, const overlapper *o) {
  memset(o->cover_us, 0, o->graph->values.count * sizeof *o->cover_us);
  for (size_t index = o->graph->ops.count; index-- > 0;) {
    const gir_op *op = &o->graph->ops.items[index];
    double cover_us = -INFINITY;
    if (gir_op_is(op, &gir_op_all_gather))
      head_start_us[index] = fmax(o->cover_us[op->first_result], 0);
    else if (op->def->alias)
      cover_us = o->cover_us[op->first_result];
    else if (is_backward_matmul(op) && o->is_weight_gradient[op->first_result])
      cover_us = linear_of(o, op)->input_gradient_us;
    for (size_t i = 0; i < op->operand_count; i++)
      o->cover_us[op->operands[i]] += cover_us;
  }
}

/* All but one of its pieces move while the product works on the others. */
static double pipelined_share(const gir_op *collective) {
  return 1 - 1 / (double)gir_op_dim(collective, "devices");
}

/* Userbuffers: a gather feeds its products piece by piece, and a scatter takes their results so. */
static void overlap_in_pieces(double *head_start_us, const gir_layout *layout,
                              const double *time_us) {
  const gir_graph *graph = layout->graph;
  GIR_FOR_EACH_OP (op, graph) {
    size_t index = gir_op_index(graph, op);
    bool is_product = gir_op_is(op, &gir_op_matmul);
    if (!is_product && !gir_op_is(op, &gir_op_reduce_scatter))
      continue;
    gir_value owner = layout->storages[layout->values[op->operands[0]].storage].owner;
    const gir_op *source = gir_value_producer(graph, owner);
    if (is_product && gir_op_is(source, &gir_op_all_gather))
      head_start_us[gir_op_index(graph, source)] += pipelined_share(source) * time_us[index];
    else if (!is_product && gir_op_is(source, &gir_op_matmul))
      head_start_us[index] += pipelined_share(op) * time_us[gir_op_index(graph, source)];
  }
}

/* One micro-batch's forward pass through a layer takes turns with another's backward pass, so that
 * each exchange has its share of the other's work beside it. Full recomputation rules that out. */
static void overlap_exchanges(double *head_start_us, const gir_graph *graph,
                              const double *time_us) {
  double work_us = 0, exchanges_us = 0;
  GIR_FOR_EACH_OP (op, graph) {
    if (is_routing(op) && op->tags->phase == GIR_PHASE_RECOMPUTE)
      return;
    if (is_routing(op))
      exchanges_us += time_us[gir_op_index(graph, op)];
    else if (!gir_op_has_trait(op, GIR_COLLECTIVE))
      work_us += time_us[gir_op_index(graph, op)];
  }
  for (size_t i = 0; exchanges_us > 0 && i < graph->ops.count; i++)
    if (is_routing(&graph->ops.items[i]))
      head_start_us[i] = work_us * time_us[i] / exchanges_us;
}

static bool overlap(double *head_start_us, const gir_dispatcher *d, const double *time_us) {
  const gir_graph *graph = d->layout->graph;
  overlapper o = {graph, d->is_weight_gradient,
                  calloc(graph->context->names.entries.count, sizeof *o.by_origin),
                  calloc(graph->values.count + 1, sizeof *o.cover_us)};
  bool has_room = o.by_origin && o.cover_us;
  for (size_t index = 0; has_room && index < graph->ops.count; index++) {
    const gir_op *op = &graph->ops.items[index];
    linear_backward *linear = linear_of(&o, op);
    if (is_backward_matmul(op))
      *(o.is_weight_gradient[op->first_result] ? &linear->weight_gradient_us
                                               : &linear->input_gradient_us) += time_us[index];
  }
  if (has_room) {
    overlap_reductions(head_start_us, &o);
    overlap_gathers(head_start_us, &o);
    if (d->overlaps_tp)
      overlap_in_pieces(head_start_us, d->layout, time_us);
    if (d->overlaps_ep)
      overlap_exchanges(head_start_us, graph, time_us);
  }
  free(o.by_origin);
  free(o.cover_us);
  return has_room;
}

static const gir_pass_def *const fusions[] = {
    &gir_pass_recognize, &gir_pass_liger, &gir_pass_fuse_bias, &gir_pass_fuse_elementwise, NULL};

static const gir_update_kernel before_update[] = {
    {"zero_gradients", .gradients = 1},
    {"unscale_gradients", .gradients = 2, .flops = 1, .is_for_f16 = true},
    {"gradient_norm", .gradients = 1, .flops = 2},
    {0},
};

const gir_framework gir_framework_megatron = {
    .name = "megatron",
    .title = "Megatron-LM",
    .launcher = {"Megatron-LM's pretrain_gpt.py", gir_megatron_flags,
                 "--cross-entropy-loss-fusion"},
    .optimizer = GIR_ADAMW_FUSED,
    .packs_sequences = true,
    .passes = fusions,
    .fuses_softmax = true,
    .rerun = GIR_RERUN_WHOLE_LAYER,
    .fuse_by_hand = fuse,
    .hold = gir_hold_as_python_does,
    .dispatch = dispatch,
    .overlap = overlap,
    .replication =
        {
            [GIR_ZERO_OFF] = {.has_f32_gradients = true},
            [GIR_ZERO_1] = {.has_f32_gradients = true, .shards_state = true},
            [GIR_ZERO_2] = {.has_f32_gradients = true,
                            .shards_state = true,
                            .shards_gradients = true},
            [GIR_ZERO_3] = {.has_f32_gradients = true,
                            .shards_state = true,
                            .shards_gradients = true,
                            .shards_weights = true},
        },
    .accumulates_in_place = true,
    .has_dummy_gradients = true,
    .scatters_sends = true,
    .overlaps_sends = true,
    .dealing = GIR_DEAL_BY_NUMBER,
    .fuses_optimizer = true,
    .before_update = before_update,
    .needs_split_tokens = true,
    .is_tuned = true,
};
