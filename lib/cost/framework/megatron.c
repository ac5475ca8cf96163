/* Megatron-LM: PyTorch with fused kernels, gradients that are summed in place, and tensor-parallel
 * collectives that run beside the matmuls of the backward pass. */
#include "cost/framework/framework.h"
#include "cost/framework/held.h"
#include "cost/model/streams.h"
#include "ops/ops.h"
#include "passes/passes.h"
#include "passes/recognize/recognize.h"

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
    int64_t width = gir_updated_width(type->dtype, d->has_master_weights);
    own += (double)gir_type_bytes(type);
    sums += 2 * (double)gir_type_elements(type) * (double)width;
  }
  gir_kernel *last = &out->items[out->count - 1];
  if (own > 0 && is_backward_matmul(op) && last->family == GIR_FAMILY_MATMUL) {
    last->bytes += sums - own;
    last->matmul.result_bytes += sums - own;
  } else if (own > 0) {
    out->items[out->count++] = pass_over(gir_op_result_type(graph, op, 0), own + sums);
  }
}

static bool is_sum(const gir_op *op) {
  return gir_op_is(op, &gir_op_add) || gir_op_is(op, &gir_op_fused_elementwise);
}

static bool drops(const gir_op *op) {
  return gir_op_is(op, &gir_op_dropout) && gir_op_bool(op, "training");
}

/* A bias, a dropout and a residual sum are one kernel, so the values between them are never written
 * or read. That traffic is taken off the sums. */
static void fuse_dropout(gir_kernel *sum, const gir_dispatcher *d, const gir_op *op) {
  const gir_graph *graph = d->layout->graph;
  const gir_op *next = gir_graph_next_op(graph, op);
  bool is_fused = drops(next) && next->operands[0] == op->first_result;
  is_fused = is_fused && d->uses[op->first_result] == 1;
  for (size_t i = 0; i < op->operand_count; i++)
    is_fused |= drops(gir_value_producer(graph, op->operands[i])) && d->uses[op->operands[i]] == 1;
  if (!is_fused)
    return;
  sum->bytes = fmax(sum->bytes - 2 * (double)gir_type_bytes(gir_op_result_type(graph, op, 0)), 1);
  sum->cold_bytes = fmin(sum->cold_bytes, sum->bytes);
}

static void dispatch(gir_kernels *out, gir_dispatcher *d, const gir_op *op, const gir_work *work) {
  gir_dispatch(out, d, op, work);
  /* Its softmax keeps a row in registers, where PyTorch's reads a long row several times. */
  if (GIR_OP_IS_ONE_OF(op, &gir_op_softmax, &gir_op_softmax_grad)) {
    out->items[0] =
        pass_over(gir_op_result_type(d->layout->graph, op, 0), (double)work->bytes_moved);
    out->count = 1;
  }
  if (is_sum(op) && op->tags->phase != GIR_PHASE_BACKWARD)
    fuse_dropout(&out->items[out->count - 1], d, op);
  accumulate_gradients(out, d, op);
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
  }
  free(o.by_origin);
  free(o.cover_us);
  return has_room;
}

static const gir_pass_def *const fusions[] = {&gir_pass_recognize, &gir_pass_fuse_bias,
                                              &gir_pass_fuse_elementwise, NULL};

static const gir_update_kernel before_update[] = {
    {"zero_gradients", .gradients = 1},
    {"unscale_gradients", .gradients = 2, .flops = 1, .is_for_f16 = true},
    {"gradient_norm", .gradients = 1, .flops = 2},
    {0},
};

const gir_framework gir_framework_megatron = {
    .name = "megatron",
    .title = "Megatron-LM",
    .launcher = {"Megatron-LM's pretrain_gpt.py", gir_megatron_flags},
    .optimizer = GIR_ADAMW_FUSED,
    .packs_sequences = true,
    .passes = fusions,
    .fuses_softmax = true,
    .rerun = GIR_RERUN_WHOLE_LAYER,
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
    .scatters_sends = true,
    .fuses_optimizer = true,
    .before_update = before_update,
};
