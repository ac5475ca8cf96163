#include "cost/framework/server/kernels.h"

#include "cost/model/streams.h"
#include "ops/ops.h"

/* Latent attention has a second product between the two that read the layer's input. */
enum { REMEMBERED_PRODUCTS = 2 };
/* One thread sums so many itself, as in the Sinkhorn rounds that mix residual streams. */
enum { FEW_TERMS = 8 };

/* The ops since the last call of a library. */
typedef struct run {
  size_t first, last; /* `last` is 0 while there are none, and else one past the latest. */
  size_t norms;
  bool computes;      /* It does more than move elements, which a neighbour would do for free. */
  bool is_of_experts; /* It comes after a product of theirs, and before their weighted sum. */
} run;

typedef struct fuser {
  gir_fused_ops *fused;
  const gir_graph *graph;
  bool *is_fixed;  /* By value: it follows from the weights alone, and is made at loading. */
  size_t *counted; /* By storage: the `last` of the latest run that has an access to it. */
  run run;
  const gir_op *products[REMEMBERED_PRODUCTS]; /* The last member of each; the latest first. */
  GIR_VEC(gir_access) accesses;
  bool failed;
} fuser;

static bool calls_library(const gir_op *op) {
  return op->def->kernel >= GIR_KERNEL_MATMUL || op->def->kernel == GIR_KERNEL_WINDOW ||
         gir_op_is(op, &gir_op_opaque);
}

static bool only_moves(const gir_op *op) {
  gir_kernel_kind kind = op->def->kernel;
  return kind <= GIR_KERNEL_FILL || kind == GIR_KERNEL_COPY || kind == GIR_KERNEL_SCATTER ||
         op->def->alias || gir_op_is(op, &gir_op_cast);
}

static bool normalises(const gir_graph *graph, const gir_op *op) {
  gir_kernel_kind kind = op->def->kernel;
  if (kind == GIR_KERNEL_REDUCTION)
    return gir_type_elements(gir_op_operand_type(graph, op, 0)) / FEW_TERMS >
           gir_type_elements(gir_op_result_type(graph, op, 0));
  return kind == GIR_KERNEL_LAYER_NORM || kind == GIR_KERNEL_RMS_NORM;
}

static void add_access(fuser *f, gir_value value, int64_t bytes, bool writes) {
  uint32_t storage = f->fused->layout->values[value].storage;
  if (f->counted[storage] == f->run.last)
    return;
  f->counted[storage] = f->run.last;
  f->failed |= !GIR_VEC_PUSH(&f->accesses, ((gir_access){storage, (double)bytes, writes}));
}

/* What only the run's own ops read stays in registers. Attention's kernel writes the cache. */
static void find_accesses(fuser *f, const gir_op *op) {
  gir_layout *layout = f->fused->layout;
  for (uint32_t i = 0; i < op->result_count; i++) {
    gir_storage *storage = &layout->storages[layout->values[op->first_result + i].storage];
    if (storage->is_input)
      return;
    if (storage->last < f->run.last)
      storage->bytes = 0;
    add_access(f, op->first_result + i, storage->bytes, true);
  }
  for (size_t i = 0; i < op->operand_count; i++) {
    gir_value value = op->operands[i];
    const gir_type *type = gir_value_type(f->graph, value);
    int64_t read =
        op->def->elements_read ? op->def->elements_read(f->graph, op, i) : gir_type_elements(type);
    int64_t held = layout->storages[layout->values[value].storage].bytes;
    if (!f->is_fixed[value])
      add_access(f, value, gir_min_i64(gir_dtype_bytes(type->dtype, read), held), false);
  }
}

