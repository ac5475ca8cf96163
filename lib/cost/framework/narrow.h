/* Linear layers and experts that multiply in 8 or 4 bits, as under Transformer Engine's recipes.
 * The head and the routers stay in 16 bits. */
#ifndef GIR_COST_FRAMEWORK_NARROW_H
#define GIR_COST_FRAMEWORK_NARROW_H

#include "cost/framework/dispatch.h"

#define GIR_RECIPE_NAMES "float|fp8|mxfp8|nvfp4"

typedef enum gir_recipe_id {
  GIR_RECIPE_FLOAT,
  GIR_RECIPE_FP8,
  GIR_RECIPE_MXFP8,
  GIR_RECIPE_NVFP4
} gir_recipe_id;

/* A recipe as one GPU runs it. A tensor is quantized once along its rows, and once along its
 * columns for the product that sums over those. */
typedef struct gir_recipe {
  gir_product_precision precision;
  int searches;  /* Passes that look for the largest element, before the one that casts. */
  double bytes;  /* Of an element in one direction, with its share of the scales. */
  double copies; /* 1 if the same copy serves both directions. */
} gir_recipe;

/* `gpu` may be NULL. */
gir_recipe gir_recipe_on(const gir_gpu *gpu, gir_recipe_id id);
/* Whether the GPU has tensor cores for it. */
bool gir_runs_recipe(const gir_gpu *gpu, gir_recipe_id id);

typedef struct gir_narrowing {
  gir_recipe recipe;
  bool *is_product; /* By op: a layer's product in any pass. NULL if nothing is narrowed. */
  bool *is_weight;  /* By storage. */
  bool *is_cast;    /* By storage: an earlier product has quantized it. */
} gir_narrowing;

/* Finds the products. An input that only they save for the backward pass is kept quantized, so its
 * storage shrinks. False if memory is short. */
bool gir_narrow_layers(gir_narrowing *out, gir_arena *arena, gir_layout *layout, gir_recipe recipe);

/* From the kernels of a product in 16 bits to the narrow one, after the casts of its operands.
 * Weights are cast once a step, which is the schedule's to emit. */
void gir_narrow_product(gir_kernels *kernels, gir_narrowing *narrowing, const gir_layout *layout,
                        const gir_op *op);

/* What all passes that quantize a 16-bit tensor read and write, for each element. */
static inline double gir_cast_traffic(const gir_recipe *recipe) {
  return 2 * (recipe->searches + 1) + recipe->copies * recipe->bytes;
}

#endif
