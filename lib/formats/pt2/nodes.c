/* Replays nodes: ATen's ops, Python's arithmetic on sizes, and the ops that hold graphs. */
#include "formats/pt2/importer.h"

enum { MAX_OPS = 1 << 21 };

typedef struct node {
  gir_pt2_importer *importer;
  const gir_json *inputs;
  const char *module; /* The innermost, as "KEY,PATH,CLASS". */
  gir_pt2_target target;
  gir_pt2_slots operands, results;
} node;

/* torch.ops.aten.add.Tensor is aten::add with the overload Tensor. Python's own functions, such as
 * _operator.mul, act on numbers as ATen's do on scalar tensors. */
static gir_pt2_target parse_target(gir_pt2_importer *im, const char *text) {
  static const char *const python[][2] = {{"_operator.truediv", "div"},
                                          {"_operator.and_", "__and__"},
                                          {"_operator.or_", "__or__"},
                                          {"torch.sym_not", "logical_not"},
                                          {"torch.sym_float", "to"},
                                          {"torch.sym_max", "maximum"},
                                          {"torch.sym_min", "minimum"},
                                          {"torch.sym_ite", "where"},
                                          {"torch._sym_sqrt", "sqrt"},
                                          {"torch.sym_sqrt", "sqrt"},
                                          {"torch.ops.aten.item.default", "to"},
                                          {"torch.ops.aten._local_scalar_dense.default", "to"}};
  gir_context *context = im->b.context;
  gir_pt2_target target = {.overload = ""};
  for (size_t i = 0; i < GIR_COUNT_OF(python) && !target.name; i++)
    if (strcmp(text, python[i][0]) == 0)
      target.name = gir_name_format(context, "aten::%s", python[i][1]);
  if (!target.name && gir_text_starts_with(gir_text_of(text), "_operator."))
    target.name = gir_name_format(context, "aten::%s", text + strlen("_operator."));
  if (!target.name && gir_text_starts_with(gir_text_of(text), "torch.ops.")) {
    gir_text space = {text + strlen("torch.ops."), strcspn(text + strlen("torch.ops."), ".")};
    const char *op = space.data + space.size + (space.data[space.size] == '.');
    size_t size = strcspn(op, ".");
    target.name = gir_name_format(context, "%.*s::%.*s", GIR_TEXT_ARGS(space), (int)size, op);
    target.overload = op[size] && strcmp(op + size, ".default") != 0 ? op + size + 1 : "";
  }
  target.name = target.name ? target.name : text;
  target.rule = gir_aten_find_rule(target.name, GIR_ATEN_VIEW);
  target.is_in_place = gir_aten_is_in_place(target.name);
  return target;
}

static bool find_target(gir_pt2_target *out, gir_pt2_importer *im, const char *text) {
  text = gir_intern(&im->target_names, text, strlen(text));
  if (!gir_builder_check_memory(&im->b, text) ||
      (gir_intern_id(text) == im->targets.count &&
       !gir_builder_check_memory(&im->b, GIR_VEC_PUSH(&im->targets, parse_target(im, text)))))
    return false;
  *out = im->targets.items[gir_intern_id(text)];
  return true;
}

/* The stack is "KEY,PATH,CLASS" for each module, outermost first, with semicolons between. */
static const char *innermost_module(const gir_json *metadata) {
  const char *stack = gir_json_text(gir_json_member(metadata, "nn_module_stack"));
  const char *semicolon = strrchr(stack, ';');
  return semicolon ? semicolon + 1 : stack;
}

static void set_scope(gir_pt2_importer *im, const char *module) {
  const char *comma = strchr(module, ',');
  gir_text path = comma ? (gir_text){comma + 1, strcspn(comma + 1, ",")} : gir_text_of("");
  if (gir_text_starts_with(path, "_empty_nn_module_stack"))
    path.size = 0;
  gir_builder_set_tags(&im->b, gir_name(im->b.context, path), GIR_PHASE_FORWARD, NULL);
}

static bool is_number(const gir_pt2_slot *slot) { return slot->sort != GIR_PT2_TENSOR; }

