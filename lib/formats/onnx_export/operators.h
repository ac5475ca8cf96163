/* The ONNX operators that are written, with the opsets and dtypes for which each is valid. */
#ifndef GIR_FORMATS_ONNX_EXPORT_OPERATORS_H
#define GIR_FORMATS_ONNX_EXPORT_OPERATORS_H

#include "ir/dtype.h"

enum gir_operator_trait {
  GIR_GIVES_BOOL = 1 << 0,
  GIR_GIVES_I64 = 1 << 1,
  GIR_TYPED_BY_SECOND_INPUT = 1 << 2,
  /* Short of overflow, finite inputs give a finite result. */
  GIR_KEEPS_FINITE = 1 << 3,
  GIR_TAKES_F16_WITH_BF16 = 1 << 4
};

/* Each opset is the first that takes the dtype, and 0 means none does. */
typedef struct gir_operator {
  const char *name;
  uint8_t opset, bf16_opset, bool_opset, wide_opset; /* Wide: i32, i64, and u64 if listed. */
  uint8_t other_opset;
  uint16_t others; /* The other integer dtypes that it takes, as a mask. */
  unsigned traits;
} gir_operator;

/* The operator must be listed. */
const gir_operator *gir_operator_named(const char *name);
int64_t gir_operator_first_opset(const gir_operator *row, gir_dtype dtype);
/* The dtype to compute in: `dtype` if the operator takes it at that opset, else a wider one that
 * holds its every value. Failing both, the one that the earliest later opset takes. */
gir_dtype gir_operator_carrier(const gir_operator *row, gir_dtype dtype, int64_t opset);

#endif
