#include "cost/framework/narrow.h"

#include "cost/framework/experts.h"
#include "cost/model/constants.h"
#include "cost/model/precision.h"
#include "cost/model/served.h"
#include "cost/model/streams.h"
#include "ops/linear.h"
#include "ops/ops.h"
#include "passes/training/training.h"

#include <math.h>

/* Transformer Engine refuses a weight whose sides are no multiple of this. */
enum { ALIGNMENT = 16 };

gir_recipe gir_recipe_on(const gir_gpu *gpu, gir_recipe_id id) {
  /* Before Blackwell, 8-bit tensor cores cannot transpose. nvfp4 has a scale for the tensor above
   * those of its blocks, and looks for it again after a Hadamard transform. */
  bool transposes = gpu && gir_nvidia_version(gpu) >= GIR_BLACKWELL;
  const gir_recipe recipes[] = {
      [GIR_RECIPE_FLOAT] = {GIR_PRECISION_16},
      [GIR_RECIPE_FP8] = {GIR_PRECISION_FP8, .copies = transposes ? 1 : 2, .searches = 1},
      [GIR_RECIPE_MXFP8] = {GIR_PRECISION_MXFP8, .copies = 2},
      [GIR_RECIPE_NVFP4] = {GIR_PRECISION_NVFP4, .copies = 2, .searches = 2},
  };
  gir_recipe recipe = recipes[id];
  recipe.bytes = gir_weight_bytes(recipe.precision);
  return recipe;
}

bool gir_runs_recipe(const gir_gpu *gpu, gir_recipe_id id) {
  return id == GIR_RECIPE_FLOAT || (id == GIR_RECIPE_FP8 ? gpu->f8_tflops : gpu->f4_tflops) > 0;
}

static uint32_t storage_of(const gir_layout *layout, gir_value value) {
  return layout->values[value].storage;
}

static bool multiplies(const gir_op *op) {
  gir_kernel_kind kind = op->def->kernel;
  return kind == GIR_KERNEL_MATMUL || kind == GIR_KERNEL_GROUPED_MATMUL ||
         kind == GIR_KERNEL_GROUPED_MATMUL_WEIGHT_GRAD;
}

/* The input or result whose storage it lies in, or that which autocast has copied. */
static gir_value source_of(const gir_layout *layout, gir_value value) {
  gir_value owner = layout->storages[storage_of(layout, value)].owner;
  const gir_op *cast = gir_value_producer(layout->graph, owner);
  return gir_op_is(cast, &gir_op_cast)
             ? layout->storages[storage_of(layout, cast->operands[0])].owner
             : owner;
}

static bool is_narrow_layer(const gir_layout *layout, const gir_layer_weight *weights,
                            const gir_op *op) {
  gir_value weight = source_of(layout, op->operands[1]);
  const gir_type *type = gir_op_operand_type(layout->graph, op, 1);
  gir_layer_kind kind = weights[weight].kind;
  return gir_value_is_weight(layout->graph, weight) && gir_width_of(type->dtype) == GIR_HALF &&
         type->rank >= 2 && type->dims[type->rank - 1] % ALIGNMENT == 0 &&
         type->dims[type->rank - 2] % ALIGNMENT == 0 &&
         (kind == GIR_PLAIN_LAYER || kind == GIR_EXPERTS_LAYER ||
          (kind == GIR_NO_LAYER && gir_layer_scope(op->tags->scope).size > 0));
}

static bool find_products(gir_narrowing *out, gir_arena *arena, const gir_layout *layout) {
  const gir_graph *graph = layout->graph;
  const gir_layer_weight *weights = gir_find_layer_weights(arena, graph);
  bool *by_name = GIR_ARENA_NEW(arena, bool, graph->context->names.entries.count);
  out->is_product = GIR_ARENA_NEW(arena, bool, graph->ops.count);
  out->is_weight = GIR_ARENA_NEW(arena, bool, layout->storage_count);
  out->is_cast = GIR_ARENA_NEW(arena, bool, layout->storage_count);
  if (!weights || !by_name || !out->is_product || !out->is_weight || !out->is_cast)
    return false;
  GIR_FOR_EACH_OP (op, graph) {
    bool *is_product = &out->is_product[gir_op_index(graph, op)];
    if (!multiplies(op))
      continue;
    if (op->tags->phase == GIR_PHASE_BACKWARD) {
      *is_product = by_name[gir_intern_id(op->tags->origin)];
    } else if (is_narrow_layer(layout, weights, op)) {
      *is_product = by_name[gir_intern_id(gir_value_name(graph, op->first_result))] = true;
      out->is_weight[storage_of(layout, source_of(layout, op->operands[1]))] = true;
      out->is_cast[storage_of(layout, op->operands[1])] = true;
    }
  }
  return true;
}