static const gir_type *result_type(const node *n, const gir_pt2_slot *slot) {
  if (!is_number(slot))
    return gir_pt2_type(n->importer, slot->meta);
  return gir_build_type(&n->importer->b, slot->sort == GIR_PT2_BOOL ? GIR_BOOL : GIR_F64,
                        (gir_dims){0});
}

static bool describe_call(gir_aten_call *out, const node *n) {
  gir_pt2_importer *im = n->importer;
  size_t count = n->inputs->count;
  gir_aten_argument *arguments = GIR_PT2_NEW(im, gir_aten_argument, count + 1);
  const gir_type **types = GIR_PT2_NEW(im, const gir_type *, n->results.count);
  if (!arguments || !types)
    return false;
  for (size_t i = 0; i < n->inputs->count; i++) {
    const gir_json *input = gir_json_item(n->inputs, i);
    arguments[i] = gir_pt2_argument(im, gir_json_member(input, "arg"));
    bool is_size = arguments[i].kind == GIR_ATEN_DIM || arguments[i].kind == GIR_ATEN_INTEGER;
    if (i == 0 && is_size && n->results.count && is_number(n->results.items[0]))
      arguments[i] = (gir_aten_argument){
          "", GIR_ATEN_TENSOR, .value = gir_scalar_dim(&im->b, GIR_I64, arguments[i].integer)};
    arguments[i].name = gir_json_text(gir_json_member(input, "name"));
  }
  if (strcmp(n->target.name, "aten::scaled_dot_product_attention") == 0 &&
      strstr(n->module, ",transformers."))
    count = gir_pt2_read_mask(im, arguments, count);
  for (size_t i = 0; i < n->results.count; i++)
    types[i] = result_type(n, n->results.items[i]);
  *out = (gir_aten_call){
      n->target.name, n->target.overload, arguments, count, {types, n->results.count}};
  return gir_pt2_ok(im);
}

static size_t count_complex(const gir_pt2_slots *slots) {
  size_t count = 0;
  for (size_t i = 0; i < slots->count; i++)
    count += slots->items[i]->is_complex;
  return count;
}

static bool apply_rule(gir_value *values, const node *n, const gir_aten_call *call) {
  gir_builder *b = &n->importer->b;
  size_t complex = count_complex(&n->operands) + count_complex(&n->results);
  if (complex > 0)
    return gir_pt2_lower_complex(values, b, call, complex == n->operands.count + n->results.count);
  if (strstr(call->name, "as_strided") && n->operands.count > 0 &&
      !gir_pt2_is_row_major(n->operands.items[0]->meta))
    return false;
  return gir_aten_lower(values, b, call, n->target.rule);
}

/* Whatever a rule leaves out comes from an opaque op, which stays only if that is read. */
static void lower(gir_value *values, const node *n, const gir_aten_call *call) {
  gir_builder *b = &n->importer->b;
  size_t count = n->results.count;
  const gir_tags *tags = b->tags;
  if (n->target.is_in_place)
    gir_builder_work_in_place(b, true);
  bool is_lowered = apply_rule(values, n, call);
  b->tags = tags;
  gir_value *opaque = NULL;
  for (size_t i = 0; i < count && b->status == GIR_OK; i++) {
    if (is_lowered && values[i] != GIR_NO_VALUE)
      continue;
    if (!opaque && (opaque = GIR_PT2_NEW(n->importer, gir_value, count)))
      gir_aten_emit_opaque(opaque, b, call);
    values[i] = opaque ? opaque[i] : GIR_NO_VALUE;
  }
}

/* The tensor that the call overwrites with its result, or NULL. */
static gir_pt2_slot *overwritten(const node *n, const gir_aten_call *call) {
  if (n->operands.count == 0 || n->results.count != 1)
    return NULL;
  const gir_aten_argument *last = &call->arguments[call->argument_count - 1];
  if (last->kind == GIR_ATEN_TENSOR && strcmp(last->name, "out") == 0 &&
      !strstr(call->name, "backward"))
    return n->operands.items[n->operands.count - 1];
  return n->target.is_in_place ? n->operands.items[0] : NULL;
}

