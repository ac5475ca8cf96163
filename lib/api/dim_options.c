/* The options that give a graph its sizes, as people type them. */
#include "cost/scenario/values.h"
#include "support/option_table.h"

#include <ctype.h>
#include <errno.h>

enum { MOST_AXES = 32 };

static gir_status bind_dim(gir_bindings *dims, char *binding, gir_diags *diags) {
  char *equals = strrchr(binding, '=');
  if (!equals || equals == binding)
    return gir_usage_error(diags, "--dim takes NAME=VALUE, such as batch=8, not '%s'", binding);
  int64_t value;
  if (!gir_parse_count(&value, equals + 1, strlen(equals + 1)))
    return gir_usage_error(
        diags, "--dim needs a whole number below 2^63, such as 4096 or 4k, not '%s'", equals + 1);
  while (equals[-1] == ' ' && equals > binding + 1)
    equals--;
  *equals = '\0';
  return gir_bindings_set(dims, binding, value, diags);
}

/* The comma after the first whole "NAME=123", or NULL. A name may have commas of its own. */
static char *end_of_binding(char *list) {
  for (char *equals = strchr(list, '='); equals; equals = strchr(equals + 1, '=')) {
    char *end = equals + 1 + strcspn(equals + 1, ",");
    int64_t value;
    if (*end && gir_parse_count(&value, equals + 1, (size_t)(end - equals - 1)) && strchr(end, '='))
      return end;
  }
  return NULL;
}

static gir_status bind_dims(void *dims, const gir_option_value *value) {
  char *list = strdup(value->text);
  gir_status status = list ? GIR_OK : gir_out_of_memory(value->diags);
  for (char *binding = list; binding && status == GIR_OK;) {
    char *comma = end_of_binding(binding);
    if (comma)
      *comma = '\0';
    status = bind_dim(dims, binding, value->diags);
    binding = comma ? comma + 1 + strspn(comma + 1, " ") : NULL;
  }
  free(list);
  return status;
}

/* 8x128, or as Python prints it: 8,128 or [8, 128]. */
static bool parse_shape(int64_t shape[MOST_AXES], size_t *rank, const char *text) {
  text += strspn(text, "[(");
  for (*rank = 0; *rank < MOST_AXES && isdigit((unsigned char)*text);) {
    char *end;
    errno = 0;
    shape[(*rank)++] = strtoll(text, &end, 10);
    text = end + (*end == 'x' && isdigit((unsigned char)end[1]) ? 1 : strspn(end, ", "));
    if (errno)
      return false;
  }
  return *rank > 0 && !text[strspn(text, "])")];
}

static gir_status refuse(const gir_option_value *value, const char *expected) {
  return gir_usage_error(value->diags, "--%s takes %s, not '%s'", value->name, expected,
                         value->text);
}

static gir_status bind_shape(void *dims, const gir_option_value *value) {
  const char *equals = strrchr(value->text, '=');
  int64_t shape[MOST_AXES];
  size_t rank;
  if (!equals || equals == value->text || !parse_shape(shape, &rank, equals + 1))
    return refuse(value, "INPUT=SHAPE, such as input_ids=8x128");
  char *input = strndup(value->text, (size_t)(equals - value->text));
  gir_status status = input ? gir_bindings_set_shape(dims, input, shape, rank, value->diags)
                            : gir_out_of_memory(value->diags);
  free(input);
  return status;
}

static gir_status set_images(void *dims, const gir_option_value *value) {
  int64_t count;
  if (!gir_parse_count(&count, value->text, strlen(value->text)))
    return refuse(value, "the number in each sample");
  return gir_bindings_set_images(dims, count, value->diags);
}

static gir_status set_image_size(void *dims, const gir_option_value *value) {
  int64_t sides[MOST_AXES];
  size_t count;
  if (!parse_shape(sides, &count, value->text) || count > 2)
    return refuse(value, "pixels, as 448 or 768x1024");
  return gir_bindings_set_image_size(dims, sides[0], sides[count - 1], value->diags);
}

static gir_status set_audio(void *dims, const gir_option_value *value) {
  int64_t seconds;
  if (!gir_parse_count(&seconds, value->text, strlen(value->text)))
    return refuse(value, "whole seconds");
  return gir_bindings_set_audio(dims, seconds, value->diags);
}

// clang-format off
static const gir_option_row rows[] = {
    {{"dim", GIR_OPTION_PAIRS, "NAME=VALUE", "Give symbolic dims their values: batch=8,seq=4096."}, bind_dims},
    {{"shape", GIR_OPTION_PAIRS, "INPUT=SHAPE", "Bind the dims of an input: input_ids=8x128."}, bind_shape},
    {{"images", GIR_OPTION_INTEGER, "N", "Give each sample of a config's model N images; seq counts their tokens."}, set_images},
    {{"image-size", GIR_OPTION_TEXT, "HxW", "Set the images' size in pixels (the model's own, or 896)."}, set_image_size},
    {{"audio", GIR_OPTION_INTEGER, "SECONDS", "Give each sample an audio clip too; seq counts its tokens."}, set_audio},
    {{0}},
};
// clang-format on

bool gir_bindings_option_at(gir_option *out, size_t index) {
  return gir_option_row_at(out, rows, index);
}

gir_status gir_bindings_set_option(gir_bindings *bindings, const char *name, const char *value,
                                   gir_diags *diags) {
  return gir_option_row_set(bindings, rows, name, value, diags);
}
