#include "ir/print.h"

#include "ir/op_def.h"
#include "ir/sharding.h"
#include "ir/spelling.h"

enum { DRAIN_BYTES = 1 << 16, INPUTS_ON_ONE_LINE = 8 };

typedef struct printer {
  gir_buffer *out;
  gir_context *context;
  gir_print_options options;
  size_t open_attrs; /* How many attributes stand in the braces being printed. */
} printer;

static void put(printer *p, const char *text) { gir_buffer_string(p->out, text); }

static void put_separator(printer *p, size_t index, const char *separator) {
  if (index > 0)
    put(p, separator);
}

static void drain_if_full(printer *p) {
  if (p->options.sink && p->out->size >= DRAIN_BYTES)
    gir_output_drain(p->options.sink, p->out);
}

static void print_value(printer *p, const gir_graph *graph, gir_value value) {
  gir_spell_name(p->out, '%', gir_name_text(gir_value_name(graph, value)));
}

static void begin_attr(printer *p, const char *name, bool quoted) {
  put(p, p->open_attrs++ ? ", " : " {");
  if (quoted)
    gir_spell_string(p->out, gir_text_of(name));
  else
    put(p, name);
  put(p, " = ");
}

static void end_attrs(printer *p) {
  if (p->open_attrs > 0)
    put(p, "}");
  p->open_attrs = 0;
}

static void print_string_attr(printer *p, const char *name, gir_text value) {
  begin_attr(p, name, false);
  gir_spell_string(p->out, value);
}

static void print_integer_attr(printer *p, const char *name, gir_int128 value) {
  begin_attr(p, name, false);
  gir_buffer_integer(p->out, value);
}

static void print_attr_value(printer *p, const gir_attr *attr, gir_precision precision) {
  if (attr->kind == GIR_ATTR_BOOL) {
    put(p, attr->dim ? "true" : "false");
  } else if (attr->kind == GIR_ATTR_DIM) {
    gir_dim_print(p->out, p->context, attr->dim);
  } else if (attr->kind == GIR_ATTR_FLOAT) {
    gir_print_float(p->out, attr->real, precision);
  } else if (attr->kind == GIR_ATTR_WORD && gir_is_bare_word(gir_name_text(attr->string))) {
    put(p, attr->string);
  } else if (attr->kind == GIR_ATTR_WORD || attr->kind == GIR_ATTR_STRING) {
    gir_spell_string(p->out, gir_name_text(attr->string));
  } else {
    put(p, "[");
    for (size_t i = 0; i < attr->count; i++) {
      put_separator(p, i, ", ");
      if (attr->kind == GIR_ATTR_DIMS)
        gir_dim_print(p->out, p->context, attr->dims[i]);
      else
        gir_print_float(p->out, attr->reals[i], precision);
    }
    put(p, "]");
  }
}

static void print_tags(printer *p, const gir_tags *tags) {
  if (*tags->scope)
    print_string_attr(p, "scope", gir_name_text(tags->scope));
  if (tags->phase != GIR_PHASE_FORWARD) {
    begin_attr(p, "phase", false);
    put(p, gir_phase_name(tags->phase));
  }
  if (*tags->origin)
    print_string_attr(p, "origin", gir_name_text(tags->origin));
  if (tags->stays_f32) {
    begin_attr(p, "stays_f32", false);
    put(p, "true");
  }
  if (tags->in_place) {
    begin_attr(p, "in_place", false);
    put(p, "true");
  }
}

static void print_annotation(printer *p, const gir_graph *graph, const gir_annotation *annotation) {
  if (!annotation)
    return;
  begin_attr(p, "shard", false);
  put(p, "\"");
  gir_sharding_print(p->out, &annotation->sharding, graph->mesh);
  put(p, "\"");
  if (!annotation->whole)
    return;
  gir_attr whole = gir_attr_dims("whole", gir_type_dims(annotation->whole));
  begin_attr(p, whole.name, false);
  print_attr_value(p, &whole, GIR_PRECISION_F64);
}

/* An opaque op's own attribute is quoted where it would pass for a tag or an annotation. */
static bool needs_quotes(const gir_graph *graph, const char *name) {
  return !gir_is_bare_word(gir_text_of(name)) || strcmp(name, "scope") == 0 ||
         strcmp(name, "phase") == 0 || strcmp(name, "origin") == 0 ||
         strcmp(name, "stays_f32") == 0 || (graph->mesh && strcmp(name, "shard") == 0);
}

