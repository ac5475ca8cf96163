/* What a caller says of a graph's dims: values by name, and the shapes of inputs. */
#include "ir/bind.h"

gir_bindings *gir_bindings_new(void) { return calloc(1, sizeof(gir_bindings)); }

void gir_bindings_free(gir_bindings *bindings) {
  if (!bindings)
    return;
  gir_arena_free(&bindings->arena);
  GIR_VEC_FREE(&bindings->list);
  GIR_VEC_FREE(&bindings->shapes);
  free(bindings);
}

gir_status gir_bindings_copy(gir_bindings **out, const gir_bindings *bindings, gir_diags *diags) {
  *out = gir_bindings_new();
  gir_status status = *out ? GIR_OK : gir_out_of_memory(diags);
  if (*out && bindings)
    (*out)->media = bindings->media;
  for (size_t i = 0; bindings && status == GIR_OK && i < bindings->list.count; i++)
    status = gir_bindings_set(*out, bindings->list.items[i].symbol, bindings->list.items[i].value,
                              diags);
  for (size_t i = 0; bindings && status == GIR_OK && i < bindings->shapes.count; i++) {
    const gir_shape_binding *given = &bindings->shapes.items[i];
    status =
        gir_bindings_set_shape(*out, given->input, given->shape.dims, given->shape.rank, diags);
  }
  return status;
}

bool gir_bindings_are_empty(const gir_bindings *bindings) {
  return !bindings || (bindings->list.count == 0 && bindings->shapes.count == 0 &&
                       memcmp(&bindings->media, &(gir_media){0}, sizeof(gir_media)) == 0);
}

const gir_named_binding *gir_bindings_find(const gir_bindings *bindings, const char *symbol) {
  for (size_t i = 0; bindings && i < bindings->list.count; i++)
    if (strcmp(bindings->list.items[i].symbol, symbol) == 0)
      return &bindings->list.items[i];
  return NULL;
}

const gir_shape *gir_bindings_find_shape(const gir_bindings *bindings, gir_text input) {
  for (size_t i = 0; bindings && i < bindings->shapes.count; i++)
    if (gir_text_is(input, bindings->shapes.items[i].input))
      return &bindings->shapes.items[i].shape;
  return NULL;
}

gir_status gir_bindings_set(gir_bindings *bindings, const char *symbol, int64_t value,
                            gir_diags *diags) {
  if (value < 0)
    return gir_usage_error(diags, "the dim %s cannot be negative", symbol);
  const gir_named_binding *found = gir_bindings_find(bindings, symbol);
  if (found) {
    bindings->list.items[found - bindings->list.items].value = value;
    return GIR_OK;
  }
  gir_named_binding binding = {gir_arena_string(&bindings->arena, gir_text_of(symbol)), value};
  return binding.symbol && GIR_VEC_PUSH(&bindings->list, binding) ? GIR_OK
                                                                  : gir_out_of_memory(diags);
}

gir_status gir_bindings_set_shape(gir_bindings *bindings, const char *input, const int64_t *shape,
                                  size_t rank, gir_diags *diags) {
  if (rank > GIR_MAX_RANK)
    return gir_usage_error(diags, "the shape of '%s' has %zu axes, and the limit is %d", input,
                           rank, GIR_MAX_RANK);
  gir_shape_binding binding = {gir_arena_string(&bindings->arena, gir_text_of(input)), {rank}};
  for (size_t axis = 0; axis < rank; axis++) {
    if (shape[axis] < 0)
      return gir_usage_error(diags, "the shape of '%s' cannot have a negative dim", input);
    binding.shape.dims[axis] = shape[axis];
  }
  size_t index = 0;
  while (index < bindings->shapes.count && strcmp(bindings->shapes.items[index].input, input) != 0)
    index++;
  if (!binding.input || !GIR_VEC_EXTEND(&bindings->shapes, index + 1))
    return gir_out_of_memory(diags);
  bindings->shapes.items[index] = binding;
  return GIR_OK;
}

gir_status gir_bindings_set_images(gir_bindings *bindings, int64_t count, gir_diags *diags) {
  enum { MOST_IMAGES = 1 << 16 };
  if (count < 0 || count > MOST_IMAGES)
    return gir_usage_error(diags, "a sample may have from 0 to %d images", MOST_IMAGES);
  bindings->media.images = count;
  return GIR_OK;
}

gir_status gir_bindings_set_audio(gir_bindings *bindings, int64_t seconds, gir_diags *diags) {
  enum { LONGEST_CLIP = 3600 };
  if (seconds < 0 || seconds > LONGEST_CLIP)
    return gir_usage_error(diags, "a clip may last from 0 to %d seconds", LONGEST_CLIP);
  bindings->media.audio_seconds = seconds;
  return GIR_OK;
}

gir_status gir_bindings_set_image_size(gir_bindings *bindings, int64_t height, int64_t width,
                                       gir_diags *diags) {
  enum { LONGEST_SIDE = 1 << 14 };
  if (gir_min_i64(height, width) < 1 || gir_max_i64(height, width) > LONGEST_SIDE)
    return gir_usage_error(diags, "an image's sides must be from 1 to %d pixels", LONGEST_SIDE);
  bindings->media.height = height;
  bindings->media.width = width;
  return GIR_OK;
}
