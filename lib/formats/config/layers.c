/* A tower's layers: which parts each has, and how their results join the residual stream. */
#include "formats/config/media.h"

#include <stdio.h>

static bool holds(gir_tower *t, gir_text condition) {
  if (gir_text_is(condition, "sparse") || gir_text_is(condition, "dense"))
    return t->layer->is_sparse == gir_text_is(condition, "sparse");
  if (gir_text_is(condition, "first"))
    return t->layer->index == 0;
  const char *name = gir_name(t->b->context, condition);
  return gir_builder_check_memory(t->b, name != NULL) && name &&
         (gir_layer_is(t, name) || gir_flag(t, name));
}

bool gir_has_sublayer(gir_tower *t, const gir_sublayer *sublayer) {
  const char *rest = sublayer->when ? sublayer->when : "";
  for (size_t size; *rest; rest += size + (rest[size] == ' ')) {
    bool is_reversed = *rest == '!';
    rest += is_reversed;
    size = strcspn(rest, " ");
    if (holds(t, (gir_text){rest, size}) == is_reversed)
      return false;
  }
  return true;
}

gir_value gir_build_sublayer(gir_tower *t, const gir_sublayer *sublayer, gir_value x) {
  /* After an error, a layer may seem to have parts that were not prepared. */
  if (t->b->status != GIR_OK)
    return GIR_NO_VALUE;
  const char *outer = gir_enter_module(t, sublayer->module);
  x = sublayer->part->build(t, x);
  gir_leave_module(t, outer);
  x = gir_dropout(t, gir_norm(t, sublayer->result_norm, x), "residual_dropout");
  if (sublayer->scale)
    x = gir_mul(t->b, gir_module_param(t, sublayer->scale, GIR_DIMS(t->width)), x);
  return gir_scale_by(t, x, "residual_multiplier");
}

/* The first that the layer has from here on, or the end of the list. */
static const gir_sublayer *next_sublayer(gir_tower *t, const gir_sublayer *sublayer) {
  while (sublayer->part && !gir_has_sublayer(t, sublayer))
    sublayer++;
  return sublayer;
}

gir_value gir_build_layer(gir_tower *t, gir_value x) {
  bool norms_after = gir_flag(t, "norms_after");
  for (const gir_sublayer *s = next_sublayer(t, t->family->layer); s->part;) {
    const char *norm = s->norm;
    gir_value normed = norms_after ? x : gir_norm(t, norm, x);
    gir_value sum = gir_build_sublayer(t, s, normed);
    for (s = next_sublayer(t, s + 1); s->is_parallel; s = next_sublayer(t, s + 1))
      sum =
          gir_add(t->b, sum, gir_build_sublayer(t, s, s->norm ? gir_norm(t, s->norm, x) : normed));
    x = gir_add(t->b, x, sum);
    x = norms_after ? gir_norm(t, norm, x) : x;
  }
  return x;
}

static void prepare_layer(gir_tower *t) {
  for (const gir_sublayer *s = t->family->layer; s->part; s++)
    if (s->part->prepare && gir_has_sublayer(t, s))
      s->part->prepare(t);
}

gir_value gir_build_layers(gir_tower *t, gir_value x) {
  GIR_FOR_EACH_LAYER (t)
    prepare_layer(t);
  const char *outer = gir_enter_module(t, "layers");
  GIR_FOR_EACH_LAYER (t) {
    char number[sizeof "-9223372036854775808"];
    snprintf(number, sizeof number, "%" PRId64, t->layer->index);
    const char *list = gir_enter_module(t, number);
    if (t->b->status == GIR_OK)
      x = (t->family->build_layer ? t->family->build_layer : gir_build_layer)(t, x);
    gir_leave_module(t, list);
    x = t->layer->output = gir_add_deep_images(t, x);
  }
  gir_leave_module(t, outer);
  return x;
}