static void print_attrs(printer *p, const gir_graph *graph, const gir_op *op) {
  for (size_t i = 0; i < op->details->attrs.count; i++) {
    const gir_attr *attr = &op->details->attrs.items[i];
    const gir_attr_spec *spec = op->details->opaque_name ? NULL : &op->def->attrs[i];
    if (attr->kind == GIR_ATTR_ABSENT ||
        (spec && spec->use != GIR_SHOWN && gir_attr_is_default(attr, spec)))
      continue;
    bool holds_elements = spec && spec->kind == GIR_ATTR_ELEMENTS;
    begin_attr(p, attr->name, !spec && needs_quotes(graph, attr->name));
    print_attr_value(
        p, attr,
        gir_dtype_precision(holds_elements ? gir_op_result_type(graph, op, 0)->dtype : GIR_F64));
  }
  print_annotation(p, graph, gir_value_annotation(graph, op->first_result));
  print_tags(p, op->tags);
  end_attrs(p);
}

static void print_view(printer *p, gir_view view) {
  for (size_t axis = 0; axis < view.count; axis++) {
    gir_range range = view.ranges[axis];
    put(p, axis ? ", " : "[");
    if (range.start != GIR_DIM_NONE)
      gir_dim_print(p->out, p->context, range.start);
    put(p, ":");
    if (range.stop != GIR_DIM_NONE)
      gir_dim_print(p->out, p->context, range.stop);
    if (range.step != 1) {
      put(p, ":");
      gir_buffer_integer(p->out, range.step);
    }
  }
  put_separator(p, view.count, "]");
}

static void print_op(printer *p, const gir_graph *graph, const gir_op *op, const char *indent);

static void print_body(printer *p, const gir_graph *body) {
  put(p, " (");
  for (size_t i = 0; i < body->inputs.count; i++) {
    put_separator(p, i, ", ");
    print_value(p, body, body->inputs.items[i].value);
  }
  put(p, ") {\n");
  GIR_FOR_EACH_OP (op, body)
    print_op(p, body, op, "    ");
  put(p, "    yield ");
  for (size_t i = 0; i < body->outputs.count; i++) {
    put_separator(p, i, ", ");
    print_value(p, body, body->outputs.items[i].value);
  }
  put(p, "\n  }");
}

static void print_op(printer *p, const gir_graph *graph, const gir_op *op, const char *indent) {
  put(p, indent);
  for (uint32_t i = 0; i < op->result_count; i++) {
    put_separator(p, i, ", ");
    print_value(p, graph, op->first_result + i);
  }
  put(p, " = ");
  if (op->details->opaque_name)
    gir_spell_string(p->out, gir_name_text(op->details->opaque_name));
  else
    put(p, op->def->name);
  for (size_t i = 0; i < op->operand_count; i++) {
    put_separator(p, i, ",");
    put(p, " ");
    print_value(p, graph, op->operands[i]);
    print_view(p, gir_op_view(op, i));
  }
  print_attrs(p, graph, op);
  if (op->details->body)
    print_body(p, op->details->body);
  put(p, " : ");
  for (size_t i = 0; i < op->result_count; i++) {
    put_separator(p, i, ", ");
    put(p, gir_type_text(p->context, gir_op_result_type(graph, op, i)));
  }
  put(p, "\n");
  drain_if_full(p);
}

static void print_elements(printer *p, const gir_type *type, const void *elements) {
  begin_attr(p, "value", false);
  put(p, "[");
  for (size_t i = 0; i < (size_t)gir_type_elements(type); i++) {
    put_separator(p, i, ", ");
    if (gir_dtype_is_float(type->dtype))
      gir_print_float(p->out, gir_load_float(type->dtype, elements, i),
                      gir_dtype_precision(type->dtype));
    else
      gir_buffer_integer(p->out, gir_load_integer(type->dtype, elements, i));
    drain_if_full(p);
  }
  put(p, "]");
}

static void print_data(printer *p, const gir_type *type, const gir_data *data) {
  if (data->bytes && (!data->file || data->size <= GIR_INLINE_DATA_BYTES)) {
    print_elements(p, type, data->bytes);
  } else {
    print_string_attr(p, "file", gir_text_of(data->file));
    if (data->key)
      print_string_attr(p, "key", gir_text_of(data->key));
    else
      print_integer_attr(p, "offset", data->offset);
  }
}

