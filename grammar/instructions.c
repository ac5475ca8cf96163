/* Ops, with their operands, attributes and bodies. */
#include "grammar/actions.h"

#include "ir/details.h"

/* Any op may also have scope, phase, origin, stays_f32 and shard, and a known one in_place. */
enum { MAX_ATTRS = GIR_MAX_OPAQUE_ATTRS + 5 };

void gir_parser_attr(gir_parser *p, gir_token name, bool is_quoted, gir_attr value) {
  gir_statement *statement = &p->block->statement;
  if (statement->attrs.count == MAX_ATTRS) {
    gir_parser_error(p, name.position, "more than %d attributes", GIR_MAX_OPAQUE_ATTRS);
    return;
  }
  value.name = name.name;
  for (size_t i = 0; i < statement->attrs.count; i++)
    if (statement->attrs.items[i].name == name.name && statement->is_quoted.items[i] == is_quoted)
      gir_parser_error(p, name.position, "the attribute '%s' is given twice", name.name);
  if (gir_parser_check_memory(p, GIR_VEC_PUSH(&statement->is_quoted, is_quoted)))
    gir_parser_check_memory(p, GIR_VEC_PUSH(&statement->attrs, value));
}

gir_attr gir_parser_take_any_attr(gir_parser *p, const char *name) {
  gir_statement *statement = &p->block->statement;
  for (size_t i = 0; i < statement->attrs.count; i++) {
    gir_attr attr = statement->attrs.items[i];
    if (!statement->is_quoted.items[i] && strcmp(attr.name, name) == 0) {
      statement->attrs.items[i].kind = GIR_ATTR_ABSENT;
      return attr;
    }
  }
  return (gir_attr){name};
}

gir_attr gir_parser_take_attr(gir_parser *p, const char *name, gir_attr_kind kind) {
  gir_attr attr = gir_parser_take_any_attr(p, name);
  bool is_integer = attr.kind == GIR_ATTR_DIM && gir_dim_is_static(attr.dim);
  bool is_string = attr.kind == GIR_ATTR_STRING || attr.kind == GIR_ATTR_WORD;
  if (attr.kind == GIR_ATTR_ABSENT || (kind == GIR_ATTR_INT ? is_integer : is_string))
    return attr;
  gir_builder_fail(p->block->builder, "'%s' must be %s", name,
                   kind == GIR_ATTR_INT ? "an integer" : "a string");
  return (gir_attr){name};
}

void gir_parser_result(gir_parser *p, gir_token name) {
  gir_parser_check_memory(p, GIR_VEC_PUSH(&p->block->statement.results, name));
}

void gir_parser_result_type(gir_parser *p, const gir_type *type) {
  gir_parser_check_memory(p, GIR_VEC_PUSH(&p->block->statement.types, type));
}

void gir_parser_range(gir_parser *p, gir_range range) {
  gir_parser_check_memory(p, GIR_VEC_PUSH(&p->ranges, range));
}

void gir_parser_operand(gir_parser *p, gir_token name) {
  gir_statement *statement = &p->block->statement;
  gir_value value = gir_parser_use(p, name);
  if (!gir_parser_check_memory(p, GIR_VEC_PUSH(&statement->operands, value)) ||
      (p->ranges.count == 0 && statement->views.count == 0))
    return;
  size_t count = p->ranges.count;
  gir_view view = {gir_arena_copy(&p->arena, p->ranges.items, count * sizeof(gir_range)), count};
  p->ranges.count = 0;
  if (gir_parser_check_memory(p, view.ranges &&
                                     GIR_VEC_EXTEND(&statement->views, statement->operands.count)))
    statement->views.items[statement->operands.count - 1] = view;
}

static gir_phase take_phase(gir_parser *p) {
  gir_attr attr = gir_parser_take_attr(p, "phase", GIR_ATTR_STRING);
  if (attr.kind == GIR_ATTR_ABSENT)
    return p->no_tags->phase;
  for (int phase = 0; phase < GIR_PHASE_COUNT; phase++)
    if (strcmp(attr.string, gir_phase_name((gir_phase)phase)) == 0)
      return (gir_phase)phase;
  gir_builder_fail(p->block->builder, "'phase' must be forward, recompute, backward or update");
  return GIR_PHASE_FORWARD;
}

static bool take_flag(gir_parser *p, const char *name) {
  gir_attr flag = gir_parser_take_any_attr(p, name);
  if (flag.kind != GIR_ATTR_BOOL && flag.kind != GIR_ATTR_ABSENT)
    gir_builder_fail(p->block->builder, "'%s' must be true or false", name);
  return flag.kind == GIR_ATTR_BOOL && flag.dim != 0;
}

