/* Sums of columns, and the norms whose statistics cover columns: those of channels-last tensors,
 * and of small planes. Such a norm takes three launches: sums, their totals, and a map. */

/* A block takes one part of a strip that is LANES vectors wide. It reads DEPTH rows at once, STEPS
 * times over, and then skips the chunks of the other parts. */
template <class Element, int VECTOR, int LANES, int STEP_COUNT> struct Strip {
  typedef Element T;
  typedef Packed<T, VECTOR> Line;
  static constexpr int W = VECTOR, WIDTH = LANES * W, STEPS = STEP_COUNT;
  static constexpr int DEPTH = GIR_CUDA_THREADS / LANES, CHUNK = DEPTH * STEPS;

  const gir_cuda_column_params &p;
  int batch, part, left, column, top;

  METHOD Strip(const gir_cuda_column_params &params, int block) : p(params) {
    batch = block / p.strips / p.parts;
    part = block / p.strips % p.parts;
    left = block % p.strips * WIDTH;
    column = left + threadIdx.x % LANES * W;
    top = part * CHUNK + threadIdx.x / LANES;
  }
  METHOD bool has(int row) const { return row < p.rows && column < p.columns; }
  METHOD i64 offset(int row) const { return (i64(batch) * p.rows + row) * p.columns + column; }
  METHOD Line load(const void *data, int row) const {
    return Line::load((const T *)data + offset(row));
  }
  /* From a table that has an entry for each `span` columns of each batch. */
  METHOD f32 look_up(const f32 *table, gir_cuda_divisor span, int at) const {
    return at < p.columns ? table[batch * divide(p.columns, span) + divide(at, span)] : 0;
  }
};

DEVICE f32 rows_in_part(const gir_cuda_column_params &p, int part) {
  const int round = p.parts * p.chunk, rest = p.rows % round - part * p.chunk;
  return f32(p.rows / round * p.chunk + (rest < 0 ? 0 : rest < p.chunk ? rest : p.chunk));
}

/* See gir_cuda_column_sums. Moments are summed about the part's first row, since the mean of the
 * squares less the squared mean cancels badly. */
template <class S, class Sum, int KIND> DEVICE void sum_columns(const gir_cuda_column_params &p) {
  typedef typename S::Line Line;
  constexpr int W = S::W, SUMS = KIND == GIR_CUDA_SUM ? 1 : 2;
  constexpr bool IS_MOMENTS = KIND == GIR_CUDA_MOMENTS, HAS_X = SUMS == 2 && !IS_MOMENTS;
  const S s(p, blockIdx.x);
  const Line first = IS_MOMENTS && s.has(0) ? s.load(p.dy, s.part * S::CHUNK) : Line{};
  f32 sums[2][W] = {}, centre[W];
  EACH (i, W)
    centre[i] = KIND == GIR_CUDA_COLUMN_SLOPES ? s.look_up(p.mean, p.span, s.column + i) : first[i];
#pragma unroll 1
  for (int top = s.top; top < p.rows; top += p.parts * S::CHUNK) {
    Line dy[S::STEPS], x[S::STEPS] = {};
    f32 mean[S::STEPS] = {}, rstd[S::STEPS] = {};
    EACH (step, S::STEPS) {
      const int row = top + step * S::DEPTH;
      dy[step] = first;
      if (!s.has(row))
        continue;
      dy[step] = s.load(p.dy, row);
      if (HAS_X)
        x[step] = s.load(p.x, row);
      if (KIND == GIR_CUDA_ROW_SLOPES) {
        mean[step] = p.mean ? p.mean[row] : 0;
        rstd[step] = p.rstd[row];
      }
    }
    EACH (step, S::STEPS)
      EACH (i, W) {
        const f32 a = IS_MOMENTS ? dy[step][i] - centre[i] : dy[step][i];
        const f32 b = IS_MOMENTS                    ? a
                      : KIND == GIR_CUDA_ROW_SLOPES ? (x[step][i] - mean[step]) * rstd[step]
                                                    : x[step][i] - centre[i];
        sums[0][i] += a;
        sums[1][i] = KIND == GIR_CUDA_TWO_SUMS ? sums[1][i] + b : fma(a, b, sums[1][i]);
      }
  }
  __shared__ f32 by_depth[SUMS][S::DEPTH * S::WIDTH];
  EACH (n, SUMS)
    EACH (i, W)
      by_depth[n][threadIdx.x * W + i] = sums[n][i];
  __syncthreads();
  const int column = s.left + threadIdx.x;
  if (threadIdx.x >= S::WIDTH || column >= p.columns)
    return;
  f32 totals[2] = {};
  EACH (n, SUMS)
    EACH (depth, S::DEPTH)
      totals[n] += by_depth[n][depth * S::WIDTH + threadIdx.x];
  if (KIND == GIR_CUDA_COLUMN_SLOPES)
    totals[1] *= s.look_up(p.rstd, p.span, column);
  if (IS_MOMENTS) {
    const f32 shift = totals[0] / rows_in_part(p, s.part), squares = totals[1] - shift * totals[0];
    const i64 at = s.offset(s.part * S::CHUNK) - s.column + column;
    totals[0] = convert<f32>(((const typename S::T *)p.dy)[at]) + shift;
    totals[1] = squares < 0 ? 0 : squares;
  }
  EACH (n, SUMS)
    if (p.sums[n])
      ((Sum *)p.sums[n])[(i64(s.batch) * p.parts + s.part) * p.columns + column] =
          convert<Sum>(totals[n] / p.divisor);
}

