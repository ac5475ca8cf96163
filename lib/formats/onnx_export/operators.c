#include "formats/onnx_export/operators.h"

#include <stdlib.h>

enum {
  I8 = 1 << GIR_I8,
  U8 = 1 << GIR_U8,
  I16 = 1 << GIR_I16,
  U16 = 1 << GIR_U16,
  I32 = 1 << GIR_I32,
  U32 = 1 << GIR_U32,
  I64 = 1 << GIR_I64,
  U64 = 1 << GIR_U64,
  F32 = 1 << GIR_F32,
  ALL = I8 | U8 | I16 | U16 | U32 | U64
};

#define MOVES(opset) opset, 13, opset, opset, opset, ALL, GIR_KEEPS_FINITE

/* Sorted by name. A narrow integer that the standard allows but onnxruntime has no kernel for is
 * left out, so that it is widened. */
static const gir_operator operators[] = {
    {"Abs", 7, 13, 0, 7, 7, ALL},
    {"Acos", 7, 22},
    {"Acosh", 9, 22},
    {"Add", 7, 13, 0, 7, 14, ALL},
    {"And", 7, 0, 7},
    {"ArgMax", 7, 13, 0, 7, 7, U64, GIR_GIVES_I64},
    {"ArgMin", 7, 13, 0, 7, 7, U64, GIR_GIVES_I64},
    {"Asin", 7, 22},
    {"Asinh", 9, 22},
    {"Atan", 7, 22},
    {"Atanh", 9, 22},
    {"Attention", 23, 23},
    {"AveragePool", 7, 22},
    {"BatchNormalization", 7, 14},
    {"BitShift", 11, 0, 0, 11, 11, U8 | U16 | U32 | U64},
    {"BitwiseAnd", 18, 0, 0, 18, 18, ALL},
    {"BitwiseNot", 18, 0, 0, 18, 18, ALL},
    {"BitwiseOr", 18, 0, 0, 18, 18, ALL},
    {"BitwiseXor", 18, 0, 0, 18, 18, ALL},
    {"Ceil", 7, 13},
    {"Clip", 7, 13, 0, 12, 12, I8 | U8 | U32 | U64},
    {"Concat", MOVES(7)},
    {"Conv", 7, 22},
    {"ConvTranspose", 7, 22},
    {"Cos", 7, 22},
    {"Cosh", 9, 22},
    {"CumSum", 11, 14, 0, 11, 11, U64, GIR_TAKES_F16_WITH_BF16},
    {"Div", 7, 13, 0, 7, 14, ALL},
    {"Dropout", 12, 13},
    {"Elu", 7, 22},
    {"Equal", 7, 13, 7, 7, 13, ALL, GIR_GIVES_BOOL},
    {"Erf", 9, 13},
    {"Exp", 7, 13},
    {"Expand", MOVES(8)},
    {"Flatten", 7, 13, 9, 9, 9, ALL, GIR_KEEPS_FINITE},
    {"Floor", 7, 13},
    {"Gather", MOVES(7)},
    {"GatherElements", MOVES(11)},
    {"GatherND", MOVES(11)},
    {"Gelu", 20, 20},
    {"Gemm", 7, 13},
    {"GlobalAveragePool", 7, 22},
    {"Greater", 7, 13, 0, 9, 13, ALL, GIR_GIVES_BOOL},
    {"GreaterOrEqual", 12, 16, 0, 12, 16, ALL, GIR_GIVES_BOOL},
    {"GroupNormalization", 21, 21},
    {"HardSigmoid", 7, 22},
    {"HardSwish", 14, 22},
    {"InstanceNormalization", 7, 22},
    {"IsInf", 10, 20, .traits = GIR_GIVES_BOOL | GIR_TAKES_F16_WITH_BF16},
    {"IsNaN", 9, 13, .traits = GIR_GIVES_BOOL},
    {"LayerNormalization", 17, 17},
    {"LeakyRelu", 7, 16},
    {"Less", 7, 13, 0, 9, 13, ALL, GIR_GIVES_BOOL},
    {"LessOrEqual", 12, 16, 0, 12, 16, ALL, GIR_GIVES_BOOL},
    {"Log", 7, 13},
    {"LogSoftmax", 7, 13},
    {"MatMul", 7, 13, 0, 9, 9, U32 | U64},
    {"Max", 8, 13, 0, 12, 12, U32 | U64},
    {"MaxPool", 7, 22, 0, 0, 12, I8 | U8},
    {"Min", 8, 13, 0, 12, 12, U32 | U64},
    {"Mod", 10, 13, 0, 10, 10, ALL},
    {"Mul", 7, 13, 0, 7, 14, ALL, GIR_KEEPS_FINITE},
    {"Neg", 7, 13, 0, 7, 7, I8},
    {"Not", 7, 0, 7},
    {"Or", 7, 0, 7},
    {"PRelu", 7, 16},
    {"Pad", 7, 13, 13, 11, 11, I8 | U8 | U32 | U64},
    {"Pow", 7, 13, 0, 12},
    {"RMSNormalization", 23, 23},
    {"Range", 11, 0, 0, 11},
    {"Reciprocal", 7, 13},
    {"ReduceLogSumExp", 7, 13},
    {"ReduceMax", 7, 13, 20, 7, 12, I8 | U8 | U64},
    {"ReduceMean", 7, 13, 0, 7, 7, U64},
    {"ReduceMin", 7, 13, 20, 7, 12, I8 | U8 | U64},
    {"ReduceProd", 7, 13, 0, 7, 7, U64},
    {"ReduceSum", 7, 13, 0, 7, 7, U64},
    {"Relu", 7, 13},
    {"Reshape", MOVES(7)},
    {"Resize", 10, 13, 0, 10, 10, I8 | U8 | U64},
    {"Round", 11, 22},
    {"ScatterElements", 11, 13, 11, 11, 11, ALL},
    {"ScatterND", 11, 13, 11, 11, 11, ALL},
    {"Shape", 7, 13, 7, 7, 7, ALL, GIR_GIVES_I64},
    {"Sigmoid", 7, 13},
    {"Sign", 9, 13, 0, 9, 9, ALL},
    {"Sin", 7, 22},
    {"Sinh", 9, 22},
    {"Slice", MOVES(7)},
    {"Softmax", 7, 13},
    {"Softplus", 7, 22},
    {"Split", MOVES(7)},
    {"Sqrt", 7, 13},
    {"Squeeze", MOVES(7)},
    {"Sub", 7, 13, 0, 7, 14, ALL, GIR_KEEPS_FINITE},
    {"Tan", 7, 22},
    {"Tanh", 7, 13},
    {"TopK", 7, 24, 0, 11, 11, U64},
    {"Transpose", MOVES(7)},
    {"Unsqueeze", MOVES(7)},
    {"Upsample", 7, 0, 0, 7, 7, U8 | U64},
    {"Where", 9, 16, 0, 9, 9, U8 | U64, GIR_TYPED_BY_SECOND_INPUT | GIR_KEEPS_FINITE},
    {"Xor", 7, 0, 7},
};