static void take_tags(gir_parser *p, bool is_opaque) {
  gir_builder *b = p->block->builder;
  b->tags = p->no_tags;
  if (p->block->statement.attrs.count == 0)
    return;
  const char *scope = gir_parser_take_attr(p, "scope", GIR_ATTR_STRING).string;
  const char *origin = gir_parser_take_attr(p, "origin", GIR_ATTR_STRING).string;
  gir_builder_set_tags(b, scope ? scope : p->no_tags->scope, take_phase(p),
                       origin ? origin : p->no_tags->origin);
  if (take_flag(p, "stays_f32") || p->no_tags->stays_f32)
    gir_builder_stay_in_f32(b, true);
  if (!is_opaque && take_flag(p, "in_place"))
    gir_builder_work_in_place(b, true);
}

static void define_results(gir_parser *p, gir_value first) {
  gir_statement *statement = &p->block->statement;
  const gir_op *op = gir_builder_producer(p->block->builder, first);
  size_t count = statement->results.count;
  if (op && count > 0 && count != op->result_count) {
    gir_parser_error(p, statement->results.items[0].position,
                     "%s has %u result%s, but %zu %s named", gir_op_name(op), op->result_count,
                     op->result_count == 1 ? "" : "s", count, count == 1 ? "is" : "are");
    first = GIR_NO_VALUE;
  }
  for (size_t i = 0; i < count; i++)
    gir_parser_define(p, statement->results.items[i], gir_later_result(first, i));
}

gir_value gir_parser_instruction(gir_parser *p, gir_token op, bool is_quoted) {
  gir_builder *b = p->block->builder;
  gir_statement *statement = &p->block->statement;
  b->position = op.position;
  take_tags(p, is_quoted);
  const char *sharding = gir_parser_take_sharding(p);
  if (!is_quoted)
    gir_parser_refuse_lone_sharding(p);
  gir_op_spec spec = {
      .def = is_quoted ? p->context->ops->opaque : gir_context_op_named(p->context, op.name),
      .operands = {statement->operands.items, statement->operands.count},
      .attrs = {statement->attrs.items, statement->attrs.count},
      .views = statement->views.count ? statement->views.items : NULL,
      .body = statement->body,
      .opaque_name = is_quoted ? op.name : NULL,
      .types = {statement->types.items, statement->types.count},
  };
  /* A misspelt op is a mistake of its own, whatever has become of its operands. */
  if (!spec.def && p->block->is_excused) {
    p->block->is_excused = false;
    b->status = GIR_OK;
  }
  if (!spec.def)
    gir_builder_fail(b, "unknown op '%s'; put the name in quotes to keep it as an opaque op",
                     op.name);
  gir_value first = b->status == GIR_OK ? gir_build(b, &spec) : GIR_NO_VALUE;
  define_results(p, first);
  if (sharding)
    gir_parser_annotate_result(p, first, sharding);
  return first;
}

/* The body is read even if its op has failed, so that parsing resumes after it. */
void gir_parser_enter_body(gir_parser *p, gir_position position) {
  gir_builder parent = *p->graph.builder;
  parent.status = GIR_OK;
  parent.position = position;
  gir_builder_init_body(&p->body_builder, &parent);
  p->body.builder = &p->body_builder;
  p->body.is_terminated = p->body.is_excused = false;
  p->errors_before_body = p->error_count;
  p->block = &p->body;
}

void gir_parser_body_input(gir_parser *p, gir_token name) {
  gir_builder *b = p->body.builder;
  const gir_statement *outer = &p->graph.statement;
  size_t index = p->body_names.count;
  gir_value value = GIR_NO_VALUE;
  if (index >= outer->operands.count) {
    gir_parser_error(p, name.position, "the body has more inputs than the op has operands");
  } else if (outer->operands.items[index] != GIR_NO_VALUE) {
    gir_dtype dtype = gir_builder_type_of(p->graph.builder, outer->operands.items[index])->dtype;
    value = gir_build_input(b, name.name, gir_build_type(b, dtype, (gir_dims){0}), GIR_ROLE_INPUT,
                            NULL);
  }
  gir_parser_define(p, name, value);
}

void gir_parser_yield(gir_parser *p, gir_token name) {
  gir_value value = gir_parser_use(p, name);
  gir_build_output(p->body.builder, NULL, value, GIR_NO_VALUE);
}

void gir_parser_leave_body(gir_parser *p, gir_position position) {
  bool had_errors = p->error_count > p->errors_before_body;
  if (!p->body.is_terminated && !had_errors)
    gir_parser_error(p, position, "a body ends with 'yield'");
  had_errors |= p->body.builder->status != GIR_OK;
  gir_parser_end_statement(p);
  gir_parser_forget_body_names(p);
  p->block = &p->graph;
  if (had_errors) {
    gir_builder_discard(p->body.builder);
    gir_parser_drop_statement(p);
  } else {
    p->graph.statement.body = gir_builder_finish_body(p->body.builder, p->graph.builder);
  }
}