/* For few rows, or many columns: a thread sums whole columns, STEPS rows at a time. */
template <class T, class Sum, int W, int STEPS>
DEVICE void sum_whole_columns(const gir_cuda_column_params &p) {
  const u32 thread = u32(thread_number()), batch = divide(thread, p.span);
  if (batch >= u32(p.batches))
    return;
  const T *top = (const T *)p.dy + i64(batch) * (p.rows - 1) * p.columns + i64(thread) * W;
  f32 sums[W] = {};
#pragma unroll 1
  for (int row = 0; row < p.rows; row += STEPS) {
    Packed<T, W> lines[STEPS] = {};
    EACH (step, STEPS)
      if (row + step < p.rows)
        lines[step] = Packed<T, W>::load(top + i64(row + step) * p.columns);
    EACH (step, STEPS)
      EACH (i, W)
        sums[i] += lines[step][i];
  }
  auto totals = Packed<Sum, W>::of([&](int i) { return sums[i] / p.divisor; });
  totals.store((Sum *)p.sums[0] + i64(thread) * W);
}

/* The team that totals the parts' sums for one statistic, and makes each of its channels' terms. */
template <int TEAM> struct Statistic {
  const gir_cuda_column_params &p;
  int number, batch, left;
  f32 share;

  METHOD explicit Statistic(const gir_cuda_column_params &params) : p(params) {
    number = int(thread_number() / TEAM);
    batch = number / divide(p.columns, p.span);
    left = number % divide(p.columns, p.span) * p.span.value;
    share = 1 / (f32(p.rows) * f32(p.span.value));
  }
  /* Of term(part, channel, sums) over all. */
  template <class Term> METHOD Pair total(Term term) const {
    Pair own = {};
#pragma unroll 2
    for (u32 n = threadIdx.x % TEAM; n < p.parts * p.span.value; n += TEAM) {
      const int part = divide(n, p.span), column = left + n - part * p.span.value;
      const i64 at = (i64(batch) * p.parts + part) * p.columns + column;
      Pair one =
          term(part, divide(column, p.plane), Pair{((f32 *)p.sums[0])[at], ((f32 *)p.sums[1])[at]});
      own = {own.first + one.first, own.second + one.second};
    }
    return {team_sum<TEAM>(own.first), team_sum<TEAM>(own.second)};
  }
  template <class Visitor> METHOD void for_each_channel(Visitor visit) const {
    for (u32 n = threadIdx.x % TEAM; n < divide(p.span.value, p.plane); n += TEAM) {
      const int channel = divide(left, p.plane) + n;
      visit(channel, batch * divide(p.columns, p.plane) + channel);
    }
  }
};

