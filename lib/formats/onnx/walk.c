/* Lowers the nodes of a graph or a function in an order in which they can run. */
#include "formats/onnx/node.h"
#include "formats/onnx/scopes.h"

typedef enum progress { UNVISITED, WAITING, LOWERED } progress;

typedef struct pending {
  gir_text message;
  progress progress;
} pending;

typedef struct walk {
  gir_onnx_importer *importer;
  gir_onnx_node node;
  GIR_VEC(pending) nodes;
  GIR_VEC(size_t) stack;
  /* Filled only once a node is found to come before one that it needs. */
  gir_interner output_names;
  GIR_VEC(size_t) producers; /* By id in output_names. */
  bool knows_producers;
} walk;

static void register_family(gir_onnx_importer *im, const gir_onnx_rule *rule, bool stays) {
  for (; rule->op_type; rule++) {
    const char *name = gir_onnx_intern(im, gir_text_of(rule->op_type));
    if (!name)
      return;
    gir_onnx_slot_of(im, name)->rule = rule;
    gir_onnx_slot_of(im, name)->stays = stays || strchr(rule->op_type, '.');
  }
}

void gir_onnx_register_rules(gir_onnx_importer *im) {
  static const gir_onnx_rule *const lowered[] = {
      gir_onnx_attention_rules,   gir_onnx_constant_rules,  gir_onnx_control_rules,
      gir_onnx_elementwise_rules, gir_onnx_index_rules,     gir_onnx_layout_rules,
      gir_onnx_loss_rules,        gir_onnx_matmul_rules,    gir_onnx_norm_rules,
      gir_onnx_sampling_rules,    gir_onnx_recurrent_rules, gir_onnx_reduce_rules,
      gir_onnx_reshape_rules,     gir_onnx_resize_rules,    gir_onnx_selection_rules,
      gir_onnx_sequence_rules,    gir_onnx_signal_rules,    gir_onnx_window_rules,
      gir_onnx_bits_rules,        gir_onnx_state_rules,     gir_onnx_scan_rules};
  /* A runtime has its own kernel for each of these, and would not find it again in gir's ops. */
  static const gir_onnx_rule *const staying[] = {
      gir_onnx_fused_rules,         gir_onnx_fused_attention_rules, gir_onnx_integer_product_rules,
      gir_onnx_packed_weight_rules, gir_onnx_quantize_rules,        gir_onnx_random_rules};
  for (size_t i = 0; i < GIR_COUNT_OF(lowered); i++)
    register_family(im, lowered[i], false);
  for (size_t i = 0; i < GIR_COUNT_OF(staying); i++)
    register_family(im, staying[i], true);
}

typedef struct function_key {
  const char *domain, *name, *overload;
} function_key;

static function_key key_of(gir_onnx_importer *im, gir_text domain, gir_text name,
                           gir_text overload) {
  return (function_key){gir_onnx_intern(im, domain), gir_onnx_intern(im, name),
                        gir_onnx_intern(im, overload)};
}

void gir_onnx_register_function(gir_onnx_importer *im, gir_text function) {
  function_key key = key_of(im, gir_onnx_field(im, function, ONNX_FUNCTION_DOMAIN),
                            gir_onnx_field(im, function, ONNX_FUNCTION_NAME),
                            gir_onnx_field(im, function, ONNX_FUNCTION_OVERLOAD));
  const void *entry = gir_intern(&im->function_keys, &key, sizeof key);
  if (gir_builder_check_memory(
          &im->draft, entry && GIR_VEC_EXTEND(&im->functions, (size_t)gir_intern_id(entry) + 1)) &&
      entry)
    im->functions.items[gir_intern_id(entry)] = function;
}

