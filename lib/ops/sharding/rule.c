#include "ops/sharding/rule.h"

#include "ops/sharding/moves.h"
#include "ops/sharding/rules.h"

const gir_sharding_rule *gir_op_sharding_rule(const gir_op *op) {
  if (op->def->sharding)
    return op->def->sharding;
  if (gir_op_is_grouped(op))
    return op->operand_count == 1 ? &gir_shard_off_axis : NULL;
  return gir_op_has_trait(op, GIR_ELEMENTWISE) ? &gir_shard_elementwise : NULL;
}

static gir_view view_of(const gir_way *way, size_t port) {
  return port < way->op->operand_count ? gir_op_view(way->op, port) : (gir_view){0};
}

gir_span gir_way_span(const gir_way *way, size_t port, size_t dim) {
  return gir_view_span(way->graph->context, view_of(way, port), gir_way_type(way, port), dim);
}

int gir_broadcast_index(const gir_way *way, size_t port, size_t dim) {
  const gir_type *type = gir_way_type(way, port);
  size_t added = gir_way_type(way, gir_way_result_port(way))->rank - type->rank;
  gir_dim extent = view_of(way, port).count ? gir_way_span(way, port, dim).extent : type->dims[dim];
  return extent == 1 ? GIR_NO_INDEX : (int)(added + dim);
}

static bool count_runs(gir_dim *out, const gir_way *way, gir_share split, gir_dim length) {
  gir_context *context = way->graph->context;
  gir_dim run = gir_share_run(context, split);
  if (gir_dim_divide_evenly(out, context, length, run))
    return true;
  *out = split.runs;
  return gir_dim_known_equal(context, length, gir_dim_mul(context, split.runs, run));
}

bool gir_local_length(gir_dim *out, const gir_way *way, gir_share split, gir_dim length) {
  gir_context *context = way->graph->context;
  if (!count_runs(out, way, split, length))
    return false;
  *out = gir_dim_mul(context, *out, gir_share_local_run(context, split, way->devices));
  return true;
}

/* The step of a view that takes one element of every few along a whole dim; otherwise 1. */
static gir_dim interleaving(const gir_way *way, size_t port, size_t dim) {
  if (!view_of(way, port).count)
    return 1;
  gir_span span = gir_way_span(way, port, dim);
  bool is_regular = span.step > 1 && gir_dim_is_static(span.first) && span.first < span.step &&
                    gir_dim_mul(way->graph->context, span.extent, span.step) ==
                        gir_way_type(way, port)->dims[dim];
  return is_regular ? span.step : 1;
}

/* False unless the view takes whole runs, or the same part of each unit. */
static bool local_range(gir_range *out, const gir_way *way, size_t port) {
  gir_share split = way->shares[port];
  gir_span span = gir_way_span(way, port, split.dim);
  gir_dim length;
  if (interleaving(way, port, split.dim) > 1) {
    *out = (gir_range){span.first, GIR_DIM_NONE, span.step};
    return true;
  }
  if (span.step != 1 || span.extent == 0 ||
      !gir_local_length(&span.first, way, split, span.first) ||
      !gir_local_length(&span.extent, way, split, span.extent) ||
      !gir_local_length(&length, way, split, gir_way_type(way, port)->dims[split.dim]))
    return false;
  *out = gir_range_from_span(way->graph->context, span, length);
  return true;
}

/* Dims of one index may differ in length, as in a concat, and then differ in their runs. */
static bool split_like(gir_way *way, const gir_sharding_rule *rule, size_t port, size_t dim,
                       gir_share model) {
  gir_context *context = way->graph->context;
  gir_share *share = &way->shares[port];
  gir_dim length = gir_way_type(way, port)->dims[dim];
  gir_range range;
  *share = model;
  share->dim = (uint32_t)dim;
  if (rule->has_blocks)
    return gir_dim_divide_evenly(&share->unit, context, length,
                                 gir_dim_mul(context, model.runs, model.count));
  if (gir_share_section_count(model) > 0)
    return gir_split_like_sections(way, port, dim, model);
  gir_dim step = interleaving(way, port, dim), model_step = interleaving(way, way->from, model.dim);
  if (step > 1 || model_step > 1) {
    if (!gir_dim_divide_evenly(&share->unit, context, model.unit, model_step))
      return false;
    share->unit = gir_dim_mul(context, share->unit, step);
    if (!count_runs(&share->runs, way, *share, length))
      return false;
  } else if (length != gir_way_type(way, way->from)->dims[model.dim] &&
             (length == 0 || !count_runs(&share->runs, way, model, length))) {
    return false;
  }
  return !view_of(way, port).count || local_range(&range, way, port);
}

