#include "ir/attr.h"

#include <math.h>

gir_dims gir_attr_dim_list(const gir_attr *attr) {
  return attr->kind == GIR_ATTR_DIM    ? (gir_dims){&attr->dim, 1}
         : attr->kind == GIR_ATTR_DIMS ? (gir_dims){attr->dims, attr->count}
                                       : (gir_dims){0};
}

const gir_attr *gir_attrs_find(gir_attrs attrs, const char *name) {
  for (size_t i = 0; i < attrs.count; i++) {
    const gir_attr *attr = &attrs.items[i];
    if (attr->kind != GIR_ATTR_ABSENT && attr->name[0] == name[0] && strcmp(attr->name, name) == 0)
      return attr;
  }
  return NULL;
}

gir_text gir_attr_default_word(const gir_attr_spec *spec) {
  return spec->words ? (gir_text){spec->words, strcspn(spec->words, "|")} : gir_text_of("");
}

bool gir_attr_is_default(const gir_attr *attr, const gir_attr_spec *spec) {
  if (spec->use == GIR_REQUIRED || spec->use == GIR_OPTIONAL)
    return attr->kind == GIR_ATTR_ABSENT;
  switch (attr->kind) {
  case GIR_ATTR_BOOL:
  case GIR_ATTR_DIM:
    return attr->dim == (int64_t)spec->initial;
  case GIR_ATTR_FLOAT:
    return attr->real == spec->initial && !signbit(attr->real) == !signbit(spec->initial);
  case GIR_ATTR_WORD:
  case GIR_ATTR_STRING:
    return gir_text_is(gir_attr_default_word(spec), attr->string);
  default:
    return attr->count == 0;
  }
}
