/* Sizes modules by the tensors that a checkpoint's headers list, whatever its config says. */
#include "formats/config/checkpoint.h"
#include "formats/quantized/reader.h"
#include "support/text.h"

#include <math.h>

typedef struct stored_sizes {
  double elements, beside; /* In bytes. */
  gir_dtype dtype;         /* Of the elements. */
  double matrices;         /* How many tensors hold them. */
  bool is_apart;           /* Each expert has its own. */
} stored_sizes;

typedef struct tally {
  gir_scheme_reader *reader;
  stored_sizes *sizes; /* By module. */
} tally;

/* Finds the module that a tensor's key begins with, and leaves what follows that. Stacked experts
 * join the two by an underscore: "down_proj_scales". */
static const gir_stored_module *find_owner(const gir_scheme_reader *r, gir_text *key) {
  for (size_t size = key->size; size > 0; size--) {
    char next = key->data[size];
    const gir_stored_module *module = !next || next == '.' || next == '_'
                                          ? gir_find_module(r, (gir_text){key->data, size})
                                          : NULL;
    if (module && (next != '_' || module->kind == GIR_EXPERTS)) {
      gir_text_take(key, size + (next != 0));
      return module;
    }
  }
  return NULL;
}

static bool holds_elements(gir_text suffix) {
  static const char *const names[] = {"",       "weight",   "qweight",       "weight_packed",
                                      "blocks", "W_q",      "_weight_qdata", "weight._data",
                                      "codes",  "q_weight", "trellis",       "B"};
  for (size_t i = 0; i < GIR_COUNT_OF(names); i++)
    if (gir_text_is(suffix, names[i]))
      return true;
  return false;
}

static gir_status count_tensor(void *state, const gir_listed_tensor *tensor) {
  tally *t = state;
  gir_scheme_reader *r = t->reader;
  gir_text suffix = gir_module_key(r, tensor->name);
  const gir_stored_module *module = find_owner(r, &suffix);
  /* The one is a bias that the model lacks; the other, bitsandbytes' settings as text. */
  if (!module || gir_text_is(suffix, "bias") || gir_text_starts_with(suffix, "weight.quant_state"))
    return r->status;
  stored_sizes *sizes = &t->sizes[module - r->modules.items];
  if (holds_elements(suffix)) {
    sizes->elements += (double)tensor->bytes;
    sizes->dtype = tensor->dtype;
    sizes->matrices++;
    sizes->is_apart = module->kind == GIR_EXPERTS && tensor->rank < 3;
  } else {
    sizes->beside += (double)tensor->bytes;
  }
  return r->status;
}

/* The experts of one stack may lie in several shards, of which some are absent. */
static bool is_whole(const stored_sizes *sizes, const gir_stored_module *module,
                     const gir_type *type) {
  int64_t halves = strstr(module->name, "gate_up_proj") ? 2 : 1;
  return sizes->elements > 0 &&
         (!sizes->is_apart || sizes->matrices >= (double)(halves * type->dims[0]));
}

/* The config still says which kernels run, unless it has the width wrong. */
static gir_encoding encoding_of(const stored_sizes *sizes, const gir_type *type,
                                gir_encoding expected, gir_encoding usual) {
  double bits = 8 * sizes->elements / (double)gir_type_elements(type);
  bool is_float = gir_dtype_is_float(sizes->dtype);
  if (is_float && bits >= 16)
    return sizes->dtype == type->dtype ? (gir_encoding){0}
                                       : (gir_encoding){sizes->dtype, .bits = bits};
  gir_encoding e = fabs(expected.bits - bits) < 1 ? expected
                   : fabs(usual.bits - bits) < 1  ? usual
                   : is_float && bits == 8        ? gir_blocked_floats(0, 0, 0)
                                                  : gir_grouped_integers(bits, 0, 0);
  e.bits = bits;
  return e;
}

static void size_module(gir_scheme_reader *r, const gir_stored_module *module,
                        const stored_sizes *sizes, gir_encoding usual) {
  const gir_type *type = gir_value_type(r->graph, module->weight);
  gir_linear_layer layer = r->weights[module->weight].layer;
  gir_encoding *e = &r->encodings[module->weight];
  double elements = (double)gir_type_elements(type);
  if (!is_whole(sizes, module, type) || sizes->elements > sizeof(double) * elements)
    return;
  *e = encoding_of(sizes, type, *e, usual);
  if (!gir_is_quantized(e) || gir_side_bytes(e, type, layer) == sizes->beside)
    return;
  e->block_bits = e->input_bits = 0;
  e->matrix_bytes = sizes->beside / (type->rank == 3 ? (double)type->dims[0] : 1);
}

void gir_read_headers(gir_scheme_reader *r) {
  tally t = {r, GIR_ARENA_NEW(&r->arena, stored_sizes, r->modules.count)};
  if (!gir_scheme_check_memory(r, t.sizes))
    return;
  gir_diags faults = {0};
  gir_status status = gir_checkpoint_list(r->graph->context, count_tensor, &t, &faults);
  gir_encoding usual = {0};
  for (size_t i = 0; usual.bits == 0 && i < r->modules.count; i++)
    usual = r->encodings[r->modules.items[i].weight];
  if (status != GIR_OK && usual.bits > 0)
    gir_warning(r->diags, gir_context_location(r->graph->context, 0),
                "sizing the weights by the config alone: %.*s",
                GIR_TEXT_ARGS(gir_diags_first_cause(&faults)));
  gir_diags_clear(&faults);
  bool is_quantized = false;
  for (size_t i = 0; status == GIR_OK && i < r->modules.count; i++) {
    size_module(r, &r->modules.items[i], &t.sizes[i], usual);
    is_quantized |= gir_is_quantized(&r->encodings[r->modules.items[i].weight]);
  }
  /* A checkpoint of floats alone is loaded in the config's dtype. */
  if (status == GIR_OK && !is_quantized)
    memset(r->encodings, 0, r->graph->values.count * sizeof *r->encodings);
}
