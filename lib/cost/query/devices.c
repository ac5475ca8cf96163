/* --device: a cost on one GPU, or a ranking of several. */
#include "cost/query/cost.h"

#include "cost/query/queries.h"
#include "support/text.h"

typedef struct ranking {
  gir_arena arena;
  gir_gpu_names names;
  gir_cost_rows rows;
  gir_cost *best;
} ranking;

static gir_status cost_on(gir_cost **out, const gir_cost_request *r, const char *name,
                          gir_diags *diags) {
  if (name && (strcmp(name, "cpu") == 0 || gir_after_prefix(name, "cuda")) && !strchr(name, '.'))
    return gir_usage_error(
        diags, "--device %s needs --measure; to predict, name a GPU from --list-devices", name);
  gir_arena arena = {0};
  gir_gpu *gpu;
  gir_status status =
      gir_choose_gpu(&gpu, &arena, name, gir_cluster_of(&r->options->values), diags);
  if (status == GIR_OK) {
    gir_target target = gir_target_of(gpu);
    status = gir_cost_on_target(out, r, &target, diags);
  }
  if (status != GIR_OK) {
    gir_arena_free(&arena);
    return status;
  }
  (*out)->gpu_arena = arena;
  return GIR_OK;
}

/* Devices on which the graph fits come first, and then those that hold more under --max. */
static bool ranks_before(const gir_cost_row *a, const gir_cost_row *b, const gir_cost *cost) {
  if (cost->serving)
    return gir_service_is_better(&a->service, &b->service, &cost->scenario.options.budget);
  if (a->verdict != b->verdict)
    return a->verdict == GIR_VERDICT_FITS;
  if (a->limit.value != b->limit.value)
    return a->limit.value > b->limit.value;
  return a->totals.time_us < b->totals.time_us;
}

/* Takes the cost over. */
static gir_status add_row(ranking *k, gir_cost *cost, gir_diags *diags) {
  gir_cost_row row = gir_row_of(cost, &cost->step.totals, cost->limit);
  row.device = gir_arena_string(&k->arena, gir_text_of(row.device));
  size_t place = k->rows.count++;
  for (; place > 0 && ranks_before(&row, &k->rows.items[place - 1], cost); place--)
    k->rows.items[place] = k->rows.items[place - 1];
  k->rows.items[place] = row;
  gir_cost *beaten = place == 0 ? k->best : cost;
  k->best = place == 0 ? cost : k->best;
  /* The one list holds for every row. */
  for (size_t i = 0; beaten && i < beaten->assumed.sentences.count; i++) {
    gir_sentence sentence = beaten->assumed.sentences.items[i];
    gir_add_assumption(&k->best->assumed, sentence.is_minor, "%s", sentence.text);
  }
  gir_cost_free(beaten);
  return row.device && !k->best->assumed.failed ? GIR_OK : gir_out_of_memory(diags);
}

static gir_status rank(ranking *k, const gir_cost_request *r, gir_diags *diags) {
  if (r->options->values.sweep.dim)
    return gir_usage_error(diags, "--sweep takes one device, not '%s'", r->options->values.device);
  if (!gir_list_gpu_names(&k->names, &k->arena, r->options->values.device) ||
      !GIR_VEC_RESERVE(&k->rows, k->names.count))
    return gir_out_of_memory(diags);
  for (size_t i = 0; i < k->names.count; i++) {
    /* What there is to say of the graph is the same for each, so it is said once. */
    gir_diags repeated = {0};
    bool speaks = i == 0 || gir_names_device_file(k->names.items[i]);
    gir_cost *cost = NULL;
    gir_status status = cost_on(&cost, r, k->names.items[i], speaks ? diags : &repeated);
    if (status != GIR_OK)
      gir_diags_move(diags, &repeated);
    gir_diags_clear(&repeated);
    GIR_TRY(status);
    GIR_TRY(add_row(k, cost, diags));
  }
  for (size_t i = 0; i < k->rows.count; i++)
    if (!(k->rows.items[i].device =
              gir_arena_string(&k->best->arena, gir_text_of(k->rows.items[i].device))))
      return gir_out_of_memory(diags);
  return GIR_OK;
}

gir_status gir_predict_cost(gir_cost **out, const gir_cost_request *request, gir_diags *diags) {
  const char *device = request->options->values.device;
  if (!gir_names_several_gpus(device))
    return cost_on(out, request, device, diags);
  ranking k = {0};
  gir_cost_request each = *request;
  each.is_one_of_many = true;
  gir_status status = rank(&k, &each, diags);
  if (status == GIR_OK) {
    *out = k.best;
    k.best->devices = k.rows;
  } else {
    gir_cost_free(k.best);
    GIR_VEC_FREE(&k.rows);
  }
  GIR_VEC_FREE(&k.names);
  gir_arena_free(&k.arena);
  return status;
}
