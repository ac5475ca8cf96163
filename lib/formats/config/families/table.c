#include "formats/config/families/rows.h"

#include <ctype.h>

static const gir_family *const tables[] = {
    gir_dense_families,   gir_expert_families,  gir_latent_families,  gir_linear_families,
    gir_hybrid_families,  gir_indexed_families, gir_gemma_families,   gir_encoder_families,
    gir_wrapper_families, gir_image_families,   gir_seq2seq_families,
};

const gir_family *gir_find_family(const char *type) {
  for (size_t i = 0; i < GIR_COUNT_OF(tables); i++)
    for (const gir_family *family = tables[i]; family->type; family++)
      if (strcmp(family->type, type) == 0)
        return family;
  return NULL;
}

/* Whether they differ only in case and punctuation. */
static bool is_spelled(const char *type, gir_text name) {
  for (size_t i = 0; i < name.size; i++) {
    while (*type && !isalnum((unsigned char)*type))
      type++;
    if (isalnum((unsigned char)name.data[i]) && tolower((unsigned char)name.data[i]) != *type++)
      return false;
  }
  return !*type || strcmp(type, "_text") == 0;
}

const gir_family *gir_family_of_class(gir_text name) {
  for (size_t i = 0; i < GIR_COUNT_OF(tables); i++)
    for (const gir_family *family = tables[i]; family->type; family++)
      if (is_spelled(family->type, name))
        return family;
  return NULL;
}

void gir_list_families(gir_buffer *out) {
  for (size_t i = 0; i < GIR_COUNT_OF(tables); i++)
    for (const gir_family *family = tables[i]; family->type; family++)
      gir_buffer_format(out, "%s%s", out->size ? ", " : "", family->type);
}