gir_text gir_onnx_function_of(gir_onnx_importer *im, gir_text node) {
  if (im->functions.count == 0)
    return (gir_text){0};
  gir_text domain = gir_onnx_field(im, node, ONNX_NODE_DOMAIN);
  function_key key = key_of(im, gir_onnx_is_default_domain(domain) ? (gir_text){0} : domain,
                            gir_onnx_field(im, node, ONNX_NODE_OP_TYPE),
                            gir_onnx_field(im, node, ONNX_NODE_OVERLOAD));
  const void *entry = gir_intern_find(&im->function_keys, &key, sizeof key);
  return entry ? im->functions.items[gir_intern_id(entry)] : (gir_text){0};
}

bool gir_onnx_spend(gir_onnx_importer *im, size_t nodes) {
  if (nodes > GIR_ONNX_MAX_EXPANSION - im->expansion)
    gir_builder_fail(&im->draft, "inlining functions and unrolling loops makes more than %d nodes",
                     GIR_ONNX_MAX_EXPANSION);
  else
    im->expansion += nodes;
  return im->draft.status == GIR_OK;
}

gir_value gir_onnx_output_value(gir_onnx_importer *im, gir_text name) {
  const char *interned = gir_onnx_intern(im, name);
  gir_value value;
  if (interned && gir_onnx_lookup(&value, im, interned))
    return value;
  return gir_builder_fail(&im->draft, "the output '%.*s' is not defined", GIR_TEXT_ARGS(name));
}

/* A function lists bare names where a graph lists declarations. */
static gir_text port_name(gir_onnx_importer *im, gir_text field) {
  return im->frame->is_function ? field : gir_onnx_field(im, field, ONNX_VALUE_INFO_NAME);
}

static void pass_arguments(gir_onnx_importer *im, gir_values arguments) {
  uint32_t number = im->frame->is_function ? ONNX_FUNCTION_INPUT : ONNX_GRAPH_INPUT;
  gir_wire_reader reader = gir_onnx_read(im, im->frame->message);
  size_t count = 0;
  for (gir_wire_field field; gir_wire_find(&field, &reader, number); count++)
    if (count < arguments.count || im->frame->is_function)
      gir_onnx_define(im, gir_onnx_intern(im, port_name(im, field.bytes)),
                      count < arguments.count ? arguments.items[count] : GIR_NO_VALUE);
  if (count < arguments.count)
    gir_builder_fail(&im->draft, "it passes %zu inputs to a body that takes %zu", arguments.count,
                     count);
}

static gir_values collect_results(gir_onnx_importer *im) {
  uint32_t number = im->frame->is_function ? ONNX_FUNCTION_OUTPUT : ONNX_GRAPH_OUTPUT;
  gir_wire_reader reader = gir_onnx_read(im, im->frame->message), again = reader;
  gir_wire_field field;
  size_t count = 0;
  while (gir_wire_find(&field, &reader, number))
    count++;
  gir_value *results = GIR_ONNX_NEW(im, gir_value, count);
  for (size_t i = 0; results && gir_wire_find(&field, &again, number); i++)
    results[i] = gir_onnx_output_value(im, port_name(im, field.bytes));
  return gir_onnx_ok(im) ? (gir_values){results, count} : GIR_NO_VALUES;
}

static gir_values inline_body(gir_onnx_importer *im, gir_text body, const gir_onnx_node *caller,
                              gir_values arguments) {
  gir_position position = im->draft.position;
  gir_onnx_frame frame;
  if (!gir_onnx_spend(im, 1) || !gir_onnx_enter(im, &frame, body, caller))
    return GIR_NO_VALUES;
  pass_arguments(im, arguments);
  if (!caller)
    gir_onnx_add_initializers(im);
  gir_onnx_walk(im);
  im->draft.position = position;
  gir_values results = collect_results(im);
  gir_onnx_leave(im);
  return results;
}

gir_values gir_onnx_inline_graph(gir_onnx_importer *im, gir_text graph, gir_values arguments) {
  return inline_body(im, graph, NULL, arguments);
}

