#include "ops/encoding.h"

#include "ir/naming.h"
#include "ops/language_model.h"
#include "support/text.h"

#include <math.h>
#include <stddef.h>

#define KEY_PREFIX "encoding."

static const char *const methods[] = {"any", "widen", "narrow", "dequantize", "bitsandbytes"};

static const struct {
  const char *prefix;
  size_t offset;
  double most;
} fields[] = {
    {"bits=", offsetof(gir_encoding, bits), 64},
    {"block_outputs=", offsetof(gir_encoding, block_outputs), INT32_MAX},
    {"block_inputs=", offsetof(gir_encoding, block_inputs), INT32_MAX},
    {"block_bits=", offsetof(gir_encoding, block_bits), 1024},
    {"input_bits=", offsetof(gir_encoding, input_bits), 64},
    {"matrix_bytes=", offsetof(gir_encoding, matrix_bytes), 0x1p40},
};

const char *gir_method_name(gir_product_method method) { return methods[method]; }

gir_product_method gir_op_method(const gir_op *op) {
  gir_product_method method = GIR_COUNT_OF(methods) - 1;
  while (method != GIR_ANY_METHOD && !gir_op_word_is(op, "method", methods[method]))
    method--;
  return method;
}

gir_encoding gir_grouped_integers(double bits, double group, double block_bits) {
  gir_dtype dtype = bits <= 2 ? GIR_I2 : bits <= 4 ? GIR_I4 : GIR_I8;
  return (gir_encoding){dtype, GIR_WIDEN, bits, 1, fmax(group, 0), block_bits};
}

gir_encoding gir_blocked_floats(double outputs, double inputs, double scale_bits) {
  return (gir_encoding){GIR_F8E4M3, GIR_NARROW_BOTH, 8, outputs, inputs, scale_bits};
}

/* Doubly quantized, 256 scales of a byte share one in f32, and have a table and an offset. */
gir_encoding gir_bitsandbytes_4bit(bool is_double) {
  return (gir_encoding){GIR_U4,
                        GIR_BITSANDBYTES,
                        4,
                        1,
                        64,
                        is_double ? 8 + 32.0 / 256 : 32,
                        .matrix_bytes = (double)sizeof(float) * (is_double ? 16 + 256 + 1 : 16)};
}

gir_encoding gir_nvfp4(void) {
  return (gir_encoding){GIR_U4, GIR_WIDEN, 4, 1, 16, 8, .matrix_bytes = sizeof(float)};
}

gir_encoding gir_mx_floats(double bits) {
  return bits == 8 ? gir_blocked_floats(1, 32, 8)
                   : (gir_encoding){bits <= 4 ? GIR_U4 : GIR_U8, GIR_WIDEN, bits, 1, 32, 8};
}

static double blocks_along(gir_dim length, double block) {
  return block > 0 ? ceil((double)length / block) : 1;
}

double gir_side_bytes(const gir_encoding *e, const gir_type *type, gir_linear_layer layer) {
  double blocks =
      blocks_along(layer.outputs, e->block_outputs) * blocks_along(layer.inputs, e->block_inputs);
  double bits = blocks * e->block_bits + (double)layer.inputs * e->input_bits;
  return (bits / 8 + e->matrix_bytes) * (type->rank == 3 ? (double)type->dims[0] : 1);
}

static void print_encoding(gir_buffer *out, const gir_encoding *e) {
  gir_buffer_format(out, "%s %s", gir_dtype_name(e->dtype), methods[e->method]);
  for (size_t i = 0; i < GIR_COUNT_OF(fields); i++) {
    double value;
    memcpy(&value, (const char *)e + fields[i].offset, sizeof value);
    if (value != 0)
      gir_buffer_format(out, " %s%.17g", fields[i].prefix, value);
  }
}

/* `texts` has the entry of each distinct encoding. False if memory is short. */
static bool add_entries(gir_graph *graph, gir_buffer *texts, size_t count, const char *name) {
  bool is_added = count == 0 || gir_graph_add_metadata(graph, GIR_META_WEIGHTS, name);
  for (size_t i = 0; i < count; i++) {
    const char *key = gir_name_format(graph->context, KEY_PREFIX "%zu", i);
    is_added &= key && !texts[i].failed &&
                gir_graph_add_metadata(graph, key, gir_buffer_c_string(&texts[i]));
    gir_buffer_free(&texts[i]);
  }
  return is_added;
}

