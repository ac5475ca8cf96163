#include "cost/scenario/weights.h"

#include "ops/language_model.h"
#include "passes/model/model.h"

#include <stdlib.h>

enum { USUAL_GROUP = 128, SCALE_BITS = 16 };
/* Servers pad the weights of mxfp4 and nvfp4 to whole blocks. */
enum { LARGEST_PADDED_BLOCK = 32 };

static gir_encoding encoding_of(gir_weights weights) {
  switch (weights) {
  case GIR_WEIGHTS_INT8:
    return gir_grouped_integers(8, 0, SCALE_BITS);
  case GIR_WEIGHTS_INT4:
    return gir_grouped_integers(4, USUAL_GROUP, SCALE_BITS);
  case GIR_WEIGHTS_FP8:
    return gir_blocked_floats(1, 0, SCALE_BITS);
  case GIR_WEIGHTS_NF4:
  case GIR_WEIGHTS_NF4_DOUBLE:
    return gir_bitsandbytes_4bit(weights == GIR_WEIGHTS_NF4_DOUBLE);
  case GIR_WEIGHTS_NVFP4:
    return gir_nvfp4();
  case GIR_WEIGHTS_MXFP4:
    return gir_mx_floats(4);
  case GIR_WEIGHTS_FLOAT:
    break;
  }
  return (gir_encoding){0};
}

static gir_status read_choice(unsigned *out, const char *option, const char *stored,
                              const gir_graph *graph, gir_diags *diags) {
  if (gir_find_choice(out, option, stored))
    return GIR_OK;
  return gir_error(diags, gir_context_location(graph->context, 0),
                   "gir cannot size the quantization '%s'; choose one with --%s", stored, option);
}

static gir_dtype model_dtype(const gir_options *o, const gir_graph *graph) {
  static const gir_dtype floats[] = {GIR_F16, GIR_BF16, GIR_F32, GIR_F64};
  if (o->given.dtype || o->mixed_precision)
    return floats[o->dtype];
  gir_linear_layer layer;
  GIR_FOR_EACH_OP (op, graph)
    if (gir_find_linear_layer(&layer, graph, op))
      return gir_value_type(graph, layer.weight)->dtype;
  return GIR_F32;
}

static void resolve_bitsandbytes(gir_scenario *scenario, gir_assumed *assumed,
                                 const gir_graph *graph) {
  const gir_options *o = &scenario->options;
  gir_adaptation *how = &scenario->adaptation;
  const char *stated = gir_graph_metadata(graph, GIR_META_COMPUTE_DTYPE);
  if (o->given.weights || o->given.dtype || !stated ||
      !gir_dtype_parse(&how->compute_dtype, gir_text_of(stated)))
    how->compute_dtype = model_dtype(o, graph);
  if (o->given.weights && gir_has_experts(graph))
    gir_assume(assumed, "bitsandbytes leaves the experts unquantized; --weights int4 does not.");
  scenario->upcasts = o->lora > 0 && !o->mixed_precision;
  if (scenario->upcasts)
    gir_assume(assumed,
               "The weights that are not quantized are in f32, and so are the activations, "
               "as peft's prepare_model_for_kbit_training leaves them.");
}

static bool stores_narrow_floats(const gir_graph *graph) {
  gir_encoding *encodings =
      gir_has_encodings(graph) ? calloc(graph->values.count + 1, sizeof *encodings) : NULL;
  bool is_read = encodings && gir_read_encodings(encodings, graph, NULL) == GIR_OK, found = false;
  for (size_t i = 0; is_read && i < graph->values.count; i++)
    found |= gir_is_quantized(&encodings[i]) && gir_dtype_is_float(encodings[i].dtype);
  free(encodings);
  return found;
}