static void inline_function(gir_onnx_node *n, gir_text function) {
  gir_value *arguments = GIR_ONNX_NEW(n->importer, gir_value, n->inputs.count);
  if (!arguments)
    return;
  for (size_t i = 0; i < n->inputs.count; i++)
    arguments[i] = gir_onnx_in(n, i);
  gir_values results =
      inline_body(n->importer, function, n, (gir_values){arguments, n->inputs.count});
  assert(results.items || results.count == 0);
  for (size_t i = 0; i < results.count; i++) {
    gir_onnx_set(n, i, results.items[i]);
    /* The caller's name says more than one that every call shares. */
    gir_onnx_label *label = gir_onnx_label_of(n->importer, results.items[i]);
    if (label && results.items[i] >= n->first_value)
      label->name = NULL;
  }
}

/* "Relu", or outside the default domain "com.microsoft.BiasGelu". NULL if memory is short. */
static const char *rule_name(gir_onnx_node *n) {
  if (n->domain.size == 0)
    return gir_onnx_intern(n->importer, n->op_type);
  const char *name = gir_arena_format(&n->importer->arena, "%.*s.%.*s", GIR_TEXT_ARGS(n->domain),
                                      GIR_TEXT_ARGS(n->op_type));
  return gir_builder_check_memory(n->b, name) ? gir_onnx_intern(n->importer, gir_text_of(name))
                                              : NULL;
}

static void lower_node(gir_onnx_node *n) {
  gir_onnx_importer *im = n->importer;
  const char *op_type = rule_name(n);
  if (!op_type)
    return;
  n->rule = gir_onnx_slot_of(im, op_type)->rule;
  bool stays = gir_onnx_slot_of(im, op_type)->stays;
  gir_text function = n->rule ? (gir_text){0} : gir_onnx_function_of(im, n->message);
  if (function.data && im->options->reading != GIR_ONNX_VERBATIM)
    inline_function(n, function);
  else if (n->op_type.size == 0)
    gir_builder_fail(n->b, "a node has no op type");
  else
    gir_onnx_lower_or_keep(n, stays);
  im->keeps_calls |= function.data && n->is_kept;
}

static void label_scopes(gir_onnx_node *n) {
  gir_value end = (gir_value)n->b->graph->values.count;
  const char *scope = n->first_value < end ? gir_onnx_stated_scope(n) : NULL;
  for (gir_value value = n->first_value; scope && value < end; value++) {
    gir_onnx_label *label = gir_onnx_label_of(n->importer, value);
    if (label && (!label->scope || !*label->scope))
      label->scope = scope;
  }
}

void gir_onnx_import_node(gir_onnx_node *n) {
  n->first_value = (gir_value)n->b->graph->values.count;
  lower_node(n);
  label_scopes(n);
  for (size_t i = 0; i < n->outputs.count && gir_onnx_ok(n->importer); i++) {
    gir_onnx_port output = n->outputs.items[i];
    if (output.name && output.value == GIR_NO_VALUE)
      gir_builder_fail(n->b, "it has no output %zu to give to '%s'", i, output.name);
    gir_onnx_define(n->importer, output.name, output.value);
  }
}

static void find_producers(walk *w) {
  w->knows_producers = true;
  for (size_t i = 0; i < w->nodes.count; i++) {
    gir_wire_reader reader = gir_onnx_read(w->importer, w->nodes.items[i].message);
    for (gir_wire_field field; gir_wire_find(&field, &reader, ONNX_NODE_OUTPUT);) {
      const void *name = field.bytes.size
                             ? gir_intern(&w->output_names, field.bytes.data, field.bytes.size)
                             : NULL;
      bool is_new = name && gir_intern_id(name) == w->producers.count;
      if ((field.bytes.size && !name) || (is_new && !GIR_VEC_PUSH(&w->producers, i))) {
        gir_builder_check_memory(&w->importer->draft, false);
        return;
      }
    }
  }
}

