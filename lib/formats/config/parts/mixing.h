/* The parts that mix tokens through a state of fixed size, and the modules that they share. */
#ifndef GIR_FORMATS_CONFIG_PARTS_MIXING_H
#define GIR_FORMATS_CONFIG_PARTS_MIXING_H

#include "formats/config/modules.h"

/* The type that transformers gives all their layers but LFM2's. */
#define GIR_LINEAR_ATTENTION "linear_attention"

/* linear_attention.c. Both read linear_conv_kernel_dim, hidden_act and linear_gate_act.
 *
 * Gated DeltaNet decays each head as one. It reads linear_num_{key,value}_heads,
 * linear_{key,value}_head_dim, and fuses_linear_projections, which is Qwen3-Next's layout.
 *
 * Kimi Delta Attention decays each key dim. It reads linear_num_heads, linear_head_dim,
 * has_flat_decay_rates (A_log is a vector), and linear_lower_bound, the least logarithm of a decay.
 */
extern const gir_part gir_part_gated_delta_net, gir_part_kimi_delta_attention;
/* state_space.c */
extern const gir_part gir_part_mamba, gir_part_mamba2;
/* LFM2's gated convolution. It reads conv_L_cache and conv_bias. */
extern const gir_part gir_part_short_conv;

typedef struct gir_conv_form {
  int64_t taps;
  bool has_bias;
  const char *activation; /* A setting, or NULL. */
  int64_t dilation;       /* How far apart the taps lie; 0 stands for 1. */
} gir_conv_form;

/* A causal Conv1d of each channel of [batch, seq, channels]. */
gir_value gir_causal_conv1d(gir_tower *t, const char *name, gir_value x, gir_conv_form form);
/* The state of a recurrence before the first token. */
gir_value gir_initial_state(gir_tower *t, int64_t heads, int64_t key_width, int64_t value_width);
/* -exp(A_log) in f32, for a new param of that name. */
gir_value gir_decay_rates(gir_tower *t, gir_dims shape);
/* From [batch, seq, width] to [batch, seq, heads, width / heads], and back. */
gir_value gir_open_heads(gir_tower *t, gir_value x, int64_t heads);
gir_value gir_close_heads(gir_tower *t, gir_value x);
/* Cuts the last axis into parts of these widths. */
void gir_split_widths(gir_value *parts, gir_tower *t, gir_value x, gir_dims widths);
/* Their product, or 1 after failing if that is past the limit of any other size. */
int64_t gir_width_of_heads(gir_tower *t, int64_t heads, int64_t width);
/* Fails unless the first of these settings is a multiple of the second. */
void gir_check_groups(gir_tower *t, const char *heads, const char *groups);

#endif
