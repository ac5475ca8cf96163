/* The model as a whole: telling it from other files, its metadata, and the order of the stages. */
#include "formats/onnx/importer.h"

enum {
  /* An assumption made midway changes how dims simplify, so the import starts again with it. */
  MAX_ATTEMPTS = 6,
  FIELDS_TO_DETECT = 3,
  LATEST_OPSET = 28
};

static bool is_model_field(const gir_wire_field *field) {
  bool is_number = field->number == ONNX_MODEL_IR_VERSION || field->number == ONNX_MODEL_VERSION;
  return field->number >= ONNX_MODEL_IR_VERSION && field->number <= ONNX_MODEL_LAST_FIELD &&
         field->type == (is_number ? GIR_WIRE_VARINT : GIR_WIRE_BYTES);
}

static bool is_text_byte(char byte) {
  return (unsigned char)byte >= ' ' || (byte >= '\t' && byte <= '\r');
}

bool gir_onnx_detect(gir_text contents) {
  /* Writers put fields in order, and the tags of the first three are control characters. */
  if (contents.size == 0 || is_text_byte(contents.data[0]))
    return false;
  bool is_cut = false;
  gir_wire_reader reader = {contents, &is_cut};
  for (int i = 0; i < FIELDS_TO_DETECT && reader.rest.size; i++) {
    gir_wire_field field;
    gir_wire_next(&field, &reader);
    if (!is_model_field(&field))
      return false;
  }
  return true;
}

bool gir_onnx_ok(gir_onnx_importer *im) {
  if (im->malformed)
    gir_builder_fail(&im->draft, "the ONNX file is truncated or corrupt");
  return im->draft.status == GIR_OK;
}

void *gir_onnx_alloc(gir_onnx_importer *im, size_t count, size_t size) {
  void *memory = gir_arena_alloc(&im->arena, count, size);
  gir_builder_check_memory(&im->draft, memory);
  return memory;
}

void gir_onnx_point_at(gir_onnx_importer *im, gir_text kind, gir_text name) {
  im->draft.position = gir_source_add_place(&im->context->source, kind, name);
}

gir_text gir_onnx_property(gir_onnx_importer *im, gir_text message, uint32_t number,
                           const char *key) {
  gir_wire_reader reader = gir_onnx_read(im, message);
  for (gir_wire_field entry; gir_wire_find(&entry, &reader, number);)
    if (gir_text_is(gir_onnx_field(im, entry.bytes, ONNX_ENTRY_KEY), key))
      return gir_onnx_field(im, entry.bytes, ONNX_ENTRY_VALUE);
  return (gir_text){0};
}

static int64_t opset_version(gir_onnx_importer *im, gir_text opset) {
  gir_wire_reader reader = gir_onnx_read(im, opset);
  gir_wire_field version;
  return gir_wire_find(&version, &reader, ONNX_OPSET_VERSION) ? version.integer : 0;
}

int64_t gir_onnx_default_opset(gir_onnx_importer *im, gir_text message, uint32_t number) {
  gir_wire_reader reader = gir_onnx_read(im, message);
  for (gir_wire_field opset; gir_wire_find(&opset, &reader, number);)
    if (gir_onnx_is_default_domain(gir_onnx_field(im, opset.bytes, ONNX_OPSET_DOMAIN)))
      return opset_version(im, opset.bytes);
  return 0;
}

static void keep_text(gir_onnx_importer *im, const char *prefix, gir_text key, gir_text value) {
  const char *name =
      gir_arena_format(&im->arena, "%s%.*s", prefix, (int)key.size, key.size ? key.data : "");
  if (gir_builder_check_memory(&im->draft, name))
    gir_builder_set_metadata(&im->draft, gir_text_of(name), value.size ? value : gir_text_of(""));
}

static void keep_number(gir_onnx_importer *im, const char *prefix, gir_text key, int64_t value) {
  const char *digits = gir_arena_format(&im->arena, "%" PRId64, value);
  if (gir_builder_check_memory(&im->draft, digits))
    keep_text(im, prefix, key, gir_text_of(digits));
}

