/* What the file's names stand for. A subgraph or a function may reuse a name: the slot's old
 * contents are then put aside, and come back when its frame is left. */
#include "formats/onnx/importer.h"

const char *gir_onnx_intern(gir_onnx_importer *im, gir_text text) {
  const char *name = gir_intern(&im->strings, text.size ? text.data : "", text.size);
  bool has_slot = name && GIR_VEC_EXTEND(&im->slots, (size_t)gir_intern_id(name) + 1);
  if (!has_slot)
    gir_builder_check_memory(&im->draft, false);
  return has_slot ? name : NULL;
}

bool gir_onnx_lookup(gir_value *out, gir_onnx_importer *im, const char *name) {
  const gir_onnx_slot *slot = gir_onnx_slot_of(im, name);
  *out = slot->value;
  return slot->depth >= im->frame->first_visible;
}

static gir_onnx_slot *slot_to_change(gir_onnx_importer *im, const char *name) {
  gir_onnx_slot *slot = gir_onnx_slot_of(im, name);
  if (im->frame->parent)
    gir_builder_check_memory(&im->draft,
                             GIR_VEC_PUSH(&im->shadowed, (gir_onnx_shadowed){name, *slot}));
  return slot;
}

gir_onnx_label *gir_onnx_label_of(gir_onnx_importer *im, gir_value value) {
  if (value >= GIR_ONNX_FIRST_SEQUENCE ||
      !gir_builder_check_memory(&im->draft, GIR_VEC_EXTEND(&im->labels, (size_t)value + 1)))
    return NULL;
  return &im->labels.items[value];
}

void gir_onnx_define(gir_onnx_importer *im, const char *name, gir_value value) {
  if (!name)
    return;
  gir_onnx_slot *slot = slot_to_change(im, name);
  if (slot->depth == im->frame->depth)
    gir_builder_fail(&im->draft, "'%s' is defined more than once", name);
  slot->value = value;
  slot->depth = im->frame->depth;

  gir_onnx_label *label = gir_onnx_label_of(im, value);
  if (label && !label->name)
    label->name = name;
}

static void read_declarations(gir_onnx_importer *im) {
  gir_onnx_frame *frame = im->frame;
  gir_wire_reader reader = gir_onnx_read(im, frame->message);
  for (gir_wire_field field; gir_wire_next(&field, &reader);) {
    if (frame->is_function
            ? field.number != ONNX_FUNCTION_VALUE_INFO
            : field.number != ONNX_GRAPH_VALUE_INFO && field.number != ONNX_GRAPH_OUTPUT)
      continue;
    const char *name = gir_onnx_intern(im, gir_onnx_field(im, field.bytes, ONNX_VALUE_INFO_NAME));
    if (!name || !gir_builder_check_memory(
                     &im->draft, GIR_VEC_PUSH(&im->declarations,
                                              (gir_onnx_declared){field.bytes, frame->depth})))
      return;
    slot_to_change(im, name)->declaration = (uint32_t)im->declarations.count;
  }
  frame->declarations_read = true;
}

/* Only opaque ops need these, so most imports never read them. */
gir_text gir_onnx_declaration(gir_onnx_importer *im, const char *name) {
  if (!im->frame->declarations_read)
    read_declarations(im);
  uint32_t number = gir_onnx_slot_of(im, name)->declaration;
  const gir_onnx_declared *declared = number ? &im->declarations.items[number - 1] : NULL;
  return declared && declared->depth == im->frame->depth ? declared->message : (gir_text){0};
}

bool gir_onnx_enter(gir_onnx_importer *im, gir_onnx_frame *frame, gir_text message,
                    const gir_onnx_node *caller) {
  gir_onnx_frame *parent = im->frame;
  *frame = parent ? *parent : (gir_onnx_frame){.first_visible = 1};
  frame->parent = parent;
  frame->message = message;
  frame->is_function = caller != NULL;
  frame->first_shadowed = im->shadowed.count;
  frame->declarations_read = false;
  if (++frame->depth > GIR_ONNX_MAX_NESTING) {
    gir_builder_fail(&im->draft,
                     "subgraphs and function calls nest more than %d deep; a function may not "
                     "call itself",
                     GIR_ONNX_MAX_NESTING);
    return false;
  }
  if (caller) {
    int64_t opset = gir_onnx_default_opset(im, message, ONNX_FUNCTION_OPSET_IMPORT);
    frame->opset = opset ? opset : frame->opset;
    frame->first_visible = frame->depth;
    frame->caller = caller;
    frame->function = message;
  }
  im->frame = frame;
  return true;
}

void gir_onnx_leave(gir_onnx_importer *im) {
  while (im->shadowed.count > im->frame->first_shadowed) {
    gir_onnx_shadowed old = im->shadowed.items[--im->shadowed.count];
    *gir_onnx_slot_of(im, old.name) = old.slot;
  }
  im->frame = im->frame->parent;
}
