/* The kernels that choose keys and attend to them, as fused attention of the same work. */
#include "ops/sparse.h"
#include "cost/model/describe.h"

#include <math.h>

enum { BATCH, HEADS, SEQ, DIM };
enum { Q, K, V };

/* A product of every query with the keys before it. The scores, summed over the heads or reduced
 * over a block, are written in f32 and read again to select among them. */
void gir_describe_pick_keys(gir_kernel *kernel, const gir_layout *layout, const gir_op *op) {
  const gir_dim *q = gir_op_operand_type(layout->graph, op, Q)->dims;
  const gir_dim *picks = gir_op_result_type(layout->graph, op, 0)->dims;
  double keys = (double)gir_op_operand_type(layout->graph, op, K)->dims[SEQ];
  if (kernel->flops == 0)
    return;
  keys = q[SEQ] > 1 ? ceil(keys / 2) : keys;
  kernel->family = GIR_FAMILY_ATTENTION;
  kernel->library = GIR_LIBRARY_SERVING;
  kernel->attention = (gir_attention_shape){.batch = (double)q[BATCH],
                                            .heads = (double)q[HEADS],
                                            .kv_heads = 1,
                                            .queries = (double)q[SEQ],
                                            .keys = keys,
                                            .key_width = (double)q[DIM]};
  kernel->bytes += 2 * sizeof(float) * (double)picks[BATCH] * (double)picks[HEADS] *
                   (double)picks[SEQ] * keys / fmax((double)gir_op_dim(op, "block"), 1);
}

/* Keys that are made from latents are not gathered for each head. FlashMLA gathers the latents,
 * which all heads share, unless the text is so short that a mask over all its keys is less work. */
static void choose_latent_kernel(gir_attention_shape *s, double latent, double tokens) {
  double masked = (tokens + 1) / 2 * (s->key_width + s->value_width);
  if (masked < s->keys * 2 * latent) {
    s->batch /= tokens;
    s->queries = s->keys = tokens;
    s->is_causal = true;
  } else {
    s->kv_heads = 1;
    s->key_width = s->value_width = latent;
  }
}

/* Each query has keys of its own, so only its heads share a tile, as in a decode step. */
void gir_describe_sparse_attention(gir_kernel *kernel, const gir_layout *layout, const gir_op *op) {
  const gir_dim *q = gir_op_operand_type(layout->graph, op, Q)->dims;
  const gir_dim *v = gir_op_operand_type(layout->graph, op, V)->dims;
  if (kernel->flops == 0)
    return;
  kernel->family = GIR_FAMILY_ATTENTION;
  kernel->library = GIR_LIBRARY_SERVING;
  kernel->attention =
      (gir_attention_shape){.batch = (double)q[BATCH] * (double)q[SEQ],
                            .heads = (double)q[HEADS],
                            .kv_heads = (double)v[HEADS],
                            .queries = 1,
                            .keys = gir_sparse_mean_reach(layout->graph, op),
                            .key_width = (double)q[DIM],
                            .value_width = (double)v[DIM],
                            .is_gradient = gir_op_is(op, &gir_op_sparse_attention_grad)};
  if (gir_op_dim(op, "latent") && q[SEQ] > 1)
    choose_latent_kernel(&kernel->attention, (double)gir_op_dim(op, "latent"), (double)q[SEQ]);
}
