/* How a split in sections passes through an op. Each port has the sections that lie within it. */
#include "ops/ops.h"
#include "ops/sharding/rule.h"

/* Where a port's dim begins, in the positions of the result's. False if it does not lie in line
 * with that. */
static bool find_start(gir_dim *out, const gir_way *way, size_t port, size_t dim, gir_dim length) {
  gir_context *context = way->graph->context;
  const gir_op *op = way->op;
  bool is_operand = port < op->operand_count;
  *out = 0;
  if (gir_op_is(op, &gir_op_pad)) {
    *out = is_operand ? gir_op_dims(op, "pads").items[dim] : 0;
    return true;
  }
  if (gir_op_is(op, &gir_op_concat) && dim == gir_way_axis(way)) {
    for (size_t i = 0; is_operand && i < port; i++)
      *out = gir_dim_add(context, *out, gir_way_type(way, i)->dims[dim]);
    return true;
  }
  gir_span span = gir_way_span(way, port, dim);
  *out = gir_dim_sub(context, 0, span.first);
  return span.step == 1 && span.extent == length;
}

bool gir_split_like_sections(gir_way *way, size_t port, size_t dim, gir_share model) {
  gir_context *context = way->graph->context;
  gir_dim length = gir_way_span(way, way->from, model.dim).extent, start, origin;
  if (!find_start(&origin, way, way->from, model.dim, length) ||
      !find_start(&start, way, port, dim, length))
    return false;
  model.dim = (uint32_t)dim;
  return gir_share_within(&way->shares[port], model, gir_dim_sub(context, start, origin),
                          gir_way_type(way, port)->dims[dim]);
}

bool gir_join_sections(gir_way *way) {
  gir_share split = way->shares[way->from], joined;
  gir_dim lengths[GIR_MAX_SECTIONS];
  size_t count = way->op->operand_count;
  if (!gir_op_is(way->op, &gir_op_concat) || way->from >= count || count > GIR_MAX_SECTIONS ||
      split.dim != gir_way_axis(way) || split.runs != 1 || !gir_share_is_even(split, way->devices))
    return true;
  for (size_t i = 0; i < count; i++)
    lengths[i] = gir_way_type(way, i)->dims[split.dim];
  if (!gir_share_of_sections(&joined, split.dim, (gir_dims){lengths, count}, way->devices) ||
      gir_share_section_count(joined) == 0)
    return true;
  way->from = count;
  way->shares[count] = joined;
  return way->op->tags->phase != GIR_PHASE_BACKWARD;
}
