#include "grammar/parse.h"

#include "parser.h"
#include "support/utf8.h"

/* Flex counts in int. */
#define MAX_TEXT_BYTES ((size_t)INT32_MAX - 2)

static void free_block(gir_block *block) {
  GIR_VEC_FREE(&block->statement.results);
  GIR_VEC_FREE(&block->statement.operands);
  GIR_VEC_FREE(&block->statement.views);
  GIR_VEC_FREE(&block->statement.attrs);
  GIR_VEC_FREE(&block->statement.is_quoted);
  GIR_VEC_FREE(&block->statement.types);
  GIR_VEC_FREE(&block->values);
}

static void free_parser(gir_parser *p) {
  gir_builder_discard(&p->body_builder);
  free_block(&p->graph);
  free_block(&p->body);
  GIR_VEC_FREE(&p->body_names);
  GIR_VEC_FREE(&p->line_names);
  GIR_VEC_FREE(&p->list);
  GIR_VEC_FREE(&p->ranges);
  gir_arena_free(&p->arena);
  gir_buffer_free(&p->string);
  gir_interner_free(&p->type_texts);
  GIR_VEC_FREE(&p->known_types);
}

/* Parses the context's source text into the builder, and frees the parser. Flex writes into what it
 * scans, so it gets a copy, and messages quote the original. */
static void parse_source(gir_parser *p, gir_builder *b) {
  p->context = b->context;
  p->diags = b->diags;
  p->graph.builder = b;
  p->block = &p->graph;
  p->no_tags = b->tags;

  gir_text text = b->context->source.text;
  if (text.size > MAX_TEXT_BYTES)
    gir_builder_fail(b, "a text file is limited to 2 GiB");
  char *copy = b->status == GIR_OK ? malloc(text.size + 2) : NULL;
  if (gir_builder_check_memory(b, copy != NULL)) {
    memcpy(copy, text.data, text.size);
    copy[text.size] = copy[text.size + 1] = '\0';
    if (!p->first_token)
      gir_file_release_pages(&b->context->source_file);
    gir_scan_and_parse(p, copy, text.size);
  }
  free(copy);
  if (p->error_count > 0 || p->must_stop || p->block != &p->graph)
    gir_builder_check(b, GIR_ERROR);
  b->tags = p->no_tags;
  free_parser(p);
}

gir_status gir_parse_graph(gir_graph **out, gir_context *context, gir_diags *diags) {
  context->source.text = gir_utf8_skip_bom(context->source_file.contents);
  gir_builder b;
  gir_builder_init(&b, context, gir_text_of(""), diags);
  parse_source(&(gir_parser){0}, &b);
  return gir_builder_finish(out, &b);
}

/* The fragment stands in for the source while it is read, so that errors quote it. What it adds
 * then takes the builder's position, which in a pass is that of the op being rewritten. */
static gir_value parse_fragment(gir_parser *p, gir_builder *b, const char *name, const char *text) {
  gir_source file = b->context->source;
  gir_position position = b->position;
  gir_graph *graph = b->graph;
  size_t ops = graph->ops.count, inputs = graph->inputs.count;
  p->fragment_name = gir_name(b->context, gir_text_of(name));
  gir_builder_check_memory(b, p->fragment_name != NULL);
  b->context->source = (gir_source){graph->name, gir_text_of(text)};
  parse_source(p, b);
  b->context->source = file;
  b->position = position;
  for (; ops < graph->ops.count; ops++)
    graph->ops.items[ops].position = position;
  for (; inputs < graph->inputs.count; inputs++)
    graph->inputs.items[inputs].position = position;
  return b->status == GIR_OK ? p->fragment_value : GIR_NO_VALUE;
}

gir_value gir_parse_input(gir_builder *b, const char *name, const char *text) {
  return parse_fragment(&(gir_parser){.first_token = INPUT_FRAGMENT}, b, name, text);
}

gir_value gir_parse_op(gir_builder *b, const char *op, gir_values operands, const char *text) {
  gir_parser p = {.first_token = OP_FRAGMENT};
  for (size_t i = 0; i < operands.count; i++)
    gir_builder_check_memory(b, GIR_VEC_PUSH(&p.graph.statement.operands, operands.items[i]));
  return parse_fragment(&p, b, op, text);
}
