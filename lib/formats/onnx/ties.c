/* A language model's output layer often shares its weight with the embedding. PyTorch's exporters
 * fold the transpose on the way to the matmul, which leaves a second, nameless copy. */
#include "formats/onnx/importer.h"
#include "ops/emit.h"

static bool is_weight_matrix(const gir_onnx_importer *im, gir_value value) {
  const gir_type *type = gir_builder_type_of(&im->draft, value);
  return type->rank == 2 && gir_dtype_is_float(type->dtype) &&
         gir_value_is_weight(im->draft.graph, value);
}

void gir_onnx_note_table(gir_onnx_importer *im, gir_value value) {
  if (im->table_count < GIR_ONNX_MAX_TABLES && is_weight_matrix(im, value))
    im->tables[im->table_count++] = value;
}

/* A band of rows at a time, so that both sides stay in the cache. */
static bool is_transpose(const char *copy, const char *table, const gir_type *type) {
  enum { BAND = 32 };
  size_t rows = (size_t)type->dims[0], columns = (size_t)type->dims[1];
  size_t width = (size_t)gir_dtype_size(type->dtype);
  for (size_t band = 0; band < rows; band += BAND) {
    for (size_t column = 0; column < columns; column++) {
      for (size_t row = band; row < band + BAND && row < rows; row++) {
        const char *a = table + (row * columns + column) * width;
        const char *b = copy + (column * rows + row) * width;
        if (width == sizeof(float) ? memcmp(a, b, sizeof(float)) != 0 : memcmp(a, b, width) != 0)
          return false;
      }
    }
  }
  return true;
}

gir_value gir_onnx_restore_tie(gir_onnx_importer *im, gir_value weight) {
  if (!im->is_from_pytorch || !is_weight_matrix(im, weight))
    return weight;
  gir_text name = gir_text_of(gir_value_name(im->draft.graph, weight));
  if (!gir_text_starts_with(name, "val_") && !gir_text_starts_with(name, "onnx::"))
    return weight;
  const gir_type *type = gir_builder_type_of(&im->draft, weight);
  for (size_t i = 0; i < im->table_count; i++) {
    const gir_type *table = gir_builder_type_of(&im->draft, im->tables[i]);
    if (table->dtype != type->dtype || table->dims[0] != type->dims[1] ||
        table->dims[1] != type->dims[0])
      continue;
    const void *copy = gir_onnx_bytes_of(im, weight),
               *original = gir_onnx_bytes_of(im, im->tables[i]);
    if (copy && original && is_transpose(copy, original, table))
      return gir_swap_axes(&im->draft, im->tables[i], 0, 1);
  }
  return weight;
}