static int compare_name(const void *name, const void *row) {
  return strcmp(name, ((const gir_operator *)row)->name);
}

const gir_operator *gir_operator_named(const char *name) {
  const gir_operator *row =
      bsearch(name, operators, GIR_COUNT_OF(operators), sizeof *row, compare_name);
  assert(row);
  return row;
}

int64_t gir_operator_first_opset(const gir_operator *row, gir_dtype dtype) {
  if (dtype == GIR_BF16 || (dtype == GIR_F16 && row->traits & GIR_TAKES_F16_WITH_BF16))
    return row->bf16_opset;
  if (gir_dtype_is_float(dtype))
    return row->opset;
  if (dtype == GIR_BOOL)
    return row->bool_opset;
  if (dtype == GIR_I32 || dtype == GIR_I64 || (dtype == GIR_U64 && row->others & U64))
    return row->wide_opset;
  return row->others & (1U << dtype) ? row->other_opset : 0;
}

gir_dtype gir_operator_carrier(const gir_operator *row, gir_dtype dtype, int64_t opset) {
  static const uint16_t wider[GIR_DTYPE_COUNT] = {
      [GIR_BOOL] = U8 | I32, [GIR_I8] = I32,  [GIR_U8] = I32,  [GIR_I16] = I32,
      [GIR_U16] = I32,       [GIR_U32] = I64, [GIR_F16] = F32, [GIR_BF16] = F32};
  gir_dtype best = dtype;
  int64_t earliest = INT64_MAX;
  for (gir_dtype next = dtype; next < GIR_DTYPE_COUNT && earliest > opset; next++) {
    int64_t first = gir_operator_first_opset(row, next);
    if ((next == dtype || wider[dtype] & (1U << next)) && first && first < earliest) {
      best = next;
      earliest = first;
    }
  }
  return best;
}