static void read_model_field(gir_onnx_importer *im, const gir_wire_field *field) {
  static const char *const keys[] = {[ONNX_MODEL_IR_VERSION] = GIR_ONNX_KEY_IR_VERSION,
                                     [ONNX_MODEL_PRODUCER_NAME] = GIR_ONNX_KEY_PRODUCER_NAME,
                                     [ONNX_MODEL_PRODUCER_VERSION] = GIR_ONNX_KEY_PRODUCER_VERSION,
                                     [ONNX_MODEL_DOMAIN] = GIR_ONNX_KEY_DOMAIN,
                                     [ONNX_MODEL_VERSION] = GIR_ONNX_KEY_MODEL_VERSION,
                                     [ONNX_MODEL_DOC_STRING] = GIR_ONNX_KEY_DOC_STRING};
  const char *key = field->number < GIR_COUNT_OF(keys) ? keys[field->number] : NULL;
  const gir_text none = {0};
  if (key && field->integer) {
    keep_number(im, key, none, field->integer);
  } else if (key && field->bytes.size) {
    keep_text(im, key, none, field->bytes);
  } else if (field->number == ONNX_MODEL_OPSET_IMPORT) {
    gir_text domain = gir_onnx_field(im, field->bytes, ONNX_OPSET_DOMAIN);
    bool is_default = gir_onnx_is_default_domain(domain);
    keep_number(im, is_default ? GIR_ONNX_KEY_OPSET : GIR_ONNX_KEY_OPSET ".",
                is_default ? none : domain, opset_version(im, field->bytes));
  } else if (field->number == ONNX_MODEL_METADATA_PROPS) {
    keep_text(im, GIR_ONNX_KEY_PROPERTY, gir_onnx_field(im, field->bytes, ONNX_ENTRY_KEY),
              gir_onnx_field(im, field->bytes, ONNX_ENTRY_VALUE));
  } else if (field->number == ONNX_MODEL_FUNCTIONS) {
    gir_onnx_register_function(im, field->bytes);
  }
}

static bool read_model(gir_onnx_importer *im, gir_text graph) {
  gir_wire_reader reader = gir_onnx_read(im, im->model);
  for (gir_wire_field field; gir_wire_next(&field, &reader);)
    read_model_field(im, &field);
  gir_text doc_string = gir_onnx_field(im, graph, ONNX_GRAPH_DOC_STRING);
  if (doc_string.size)
    keep_text(im, GIR_ONNX_KEY_GRAPH_DOC_STRING, (gir_text){0}, doc_string);
  im->is_from_pytorch =
      gir_text_is(gir_onnx_field(im, im->model, ONNX_MODEL_PRODUCER_NAME), "pytorch");

  if (gir_onnx_ok(im) && !graph.data)
    gir_builder_fail(&im->draft, "the ONNX file has no graph; it may be truncated");
  if (!gir_onnx_field(im, im->model, ONNX_MODEL_OPSET_IMPORT).data)
    gir_builder_fail(&im->draft, "the ONNX file names no opset; it may be truncated");
  return gir_onnx_ok(im);
}

static void add_outputs(gir_onnx_importer *im) {
  gir_builder *b = &im->draft;
  gir_wire_reader reader = gir_onnx_read(im, im->frame->message);
  for (gir_wire_field field;
       gir_onnx_ok(im) && gir_wire_find(&field, &reader, ONNX_GRAPH_OUTPUT);) {
    gir_text name = gir_onnx_field(im, field.bytes, ONNX_VALUE_INFO_NAME);
    gir_onnx_point_at(im, gir_text_of("output"), name);
    gir_value value = gir_onnx_output_value(im, name);
    if (gir_onnx_is_sequence(value))
      gir_builder_fail(b, "it is a sequence, and gir's outputs are tensors");
    const char *interned = gir_name(im->context, name.size ? name : gir_text_of(""));
    if (!gir_builder_check_memory(b, interned))
      return;
    gir_build_output(b, interned, value, GIR_NO_VALUE);
    gir_onnx_keep_dim_names(im, interned, field.bytes, value);
  }
  b->position = 0;
  if (b->status == GIR_OK && b->graph->outputs.count == 0)
    gir_builder_fail(b, "the ONNX graph has no outputs");
}

