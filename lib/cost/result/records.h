/* A record for each op of a profile: what it costs forward and backward, and what it keeps. */
#ifndef GIR_COST_RESULT_RECORDS_H
#define GIR_COST_RESULT_RECORDS_H

#include "cost/result/totals.h"
#include "cost/schedule/profile.h"

/* An op's forward pass, its backward pass or both. docs/reference/training.md defines the memory
 * figures. */
typedef struct gir_pass_cost {
  gir_int128 flops, bytes_moved;
  gir_int128 activation, parameter, temp, buffer;
  double time_us;
  gir_time_range range;
  gir_bound bound; /* Of its longest kernel. */
} gir_pass_cost;

typedef struct gir_op_cost {
  const gir_op *op;
  gir_pass_cost fwd, bwd;
  /* Its share of the totals. What several ops use counts for the first. */
  gir_int128 params, saved_bytes;
  /* NULL, or whether the backward pass keeps each operand and then each result. */
  bool *keeps;
  /* NULL if times are predicted; else two, for fwd and bwd. */
  gir_measured *measured;
} gir_op_cost;

/* The results after these, such as statistics, serve only the backward pass. */
static inline uint32_t gir_main_result_count(const gir_op *op) {
  return op->def->saves ? 1 : op->result_count;
}

gir_pass_cost gir_op_cost_total(const gir_op_cost *cost);
/* Zeros if times are predicted. */
gir_measured gir_op_measured_total(const gir_op_cost *cost);

typedef struct gir_records {
  gir_op_cost *ops;
  size_t count;
  gir_arena arena;
  /* These are over the whole profile. */
  gir_wide *saved_by_layer;
  double time_us;
  size_t opaque_ops;
  gir_gaps gaps;
  gir_measured measured;
} gir_records;

/* Under `training` only forward ops have records, and the ops that serve them make up their `bwd`.
 * gir_records_free is safe after a failure. */
gir_status gir_record_ops(gir_records *out, const gir_profile *profile, bool training,
                          gir_diags *diags);
void gir_records_free(gir_records *records);

#endif
