/* A model's folder: its config.json and, after a zero byte, the header of its model.safetensors. */
#include "support/fuzz.h"

#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  const uint8_t *zero = memchr(data, 0, size);
  size_t config_size = zero ? (size_t)(zero - data) : size;
  uint64_t header_size = zero ? size - config_size - 1 : 0;
  uint8_t *file = malloc(sizeof header_size + header_size);
  if (!file)
    return 0;
  memcpy(file, &header_size, sizeof header_size);
  memcpy(file + sizeof header_size, data + size - header_size, header_size);
  fuzz_file("model.safetensors", file, sizeof header_size + header_size);
  free(file);

  gir_diags *diags = gir_diags_new();
  gir_graph *graph = NULL;
  const char *path = fuzz_file("config.json", data, config_size);
  if (fuzz_succeeded(gir_graph_read(&graph, path, diags), diags))
    fuzz_cost(graph, NULL, true, diags);
  gir_graph_free(graph);
  gir_diags_free(diags);
  return 0;
}
