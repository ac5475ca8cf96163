/* Walking a result, as a tree with the keys of the tools' --json. gir_result_json gives the root.
 *
 * A value that is absent is a null, and never NULL, so calls can be chained without checks. */
#ifndef GIR_JSON_H
#define GIR_JSON_H

#include <gir/core.h>

GIR_BEGIN_DECLS

typedef struct gir_json gir_json;

typedef enum gir_json_type {
  GIR_JSON_TYPE_NULL,
  GIR_JSON_TYPE_BOOL,
  GIR_JSON_TYPE_NUMBER,
  GIR_JSON_TYPE_STRING,
  GIR_JSON_TYPE_ARRAY,
  GIR_JSON_TYPE_OBJECT
} gir_json_type;

gir_json_type gir_json_type_of(const gir_json *value);

/* These walk the items of an array, or the members of an object. Any other value has none. */
size_t gir_json_count(const gir_json *parent);
const gir_json *gir_json_item(const gir_json *parent, size_t index);
/* Returns the key of an object's member, or "" for any other value. */
const char *gir_json_key(const gir_json *value);
const gir_json *gir_json_member(const gir_json *object, const char *key);
/* Follows keys and indices that have dots between them, as in "ops.0.total.time_us". */
const gir_json *gir_json_find(const gir_json *root, const char *path);

/* For a value of another type, these three return false, NaN and "". */
bool gir_json_is_true(const gir_json *value);
double gir_json_number(const gir_json *value);
const char *gir_json_text(const gir_json *value);
/* Returns false, and leaves *out alone, unless the value is a whole number that fits. */
bool gir_json_as_integer(int64_t *out, const gir_json *value);

GIR_END_DECLS

#endif