/* NVIDIA's checkpoints in fp8 and nvfp4 ask for such a cache, and the servers' recipes do. */
static bool usually_has_fp8_cache(const gir_scenario *scenario, const gir_graph *graph) {
  const gir_options *o = &scenario->options;
  const gir_server *server = scenario->framework->server;
  if (!server || o->given.weights)
    return server && (o->weights == GIR_WEIGHTS_FP8 || o->weights == GIR_WEIGHTS_NVFP4);
  return server->narrows_cache && stores_narrow_floats(graph);
}

static gir_status resolve_cache(gir_scenario *scenario, gir_assumed *assumed,
                                const gir_graph *graph, gir_diags *diags) {
  /* NVFP4 has a scale of a byte for 16 values. */
  static const double bits[] = {0, 8, 8, 4.5};
  gir_options *o = &scenario->options;
  const char *stored = gir_graph_metadata(graph, GIR_META_KV_CACHE);
  if (o->train && o->kv_cache)
    return gir_usage_error(diags, "--kv-cache is for generation, and training has no cache");
  if (stored && !o->given.kv_cache && !o->train) {
    GIR_TRY(read_choice(&o->kv_cache, "kv-cache", stored, graph, diags));
    gir_assume(assumed, "The KV cache is in %s, as the checkpoint asks (--kv-cache).", stored);
  } else if (!o->given.kv_cache && usually_has_fp8_cache(scenario, graph)) {
    GIR_TRY(read_choice(&o->kv_cache, "kv-cache", "fp8", graph, diags));
    gir_assume(assumed,
               "The KV cache is in fp8, as it is usually served with such weights (--kv-cache).");
  }
  scenario->cache_bits = bits[o->kv_cache];
  return GIR_OK;
}

/* Tensor parallelism cuts the inputs of the layers that give the model's width again. */
static const gir_layer_weight *find_cut_blocks(const gir_layer_weight *weights,
                                               const gir_encoding *encodings,
                                               const gir_graph *graph, const gir_degrees *mesh) {
  int64_t tp = mesh->of[GIR_TP], ep = gir_max_i64(mesh->of[GIR_EP], 1);
  gir_dim width = 0;
  for (size_t i = 0; i < graph->inputs.count; i++) {
    gir_value value = graph->inputs.items[i].value;
    gir_linear_layer layer = weights[value].layer;
    int64_t block = (int64_t)encodings[value].block_inputs;
    if (block <= 1 ||
        (block <= LARGEST_PADDED_BLOCK && encodings[value].bits == 4 &&
         encodings[value].block_bits == 8) ||
        (weights[value].kind != GIR_PLAIN_LAYER && weights[value].kind != GIR_EXPERTS_LAYER))
      continue;
    int64_t devices = weights[value].kind == GIR_EXPERTS_LAYER ? gir_max_i64(tp / ep, 1) : tp;
    width = width ? width : layer.inputs;
    if (layer.outputs == width && gir_dim_is_static(layer.inputs) && layer.inputs % devices == 0 &&
        layer.inputs / devices % block != 0)
      return &weights[value];
  }
  return NULL;
}

gir_status gir_check_cut_blocks(const gir_scenario *scenario, const gir_graph *graph,
                                gir_diags *diags) {
  int64_t devices = scenario->options.mesh.of[GIR_TP];
  if (devices <= 1 || !scenario->adaptation.quantizes)
    return GIR_OK;
  gir_arena arena = {0};
  const gir_layer_weight *weights = gir_find_layer_weights(&arena, graph);
  gir_encoding *encodings = GIR_ARENA_NEW(&arena, gir_encoding, graph->values.count);
  gir_status status = weights && encodings ? gir_choose_encodings(encodings, weights, graph,
                                                                  &scenario->adaptation, diags)
                                           : gir_out_of_memory(diags);
  const gir_layer_weight *cut =
      status == GIR_OK ? find_cut_blocks(weights, encodings, graph, &scenario->options.mesh) : NULL;
  if (cut && scenario->framework->server)
    status = gir_usage_error(
        diags,
        "%s refuses tp=%" PRId64 ", which would cut the blocks of %.0f among the %" PRId64
        " inputs of '%s'%s",
        scenario->framework->title, devices, encodings[cut->layer.weight].block_inputs,
        cut->layer.inputs, gir_value_name(graph, cut->layer.weight),
        cut->kind == GIR_EXPERTS_LAYER ? "; with ep, each expert stays whole" : "");
  else if (cut)
    gir_warning(diags, GIR_NOWHERE,
                "tp=%" PRId64 " would cut the blocks of %.0f among the %" PRId64
                " inputs of '%s'; vLLM refuses that",
                devices, encodings[cut->layer.weight].block_inputs, cut->layer.inputs,
                gir_value_name(graph, cut->layer.weight));
  gir_arena_free(&arena);
  return status;
}