static void replay_call(const node *n) {
  gir_pt2_importer *im = n->importer;
  gir_aten_call call;
  gir_value *values = GIR_PT2_NEW(im, gir_value, n->results.count);
  if (!values || !describe_call(&call, n))
    return;
  lower(values, n, &call);
  bool is_view = n->target.rule && gir_aten_rule_level(n->target.rule) == GIR_ATEN_VIEW &&
                 n->operands.count > 0 && !is_number(n->results.items[0]);
  gir_pt2_slot *target = is_view ? NULL : overwritten(n, &call);
  for (size_t i = 0; i < n->results.count && gir_pt2_ok(im); i++) {
    gir_pt2_slot *result = n->results.items[i];
    if (target)
      gir_pt2_write(im, &target->tensor, values[i]);
    gir_pt2_define(im, result,
                   target ? target->tensor
                   : is_view
                       ? gir_pt2_view(im, n->operands.items[0], call.name, result->meta, values[i])
                       : gir_pt2_new_tensor(im, values[i]));
  }
}

/* It may write to any of its operands, so it stays, and reports say that they leave it out. */
static void keep_effect(const node *n) {
  gir_pt2_importer *im = n->importer;
  gir_aten_call call;
  gir_value value;
  if (!describe_call(&call, n))
    return;
  const gir_type *nothing = gir_build_type(&im->b, GIR_BOOL, GIR_DIMS(0));
  call.results = (gir_types){&nothing, 1};
  gir_aten_emit_opaque(&value, &im->b, &call);
  gir_builder_check_memory(&im->b, GIR_VEC_PUSH(&im->effects, value));
}

static bool is_check(const char *op) {
  return strstr(op, "::_assert") || strstr(op, "::_functional_assert") ||
         strstr(op, "::sym_constrain") || gir_text_starts_with(gir_text_of(op), "profiler::");
}

/* The graph that the node holds after `skipped` others, or a null. */
static const gir_json *held_graph(const node *n, size_t skipped) {
  const gir_json *graph = gir_json_item(n->inputs, n->inputs->count);
  GIR_FOR_EACH_JSON (input, n->inputs) {
    const gir_json *held = gir_json_member(gir_json_member(input, "arg"), "as_graph");
    if (!gir_json_is_null(held) && skipped-- == 0)
      graph = gir_json_member(held, "graph");
  }
  return graph;
}

/* Gives a tensor for each of the node's results. NULL after a failure. */
static gir_pt2_tensor *inline_graph(const node *n, const gir_json *graph, size_t first_operand) {
  gir_pt2_importer *im = n->importer;
  gir_pt2_frame frame, *outer = im->frame;
  gir_position position = im->b.position;
  const gir_tags *tags = im->b.tags;
  gir_pt2_slots inputs = {0}, outputs = {0};
  for (size_t i = first_operand; i < n->operands.count; i++)
    gir_pt2_value(im, n->operands.items[i]);
  gir_pt2_enter(im, &frame, graph);
  const gir_json *given = gir_json_member(graph, "inputs"),
                 *returned = gir_json_member(graph, "outputs");
  GIR_FOR_EACH_JSON (input, given)
    gir_pt2_list_tensors(&inputs, im, input);
  GIR_FOR_EACH_JSON (output, returned)
    gir_pt2_list_tensors(&outputs, im, output);
  if (first_operand + inputs.count != n->operands.count || outputs.count != n->results.count)
    gir_builder_fail(&im->b, "its graph does not take its operands and give its results");
  for (size_t i = 0; i < inputs.count && first_operand + i < n->operands.count; i++)
    gir_pt2_define(im, inputs.items[i], n->operands.items[first_operand + i]->tensor);
  gir_pt2_walk(im);
  im->b.position = position;
  im->b.tags = tags;
  gir_pt2_tensor *results = GIR_PT2_NEW(im, gir_pt2_tensor, outputs.count);
  for (size_t i = 0; results && i < outputs.count; i++) {
    gir_pt2_value(im, outputs.items[i]);
    results[i] = outputs.items[i]->tensor;
  }
  gir_pt2_leave(im, &frame, outer);
  GIR_VEC_FREE(&inputs);
  GIR_VEC_FREE(&outputs);
  return gir_pt2_ok(im) ? results : NULL;
}

static gir_aten_argument first_argument(const node *n) {
  return gir_pt2_argument(n->importer, gir_json_member(gir_json_item(n->inputs, 0), "arg"));
}

/* Under autocast, each op's result has the dtype that it ran in, and its rule casts the operands.
 */