static void build_draft(gir_onnx_importer *im) {
  gir_text graph = gir_onnx_field(im, im->model, ONNX_MODEL_GRAPH);
  gir_text name = gir_onnx_field(im, graph, ONNX_GRAPH_NAME);
  gir_builder_init(&im->draft, im->context, name.size ? name : gir_text_of("main"), im->diags);
  im->draft.may_assume = true;
  im->evaluator.builder = &im->draft;
  gir_onnx_register_rules(im);

  gir_onnx_frame frame;
  if (!gir_onnx_ok(im) || !read_model(im, graph) || !gir_onnx_enter(im, &frame, graph, NULL))
    return;
  frame.opset = gir_onnx_default_opset(im, im->model, ONNX_MODEL_OPSET_IMPORT);
  gir_onnx_read_signature(im);
  gir_onnx_add_initializers(im);
  gir_onnx_add_inputs(im);
  gir_onnx_walk(im);
  gir_onnx_report_gaps(im);
  add_outputs(im);
  gir_onnx_leave(im);
}

static void give_warnings(gir_onnx_importer *im) {
  int64_t opset = gir_onnx_default_opset(im, im->model, ONNX_MODEL_OPSET_IMPORT);
  if (opset > LATEST_OPSET)
    gir_warning(im->diags, gir_context_location(im->context, 0),
                "the model has opset %" PRId64 ", and gir reads its ops as those of opset %d",
                opset, LATEST_OPSET);
  if (im->absent_parameters)
    gir_warning(im->diags, gir_context_location(im->context, 0),
                "the exporter merged or folded %zu of PyTorch's parameter tensors, so the file "
                "has fewer parameters than the model; optimize=False keeps them",
                im->absent_parameters);
}

static void free_importer(gir_onnx_importer *im) {
  gir_builder_discard(&im->draft);
  gir_onnx_evaluator_free(&im->evaluator);
  gir_arena_free(&im->arena);
  gir_interner *interners[] = {&im->strings,      &im->function_keys, &im->constant_keys,
                               &im->symbol_names, &im->gap_keys,      &im->copy_keys};
  for (size_t i = 0; i < GIR_COUNT_OF(interners); i++)
    gir_interner_free(interners[i]);
  GIR_VEC_FREE(&im->sources);
  GIR_VEC_FREE(&im->labels);
  GIR_VEC_FREE(&im->slots);
  GIR_VEC_FREE(&im->shadowed);
  GIR_VEC_FREE(&im->declarations);
  GIR_VEC_FREE(&im->functions);
  GIR_VEC_FREE(&im->constants);
  GIR_VEC_FREE(&im->symbols);
  GIR_VEC_FREE(&im->gaps);
  GIR_VEC_FREE(&im->originals);
  GIR_VEC_FREE(&im->sequences);
}

gir_status gir_onnx_import(gir_graph **out, gir_context *context, const gir_onnx_options *options,
                           gir_diags *diags) {
  static const gir_onnx_options no_options = {0};
  size_t places = context->source.places.count;
  gir_status status = GIR_OK;
  *out = NULL;
  for (int attempt = 1; status == GIR_OK && !*out; attempt++) {
    size_t assumed = context->assumptions.count;
    gir_onnx_importer im = {context, diags, options ? options : &no_options,
                            context->source_file.contents};
    context->source.places.count = places;
    build_draft(&im);
    status = gir_onnx_ok(&im) ? GIR_OK : im.draft.status;
    if (status == GIR_OK && (context->assumptions.count == assumed || attempt == MAX_ATTEMPTS)) {
      give_warnings(&im);
      status = gir_onnx_finish(out, &im);
    }
    free_importer(&im);
  }
  return status;
}
