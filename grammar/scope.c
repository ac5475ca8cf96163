/* Which value each name stands for. A body sees only its own names. */
#include "grammar/actions.h"

#include "ir/spelling.h"

/* An entry is a value plus FIRST_VALUE, so that a zeroed one is undefined. */
enum { UNDEFINED, EXCUSED, FIRST_VALUE };

static gir_value find_entry(const gir_block *block, const char *name) {
  uint32_t id = gir_intern_id(name);
  return id < block->values.count ? block->values.items[id] : UNDEFINED;
}

static void set_entry(gir_parser *p, const char *name, gir_value entry) {
  size_t id = gir_intern_id(name);
  if (gir_parser_check_memory(p, GIR_VEC_EXTEND(&p->block->values, id + 1)) &&
      (p->block == &p->graph || gir_parser_check_memory(p, GIR_VEC_PUSH(&p->body_names, name))))
    p->block->values.items[id] = entry;
}

void gir_parser_excuse(gir_parser *p, const char *name) {
  if (find_entry(p->block, name) == UNDEFINED)
    set_entry(p, name, EXCUSED);
}

void gir_parser_forget_body_names(gir_parser *p) {
  while (p->body_names.count > 0)
    p->body.values.items[gir_intern_id(p->body_names.items[--p->body_names.count])] = UNDEFINED;
}

void gir_parser_define(gir_parser *p, gir_token name, gir_value value) {
  if (find_entry(p->block, name.name) >= FIRST_VALUE) {
    gir_parser_error(p, name.position, "%%%s is already defined", name.name);
    return;
  }
  set_entry(p, name.name, value == GIR_NO_VALUE ? EXCUSED : value + FIRST_VALUE);
  gir_builder_set_name(p->block->builder, value, name.name);
}

/* Whether "%name =" stands in this statement or after it. */
static bool is_defined_too_late(gir_parser *p, gir_token name) {
  for (size_t i = 0; i < p->block->statement.results.count; i++)
    if (p->block->statement.results.items[i].name == name.name)
      return true;
  gir_buffer definition = {0};
  gir_spell_name(&definition, '%', gir_name_text(name.name));
  gir_buffer_string(&definition, " =");
  gir_text text = p->context->source.text;
  size_t from = name.position;
  bool found = !definition.failed && from < text.size &&
               memmem(text.data + from, text.size - from, definition.data, definition.size);
  gir_buffer_free(&definition);
  return found;
}

gir_value gir_parser_use(gir_parser *p, gir_token name) {
  gir_value entry = find_entry(p->block, name.name);
  if (entry >= FIRST_VALUE)
    return entry - FIRST_VALUE;
  if (entry == EXCUSED || p->block->builder->status != GIR_OK) {
    gir_parser_drop_statement(p);
    return GIR_NO_VALUE;
  }
  const char *hint = "";
  if (p->block == &p->body && find_entry(&p->graph, name.name) != UNDEFINED)
    hint = ": a body sees only its own inputs, so pass it as an operand";
  else if (is_defined_too_late(p, name))
    hint = ": it is used before its definition, and a graph cannot have a cycle";
  gir_parser_error(p, name.position, "undefined value %%%s%s", name.name, hint);
  gir_parser_excuse(p, name.name);
  return GIR_NO_VALUE;
}
