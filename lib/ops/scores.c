#include "ops/scores.h"

#include "ops/formula.h"
#include "ops/promotion.h"

#include <math.h>

enum { ROWS = 2, COLUMNS = 3 };

gir_value gir_causal_mask(gir_builder *b, const gir_op *attention, gir_dim queries, gir_dim keys) {
  gir_dim window = gir_op_dim(attention, "window");
  gir_value rows = gir_reshape(b, gir_iota(b, GIR_I64, queries), GIR_DIMS(queries, 1));
  gir_value columns = gir_iota(b, GIR_I64, keys), keep = gir_binary(b, &gir_op_ge, rows, columns);
  if (!window)
    return keep;
  gir_value length = gir_scalar_dim(b, GIR_I64, window);
  if (gir_op_bool(attention, "chunked"))
    columns = gir_sub(b, columns, gir_binary(b, &gir_op_mod, columns, length));
  gir_value ends = gir_add(b, columns, length);
  return gir_binary(b, &gir_op_and, keep, gir_binary(b, &gir_op_lt, rows, ends));
}

gir_value gir_additive_mask(gir_builder *b, gir_value keep, gir_dtype dtype, double hidden) {
  gir_value zero = gir_scalar(b, dtype, 0);
  return gir_where(b, keep, zero, gir_scalar(b, dtype, hidden));
}

static gir_value scaled(gir_builder *b, const gir_op *attention, gir_value x, gir_dim depth) {
  if (gir_op_attr(attention, "scale"))
    return gir_times(b, x, gir_op_float(attention, "scale"));
  if (gir_dim_is_static(depth))
    return gir_times(b, x, 1 / sqrt((double)depth));
  gir_value count = gir_scalar_dim(b, gir_builder_type_of(b, x)->dtype, depth);
  return gir_mul(b, x, gir_unary(b, &gir_op_rsqrt, count));
}

static gir_value capped(gir_builder *b, gir_value scores, double cap) {
  if (cap == 0)
    return scores;
  return gir_times(b, gir_unary(b, &gir_op_tanh, gir_with_number(b, &gir_op_div, scores, cap)),
                   cap);
}

static gir_value bias_of(gir_builder *b, const gir_op *attention, const gir_type *scores,
                         gir_value mask, double hidden) {
  bool is_bool = mask != GIR_NO_VALUE && gir_builder_type_of(b, mask)->dtype == GIR_BOOL;
  if (!gir_op_bool(attention, "causal"))
    return is_bool ? gir_additive_mask(b, mask, scores->dtype, hidden) : mask;
  gir_value keep = gir_causal_mask(b, attention, scores->dims[ROWS], scores->dims[COLUMNS]);
  if (mask != GIR_NO_VALUE && !is_bool)
    return gir_where(b, keep, mask, gir_scalar(b, gir_builder_type_of(b, mask)->dtype, hidden));
  keep = is_bool ? gir_binary(b, &gir_op_and, mask, keep) : keep;
  return gir_additive_mask(b, keep, scores->dtype, hidden);
}

gir_scores gir_attention_scores(gir_builder *b, const gir_op *attention, gir_value queries,
                                gir_value keys, gir_value mask, gir_scoring scoring) {
  gir_dim depth = gir_builder_type_of(b, queries)->dims[COLUMNS];
  bool is_scaled = gir_op_attr(attention, "scale") && gir_op_float(attention, "scale") == 1;
  if (scoring.scales_queries && !is_scaled)
    queries = scaled(b, attention, queries, depth);
  gir_value scores = gir_matmul(b, queries, keys);
  if (!scoring.scales_queries)
    scores = scaled(b, attention, scores, depth);
  scores = capped(b, scores, gir_op_float(attention, "softcap"));
  gir_value bias = bias_of(b, attention, gir_builder_type_of(b, scores), mask, scoring.hidden);
  if (bias != GIR_NO_VALUE)
    scores = gir_emit_promoted(b, &gir_op_add, GIR_VALUES(scores, bias), GIR_NO_ATTRS);
  return (gir_scores){scores, bias};
}
