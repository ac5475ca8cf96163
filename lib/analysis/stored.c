#include "analysis/stored.h"

#include "ir/naming.h"
#include "support/text.h"

#include <math.h>

/* Far more than any encoding takes, and little enough that no sum of sizes overflows. */
#define MOST_BYTES 0x1p50

/* Resizes the whole storage, of which a window's cache may show only a part. */
static void resize(gir_layout *layout, gir_value value, double bits) {
  uint32_t index = layout->values[value].storage;
  gir_storage *storage = &layout->storages[index];
  const gir_type *type = gir_value_type(layout->graph, storage->owner);
  double bytes = (double)gir_type_elements(type) * bits / 8, before = (double)storage->bytes;
  if (gir_is_resized(layout, index) || !(bytes > 0 && bytes < MOST_BYTES) || before == 0)
    return;
  storage->bytes = gir_max_i64(llround(bytes), 1);
  layout->stored_shares[index] = (double)storage->bytes / before;
}

static bool resize_weights(gir_layout *layout, const char *lines) {
  const gir_value *inputs = gir_index_inputs(&layout->arena, layout->graph);
  for (size_t length; inputs && *lines; lines += length + (lines[length] == '\n')) {
    length = strcspn(lines, "\n");
    size_t start = (size_t)gir_min_i64((int64_t)strcspn(lines, " ") + 1, (int64_t)length);
    gir_value value =
        gir_find_input(inputs, layout->graph, (gir_text){lines + start, length - start});
    if (value != GIR_NO_VALUE)
      resize(layout, value, gir_parse_float(lines));
  }
  return inputs != NULL;
}

/* Servers leave the states of convolutions and recurrences as they are. */
static bool holds_keys_or_values(const char *name, const char *prefix) {
  return gir_after_prefix(name, prefix) && !strstr(name, "state") && !strstr(name, "tail");
}

static void resize_caches(gir_layout *layout, double bits) {
  const gir_graph *graph = layout->graph;
  for (size_t i = 0; i < graph->inputs.count; i++) {
    gir_value value = graph->inputs.items[i].value;
    if (holds_keys_or_values(gir_value_name(graph, value), "past_key_values."))
      resize(layout, value, bits);
  }
  for (size_t i = 0; i < graph->outputs.count; i++)
    if (holds_keys_or_values(graph->outputs.items[i].name, "present."))
      resize(layout, graph->outputs.items[i].value, bits);
}

bool gir_size_as_stored(gir_layout *layout, double cache_bits) {
  const char *lines = gir_graph_metadata(layout->graph, GIR_META_STORED_BITS);
  if (!lines && cache_bits == 0)
    return true;
  layout->stored_shares = GIR_ARENA_NEW(&layout->arena, double, layout->storage_count);
  if (layout->stored_shares && cache_bits > 0)
    resize_caches(layout, cache_bits);
  return layout->stored_shares && (!lines || resize_weights(layout, lines));
}