gir_status gir_resolve_weights(gir_scenario *scenario, gir_assumed *assumed, const gir_graph *graph,
                               gir_diags *diags) {
  gir_options *o = &scenario->options;
  const char *stored = o->given.weights ? NULL : gir_graph_metadata(graph, GIR_META_WEIGHTS);
  /* Quantized weights get no gradient, so without adapters next to nothing would be trained. */
  if (stored && o->train && !o->lora) {
    gir_assume(
        assumed,
        "The %s checkpoint is converted to floats, so that it can be trained. With --lora it "
        "stays quantized.",
        stored);
    stored = NULL;
  }
  if (stored && !gir_has_encodings(graph))
    GIR_TRY(read_choice(&o->weights, "weights", stored, graph, diags));
  stored = o->weights || gir_has_encodings(graph) ? stored : NULL;
  if (stored)
    gir_assume(assumed, "The weights are as the %s checkpoint stores them (--weights).", stored);
  if (stored && strcmp(stored, "compressed-tensors") == 0)
    gir_assume(assumed, "The weights stay quantized, as in vLLM. transformers dequantizes them at "
                        "the first step, which you can cost with --weights float.");
  scenario->stored_weights = o->weights == GIR_WEIGHTS_FLOAT ? stored : NULL;

  gir_adaptation *how = &scenario->adaptation;
  *how = (gir_adaptation){encoding_of(o->weights), .lora_rank = o->lora,
                          .lora_targets = o->lora_targets, .autocasts = o->autocast,
                          .shards = o->is_distributed};
  how->quantizes = how->encoding.bits > 0 || (stored && gir_has_encodings(graph));
  scenario->has_fp8_blocks =
      scenario->framework->server && o->weights == GIR_WEIGHTS_FP8 && gir_has_experts(graph);
  if (scenario->has_fp8_blocks)
    gir_assume(assumed, "The fp8 matmuls use block scaling, as in most checkpoints with experts.");
  how->has_bitsandbytes =
      how->encoding.method == GIR_BITSANDBYTES || (stored && strcmp(stored, "bitsandbytes") == 0);
  if (how->has_bitsandbytes)
    resolve_bitsandbytes(scenario, assumed, graph);
  how->converts_floats = o->given.dtype || o->mixed_precision || scenario->upcasts;
  if (!scenario->framework->server)
    GIR_TRY(gir_check_cut_blocks(scenario, graph, diags));
  return resolve_cache(scenario, assumed, graph, diags);
}

void gir_describe_weights(gir_buffer *out, const gir_scenario *scenario) {
  const gir_options *o = &scenario->options;
  if (o->weights != GIR_WEIGHTS_FLOAT)
    gir_buffer_format(out, ", %.*s weights", GIR_TEXT_ARGS(gir_choice_name("weights", o->weights)));
  if (scenario->stored_weights) {
    gir_buffer_string(out, ", ");
    gir_buffer_printable(out, gir_text_of(scenario->stored_weights));
    gir_buffer_string(out, " weights");
  }
  if (o->kv_cache)
    gir_buffer_format(out, ", %.*s cache", GIR_TEXT_ARGS(gir_choice_name("kv-cache", o->kv_cache)));
}
