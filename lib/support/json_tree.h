/* A whole JSON document as a tree, for formats whose parts refer to each other. */
#ifndef GIR_SUPPORT_JSON_TREE_H
#define GIR_SUPPORT_JSON_TREE_H

#include "support/arena.h"
#include "support/diag.h"
#include "support/json_reader.h"

#include <gir/json.h>

enum { GIR_MAX_JSON_VALUES = 1 << 23 };

struct gir_json {
  gir_json_token kind; /* The token that the value begins with. */
  uint32_t count;      /* Of an array's or an object's items; 0 for any other value. */
  const char *key;     /* "" outside an object. */
  union {
    const char *text; /* A string, or a number as written. */
    const struct gir_json *items;
  };
};

#define GIR_FOR_EACH_JSON(item, parent)                                                            \
  for (const gir_json *item = gir_json_item(parent, 0), *item##_end = item + (parent)->count;      \
       item != item##_end; item++)

/* The arena owns the tree. Messages call the document `what`. Python's NaN and Infinity pass as
 * numbers. */
gir_status gir_json_parse(const gir_json **out, gir_arena *arena, gir_text text, const char *what,
                          gir_diags *diags, gir_location where);

static inline bool gir_json_is_null(const gir_json *value) { return value->kind == GIR_JSON_NULL; }

#endif
