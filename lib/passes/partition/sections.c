/* Finds the sections of a fused projection, from the slices that are taken of it. */
#include "analysis/overwrites.h"
#include "ops/ops.h"
#include "passes/partition/plan.h"

enum { MAX_DEPTH = 6 };

typedef struct cuts {
  const gir_axis_plan *plan;
  gir_dim at[GIR_MAX_SECTIONS + 1]; /* In order, from 0 to the whole length. */
  size_t count;
  bool is_spoilt, feeds_mixer;
} cuts;

static void add_cut(cuts *c, gir_dim at) {
  size_t place = 0;
  while (place < c->count && c->at[place] < at)
    place++;
  if (place < c->count && c->at[place] == at)
    return;
  c->is_spoilt |= c->count == GIR_COUNT_OF(c->at);
  if (c->is_spoilt)
    return;
  memmove(&c->at[place + 1], &c->at[place], (c->count++ - place) * sizeof *c->at);
  c->at[place] = at;
}

static gir_dim last_dim(const gir_type *type) {
  return type->rank ? type->dims[type->rank - 1] : 1;
}

/* The value's last dim starts at `offset` in the projection's. */
static void collect_cuts(cuts *c, gir_value value, gir_dim offset, int depth) {
  const gir_graph *graph = c->plan->graph;
  const gir_value_plan *planned = &c->plan->values[value];
  const gir_type *type = gir_value_type(graph, value);
  for (uint32_t i = planned->first_link; i < planned[1].first_link && depth < MAX_DEPTH; i++) {
    gir_link link = c->plan->links[i];
    const gir_op *op = link.op == GIR_TWIN_LINK ? NULL : &graph->ops.items[link.op];
    if (!op || op->tags->phase != GIR_PHASE_FORWARD || type->rank == 0)
      continue;
    gir_span span = gir_view_span(graph->context, gir_op_view(op, link.port), type, type->rank - 1);
    if (span.step != 1 || !gir_dim_is_static(span.first) || !gir_dim_is_static(span.extent))
      continue;
    add_cut(c, offset + span.first);
    add_cut(c, offset + span.first + span.extent);
    bool mixes = gir_op_has_trait(op, GIR_CARRIES_STATE);
    c->feeds_mixer |= mixes;
    if ((mixes || gir_op_maps_elements(op) ||
         GIR_OP_IS_ONE_OF(op, &gir_op_slice, &gir_op_reshape)) &&
        last_dim(gir_op_result_type(graph, op, 0)) == span.extent)
      collect_cuts(c, op->first_result, offset + span.first, depth + 1);
  }
}

bool gir_plan_sections(gir_share *out, bool *feeds_mixer, const gir_axis_plan *plan,
                       gir_value value) {
  const gir_type *type = gir_value_type(plan->graph, value);
  cuts c = {plan, {0, last_dim(type)}, 2};
  if (type->rank == 0 || !gir_dim_is_static(last_dim(type)))
    return false;
  collect_cuts(&c, value, 0, 0);
  for (size_t i = 0; i + 1 < c.count; i++)
    c.at[i] = c.at[i + 1] - c.at[i];
  *feeds_mixer = c.feeds_mixer;
  return !c.is_spoilt && c.count > 2 &&
         gir_share_of_sections(out, type->rank - 1, (gir_dims){c.at, c.count - 1}, plan->devices);
}
