/* Pools, pads and transposes of dense tensors. */

/* A row-major pool with a window of K x K, a stride of S and a pad of P, where a line of the result
 * is 1 / S of the input's. A thread reads W elements and their halo from each of K lines, and makes
 * W / S results. A mean counts every tap. */
template <class T, int K, int S, int P, int W, bool IS_MEAN, bool HAS_INDICES>
DEVICE void pool_lines(const gir_cuda_pool_params &p) {
  const f32 fill = IS_MEAN ? 0 : -INFINITE;
  constexpr int SPAN = W + K - S;
  const u32 thread = blockIdx.x * GIR_CUDA_THREADS + threadIdx.x, line = divide(thread, p.across);
  if (thread >= p.threads)
    return;
  const int plane = divide(line, p.down), top = int(line - plane * p.down.value) * S - P;
  const int left = (thread - line * p.across.value) * W, width = p.across.value * W;
  const T *corner = (const T *)p.x + (i64(plane) * p.height + top) * width + left;
  auto is_halo = [](int i) { return i < P || i >= P + W; };

  Packed<T, W> middle[K];
  T halo[K][SPAN];
  EACH (y, K) {
    const bool is_inside = u32(top + y) < p.height;
    middle[y] = is_inside ? Packed<T, W>::load(corner + y * width) : Packed<T, W>::all(fill);
    EACH (i, SPAN)
      if (is_halo(i))
        halo[y][i] = is_inside && u32(left + i - P) < u32(width) ? corner[y * width + i - P]
                                                                 : convert<T>(fill);
  }
  auto tap = [&](int y, int i) { return is_halo(i) ? convert<f32>(halo[y][i]) : middle[y][i - P]; };
  auto fold = [](f32 a, f32 b) { return IS_MEAN ? a + b : max_or_nan(a, b); };
  f32 totals[SPAN];
  EACH (i, SPAN)
    EACH (y, K)
      totals[i] = y == 0 ? tap(y, i) : fold(totals[i], tap(y, i));
  EACH (i, W / S)
    EACH (k, K - 1)
      totals[i * S] = fold(totals[i * S], totals[i * S + k + 1]);
  auto pooled = Packed<T, W / S>::of(
      [&](int i) { return IS_MEAN ? totals[i * S] * (1.f / (K * K)) : totals[i * S]; });
  pooled.store((T *)p.result + i64(thread) * (W / S));
  if constexpr (HAS_INDICES)
    store_items<W / S>(p.indices + i64(thread) * (W / S), [&](int i) {
      const int first = left + i * S - P;
      int place = 0;
      EACH (n, K * K) {
        const int y = K - 1 - n / K, x = K - 1 - n % K;
        const f32 value = tap(y, i * S + x);
        place = value == totals[i * S] || value != value ? (top + y) * width + first + x : place;
      }
      /* The padding ties with -inf, and must not win. */
      return totals[i * S] == fill ? (top < 0 ? 0 : top) * width + (first < 0 ? 0 : first) : place;
    });
}

/* The gradient of such a mean, whose windows of S x S tile the plane. */
template <class T, int S, int W> DEVICE void spread_lines(const gir_cuda_pool_params &p) {
  const u32 thread = u32(thread_number()), line = divide(thread, p.across);
  if (thread >= p.threads)
    return;
  const auto dy = Packed<T, W / S>::load((const T *)p.x + i64(thread) * (W / S));
  const auto dx = Packed<T, W>::of([&](int i) { return dy[i / S] * (1.f / (S * S)); });
  EACH (y, S)
    dx.store((T *)p.result + (thread + (i64(line) * (S - 1) + y) * p.across.value) * W);
}

/* A thread's W channels of one pixel of the result, under a window of KY x KX with strides SY and
 * SX. */
