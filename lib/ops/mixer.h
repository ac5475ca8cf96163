/* The ops that mix tokens through a state of fixed size: their operands, and their sizes.
 *
 * Each takes its state first, and gives y and then the state after the last token. Its gradient op
 * takes the gradients of those two, and then the same operands, and gives a gradient for each. */
#ifndef GIR_OPS_MIXER_H
#define GIR_OPS_MIXER_H

#include "ops/ops.h"

enum { GIR_MIXER_STATE, GIR_MIXER_X };
enum { GIR_MIXER_Y, GIR_MIXER_NEXT, GIR_MIXER_RESULTS };

enum { GIR_CONV_FILTER = GIR_MIXER_X + 1, GIR_CONV_BIAS };
enum {
  GIR_DELTA_Q = GIR_MIXER_X + 1,
  GIR_DELTA_K,
  GIR_DELTA_DECAY,
  GIR_DELTA_BETA,
};
enum {
  GIR_SCAN_C = GIR_MIXER_X + 1,
  GIR_SCAN_B,
  GIR_SCAN_A,
  GIR_SCAN_DT,
  GIR_SCAN_DT_BIAS,
  GIR_SCAN_D,
  GIR_SCAN_GATE,
  GIR_MAX_MIXER_OPERANDS
};

enum { GIR_MAX_CHUNK = 1 << 16 };

/* What the delta rule adds to the squared length of q and k, as flash-linear-attention does. */
#define GIR_UNIT_LENGTH_EPS 1e-6

/* Where the forward op's operands start among those of a mixer or of its gradient op. */
static inline size_t gir_mixer_offset(const gir_op *op) {
  return gir_op_has_trait(op, GIR_CARRIES_STATE) ? 0 : GIR_MIXER_RESULTS;
}

/* Of a delta rule or a selective scan. Each head has a state of [key_width, value_width], and each
 * group of heads shares its queries and keys, which are C and B in a scan. */
typedef struct gir_recurrence {
  int64_t batch, steps, heads, groups, key_width, value_width;
  int64_t
      chunk; /* The steps that are taken at once as matrix products; 0 if it takes each alone. */
  bool is_delta_rule;
  bool decays_by_key; /* Each row of a head's state decays at its own rate. */
} gir_recurrence;

/* For either op or its gradient op, with static shapes. */
gir_recurrence gir_recurrence_of(const gir_graph *graph, const gir_op *op);

#endif