gir_status gir_note_encodings(gir_graph *graph, const gir_encoding *encodings, const char *name,
                              gir_diags *diags) {
  gir_interner distinct = {0};
  GIR_VEC(gir_buffer) texts = {0};
  bool has_room = true;
  for (size_t i = 0; has_room && i < graph->inputs.count; i++) {
    gir_value value = graph->inputs.items[i].value;
    if (encodings[value].bits == 0)
      continue;
    const void *key = gir_intern(&distinct, &encodings[value], sizeof *encodings);
    has_room = key && (gir_intern_id(key) < texts.count || GIR_VEC_PUSH(&texts, (gir_buffer){0}));
    gir_buffer *text = has_room ? &texts.items[gir_intern_id(key)] : NULL;
    if (text && text->size == 0)
      print_encoding(text, &encodings[value]);
    if (text)
      gir_buffer_format(text, "\n%s", gir_value_name(graph, value));
  }
  has_room &= add_entries(graph, texts.items, texts.count, name);
  gir_interner_free(&distinct);
  GIR_VEC_FREE(&texts);
  if (graph->metadata.count > GIR_MAX_HEADER_ENTRIES)
    return gir_error(diags, gir_context_location(graph->context, 0),
                     "the weights have more encodings than the limit of about %d",
                     GIR_MAX_HEADER_ENTRIES);
  return has_room ? GIR_OK : gir_out_of_memory(diags);
}

static gir_text take_word(const char **rest) {
  gir_text word = {*rest, strcspn(*rest, " \n")};
  *rest += word.size + (word.data[word.size] == ' ');
  return word;
}

static bool parse_field(gir_encoding *out, gir_text word) {
  for (size_t i = 0; i < GIR_COUNT_OF(fields); i++) {
    const char *number = gir_after_prefix(word.data, fields[i].prefix);
    if (!number)
      continue;
    double value = gir_parse_float(number);
    memcpy((char *)out + fields[i].offset, &value, sizeof value);
    return value > 0 && value <= fields[i].most;
  }
  return false;
}

static bool parse_encoding(gir_encoding *out, const char **rest) {
  *out = (gir_encoding){0};
  if (!gir_dtype_parse(&out->dtype, take_word(rest)))
    return false;
  gir_text method = take_word(rest);
  while (!gir_text_is(method, methods[out->method]))
    if (++out->method == GIR_COUNT_OF(methods))
      return false;
  while (**rest && **rest != '\n')
    if (!parse_field(out, take_word(rest)))
      return false;
  return out->bits > 0 && out->block_outputs == floor(out->block_outputs) &&
         out->block_inputs == floor(out->block_inputs);
}

gir_status gir_read_encodings(gir_encoding *out, const gir_graph *graph, gir_diags *diags) {
  gir_arena arena = {0};
  const gir_value *inputs = gir_index_inputs(&arena, graph);
  gir_status status = inputs ? GIR_OK : gir_out_of_memory(diags);
  for (size_t i = 0; status == GIR_OK && i < graph->metadata.count; i++) {
    const gir_metadata *entry = &graph->metadata.items[i];
    const char *rest = entry->value;
    gir_encoding encoding;
    if (!gir_after_prefix(entry->key, KEY_PREFIX))
      continue;
    if (!parse_encoding(&encoding, &rest))
      status = gir_error(diags, gir_context_location(graph->context, 0),
                         "the metadata '%s' does not begin with an encoding, such as "
                         "'i4 widen bits=4 block_outputs=1 block_inputs=128 block_bits=16'",
                         entry->key);
    for (size_t length; status == GIR_OK && *rest++; rest += length) {
      length = strcspn(rest, "\n");
      gir_value value = gir_find_input(inputs, graph, (gir_text){rest, length});
      if (value != GIR_NO_VALUE)
        out[value] = encoding;
    }
  }
  gir_arena_free(&arena);
  return status;
}

bool gir_has_encodings(const gir_graph *graph) {
  return gir_graph_metadata(graph, KEY_PREFIX "0") != NULL;
}
