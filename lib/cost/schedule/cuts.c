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

bool gir_cut_layers(gir_cuts *out, const gir_profile *profile, size_t stages, size_t chunks) {
  size_t pieces = stages * chunks, layers = profile->layering.count;
  assert(pieces >= 1 && pieces <= layers);
  *out = (gir_cuts){stages, chunks, calloc(pieces + 1, sizeof *out->starts)};
  double *before_us = calloc(layers + 1, sizeof *before_us);
  bool has_room = out->starts && before_us;
  /* The nanosecond lets layers that take no time be dealt by their number. */
  for (size_t i = 0; has_room && i < layers; i++)
    before_us[i + 1] = before_us[i] + gir_layer_pace_us(&profile->layers[i]) + 1e-3;
  if (has_room) {
    double limit_us = least_limit_us(out->starts, pieces, before_us, layers);
    find_reach(out->starts, pieces, before_us, layers, limit_us);
    out->starts[pieces] = layers;
    spread(out->starts, pieces, before_us, limit_us);
  }
  free(before_us);
  return has_room;
}

/* Those left over go to the pieces between the first and the last, which have the embedding and the
 * head, and then to the first. */
bool gir_deal_layers(gir_cuts *out, const gir_profile *profile, size_t stages, size_t chunks,
                     size_t last_places) {
  size_t pieces = stages * chunks, layers = profile->layering.count;
  assert(pieces >= 1 && pieces <= layers);
  while (last_places >= (layers + last_places) / pieces)
    last_places--;
  size_t places = layers + last_places, spare = places % pieces, first = spare + 1 < pieces;
  *out = (gir_cuts){stages, chunks, calloc(pieces + 1, sizeof *out->starts)};
  for (size_t i = 0; out->starts && i < pieces; i++)
    out->starts[i + 1] = out->starts[i] + places / pieces + (i >= first && i < first + spare) -
                         (i + 1 == pieces ? last_places : 0);
  return out->starts != NULL;
}
