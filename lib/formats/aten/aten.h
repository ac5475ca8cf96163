/* PyTorch's ATen operators as gir ops. A call is taken as a pure function: whoever reads the
 * program resolves views, and routes the results of in-place ops. */
#ifndef GIR_FORMATS_ATEN_ATEN_H
#define GIR_FORMATS_ATEN_ATEN_H

#include "ir/builder.h"

typedef enum gir_aten_kind {
  GIR_ATEN_NONE,
  GIR_ATEN_BOOL,
  GIR_ATEN_INTEGER,
  GIR_ATEN_REAL,
  GIR_ATEN_STRING,
  GIR_ATEN_TENSOR,
  GIR_ATEN_LIST
} gir_aten_kind;

typedef struct gir_aten_argument {
  const char *name; /* As in the schema; "" in a list. */
  gir_aten_kind kind;
  uint32_t count; /* Of a list. */
  union {
    int64_t integer; /* BOOL too. */
    double real;
    const char *string;
    gir_value value;
    const struct gir_aten_argument *items;
  };
} gir_aten_argument;

typedef struct gir_aten_call {
  const char *name;                   /* "aten::add_" */
  const char *overload;               /* "Tensor" */
  const gir_aten_argument *arguments; /* All of the schema's, in its order. */
  size_t argument_count;
  gir_types results; /* Of the tensors that it returns or overwrites, without undefined ones. */
} gir_aten_call;

/* False for an argument that is only overwritten, or gives only its type. It may then be NONE. */
bool gir_aten_reads(const char *op, size_t position, const char *argument);

bool gir_aten_has_rule(const char *op);
/* Sets a value for each result. A side result that gir has no use for, such as a workspace, may be
 * GIR_NO_VALUE. False, and no error, if there is no rule for the op or for these arguments. */
bool gir_aten_lower(gir_value *results, gir_builder *b, const gir_aten_call *call);
void gir_aten_emit_opaque(gir_value *results, gir_builder *b, const gir_aten_call *call);

/* By Python's name: "float32". */
bool gir_aten_dtype(gir_dtype *out, const char *name);

#endif