template <class Element, int WIDTH, int KY, int KX, int SY, int SX> struct Pixel {
  typedef Element T;
  typedef Packed<T, WIDTH> Line;
  static constexpr int W = WIDTH;

  const gir_cuda_pixel_params &p;
  u32 thread, plane, vector;
  int y, x;

  METHOD explicit Pixel(const gir_cuda_pixel_params &params)
      : p(params), thread(u32(thread_number())) {
    const u32 pixel = divide(thread, p.vectors), line = divide(pixel, p.across.own);
    plane = divide(line, p.down.own);
    vector = thread - pixel * p.vectors.value;
    x = pixel - line * p.across.own.value;
    y = line - plane * p.down.own.value;
  }

  /* Gives each pixel of the operand in a rectangle, with its row and column, or else `fill`. */
  template <int ROWS, int COLUMNS, class Visitor>
  METHOD void for_each_in(int top, int left, int height, int width, f32 fill, Visitor visit) const {
    constexpr int AT_ONCE = ROWS * COLUMNS <= 9 ? ROWS : 1;
    const int step = p.vectors.value * W;
    const T *origin = (const T *)p.x + i64(plane) * (height * width * step) + vector * W;
#pragma unroll 1
    for (int row = top; row < top + ROWS; row += AT_ONCE) {
      Line lines[AT_ONCE][COLUMNS];
      EACH (i, AT_ONCE)
        EACH (j, COLUMNS)
          lines[i][j] = u32(row + i) < u32(height) && u32(left + j) < u32(width)
                            ? Line::load(origin + ((row + i) * width + left + j) * step)
                            : Line::all(fill);
      EACH (i, AT_ONCE)
        EACH (j, COLUMNS)
          visit(lines[i][j], row + i, left + j);
    }
  }
  METHOD int top() const { return y * SY - p.down.pad_before; }
  METHOD int left() const { return x * SX - p.across.pad_before; }
  template <class Visitor> METHOD void for_each_tap(f32 fill, Visitor visit) const {
    for_each_in<KY, KX>(top(), left(), p.down.size, p.across.size, fill, visit);
  }
  /* The windows that lie over this pixel. */
  template <class Visitor> METHOD void for_each_window(Visitor visit) const {
    constexpr int ROWS = (KY + SY - 1) / SY, COLUMNS = (KX + SX - 1) / SX;
    const int down = y + p.down.pad_before, across = x + p.across.pad_before;
    for_each_in<ROWS, COLUMNS>(u32(down) / SY - (ROWS - 1), u32(across) / SX - (COLUMNS - 1),
                               p.down.positions, p.across.positions, 0,
                               [&](Line line, int row, int column) {
                                 if (down - row * SY < KY && across - column * SX < KX)
                                   visit(line, row, column);
                               });
  }

  /* Taps beyond the pads, which `ceil` adds, never count. */
  METHOD int taps(const gir_cuda_pool_axis &axis, int first, int kernel) const {
    const int limit = axis.size + (p.counts_pads ? axis.pad_after : 0);
    const int count = (first + kernel < limit ? first + kernel : limit) -
                      (first < 0 && !p.counts_pads ? 0 : first);
    return count < 1 ? 1 : count;
  }
  METHOD f32 share(int row, int column) const {
    return __fdividef(1, f32(taps(p.down, row * SY - p.down.pad_before, KY) *
                             taps(p.across, column * SX - p.across.pad_before, KX)));
  }
  template <class Item> METHOD void write(Item item) const {
    Line::of(item).store((T *)p.result + i64(thread) * W);
  }
};

/* The first of equals wins, and NaN is highest. Every window has a tap inside. */
template <class P, bool HAS_INDICES> DEVICE void pool_maxima(const gir_cuda_pixel_params &p) {
  const P own(p);
  if (own.thread >= p.threads)
    return;
  f32 most[P::W];
  int places[P::W];
  EACH (i, P::W) {
    most[i] = -INFINITE;
    places[i] = (own.top() < 0 ? 0 : own.top()) * p.across.size + (own.left() < 0 ? 0 : own.left());
  }
  own.for_each_tap(-INFINITE, [&](typename P::Line line, int row, int column) {
    EACH (i, P::W) {
      places[i] =
          !(line[i] <= most[i]) && most[i] == most[i] ? row * p.across.size + column : places[i];
      most[i] = max_or_nan(most[i], line[i]);
    }
  });
  own.write([&](int i) { return most[i]; });
  if (HAS_INDICES)
    store_items<P::W>(p.indices + i64(own.thread) * P::W, [&](int i) { return places[i]; });
}