static bool is_saved_input(const gir_layout *layout, const gir_narrowing *n, uint32_t index) {
  const gir_graph *graph = layout->graph;
  const gir_storage *storage = &layout->storages[index];
  return !storage->is_input && !n->is_cast[index] && storage->last < graph->ops.count &&
         graph->ops.items[storage->first].tags->phase == GIR_PHASE_FORWARD &&
         graph->ops.items[storage->last].tags->phase == GIR_PHASE_BACKWARD &&
         gir_width_of(gir_value_type(graph, storage->owner)->dtype) == GIR_HALF;
}

enum { READ_NARROW = 1, READ_WIDE = 2 };

/* The copy along the columns is the one that is saved, in place of the tensor or beside it. */
static void resize_saved_inputs(gir_layout *layout, const gir_narrowing *n, uint8_t *reads) {
  const gir_graph *graph = layout->graph;
  GIR_FOR_EACH_OP (op, graph) {
    if (op->tags->phase == GIR_PHASE_FORWARD || layout->values[op->first_result].is_alias)
      continue;
    /* An input that is gathered again is gathered narrow. */
    bool is_narrow = op->tags->phase == GIR_PHASE_BACKWARD &&
                     (n->is_product[gir_op_index(graph, op)] || gir_op_is(op, &gir_op_all_gather));
    for (size_t i = 0; i < op->operand_count; i++)
      reads[storage_of(layout, op->operands[i])] |= is_narrow ? READ_NARROW : READ_WIDE;
  }
  for (uint32_t i = 0; i < layout->storage_count; i++) {
    double share = n->recipe.bytes / 2 + (reads[i] & READ_WIDE ? 1 : 0);
    if (reads[i] & READ_NARROW && is_saved_input(layout, n, i))
      layout->storages[i].bytes = llround(share * (double)layout->storages[i].bytes);
  }
}

bool gir_narrow_layers(gir_narrowing *out, gir_arena *arena, gir_layout *layout,
                       gir_recipe recipe) {
  *out = (gir_narrowing){recipe};
  if (recipe.precision == GIR_PRECISION_16)
    return true;
  uint8_t *reads = GIR_ARENA_NEW(arena, uint8_t, layout->storage_count);
  if (!reads || !find_products(out, arena, layout))
    return false;
  resize_saved_inputs(layout, out, reads);
  return true;
}

static void cast_operand(gir_kernels *out, gir_narrowing *n, const gir_layout *layout,
                         gir_value value) {
  bool *is_cast = &n->is_cast[storage_of(layout, value)];
  const gir_type *type = gir_value_type(layout->graph, value);
  for (int i = 0; !*is_cast && i <= n->recipe.searches; i++) {
    double written = i == n->recipe.searches ? n->recipe.copies * n->recipe.bytes / 2 : 0;
    out->items[out->count++] = gir_dense_kernel(type, 1 + written);
  }
  *is_cast = true;
}

void gir_narrow_product(gir_kernels *kernels, gir_narrowing *n, const gir_layout *layout,
                        const gir_op *op) {
  size_t at = 0;
  while (at < kernels->count && kernels->items[at].family != GIR_FAMILY_MATMUL)
    at++;
  if (at == kernels->count ||
      kernels->count + 2 * ((size_t)n->recipe.searches + 1) >= GIR_MAX_KERNELS_OF_OP)
    return;
  gir_kernel *kernel = &kernels->items[at];
  gir_matmul_shape wide = kernel->matmul;
  gir_product p = wide.product;
  *kernel = gir_linear_kernel(
      (gir_linear_shape){p.batch * p.m, p.n, p.k, n->recipe.precision, true}, kernel->dtype);
  /* The result may be a running sum in f32, which is read and written. */
  double more_bytes = wide.result_bytes - 2 * p.batch * p.m * p.n;
  if (kernel->family == GIR_FAMILY_MATMUL) {
    kernel->bytes += more_bytes;
    kernel->matmul.result_bytes += more_bytes;
  } else if (more_bytes > 0) {
    kernel->linear.more_result_bytes = more_bytes;
  }
  /* Each expert's rows are padded to whole blocks by a copy, and trimmed again by another. */
  if (gir_op_is(op, &gir_op_grouped_matmul))
    kernels->items[kernels->count++] = gir_dense_kernel(gir_outer_rows(layout->graph, op), 2);
  kernels->host.experts *= 2; /* Each has its own cast too. */
  cast_operand(kernels, n, layout, op->operands[0]);
  cast_operand(kernels, n, layout, op->operands[1]);
}