template <class Weight> DEVICE f32 weight_at(const void *data, int channel, f32 if_absent) {
  if constexpr (is_same<Weight, absent>)
    return if_absent;
  else
    return convert<f32>(((const Weight *)data)[channel]);
}

template <int TEAM, class Scale, class Bias>
DEVICE void total_moments(const gir_cuda_column_params &p) {
  const Statistic<TEAM> s(p);
  if (s.batch >= p.batches)
    return;
  const f32 mean = s.total([&](int part, int, Pair own) {
                      return Pair{own.first * rows_in_part(p, part)};
                    }).first *
                   s.share;
  const f32 squares =
      s.total([&](int part, int, Pair own) {
         return Pair{own.second + rows_in_part(p, part) * (own.first - mean) * (own.first - mean)};
       }).first;
  const f32 rstd = rsqrt(squares * s.share + p.eps);
  if (p.mean && threadIdx.x % TEAM == 0)
    p.mean[s.number] = mean, p.rstd[s.number] = rstd;
  s.for_each_channel([&](int channel, int at) {
    const f32 factor = p.terms[1][at] = rstd * weight_at<Scale>(p.scale, channel, 1);
    p.terms[0][at] = fma(-mean, factor, weight_at<Bias>(p.bias, channel, 0));
  });
}

/* If a statistic is all of one channel, its sums are also the gradients of that one's weights. */
template <int TEAM, class Scale, class Bias>
DEVICE void total_slopes(const gir_cuda_column_params &p) {
  const Statistic<TEAM> s(p);
  if (s.batch >= p.batches)
    return;
  const bool is_whole = p.dweights[0];
  auto scale = [&](int channel) { return weight_at<Scale>(p.scale, channel, 1); };
  const Pair sums = s.total([&](int, int channel, Pair own) {
    return is_whole ? own : Pair{own.first * scale(channel), own.second * scale(channel)};
  });
  const f32 mean = p.mean[s.number], rstd = p.rstd[s.number];
  s.for_each_channel([&](int channel, int at) {
    const f32 factor = -rstd * s.share * (is_whole ? scale(channel) : 1);
    const f32 slope = p.terms[1][at] = sums.second * rstd * factor;
    p.terms[0][at] = fma(-mean, slope, sums.first * factor);
    p.terms[2][at] = rstd * scale(channel);
    store_weight_gradients<Scale>(p.dweights, channel, sums);
  });
}

/* It goes through the tensor backwards, since the cache still has the end of it. */
template <class S, bool HAS_DY> DEVICE void map_columns(const gir_cuda_column_params &p) {
  typedef typename S::Line Line;
  const S s(p, p.batches * p.parts * p.strips - 1 - blockIdx.x);
  f32 terms[3][S::W];
  EACH (n, 2 + HAS_DY)
    EACH (i, S::W)
      terms[n][i] = s.look_up(p.terms[n], p.plane, s.column + i);
  const int round = p.parts * S::CHUNK;
#pragma unroll 1
  for (int top = s.top + (p.rows - 1) / round * round; top >= 0; top -= round) {
    Line x[S::STEPS] = {}, dy[S::STEPS] = {};
    EACH (step, S::STEPS)
      if (s.has(top + step * S::DEPTH)) {
        x[step] = s.load(p.x, top + step * S::DEPTH);
        if (HAS_DY)
          dy[step] = s.load(p.dy, top + step * S::DEPTH);
      }
    EACH (step, S::STEPS)
      if (s.has(top + step * S::DEPTH))
        Line::of([&](int i) {
          const f32 y = fma(x[step][i], terms[1][i], terms[0][i]);
          return HAS_DY ? fma(dy[step][i], terms[2][i], y) : y;
        }).store((typename S::T *)p.result + s.offset(top + step * S::DEPTH));
  }
}