/* `next` is the call that ends it, or NULL. */
static void end_run(fuser *f, const gir_op *next) {
  const run *r = &f->run;
  gir_fused_op *ops = f->fused->ops;
  f->accesses.count = 0;
  for (size_t i = r->first; i < r->last; i++)
    if (ops[i].is_absorbed && !f->is_fixed[f->graph->ops.items[i].first_result])
      find_accesses(f, &f->graph->ops.items[i]);
  if (r->computes && !r->is_of_experts && !gir_op_is(next, &gir_op_grouped_matmul)) {
    size_t launches = r->norms + (r->norms == 0 || gir_op_is(next, &gir_op_attention));
    gir_fused_kernel kernel = {gir_arena_copy(f->fused->arena, f->accesses.items,
                                              f->accesses.count * sizeof *f->accesses.items),
                               f->accesses.count,
                               {.extra_launches = (double)launches - 1,
                                .extra_stages = r->norms ? GIR_REDUCTION_STAGES - 1 : 0}};
    ops[r->last - 1].kernel = gir_arena_copy(f->fused->arena, &kernel, sizeof kernel);
    f->failed |= (kernel.access_count && !kernel.accesses) || !ops[r->last - 1].kernel;
  }
  bool stays_among_experts = r->is_of_experts && gir_op_has_trait(next, GIR_COLLECTIVE);
  f->run = (run){.is_of_experts = gir_op_is(next, &gir_op_grouped_matmul) || stays_among_experts};
}

static void join_run(fuser *f, const gir_op *op) {
  size_t index = gir_op_index(f->graph, op);
  f->run.first = f->run.last ? f->run.first : index;
  f->run.last = index + 1;
  f->run.norms += normalises(f->graph, op);
  f->run.computes |= !only_moves(op);
  if (f->run.is_of_experts && op->def->kernel == GIR_KERNEL_REDUCTION)
    end_run(f, NULL);
}

static bool is_linear(const fuser *f, const gir_op *op) {
  return GIR_OP_IS_ONE_OF(op, &gir_op_matmul, &gir_op_quantized_matmul) &&
         f->is_fixed[op->operands[1]] && gir_op_operand_type(f->graph, op, 1)->rank == 2;
}

/* False if it starts a product of its own. */
static bool merge(fuser *f, const gir_op *op) {
  if (!is_linear(f, op))
    return false;
  for (size_t i = 0; i < REMEMBERED_PRODUCTS; i++) {
    const gir_op *other = f->products[i];
    if (!gir_op_is(other, op->def) || other->operands[0] != op->operands[0] ||
        gir_op_operand_type(f->graph, other, 1)->dtype !=
            gir_op_operand_type(f->graph, op, 1)->dtype)
      continue;
    f->fused->ops[gir_op_index(f->graph, other)].next_merged = f->products[i] = op;
    f->fused->ops[gir_op_index(f->graph, op)].is_merged = true;
    return true;
  }
  f->products[1] = f->products[0];
  f->products[0] = op;
  return false;
}

static void visit(fuser *f, const gir_op *op) {
  gir_layout *layout = f->fused->layout;
  bool is_fixed = !calls_library(op), is_view = layout->values[op->first_result].is_alias;
  for (size_t i = 0; i < op->operand_count; i++)
    is_fixed &= f->is_fixed[op->operands[i]];
  for (uint32_t i = 0; i < op->result_count; i++)
    f->is_fixed[op->first_result + i] = is_fixed;
  if (is_view)
    return;
  if (calls_library(op)) {
    if (!merge(f, op))
      end_run(f, op);
    return;
  }
  f->fused->ops[gir_op_index(f->graph, op)].is_absorbed = true;
  if (!is_fixed)
    join_run(f, op);
}

bool gir_fuse_as_servers_do(gir_fused_ops *fused, bool splits_layers) {
  (void)splits_layers; /* A run is at most a norm past the end of its layer. */
  const gir_graph *graph = fused->layout->graph;
  fuser f = {fused, graph, GIR_ARENA_NEW(fused->arena, bool, graph->values.count + 1),
             GIR_ARENA_NEW(fused->arena, size_t, fused->layout->storage_count + 1)};
  if (!f.is_fixed || !f.counted)
    return false;
  for (size_t i = 0; i < graph->inputs.count; i++)
    f.is_fixed[graph->inputs.items[i].value] =
        gir_value_is_weight(graph, graph->inputs.items[i].value);
  GIR_FOR_EACH_OP (op, graph)
    visit(&f, op);
  end_run(&f, NULL);
  GIR_VEC_FREE(&f.accesses);
  return !f.failed;
}
