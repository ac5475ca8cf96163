#include "ir/dtype.h"

#include <math.h>

static const struct {
  const char *name;
  int64_t size;
  bool is_signed;
} dtypes[GIR_DTYPE_COUNT] = {
    [GIR_BOOL] = {"bool", 1, false}, [GIR_I8] = {"i8", 1, true},     [GIR_U8] = {"u8", 1, false},
    [GIR_I16] = {"i16", 2, true},    [GIR_U16] = {"u16", 2, false},  [GIR_I32] = {"i32", 4, true},
    [GIR_U32] = {"u32", 4, false},   [GIR_I64] = {"i64", 8, true},   [GIR_U64] = {"u64", 8, false},
    [GIR_F16] = {"f16", 2, true},    [GIR_BF16] = {"bf16", 2, true}, [GIR_F32] = {"f32", 4, true},
    [GIR_F64] = {"f64", 8, true},
};

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "weights are used as files store them");

/* One element of any dtype; a narrow one fills the low bytes. */
typedef union element {
  uint64_t bits;
  uint16_t half;
  float f32;
  double f64;
} element;

const char *gir_dtype_name(gir_dtype dtype) { return dtypes[dtype].name; }
int64_t gir_dtype_size(gir_dtype dtype) { return dtypes[dtype].size; }
bool gir_dtype_is_float(gir_dtype dtype) { return dtype >= GIR_F16; }
bool gir_dtype_is_integer(gir_dtype dtype) { return dtype != GIR_BOOL && dtype < GIR_F16; }
bool gir_dtype_is_signed(gir_dtype dtype) { return dtypes[dtype].is_signed; }

bool gir_dtype_parse(gir_dtype *out, gir_text name) {
  for (int dtype = GIR_DTYPE_COUNT - 1; dtype >= 0; dtype--) {
    if (gir_text_is(name, dtypes[dtype].name)) {
      *out = (gir_dtype)dtype;
      return true;
    }
  }
  return false;
}

gir_precision gir_dtype_precision(gir_dtype dtype) {
  return dtype == GIR_F32    ? GIR_PRECISION_F32
         : dtype == GIR_F16  ? GIR_PRECISION_F16
         : dtype == GIR_BF16 ? GIR_PRECISION_BF16
                             : GIR_PRECISION_F64;
}

bool gir_dtype_holds(gir_dtype dtype, int64_t value) {
  int64_t bits = dtype == GIR_BOOL ? 1 : 8 * dtypes[dtype].size;
  if (bits == 64)
    return true;
  int64_t lowest = dtypes[dtype].is_signed ? -(INT64_C(1) << (bits - 1)) : 0;
  return value >= lowest && value < lowest + (INT64_C(1) << bits);
}

static element load(gir_dtype dtype, const void *elements, size_t index) {
  size_t size = (size_t)dtypes[dtype].size;
  element loaded = {0};
  memcpy(&loaded, (const char *)elements + index * size, size);
  return loaded;
}

static void store(gir_dtype dtype, void *elements, size_t index, element value) {
  size_t size = (size_t)dtypes[dtype].size;
  memcpy((char *)elements + index * size, &value, size);
}

static int64_t truncate_float(double value) {
  if (isnan(value))
    return 0;
  return value >= 0x1p63 ? INT64_MAX : value < -0x1p63 ? INT64_MIN : (int64_t)value;
}

double gir_load_float(gir_dtype dtype, const void *elements, size_t index) {
  element loaded = load(dtype, elements, index);
  switch (dtype) {
  case GIR_F16:
    return gir_f16_to_float(loaded.half);
  case GIR_BF16:
    return gir_bf16_to_float(loaded.half);
  case GIR_F32:
    return loaded.f32;
  case GIR_F64:
    return loaded.f64;
  case GIR_U64:
    return (double)loaded.bits;
  default:
    return (double)gir_load_integer(dtype, elements, index);
  }
}

int64_t gir_load_integer(gir_dtype dtype, const void *elements, size_t index) {
  if (gir_dtype_is_float(dtype))
    return truncate_float(gir_load_float(dtype, elements, index));
  uint64_t bits = load(dtype, elements, index).bits;
  if (dtype == GIR_BOOL)
    return bits != 0;
  uint64_t sign = dtypes[dtype].is_signed ? UINT64_C(1) << (8 * dtypes[dtype].size - 1) : 0;
  return (int64_t)((bits ^ sign) - sign);
}

void gir_store_float(gir_dtype dtype, void *elements, size_t index, double value) {
  element stored = {0};
  if (dtype == GIR_F16)
    stored.half = gir_f16_from_double(value);
  else if (dtype == GIR_BF16)
    stored.half = gir_bf16_from_double(value);
  else if (dtype == GIR_F32)
    stored.f32 = (float)value;
  else if (dtype == GIR_F64)
    stored.f64 = value;
  else if (dtype == GIR_BOOL)
    stored.bits = value != 0;
  else if (dtype == GIR_U64 && value >= 0x1p63)
    stored.bits = value >= 0x1p64 ? UINT64_MAX : (uint64_t)value;
  else
    stored.bits = (uint64_t)truncate_float(value);
  store(dtype, elements, index, stored);
}

void gir_store_integer(gir_dtype dtype, void *elements, size_t index, int64_t value) {
  if (gir_dtype_is_float(dtype) || dtype == GIR_BOOL)
    gir_store_float(dtype, elements, index, (double)value);
  else
    store(dtype, elements, index, (element){(uint64_t)value});
}
