/* Gathers and scatters by index, and the resampling that pad and resize do by tables. */

/* False if an index is out of range. */
DEVICE bool follow_indices(Row &data, const gir_cuda_pick_params &p, i64 row) {
  Row indices(p.indices, row);
  for (int i = 0; i < p.width; i++) {
    i64 index = load<i64>(indices, i), size = p.indexed[i].dim;
    if (!is_in_range(p.check, p.first_axis + i, index, size))
      return false;
    data.start += (index < 0 ? index + size : index) * p.indexed[i].step * p.data.element_bytes;
  }
  return true;
}

/* A thread takes a vector's worth of one row. */
template <class Visitor> DEVICE void pick(const gir_cuda_pick_params &p, Visitor visit) {
  i64 chunk = thread_number(), row = chunk / p.chunks_per_row;
  if (row >= p.rows)
    return;
  i64 width = GIR_CUDA_VECTOR_BYTES / p.data.element_bytes;
  i64 column = (chunk - row * p.chunks_per_row) * width;
  Row data(p.data, row);
  if (follow_indices(data, p, row) && column < p.length)
    visit(data, Row(p.packed, row), column, lesser(width, p.length - column));
}

DEVICE void move_columns(Row to, Row from, i64 column, i64 count) {
  with_bits_type(to.matrix.element_bytes, [&](auto type) {
    typedef decltype(type) T;
    Vector<T, per_vector<T>> loaded;
    if (auto *target =
            start_move<T>(loaded, {(T *)to.start, to.columns(), column},
                          {(const T *)from.start, from.columns(), column}, count, Unchanged()))
      *target = loaded;
  });
}

KERNEL(gir_gather, gir_cuda_pick_params) {
  pick(p, [](Row data, Row packed, i64 column, i64 n) { move_columns(packed, data, column, n); });
}

KERNEL(gir_overwrite, gir_cuda_pick_params) {
  pick(p, [](Row data, Row packed, i64 column, i64 n) { move_columns(data, packed, column, n); });
}

/* `next` gives the bits that are to replace those that it is given. */
template <class Bits, class Next> DEVICE void update_atomically(Bits *address, Next next) {
  for (Bits seen = *address, expected = ~seen; seen != expected;) {
    expected = seen;
    seen = atomicCAS(address, expected, next(expected));
  }
}

DEVICE void combine(gir_cuda_fold how, char *address, f32 update) {
  if (how == GIR_CUDA_ADD)
    atomicAdd((f32 *)address, update);
  else
    update_atomically((u32 *)address, [&](u32 old) {
      return u32(__float_as_int(fold(how, __int_as_float(i32(old)), update)));
    });
}

DEVICE void combine(gir_cuda_fold how, char *address, i64 update) {
  update_atomically((u64 *)address, [&](u64 old) { return u64(fold(how, i64(old), update)); });
}

/* The data is f32 or i64. */
KERNEL(gir_combine, gir_cuda_pick_params) {
  pick(p, [&](Row data, Row packed, i64 first, i64 count) {
    for (i64 column = first; column < first + count; column++) {
      if (data.is_float())
        combine(p.fold, data.address(column), load<f32>(packed, column));
      else
        combine(p.fold, data.address(column), load<i64>(packed, column));
    }
  });
}

KERNEL(gir_remap, gir_cuda_remap_params) {
  i64 element = thread_number(), rest = element, offset = 0;
  if (element >= p.elements)
    return;
  bool is_outside = false;
  for (i64 a = p.rank - 1; a >= 0; a--) {
    i64 outer = rest / p.axes[a].dim, source = p.sources[a][rest - outer * p.axes[a].dim];
    is_outside |= source < 0;
    offset += source * p.axes[a].step;
    rest = outer;
  }
  int bytes = p.result.element_bytes;
  store_bits(Row(p.result, 0), element,
             !is_outside     ? load_bits(p.x.data + offset * bytes, bytes)
             : p.filler.data ? load_bits(p.filler.data, bytes)
                             : u64(p.filler_bits));
}

/* Threads follow the order of the result's elements, of which `inner` share each column. */
KERNEL(gir_blend, gir_cuda_blend_params) {
  i64 element = thread_number();
  if (element >= p.elements)
    return;
  i64 line = element / p.inner, column = line % p.length;
  i64 row = line / p.length * p.inner + element % p.inner;
  Row x(p.x, row), result(p.result, row);
  f32 sum = p.starts[column] == p.starts[column + 1] ? p.outside : 0;
  for (i64 i = p.starts[column]; i < p.starts[column + 1]; i++) {
    i64 source = p.terms[i].source;
    sum += p.terms[i].weight * (x.is_float() ? load<f32>(x, source) : f32(load<i64>(x, source)));
  }
  if (result.is_float())
    store(result, column, sum);
  else
    store(result, column, op_clamp(convert<i64>(op_round(sum)), p.lowest, p.highest));
}
