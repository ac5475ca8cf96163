#include "ops/generation.h"

gir_value gir_generate_unchanged(gir_generating *g) {
  return gir_build_copy(g->builder, g->graph, g->op, g->operands);
}

static const char *state_name(gir_generating *g, const char *prefix, const char *name) {
  g->stateful_count += g->last_stateful != g->op;
  g->last_stateful = g->op;
  const char *whole =
      gir_name_format(g->builder->context, "%s.%zu.%s", prefix, g->stateful_count - 1, name);
  gir_builder_check_memory(g->builder, whole != NULL);
  return whole;
}

void gir_update_state(gir_generating *g, const char *name, gir_value past, gir_value present) {
  gir_output output = {state_name(g, "present", name), present, past};
  gir_builder_check_memory(g->builder, GIR_VEC_PUSH(&g->states, output));
}

void gir_keep_state(gir_generating *g, const char *name, gir_value value) {
  gir_update_state(g, name, GIR_NO_VALUE, value);
}

gir_value gir_past_state(gir_generating *g, const char *name, const gir_type *type) {
  return gir_build_input(g->builder, state_name(g, "past_key_values", name), type, GIR_ROLE_STATE,
                         NULL);
}

static gir_dim slots_of(const gir_generating *g, gir_dim window) {
  return window ? gir_dim_min(g->builder->context, g->context, window) : g->context;
}

gir_ring gir_ring_of(gir_generating *g, gir_dim window) {
  gir_builder *b = g->builder;
  for (size_t i = 0; i < g->rings.count; i++)
    if (g->rings.items[i].window == window)
      return g->rings.items[i];
  gir_ring ring = {window, slots_of(g, window), g->position};
  if (window)
    ring.slot = gir_binary(b, &gir_op_mod, g->position, gir_scalar_dim(b, GIR_I64, ring.slots));
  ring.is_filled = gir_binary(b, &gir_op_le, gir_iota(b, GIR_I64, ring.slots), g->position);
  gir_builder_check_memory(b, GIR_VEC_PUSH(&g->rings, ring));
  return ring;
}

gir_value gir_latest_tokens(gir_builder *b, gir_dim count, gir_dim slots) {
  gir_value last = gir_scalar_dim(b, GIR_I64, gir_dim_sub(b->context, count, 1));
  gir_value age = gir_sub(b, last, gir_iota(b, GIR_I64, slots));
  return gir_sub(b, last, gir_binary(b, &gir_op_mod, age, gir_scalar_dim(b, GIR_I64, slots)));
}

static gir_value fill_cache(gir_generating *g, const char *name, gir_value tokens, size_t axis,
                            gir_dim window) {
  gir_builder *b = g->builder;
  gir_dim slots = slots_of(g, window);
  gir_keep_state(g, name,
                 slots == g->context
                     ? gir_unary(b, &gir_op_copy, tokens)
                     : gir_emit(b, &gir_op_gather,
                                GIR_VALUES(tokens, gir_latest_tokens(b, g->context, slots)),
                                GIR_ATTRS(gir_attr_dim("dim", (gir_dim)axis))));
  return tokens;
}

gir_value gir_past_slots(gir_generating *g, const char *name, gir_value token, size_t axis,
                         gir_dim slots) {
  const gir_type *type = gir_builder_type_of(g->builder, token);
  gir_shape shape = gir_type_shape(type);
  shape.dims[axis] = slots;
  return gir_past_state(g, name, gir_build_type(g->builder, type->dtype, gir_shape_dims(&shape)));
}

gir_value gir_write_slot(gir_generating *g, const char *name, gir_value token, size_t axis,
                         gir_dim slots, gir_value slot) {
  gir_builder *b = g->builder;
  gir_value past = gir_past_slots(g, name, token, axis, slots);
  slot = gir_expand(b, slot, gir_type_dims(gir_builder_type_of(b, token)));
  gir_value present = gir_emit(b, &gir_op_scatter_elements, GIR_VALUES(past, slot, token),
                               GIR_ATTRS(gir_attr_dim("dim", (gir_dim)axis)));
  gir_update_state(g, name, past, present);
  return present;
}

static gir_value append_to_cache(gir_generating *g, const char *name, gir_value token, size_t axis,
                                 gir_dim window) {
  gir_ring ring = gir_ring_of(g, window);
  return gir_write_slot(g, name, token, axis, ring.slots, ring.slot);
}

/* How many of so many tokens the next one sees. */
static gir_dim still_seen(const gir_generating *g, gir_dim tokens, gir_dim window) {
  gir_context *context = g->builder->context;
  return window ? gir_dim_min(context, tokens, gir_dim_sub(context, window, 1)) : tokens;
}

/* What a window keeps is a view, so all of a prompt's tokens stay until the next step. */
static gir_value grow_cache(gir_generating *g, const char *name, gir_value tokens, size_t axis,
                            gir_dim window) {
  gir_builder *b = g->builder;
  if (g->position == GIR_NO_VALUE) {
    tokens = gir_unary(b, &gir_op_copy, tokens);
  } else {
    gir_dim slots = still_seen(g, gir_dim_sub(b->context, g->context, 1), window);
    gir_value past = gir_past_slots(g, name, tokens, axis, slots);
    tokens = gir_concat(b, GIR_VALUES(past, tokens), (int64_t)axis);
  }
  gir_dim count = gir_builder_type_of(b, tokens)->dims[axis];
  gir_range kept = {gir_dim_sub(b->context, count, still_seen(g, count, window)), GIR_DIM_NONE, 1};
  gir_keep_state(g, name, window ? gir_slice_axis(b, tokens, (int64_t)axis, kept) : tokens);
  return tokens;
}

gir_value gir_cache_tokens(gir_generating *g, const char *name, gir_value tokens, size_t axis,
                           gir_dim window) {
  for (size_t i = 0; i < g->cached.count; i++)
    if (g->cached.items[i].tokens == tokens && g->cached.items[i].window == window)
      return g->cached.items[i].cache;
  gir_value cache =
      (g->grows                      ? grow_cache
       : g->position == GIR_NO_VALUE ? fill_cache
                                     : append_to_cache)(g, name, tokens, axis, window);
  gir_builder_check_memory(g->builder,
                           GIR_VEC_PUSH(&g->cached, ((gir_cached){tokens, cache, window})));
  return cache;
}

void gir_generating_finish(gir_generating *g) {
  for (size_t i = 0; i < g->states.count; i++) {
    const gir_output *state = &g->states.items[i];
    gir_build_output(g->builder, state->name, state->value, state->into);
  }
}

void gir_generating_free(gir_generating *g) {
  GIR_VEC_FREE(&g->states);
  GIR_VEC_FREE(&g->rings);
  GIR_VEC_FREE(&g->cached);
}