static void wait_for(walk *w, const char *input) {
  gir_builder *b = &w->importer->draft;
  if (!w->knows_producers)
    find_producers(w);
  if (b->status != GIR_OK)
    return;
  const void *entry = gir_intern_find(&w->output_names, input, gir_intern_size(input));
  size_t producer = entry ? w->producers.items[gir_intern_id(entry)] : 0;
  if (!entry)
    gir_builder_fail(b, "its input '%s' is not defined", input);
  else if (w->nodes.items[producer].progress == WAITING)
    gir_builder_fail(b, "the graph has a cycle: its input '%s' depends on its own output", input);
  else
    gir_builder_check_memory(b, GIR_VEC_PUSH(&w->stack, producer));
}

static void point_at_node(gir_onnx_node *n) {
  gir_text name =
      n->name.size ? n->name : gir_onnx_field(n->importer, n->message, ONNX_NODE_OUTPUT);
  gir_onnx_point_at(n->importer, n->op_type.size ? n->op_type : gir_text_of("node"), name);
}

static void wait_for_captured(walk *w) {
  gir_onnx_captures captures = {0};
  for (size_t i = 0; i < w->node.attrs.count; i++)
    if (w->node.attrs.items[i].kind == ONNX_KIND_GRAPH)
      gir_onnx_copy_attribute(NULL, &captures, w->importer, &w->node.attrs.items[i]);
  for (size_t i = 0; i < captures.ports.count && gir_onnx_ok(w->importer); i++) {
    const char *name = captures.ports.items[i].name;
    if (!gir_onnx_lookup(&(gir_value){0}, w->importer, name))
      wait_for(w, name);
  }
  gir_onnx_captures_free(&captures);
}

/* Lowers the node on top of the stack, or pushes the nodes that must come first. */
static void step(walk *w) {
  gir_onnx_node *n = &w->node;
  size_t height = w->stack.count;
  pending *top = &w->nodes.items[w->stack.items[height - 1]];
  if (top->progress == LOWERED) {
    w->stack.count--;
    return;
  }
  top->progress = WAITING;
  gir_onnx_decode_node(n, top->message);
  point_at_node(n);
  for (size_t i = 0; i < n->inputs.count && gir_onnx_ok(w->importer); i++) {
    gir_onnx_port *input = &n->inputs.items[i];
    if (input->name && !gir_onnx_lookup(&input->value, w->importer, input->name))
      wait_for(w, input->name);
  }
  wait_for_captured(w);
  if (w->stack.count == height && gir_onnx_ok(w->importer)) {
    gir_onnx_import_node(n);
    top->progress = LOWERED;
  }
}

void gir_onnx_walk(gir_onnx_importer *im) {
  walk w = {im, {im, &im->draft, im->context, im->frame->opset}};
  uint32_t number = im->frame->is_function ? ONNX_FUNCTION_NODE : ONNX_GRAPH_NODE;
  gir_wire_reader reader = gir_onnx_read(im, im->frame->message);
  bool stored = true;
  for (gir_wire_field field; stored && gir_wire_find(&field, &reader, number);)
    stored = GIR_VEC_PUSH(&w.nodes, (pending){field.bytes, UNVISITED});
  gir_builder_check_memory(&im->draft, stored);
  if (im->frame->parent)
    gir_onnx_spend(im, w.nodes.count);

  for (size_t i = 0; i < w.nodes.count && gir_onnx_ok(im); i++) {
    gir_builder_check_memory(&im->draft, GIR_VEC_PUSH(&w.stack, i));
    while (w.stack.count && gir_onnx_ok(im))
      step(&w);
  }
  gir_onnx_node_free(&w.node);
  gir_interner_free(&w.output_names);
  GIR_VEC_FREE(&w.producers);
  GIR_VEC_FREE(&w.nodes);
  GIR_VEC_FREE(&w.stack);
}
