/* slice_scatter and its kin: views laid side by side in one launch. A block serves one input. */

/* A position in some memory. */
template <class T> struct Cursor {
  T *data;
  Axes axes;
  i64 position;
};

template <class T, class Function>
DEVICE void move_one_by_one(Cursor<T> to, Cursor<const T> from, i64 count, Function function) {
  while (count > 0) {
    Run target = locate(to.axes, to.position), source = locate(from.axes, from.position);
    i64 length = lesser(count, lesser(target.length, source.length));
#pragma unroll 1
    for (i64 i = 0; i < length; i++)
      to.data[target.offset + i * target.step] =
          function(from.data[source.offset + i * source.step]);
    to.position += length, from.position += length, count -= length;
  }
}

/* Loads a whole vector and gives the place for it, if both sides allow. Otherwise it moves the
 * elements itself and gives null. */
template <class T, class V, class Function>
DEVICE V *start_move(V &loaded, Cursor<T> to, Cursor<const T> from, i64 count, Function function) {
  Run target = locate(to.axes, to.position), source = locate(from.axes, from.position);
  if (count < per_vector<T> || !holds_vector(to.data, target) || !holds_vector(from.data, source)) {
    move_one_by_one(to, from, lesser(count, per_vector<T>), function);
    return nullptr;
  }
  loaded = *(const V *)(from.data + source.offset);
  return (V *)(to.data + target.offset);
}

DEVICE const gir_cuda_part &part_of_block(const gir_cuda_scatter_params &p) {
  auto part = [&](int i) { return (const gir_cuda_part *)&p.parts[i * p.result.part_words]; };
  int low = 0;
  for (int high = int(p.result.part_count); high - low > 1;) {
    int middle = (low + high) / 2;
    if (part(middle)->first_block <= blockIdx.x)
      low = middle;
    else
      high = middle;
  }
  return *part(low);
}

template <class T, class Function>
DEVICE void scatter(const gir_cuda_scatter_params &p, Function function) {
  constexpr int W = per_vector<T>, CHUNKS = GIR_CUDA_SCATTER_CHUNKS;
  const gir_cuda_part &part = part_of_block(p);
  Axes to = {p.result.axes, int(p.result.rank)};
  Axes from = {(const gir_cuda_axis *)(&part + 1), int(part.rank)};
  i64 chunks_per_row = (part.width + W - 1) / W;
  i64 first = (blockIdx.x - part.first_block) * (CHUNKS * GIR_CUDA_THREADS) + threadIdx.x;

  Vector<T, W> loaded[CHUNKS], *targets[CHUNKS] = {};
#pragma unroll
  for (int c = 0; c < CHUNKS; c++) {
    i64 chunk = first + c * GIR_CUDA_THREADS, row = chunk / chunks_per_row;
    i64 column = (chunk - row * chunks_per_row) * W;
    if (row < p.result.rows)
      targets[c] = start_move<T>(
          loaded[c], {(T *)p.result.data, to, row * p.result.row_length + part.column + column},
          {(const T *)part.data, from, row * part.width + column}, part.width - column, function);
  }
#pragma unroll
  for (int c = 0; c < CHUNKS; c++) {
    if (!targets[c])
      continue;
#pragma unroll
    for (int i = 0; i < W; i++)
      loaded[c].items[i] = function(loaded[c].items[i]);
    *targets[c] = loaded[c];
  }
}

struct Unchanged {
  template <class T> __device__ __forceinline__ T operator()(T x) const { return x; }
};
