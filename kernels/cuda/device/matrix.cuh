/* Rows of a tensor whose dtype is known only at run time. Every thread takes the same branch on it,
 * so one kernel serves all dtypes. Values are computed in a lane, which is f32 or i64. */

template <class Visitor> DEVICE void with_float_type(int dtype, Visitor visit) {
  if (dtype == GIR_CUDA_F32)
    visit(f32());
  else if (dtype == GIR_CUDA_F16)
    visit(f16());
  else
    visit(bf16());
}

/* Visits an unsigned type of that size, for moving bits. */
template <class Visitor> DEVICE void with_bits_type(int bytes, Visitor visit) {
  if (bytes == 1)
    visit(u8());
  else if (bytes == 2)
    visit(u16());
  else if (bytes == 4)
    visit(u32());
  else
    visit(u64());
}

struct Row {
  const gir_cuda_matrix &matrix;
  char *start;

  __device__ __forceinline__ Row(const gir_cuda_matrix &m, i64 row) : matrix(m), start(m.data) {
    if (start)
      start += locate({m.axes, m.row_axes}, row).offset * m.element_bytes;
  }
  __device__ __forceinline__ explicit operator bool() const { return start; }
  __device__ __forceinline__ Axes columns() const {
    return {matrix.axes + matrix.row_axes, matrix.column_axes};
  }
  __device__ __forceinline__ bool is_float() const { return matrix.dtype >= GIR_CUDA_F16; }
  __device__ __forceinline__ char *address(i64 column) const {
    return start + locate(columns(), column).offset * matrix.element_bytes;
  }
};

DEVICE u64 load_bits(const char *address, int bytes) {
  u64 bits;
  with_bits_type(bytes, [&](auto type) { bits = *(const decltype(type) *)address; });
  return bits;
}

DEVICE void store_bits(Row row, i64 column, u64 bits) {
  char *address = row.address(column);
  with_bits_type(row.matrix.element_bytes,
                 [&](auto type) { *(decltype(type) *)address = decltype(type)(bits); });
}

DEVICE void copy_element(Row to, i64 to_column, Row from, i64 from_column) {
  store_bits(to, to_column, load_bits(from.address(from_column), from.matrix.element_bytes));
}

/* Floats are loaded as f32 and all else as i64. */
template <class Lane> DEVICE Lane load(Row row, i64 column) {
  const char *address = row.address(column);
  int dtype = row.matrix.dtype;
  if constexpr (is_real<Lane>) {
    f32 value;
    with_float_type(dtype,
                    [&](auto type) { value = convert<f32>(*(const decltype(type) *)address); });
    return value;
  } else {
    u64 bits = load_bits(address, row.matrix.element_bytes);
    return dtype == GIR_CUDA_BOOL  ? i64(bits != 0)
           : dtype == GIR_CUDA_I8  ? i64(i8(bits))
           : dtype == GIR_CUDA_I16 ? i64(i16(bits))
           : dtype == GIR_CUDA_I32 ? i64(i32(bits))
                                   : i64(bits);
  }
}

DEVICE void store(Row row, i64 column, f32 value) {
  char *address = row.address(column);
  with_float_type(row.matrix.dtype,
                  [&](auto type) { *(decltype(type) *)address = convert<decltype(type)>(value); });
}

DEVICE void store(Row row, i64 column, i64 value) {
  store_bits(row, column, row.matrix.dtype == GIR_CUDA_BOOL ? value != 0 : value);
}

/* An integer that orders the elements, with NaN as HIGHEST and the two zeros equal. */
DEVICE i64 load_key(Row row, i64 column) {
  if (!row.is_float())
    return load<i64>(row, column);
  f32 value = load<f32>(row, column);
  i64 size = __float_as_int(value) & 0x7fffffff;
  return value != value ? HIGHEST : value < 0 ? -size : size;
}

constexpr int CHUNK = GIR_CUDA_ROW_CHUNK;
typedef Vector<f32, CHUNK> Chunk;

/* Some floats of a row, with `count` between 1 and CHUNK. */
struct Span {
  i64 first;
  int count;
};

/* Few chunks cross from one axis to the next, so their code is kept out of line. */
static __device__ __noinline__ f32 load_apart(Row row, i64 column) {
  return load<f32>(row, column);
}
static __device__ __noinline__ void store_apart(Row row, i64 column, f32 value) {
  store(row, column, value);
}

/* Past the span's end, and for a row that is absent, the values are `otherwise`. */
DEVICE Chunk load_chunk(Row row, Span span, f32 otherwise = 0) {
  Chunk chunk;
#pragma unroll
  for (int i = 0; i < CHUNK; i++)
    chunk.items[i] = otherwise;
  if (!row)
    return chunk;
  Run run = locate(row.columns(), span.first);
  if (run.length < span.count) {
#pragma unroll
    for (int i = 0; i < CHUNK; i++)
      if (i < span.count)
        chunk.items[i] = load_apart(row, span.first + i);
    return chunk;
  }
  with_float_type(row.matrix.dtype, [&](auto type) {
    typedef Vector<decltype(type), CHUNK> Stored;
    auto first = (const decltype(type) *)row.start + run.offset;
    if (run.step == 1 && span.count == CHUNK && is_aligned_for<Stored>(first)) {
      Stored stored = *(const Stored *)first;
#pragma unroll
      for (int i = 0; i < CHUNK; i++)
        chunk.items[i] = convert<f32>(stored.items[i]);
    } else {
#pragma unroll
      for (int i = 0; i < CHUNK; i++)
        if (i < span.count)
          chunk.items[i] = convert<f32>(first[i * run.step]);
    }
  });
  return chunk;
}

DEVICE void store_chunk(Row row, Span span, const Chunk &chunk) {
  Run run = locate(row.columns(), span.first);
  if (run.length < span.count) {
#pragma unroll
    for (int i = 0; i < CHUNK; i++)
      if (i < span.count)
        store_apart(row, span.first + i, chunk.items[i]);
    return;
  }
  with_float_type(row.matrix.dtype, [&](auto type) {
    Vector<decltype(type), CHUNK> stored;
    auto first = (decltype(type) *)row.start + run.offset;
#pragma unroll
    for (int i = 0; i < CHUNK; i++)
      stored.items[i] = convert<decltype(type)>(chunk.items[i]);
    if (run.step == 1 && span.count == CHUNK && is_aligned_for<decltype(stored)>(first)) {
      *(decltype(stored) *)first = stored;
    } else {
#pragma unroll
      for (int i = 0; i < CHUNK; i++)
        if (i < span.count)
          first[i * run.step] = stored.items[i];
    }
  });
}

template <class Lane> DEVICE Lane fold(gir_cuda_fold how, Lane a, Lane b) {
  return how == GIR_CUDA_ADD   ? op_add(a, b)
         : how == GIR_CUDA_MUL ? op_mul(a, b)
         : how == GIR_CUDA_MIN ? op_min(a, b)
                               : op_max(a, b);
}
