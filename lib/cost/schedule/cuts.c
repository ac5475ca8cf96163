#include "cost/schedule/cuts.h"

#include <assert.h>
#include <stdlib.h>

enum { BISECTIONS = 40 };

/* Like layers differ by about this share, through what they find in the cache. */
#define NOISE 0.02

/* `before_us[i]` is the time of the layers before layer i. Sets `reach[k]` to the most layers that
 * k pieces can hold within the limit. */
static void find_reach(size_t *reach, size_t pieces, const double *before_us, size_t layers,
                       double limit_us) {
  for (size_t piece = 0, end = 0; piece < pieces; piece++) {
    double full_us = before_us[end] + limit_us;
    while (end < layers && before_us[end + 1] <= full_us)
      end++;
    reach[piece + 1] = end;
  }
}

static double least_limit_us(size_t *reach, size_t pieces, const double *before_us, size_t layers) {
  double too_little = 0, enough = 2 * before_us[layers];
  for (int i = 0; i < BISECTIONS; i++) {
    double middle = (too_little + enough) / 2;
    find_reach(reach, pieces, before_us, layers, middle);
    *(reach[pieces] == layers ? &enough : &too_little) = middle;
  }
  return enough;
}

/* From the last piece, each takes its share of what is left, rounded up: earlier stages hold more
 * micro-batches at once, and so do better with fewer layers. `starts` comes in as the reach. */
static void spread(size_t *starts, size_t pieces, const double *before_us, double limit_us) {
  for (size_t piece = pieces; piece-- > 0;) {
    size_t end = starts[piece + 1], start = end - 1;
    double share_us = (1 - NOISE) * before_us[end] / (double)(piece + 1);
    while (start > piece &&
           (start > starts[piece] || (before_us[end] - before_us[start] < share_us &&
                                      before_us[end] - before_us[start - 1] <= limit_us)))
      start--;
    starts[piece] = start;
  }
}

/* The slowest piece is as fast as it can be, and the rest are as even as that allows. False if
 * memory is short. */
static bool deal_by_time(size_t *starts, size_t pieces, const gir_profile *profile) {
  size_t layers = profile->layering.count;
  double *before_us = calloc(layers + 1, sizeof *before_us);
  if (!before_us)
    return false;
  /* The nanosecond lets layers that take no time be dealt by their number. */
  for (size_t i = 0; i < layers; i++)
    before_us[i + 1] = before_us[i] + gir_layer_pace_us(&profile->layers[i]) + 1e-3;
  double limit_us = least_limit_us(starts, pieces, before_us, layers);
  find_reach(starts, pieces, before_us, layers, limit_us);
  starts[pieces] = layers;
  spread(starts, pieces, before_us, limit_us);
  free(before_us);
  return true;
}

/* Those left over go to the pieces between the first and the last, which have the embedding and the
 * head, and then to the first. As far as there is room, the last gets `last_places` fewer. */
static void deal_by_number(size_t *starts, size_t pieces, size_t layers, size_t last_places) {
  while (last_places >= (layers + last_places) / pieces)
    last_places--;
  size_t places = layers + last_places, spare = places % pieces, first = spare + 1 < pieces;
  for (size_t i = 0; i < pieces; i++)
    starts[i + 1] = starts[i] + places / pieces + (i >= first && i < first + spare) -
                    (i + 1 == pieces ? last_places : 0);
}

/* An embedding is left out, even if the head multiplies by it. */
static double matrix_elements(const gir_profile *profile, size_t index) {
  const gir_layer *layer = &profile->layers[index];
  double elements = 0;
  for (size_t i = 0; i < layer->weights.count; i++) {
    const gir_weight *weight = &profile->weights[layer->weights.items[i]];
    if (weight->is_multiplied && (weight->is_in_layer || index > 0))
      elements += (double)weight->elements;
  }
  return elements;
}

/* A piece ends with the layer that takes the sum past its share, but leaves one for each later. */
static void deal_by_weights(size_t *starts, size_t pieces, const gir_profile *profile) {
  size_t layers = profile->layering.count;
  double all = 0, dealt = 0;
  for (size_t i = 0; i < layers; i++)
    all += matrix_elements(profile, i);
  for (size_t piece = 1, end = 0; piece < pieces; piece++) {
    do
      dealt += matrix_elements(profile, end++);
    while (dealt * (double)pieces <= all * (double)piece && layers - end > pieces - piece);
    starts[piece] = end;
  }
  starts[pieces] = layers;
}

bool gir_cut_layers(gir_cuts *out, const gir_profile *profile, const gir_scenario *scenario,
                    size_t stages, size_t chunks) {
  size_t pieces = stages * chunks, layers = profile->layering.count;
  assert(pieces >= 1 && pieces <= layers);
  *out = (gir_cuts){stages, chunks, calloc(pieces + 1, sizeof *out->starts)};
  if (!out->starts)
    return false;
  gir_dealing dealing = scenario->framework->dealing;
  if (dealing == GIR_DEAL_BY_TIME || !profile->layering.is_numbered)
    return deal_by_time(out->starts, pieces, profile);
  if (dealing == GIR_DEAL_BY_NUMBER) /* A depth of multi-token prediction has a layer and a head. */
    deal_by_number(out->starts, pieces, layers, 2 * (size_t)scenario->options.mtp);
  else
    deal_by_weights(out->starts, pieces, profile);
  return true;
}
