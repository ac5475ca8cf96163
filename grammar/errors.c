/* Reporting errors, and going on after them. */
#include "grammar/actions.h"

#include "support/utf8.h"

void gir_parser_error(gir_parser *p, gir_position position, const char *format, ...) {
  gir_builder *b = p->block->builder;
  if (b->status != GIR_OK)
    return;
  va_list arguments;
  va_start(arguments, format);
  gir_vreport(p->diags, GIR_SEVERITY_ERROR, gir_context_location(p->context, position), format,
              arguments);
  va_end(arguments);
  b->status = GIR_ERROR;
}

/* Bison says "syntax error, unexpected A, expecting B". */
void gir_parser_syntax_error(gir_parser *p, gir_position position, const char *message) {
  static const char prefix[] = "syntax error, ";
  /* An unclosed bracket must not hide the end of the line, where parsing resumes. */
  p->bracket_depth = 0;
  if (strcmp(message, "memory exhausted") == 0)
    gir_parser_error(p, position, "this is nested too deeply; the limit is %d levels",
                     GIR_MAX_PARSE_DEPTH);
  else if (gir_text_starts_with(gir_text_of(message), prefix))
    gir_parser_error(p, position, "%s", message + strlen(prefix));
  else
    gir_parser_error(p, position, "%s", message);
}

void gir_parser_bad_character(gir_parser *p, gir_position position, gir_text character) {
  p->bracket_depth = 0;
  if (gir_utf8_length(character) == character.size)
    gir_parser_error(p, position, "unexpected character '%.*s'%s", GIR_TEXT_ARGS(character),
                     character.size > 1 ? "; outside quotes and comments, only ASCII is allowed"
                                        : "");
  else
    gir_parser_error(p, position, "unexpected byte 0x%02x", (unsigned char)character.data[0]);
}

static void clear_statement(gir_statement *statement) {
  statement->results.count = statement->operands.count = statement->views.count = 0;
  statement->attrs.count = statement->is_quoted.count = statement->types.count = 0;
  statement->body = NULL;
}

bool gir_parser_end_statement(gir_parser *p) {
  gir_builder *b = p->block->builder;
  if (b->status != GIR_OK && !p->block->is_excused && ++p->error_count == GIR_MAX_PARSE_ERRORS) {
    gir_report(p->diags, GIR_SEVERITY_ERROR, gir_context_location(p->context, 0),
               "stopping after %d errors", GIR_MAX_PARSE_ERRORS);
    p->must_stop = true;
  }
  if (p->must_stop || !b->graph)
    return false;
  b->status = GIR_OK;
  p->block->is_excused = false;
  clear_statement(&p->block->statement);
  p->list.count = p->ranges.count = p->line_names.count = 0;
  if (p->block == &p->graph)
    gir_arena_free(&p->arena);
  return true;
}

void gir_parser_drop_statement(gir_parser *p) {
  p->block->is_excused |= p->block->builder->status == GIR_OK;
  gir_builder_check(p->block->builder, GIR_ERROR);
}

bool gir_parser_recover_in_block(gir_parser *p) {
  for (size_t i = 0; i < p->line_names.count; i++)
    gir_parser_excuse(p, p->line_names.items[i]);
  p->block->is_excused = false;
  gir_builder_check(p->block->builder, GIR_ERROR);
  return gir_parser_end_statement(p);
}

bool gir_parser_recover(gir_parser *p) {
  if (p->block == &p->body) {
    gir_builder_discard(p->body.builder);
    gir_parser_forget_body_names(p);
    p->block = &p->graph;
  }
  for (size_t i = 0; i < p->graph.statement.results.count; i++)
    gir_parser_excuse(p, p->graph.statement.results.items[i].name);
  return gir_parser_recover_in_block(p);
}