static bool follow_signature(gir_way *way, const gir_sharding_rule *rule, gir_share split) {
  int index = rule->index(way, way->from, split.dim);
  if (index == GIR_NO_INDEX)
    return false;
  for (size_t port = 0; port < gir_op_port_count(way->op); port++) {
    const gir_type *type = gir_way_type(way, port);
    size_t dim = 0;
    while (dim < type->rank && rule->index(way, port, dim) != index)
      dim++;
    bool is_summed = dim == type->rank && port >= way->op->operand_count;
    way->shares[port] = is_summed ? GIR_PARTIAL_SHARE : GIR_WHOLE_SHARE;
    if ((is_summed && type->dtype == GIR_BOOL) ||
        (dim < type->rank && !split_like(way, rule, port, dim, split)))
      return false;
  }
  return true;
}

bool gir_way_derive(gir_way *way, size_t port, gir_share split) {
  const gir_sharding_rule *rule = gir_op_sharding_rule(way->op);
  way->from = port;
  way->communicates = false;
  way->shares[port] = split;
  if (!rule || !gir_join_sections(way) ||
      (rule->index && !follow_signature(way, rule, way->shares[way->from])) ||
      (rule->adjust && !rule->adjust(way)))
    return false;
  if (gir_way_result(way).kind != GIR_PARTIAL)
    return true;
  for (size_t i = 0; rule->addends >> i && i < way->op->operand_count; i++)
    if (rule->addends >> i & 1)
      way->shares[i] = GIR_PARTIAL_SHARE;
  return true;
}

static gir_shape local_result_shape(const gir_way *way) {
  return gir_share_local_shape(way->graph->context, gir_way_result(way),
                               gir_way_type(way, gir_way_result_port(way)), way->devices);
}

/* NULL if memory is short, which is then the builder's error. */
static const gir_view *local_views(gir_local_op *local, gir_arena *arena) {
  const gir_way *way = &local->way;
  size_t count = way->op->operand_count;
  gir_view *views = gir_arena_copy(arena, way->op->details->views, count * sizeof *views);
  for (size_t i = 0; gir_builder_check_memory(local->builder, views) && views && i < count; i++) {
    if (views[i].count == 0 || way->shares[i].kind != GIR_SPLIT)
      continue;
    gir_range *ranges = gir_arena_copy(arena, views[i].ranges, views[i].count * sizeof *ranges);
    if (gir_builder_check_memory(local->builder, ranges) && ranges)
      (void)local_range(&ranges[way->shares[i].dim], way, i);
    views[i].ranges = ranges;
  }
  return views;
}

void gir_emit_local(gir_local_op *local, gir_attrs changed) {
  gir_builder *b = local->builder;
  const gir_op *op = local->way.op;
  gir_shape shape = local_result_shape(&local->way);
  gir_op_spec spec = gir_builder_spec_of(b, local->way.graph, op);
  spec.operands = (gir_values){local->ports, op->operand_count};

  gir_attr attrs[GIR_MAX_DECLARED_ATTRS];
  for (size_t i = 0; i < spec.attrs.count; i++) {
    attrs[i] = spec.attrs.items[i];
    for (size_t j = 0; j < changed.count; j++)
      if (strcmp(changed.items[j].name, attrs[i].name) == 0)
        attrs[i] = changed.items[j];
    if (attrs[i].kind == GIR_ATTR_DIMS && strcmp(attrs[i].name, "shape") == 0)
      attrs[i] = gir_attr_dims("shape", gir_shape_dims(&shape));
  }
  spec.attrs.items = attrs;

  const gir_type *type = NULL;
  if (spec.types.count) {
    type = gir_build_type(b, spec.types.items[0]->dtype, gir_shape_dims(&shape));
    spec.types = (gir_types){&type, 1};
  }
  gir_arena arena = {0};
  if (spec.views)
    spec.views = local_views(local, &arena);
  gir_value first = gir_build(b, &spec);
  for (size_t i = 0; i < op->result_count; i++)
    local->ports[op->operand_count + i] = gir_later_result(first, i);
  gir_arena_free(&arena);
}

static void count_repeats_once(gir_local_op *local, int summand) {
  const gir_way *way = &local->way;
  size_t operands = way->op->operand_count, port = operands;
  while (port < gir_op_port_count(way->op) && way->shares[port].kind != GIR_PARTIAL)
    port++;
  if (port == gir_op_port_count(way->op) || summand == GIR_NO_SUMMAND)
    return;
  for (port = (size_t)summand; port < operands && way->shares[port].kind != GIR_SPLIT;)
    port++;
  if (port < operands)
    local->ports[port] =
        gir_zero_repeats(local->builder, local->group, local->ports[port], way->shares[port]);
}

void gir_emit_way(gir_local_op *local) {
  const gir_sharding_rule *rule = gir_op_sharding_rule(local->way.op);
  count_repeats_once(local, rule->summand);
  if (rule->emit)
    rule->emit(local);
  else
    gir_emit_local(local, GIR_NO_ATTRS);
}