static void replay_wrapped(const node *n) {
  gir_pt2_importer *im = n->importer;
  bool stops_gradients = strstr(n->target.name, "set_grad_enabled") && !first_argument(n).integer;
  size_t first_made = im->storages.count;
  gir_pt2_tensor *results = inline_graph(n, held_graph(n, 0), 0);
  for (size_t i = 0; results && i < n->results.count; i++) {
    if (stops_gradients && results[i].storage >= first_made)
      results[i] = gir_pt2_new_tensor(im, gir_aten_detach(&im->b, results[i].value));
    gir_pt2_define(im, n->results.items[i], results[i]);
  }
}

/* Runs both branches and picks. False if their results differ in shape. */
static bool replay_branches(const node *n) {
  gir_pt2_importer *im = n->importer;
  gir_builder *b = &im->b;
  gir_aten_argument test = first_argument(n);
  if (test.kind != GIR_ATEN_TENSOR)
    return false;
  gir_value condition = gir_reshape(b, gir_cast(b, test.value, GIR_BOOL), (gir_dims){0});
  gir_pt2_tensor *yes = inline_graph(n, held_graph(n, 0), 1);
  gir_pt2_tensor *no = inline_graph(n, held_graph(n, 1), 1);
  for (size_t i = 0; yes && no && i < n->results.count; i++) {
    if (gir_builder_type_of(b, yes[i].value) != gir_builder_type_of(b, no[i].value))
      return false;
    gir_value picked = gir_where(b, condition, yes[i].value, no[i].value);
    gir_pt2_define(im, n->results.items[i], gir_pt2_new_tensor(im, picked));
  }
  return true;
}

/* The program gives every integer as an expression, so the nodes that compute them are not needed.
 */
static void replay(const node *n, bool has_outputs) {
  gir_text name = gir_text_of(n->target.name);
  if (is_check(n->target.name))
    return;
  if (gir_is_among(name, "higher_order::wrap_with_set_grad_enabled "
                         "higher_order::wrap_with_autocast higher_order::wrap "
                         "higher_order::tag_activation_checkpoint higher_order::hints_wrapper "
                         "higher_order::invoke_subgraph higher_order::strict_mode"))
    replay_wrapped(n);
  else if (gir_text_is(name, "higher_order::cond") && replay_branches(n))
    return;
  else if (n->results.count > 0)
    replay_call(n);
  else if (!has_outputs && n->operands.count > 0 && !gir_text_is(name, "aten::result_type"))
    keep_effect(n);
}

void gir_pt2_walk(gir_pt2_importer *im) {
  const gir_json *nodes = gir_json_member(im->frame->graph, "nodes");
  node n = {im};
  for (size_t i = 0; i < nodes->count && gir_pt2_ok(im); i++) {
    const gir_json *json = &nodes->items[i], *outputs = gir_json_member(json, "outputs");
    const char *target = gir_json_text(gir_json_member(json, "target"));
    const gir_json *first = gir_pt2_choice(gir_json_item(outputs, 0));
    gir_pt2_point_at(im, *target ? target : "node", gir_json_text(gir_json_item(first, 0)));
    n.module = innermost_module(gir_json_member(json, "metadata"));
    set_scope(im, n.module);
    n.inputs = gir_json_member(json, "inputs");
    n.operands.count = n.results.count = 0;
    if (!*target || n.inputs->kind != GIR_JSON_BEGIN_ARRAY || outputs->kind != GIR_JSON_BEGIN_ARRAY)
      gir_builder_fail(&im->b, "it lacks its target, its inputs or its outputs");
    GIR_FOR_EACH_JSON (input, n.inputs)
      gir_pt2_list_tensors(&n.operands, im, gir_json_member(input, "arg"));
    GIR_FOR_EACH_JSON (output, outputs)
      gir_pt2_list_tensors(&n.results, im, output);
    if (find_target(&n.target, im, target))
      replay(&n, outputs->count > 0 && !gir_pt2_is(first, "as_none"));
    if (im->b.graph->ops.count > MAX_OPS)
      gir_builder_fail(&im->b, "an exported program is limited to %d ops", MAX_OPS);
  }
  GIR_VEC_FREE(&n.operands);
  GIR_VEC_FREE(&n.results);
}
