#include "cost/devices/own_constants.h"

#include "cost/model/family.h"
#include "support/number.h"

#include <math.h>
#include <stdlib.h>

/* A value may be this many times smaller or larger than the constant's prior. */
#define MOST_FACTOR 100.0

static size_t family_named(const char *name) {
  size_t id = 0;
  while (id < GIR_FAMILY_COUNT && strcmp(gir_families[id]->name, name) != 0)
    id++;
  return id;
}

static size_t constant_named(const gir_family *family, const char *name) {
  size_t index = 0;
  while (index < family->constant_count && strcmp(family->specs[index].name, name) != 0)
    index++;
  return index;
}

static gir_status read_constant(gir_own_constant *out, size_t id, const gir_json *given,
                                gir_location where, gir_diags *diags) {
  const gir_family *family = gir_families[id];
  size_t index = constant_named(family, given->key);
  if (index == family->constant_count)
    return gir_error(diags, where, "'%s' has no constant '%.60s'", family->name, given->key);
  double prior = family->specs[index].prior;
  double value = given->kind == GIR_JSON_NUMBER ? gir_parse_float(given->text) : -1;
  if (value < prior / MOST_FACTOR || value > prior * MOST_FACTOR)
    return gir_error(diags, where, "'%s' of '%s' must be a number from %g to %g", given->key,
                     family->name, prior / MOST_FACTOR, prior * MOST_FACTOR);
  *out = (gir_own_constant){id, index, value};
  return GIR_OK;
}

gir_status gir_read_own_constants(gir_gpu *gpu, gir_arena *arena, const gir_json *families,
                                  gir_location where, gir_diags *diags) {
  if (gir_json_is_null(families))
    return GIR_OK;
  size_t count = 0;
  bool is_well_formed = families->kind == GIR_JSON_BEGIN_OBJECT;
  GIR_FOR_EACH_JSON (family, families) {
    is_well_formed &= family->kind == GIR_JSON_BEGIN_OBJECT;
    count += family->count;
  }
  if (!is_well_formed)
    return gir_error(diags, where,
                     "'constants' has an object for each family: {\"step\": {\"host_us\": 6}}");
  gir_own_constant *constants = GIR_ARENA_NEW(arena, gir_own_constant, count + 1);
  if (!constants)
    return gir_out_of_memory(diags);
  gpu->constants = constants;
  GIR_FOR_EACH_JSON (family, families) {
    size_t id = family_named(family->key);
    if (id == GIR_FAMILY_COUNT)
      return gir_error(diags, where, "'constants' has no family '%.60s'", family->key);
    if (gir_json_member(families, family->key) != family)
      return gir_error(diags, where, "'%s' is given twice", family->key);
    GIR_FOR_EACH_JSON (given, family)
      GIR_TRY(read_constant(&constants[gpu->constant_count++], id, given, where, diags));
  }
  return GIR_OK;
}

/* Those of one family stay together. */
bool gir_set_own_constant(gir_gpu *gpu, gir_arena *arena, size_t family, const char *name,
                          double *value) {
  size_t index = constant_named(gir_families[family], name), count = 0;
  double prior = gir_families[family]->specs[index].prior;
  *value = fmin(fmax(*value, prior / MOST_FACTOR), prior * MOST_FACTOR);
  gir_own_constant *constants = GIR_ARENA_NEW(arena, gir_own_constant, gpu->constant_count + 1);
  if (!constants)
    return false;
  for (int is_own = 0; is_own < 2; is_own++)
    for (size_t i = 0; i < gpu->constant_count; i++)
      if ((gpu->constants[i].family == family) == is_own &&
          !(is_own && gpu->constants[i].index == index))
        constants[count++] = gpu->constants[i];
  constants[count++] = (gir_own_constant){family, index, *value};
  gpu->constants = constants;
  gpu->constant_count = count;
  return true;
}

void gir_write_own_constants(gir_json_writer *json, const gir_gpu *gpu) {
  const gir_own_constant *next = gpu->constants;
  if (gpu->constant_count == 0)
    return;
  gir_json_begin_object(json, "constants");
  for (const gir_own_constant *end = next + gpu->constant_count; next < end;) {
    const gir_family *family = gir_families[next->family];
    gir_json_begin_object(json, family->name);
    for (; next < end && gir_families[next->family] == family; next++)
      gir_json_write_real(json, family->specs[next->index].name, next->value);
    gir_json_end_object(json);
  }
  gir_json_end_object(json);
}