static void print_signature(printer *p, const gir_graph *graph) {
  bool one_line = graph->inputs.count <= INPUTS_ON_ONE_LINE;
  for (size_t i = 0; i < graph->inputs.count; i++)
    one_line = one_line && !graph->inputs.items[i].data &&
               !gir_value_annotation(graph, graph->inputs.items[i].value);

  put(p, "graph ");
  gir_spell_name(p->out, '@', gir_name_text(graph->name));
  put(p, "(");
  for (size_t i = 0; i < graph->inputs.count; i++) {
    const gir_input *input = &graph->inputs.items[i];
    const gir_type *type = gir_value_type(graph, input->value);
    gir_stored_input stored = gir_input_stored(graph, input);
    const gir_data *data = p->options.data ? p->options.data[i] : stored.data;
    put_separator(p, i, one_line ? ", " : ",\n    ");
    print_value(p, graph, input->value);
    put(p, ": ");
    put(p, gir_role_name(input->role));
    put(p, input->role == GIR_ROLE_INPUT ? "" : " ");
    put(p, gir_type_text(p->context, type));
    print_annotation(p, graph, gir_value_annotation(graph, input->value));
    if (data)
      print_data(p, stored.type, data);
    end_attrs(p);
    drain_if_full(p);
  }
  put(p, ") {\n");
}

static void print_mesh(printer *p, const gir_mesh *mesh) {
  put(p, "mesh \"");
  gir_mesh_print(p->out, mesh);
  put(p, "\"");
  const struct {
    const char *name;
    bool is_set;
  } flags[] = {{"partitioned", mesh->partitioned > 0},
               {"sequence_parallel", !mesh->partitioned && mesh->splits_sequence},
               {"all_to_all", !mesh->partitioned && mesh->exchanges_heads}};
  for (size_t i = 0; i < GIR_COUNT_OF(flags); i++) {
    if (!flags[i].is_set)
      continue;
    begin_attr(p, flags[i].name, false);
    put(p, "true");
  }
  if (mesh->carved) {
    begin_attr(p, "carved", false);
    gir_buffer_format(p->out, "%zu", mesh->carved);
  }
  end_attrs(p);
  put(p, "\n");
}

static void print_header(printer *p, const gir_graph *graph) {
  gir_buffer_format(p->out, "gir %d\n", GIR_FORMAT_VERSION);
  for (size_t i = 0; i < graph->metadata.count; i++) {
    put(p, "meta ");
    gir_spell_string(p->out, gir_name_text(graph->metadata.items[i].key));
    print_string_attr(p, "value", gir_name_text(graph->metadata.items[i].value));
    end_attrs(p);
    put(p, "\n");
  }
  for (size_t i = 0; i < graph->assumptions.count; i++) {
    gir_assumption assumption = graph->assumptions.items[i];
    put(p, "dim ");
    gir_dim_print(p->out, p->context, assumption.dim);
    if (assumption.range.min != INT64_MIN)
      print_integer_attr(p, "min", assumption.range.min);
    if (assumption.range.max != INT64_MAX)
      print_integer_attr(p, "max", assumption.range.max);
    end_attrs(p);
    put(p, "\n");
  }
  if (graph->mesh)
    print_mesh(p, graph->mesh);
}

static void print_return(printer *p, const gir_graph *graph) {
  put(p, "  ret");
  for (size_t i = 0; i < graph->outputs.count; i++) {
    const gir_output *output = &graph->outputs.items[i];
    put(p, i ? ", " : " ");
    print_value(p, graph, output->value);
    if (output->name != gir_value_name(graph, output->value)) {
      put(p, " as ");
      gir_spell_name(p->out, '%', gir_name_text(output->name));
    }
    if (output->into != GIR_NO_VALUE)
      print_string_attr(p, "into", gir_name_text(gir_value_name(graph, output->into)));
    print_annotation(p, graph, gir_output_annotation(graph, output));
    end_attrs(p);
  }
  put(p, "\n}\n");
}

void gir_print_graph(gir_buffer *out, const gir_graph *graph, gir_print_options options) {
  printer p = {out, graph->context, options};
  print_header(&p, graph);
  print_signature(&p, graph);
  GIR_FOR_EACH_OP (op, graph)
    print_op(&p, graph, op, "  ");
  print_return(&p, graph);
  if (options.sink)
    gir_output_drain(options.sink, out);
}

gir_status gir_graph_print(char **out, const gir_graph *graph, gir_diags *diags) {
  gir_buffer text = {0};
  gir_print_graph(&text, graph, (gir_print_options){0});
  return gir_hand_over(out, &text, diags);
}