template <class P, bool IS_GRADIENT> DEVICE void pool_means(const gir_cuda_pixel_params &p) {
  const P own(p);
  if (own.thread >= p.threads)
    return;
  f32 sums[P::W] = {};
  auto add = [&](typename P::Line line, int row, int column) {
    const f32 share = IS_GRADIENT ? own.share(row, column) : 1;
    EACH (i, P::W)
      sums[i] = fma(line[i], share, sums[i]);
  };
  if constexpr (IS_GRADIENT)
    own.for_each_window(add);
  else
    own.for_each_tap(0, add);
  const f32 share = IS_GRADIENT ? 1 : own.share(own.y, own.x);
  own.write([&](int i) { return sums[i] * share; });
}

/* A thread turns a square, a vector wide, in its registers. */
template <class T> DEVICE void tiled_transpose(const gir_cuda_transpose_params &p) {
  constexpr int W = per_vector<T>, R = GIR_CUDA_COMMON_RANK;
  u32 at[R + 1] = {u32(thread_number())};
  EACH (a, R) {
    at[a + 1] = divide(at[a], p.digits[a]);
    at[a] -= at[a + 1] * p.digits[a].value;
  }
  if (thread_number() >= p.threads || at[2] * p.digits[0].value + at[0] >= p.vectors)
    return;
  const T *from = (const T *)p.x;
  T *to = (T *)p.result;
  EACH (a, R + 1)
    from += at[a] * p.x_steps[a], to += at[a] * p.result_steps[a];
  Vector<T, W> lines[W];
  EACH (i, W)
    lines[i] = load_vector((const Vector<T, W> *)(from + i * (p.x_steps[0] / W)));
  EACH (j, W)
    store_items<W>(to + j * (p.result_steps[1] / W), [&](int i) { return lines[i].items[j]; });
}

/* Where the line of x starts that a line of the result has, or null if that is all padding. */
template <class T, int R> DEVICE const T *line_under(const gir_cuda_pad_params &p, u32 line) {
  i64 offset = 0;
  bool is_inside = true;
#pragma unroll
  for (int a = 1; a < R; a++) {
    const gir_cuda_pad_axis &axis = p.axes[a];
    u32 outer = a + 1 < R ? divide(line, axis.padded) : 0;
    u32 index = line - outer * axis.padded.value - axis.before;
    is_inside &= index < axis.size;
    offset += index * axis.step;
    line = outer;
  }
  return is_inside ? (const T *)p.x + offset : nullptr;
}

/* A thread makes one vector of the result, which may run on into the next line. */
template <class T, int R> DEVICE void tiled_pad(const gir_cuda_pad_params &p) {
  constexpr int W = per_vector<T>;
  const gir_cuda_pad_axis &axis = p.axes[0];
  const u32 first = u32(thread_number()) * W, line = divide(first, axis.padded);
  if (first >= p.elements)
    return;
  const int column = first - line * axis.padded.value, room = axis.padded.value - column;
  const int from = column - axis.before;
  const T *here = line_under<T, R>(p, line);
  Vector<T, W> y;
  if (here && room >= W && from >= 0 && from + W <= int(axis.size) &&
      is_aligned_for<Vector<T, W>>(here + from)) {
    y = load_vector((const Vector<T, W> *)(here + from));
  } else {
    const T *next = line_under<T, R>(p, line + 1), filler = p.value ? *(const T *)p.value : 0;
    EACH (i, W) {
      const T *source = i < room ? here : next;
      u32 at = i < room ? from + i : i - room - axis.before;
      y.items[i] = source && at < axis.size ? source[at] : filler;
    }
  }
  T *to = (T *)p.result + first;
  if (first + W <= p.elements)
    store_vector((Vector<T, W> *)to, y);
  else
    EACH (i, W)
      if (first + i < p.elements)
        to[i] = y.items[i];
}
