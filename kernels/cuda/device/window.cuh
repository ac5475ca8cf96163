/* Pools, and the plain convolutions that stand in where cuDNN cannot. A thread makes one element.
 *
 * A tap is one element of the window, and a position one place where the window stands. Both are
 * numbered in row-major order, as are the elements of the plane that it slides over. */

typedef gir_cuda_window_axis Window[GIR_CUDA_SPATIAL_AXES];

struct Point {
  i64 z, y, x;
};

DEVICE Point unravel(i64 number, i64 height, i64 width) {
  i64 line = number / width, z = line / height;
  return {z, line - z * height, number - line * width};
}

DEVICE Point position_at(const Window &w, i64 position) {
  return unravel(position, w[1].positions, w[2].positions);
}

/* Both give -1 where there is none. */
DEVICE i64 element_under(const gir_cuda_window_axis &axis, i64 position, i64 tap) {
  i64 element = position * axis.stride + tap * axis.dilation - axis.pad_before;
  return element >= 0 && element < axis.size ? element : -1;
}
DEVICE i64 position_over(const gir_cuda_window_axis &axis, i64 element, i64 tap) {
  i64 distance = element + axis.pad_before - tap * axis.dilation;
  if (distance < 0)
    return -1;
  i64 position = distance / axis.stride;
  return position * axis.stride == distance && position < axis.positions ? position : -1;
}

/* Visits each tap, with the element that it sees from a position or, going backwards, the position
 * from which it sees an element. */
template <bool Backwards, class Visitor>
DEVICE void for_each_tap(const Window &w, i64 from, Visitor visit) {
  Point at = Backwards ? unravel(from, w[1].size, w[2].size) : position_at(w, from);
  auto across = [&](int a, i64 index, i64 tap) {
    return Backwards ? position_over(w[a], index, tap) : element_under(w[a], index, tap);
  };
  i64 height = Backwards ? w[1].positions : w[1].size;
  i64 width = Backwards ? w[2].positions : w[2].size;
#pragma unroll 1
  for (i64 i = 0; i < w[0].kernel; i++) {
    i64 z = across(0, at.z, i);
#pragma unroll 1
    for (i64 j = 0; j < w[1].kernel && z >= 0; j++) {
      i64 y = across(1, at.y, j);
#pragma unroll 1
      for (i64 k = 0; k < w[2].kernel && y >= 0; k++) {
        i64 x = across(2, at.x, k);
        if (x >= 0)
          visit((i * w[1].kernel + j) * w[2].kernel + k, (z * height + y) * width + x);
      }
    }
  }
}

/* Visits this thread's row and column of the result, if it has one. */
template <class Visitor> DEVICE void own_element(const gir_cuda_window_params &p, Visitor visit) {
  i64 element = thread_number(), row = element / p.length;
  if (row < p.rows)
    visit(row, element - row * p.length);
}

KERNEL(gir_max_pool, gir_cuda_window_params) {
  own_element(p, [&](i64 row, i64 position) {
    Row plane(p.planes, row), pooled(p.features, row);
    i64 highest = LOWEST, place = -1;
    for_each_tap<false>(p.axes, position, [&](i64, i64 element) {
      i64 key = load_key(plane, element);
      if (key > highest || place < 0)
        highest = key, place = element;
    });
    if (place < 0)
      store_bits(pooled, position, u64(p.lowest_bits));
    else
      copy_element(pooled, position, plane, place);
    if (p.indices.data)
      store(Row(p.indices, row), position, place);
  });
}

/* Taps beyond the pads, which `ceil` adds, never count. */
DEVICE i64 taps_counted(const gir_cuda_window_axis &axis, i64 position, bool counts_pads) {
  i64 count = 0, element = position * axis.stride - axis.pad_before;
#pragma unroll 1
  for (i64 tap = 0; tap < axis.kernel; tap++, element += axis.dilation)
    count +=
        counts_pads ? element < axis.size + axis.pad_after : element >= 0 && element < axis.size;
  return count;
}

DEVICE f32 divisor_at(const gir_cuda_window_params &p, i64 position) {
  Point at = position_at(p.axes, position);
  i64 count = taps_counted(p.axes[0], at.z, p.counts_pads) *
              taps_counted(p.axes[1], at.y, p.counts_pads) *
              taps_counted(p.axes[2], at.x, p.counts_pads);
  return count ? f32(count) : 1;
}

KERNEL(gir_avg_pool, gir_cuda_window_params) {
  own_element(p, [&](i64 row, i64 position) {
    Row plane(p.planes, row);
    f32 sum = 0;
    for_each_tap<false>(p.axes, position, [&](i64, i64 at) { sum += load<f32>(plane, at); });
    store(Row(p.features, row), position, sum / divisor_at(p, position));
  });
}

KERNEL(gir_avg_pool_grad, gir_cuda_window_params) {
  own_element(p, [&](i64 row, i64 element) {
    Row dy(p.features, row);
    f32 sum = 0;
    for_each_tap<true>(p.axes, element, [&](i64, i64 position) {
      sum += load<f32>(dy, position) / divisor_at(p, position);
    });
    store(Row(p.planes, row), element, sum);
  });
}

/* A part is one group of one sample. */
template <bool Backwards, class Lane = f32> DEVICE void convolve(const gir_cuda_window_params &p) {
  own_element(p, [&](i64 row, i64 column) {
    i64 owns = Backwards ? p.channels : p.filters, others = Backwards ? p.filters : p.channels;
    i64 part = row / owns, own = row - part * owns, first_filter = part % p.groups * p.filters;
    Lane sum = 0;
    for (i64 other = 0; other < others; other++) {
      i64 filter = first_filter + (Backwards ? other : own), channel = Backwards ? own : other;
      Row x(Backwards ? p.features : p.planes, part * others + other);
      Row weights(p.weights, filter * p.channels + channel);
      for_each_tap<Backwards>(p.axes, column, [&](i64 tap, i64 at) {
        sum += load<Lane>(weights, tap) * load<Lane>(x, at);
      });
    }
    store(Row(Backwards ? p.planes : p.features, row), column, sum);
  });
}

KERNEL(gir_conv, gir_cuda_window_params) { convolve<false>(p); }
KERNEL(gir_conv_integers, gir_cuda_window_params) { convolve<false, i64>(p); }
KERNEL(gir_conv_transpose, gir_cuda_window_params) { convolve<true>(p); }

KERNEL(gir_conv_weight_grad, gir_cuda_window_params) {
  own_element(p, [&](i64 row, i64 tap_number) {
    const Window &w = p.axes;
    Point tap = unravel(tap_number, w[1].kernel, w[2].kernel);
    i64 filter = row / p.channels, channel = filter / p.filters * p.channels + row % p.channels;
    f32 total = 0;
    for (i64 sample = 0; sample < p.samples; sample++) {
      Row plane(p.planes, sample * p.groups * p.channels + channel);
      Row dy(p.features, sample * p.groups * p.filters + filter);
      f32 sum = 0;
      for (i64 position = 0; position < w[0].positions * w[1].positions * w[2].positions;
           position++) {
        Point at = position_at(w, position);
        i64 z = element_under(w[0], at.z, tap.z), y = element_under(w[1], at.y, tap.y);
        i64 x = element_under(w[2], at.x, tap.x);
        if (z >= 0 && y >= 0 && x >= 0)
          sum += load<f32>(dy, position) * load<f32>(plane, (z * w[1].size + y) * w[2].size + x);
      }
      total += sum;
    }
    store(Row(p.weights, row), tap_number, total);
  });
}
