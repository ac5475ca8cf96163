/* Softmax, the norms and their gradients on dense rows. Tile is a RowTile. */

template <class Tile, bool IS_LOG> DEVICE void tiled_softmax(const gir_cuda_tile_params &p) {
  constexpr f32 LOWEST_FINITE = -3.4028234e38f;
  Tile t(p);
  f32 most;
  Pair sums = t.template measure<1>(-INFINITE, {-INFINITE, 0}, [&] {
    f32 sum = 0;
    most = LOWEST_FINITE; /* A tile may hold nothing but -inf. */
    EACH_HELD (v, i)
      most = fmax(most, t.x(v, i));
    most = team_max<Tile::TEAM>(most);
    EACH_HELD (v, i)
      sum += power_of_e(t.x(v, i) - most);
    return Pair{most, team_sum<Tile::TEAM>(sum)};
  });
  f32 top = Tile::SPLITS ? team_max<Tile::TEAM>(sums.first) : most;
  f32 sum = Tile::SPLITS ? t.across_tiles(sums.second * power_of_e(sums.first - top)) : sums.second;
  f32 logarithm = log(sum), factor = (Tile::SPLITS ? power_of_e(most - top) : 1) / sum;
  t.write([&](int v, int i) {
    return IS_LOG ? t.x(v, i) - top - logarithm : power_of_e(t.x(v, i) - most) * factor;
  });
}

/* x is the softmax's result. */
template <class Tile, bool IS_LOG> DEVICE void tiled_softmax_grad(const gir_cuda_tile_params &p) {
  Tile t(p);
  Pair sums = t.template measure<2>(0, {}, [&] {
    f32 own = 0;
    EACH_HELD (v, i)
      own = fma(t.dy(v, i), IS_LOG ? 1 : t.x(v, i), own);
    return Pair{team_sum<Tile::TEAM>(own)};
  });
  f32 sum = t.across_tiles(sums.first);
  t.write([&](int v, int i) {
    return IS_LOG ? fma(power_of_e(t.x(v, i)), -sum, t.dy(v, i)) : t.x(v, i) * (t.dy(v, i) - sum);
  });
}

/* Squares are taken about each tile's own mean, since the mean of the squares less the squared
 * mean cancels badly. */
template <class Tile, bool IS_CENTRED, class Scale, class Bias>
DEVICE void tiled_norm(const gir_cuda_tile_params &p) {
  Tile t(p);
  const f32 share = 1.f / p.columns;
  Pair sums = t.template measure<1>(0, {}, [&] {
    f32 mean = 0, squares = 0;
    if (IS_CENTRED) {
      EACH_HELD (v, i)
        mean += t.x(v, i);
      mean =
          team_sum<Tile::TEAM>(mean) * (Tile::SPLITS ? 1 / fmax(t.count_in(t.tile), 1.f) : share);
    }
    EACH_HELD (v, i)
      if (!IS_CENTRED || t.has(t.column(v), i))
        squares = fma(t.x(v, i) - mean, t.x(v, i) - mean, squares);
    return Pair{mean, team_sum<Tile::TEAM>(squares)};
  });
  f32 mean = IS_CENTRED ? sums.first : 0, squares = sums.second;
  if (IS_CENTRED && Tile::SPLITS) {
    mean = t.across_tiles(sums.first * t.count_in(t.member)) * share;
    squares += t.count_in(t.member) * (sums.first - mean) * (sums.first - mean);
  }
  f32 rstd = rsqrt(t.across_tiles(squares) * share + p.eps);
  if (p.rstd && t.leads()) {
    p.rstd[t.row] = rstd;
    if (IS_CENTRED)
      p.mean[t.row] = mean;
  }
  EACH (v, Tile::V) {
    auto scale = t.template weights<Scale>(p.scale, v, 1);
    auto bias = t.template weights<Bias>(p.bias, v, 0);
    t.put(v, Packed<typename Tile::T>::of(
                 [&](int i) { return fma((t.x(v, i) - mean) * rstd, scale[i], bias[i]); }));
  }
}

/* The sums are those of dy, and of dy times the normalised x. */
template <class Scale> DEVICE void store_weight_gradients(void *const to[2], int at, Pair sums) {
  if constexpr (!is_same<Scale, absent>)
    if (to[0]) {
      ((Scale *)to[0])[at] = convert<Scale>(sums.second);
      ((Scale *)to[1])[at] = convert<Scale>(sums.first);
    }
}

/* Writes the gradient for x, and shows the visitor each element's dy and normalised x. A channel
 * has one scale, so its sums are taken without that, and are the gradients of its weights. */
template <bool IS_CENTRED, class Scale, class Tile, class Visitor>
DEVICE void differentiate_row(Tile &t, Visitor visit) {
  const gir_cuda_tile_params &p = t.p;
  const f32 mean = IS_CENTRED && t.columns ? p.mean[t.row] : 0;
  const f32 rstd = t.columns ? p.rstd[t.row] : 0;
  decltype(t.template weights<Scale>(p.scale, 0, 1)) scales[Tile::V];
  Pair sums = t.template measure<2>(0, {}, [&] {
    f32 plain = 0, weighted = 0;
    EACH (v, Tile::V)
      scales[v] = t.template weights<Scale>(p.scale, v, 1);
    EACH_HELD (v, i) {
      f32 scaled = Tile::IS_CHANNEL ? t.dy(v, i) : t.dy(v, i) * scales[v][i];
      plain += scaled;
      weighted = fma(scaled, t.x(v, i) - mean, weighted);
    }
    return Pair{IS_CENTRED ? team_sum<Tile::TEAM>(plain) : 0, team_sum<Tile::TEAM>(weighted)};
  });
  sums = {IS_CENTRED ? t.across_tiles(sums.first) : 0, t.across_tiles(sums.second) * rstd};
  if (Tile::IS_CHANNEL && t.leads())
    store_weight_gradients<Scale>(p.dweights, t.row, sums);
  const f32 factor = -rstd / p.columns * (Tile::IS_CHANNEL ? scales[0][0] : 1);
  const f32 shift = IS_CENTRED ? sums.first * factor : 0, slope = sums.second * factor;
  t.write([&](int v, int i) {
    const f32 normalised = (t.x(v, i) - mean) * rstd;
    visit(v, i, t.dy(v, i), normalised);
    return fma(t.dy(v, i) * scales[v][i], rstd, fma(normalised, slope, shift));
  });
}

template <class Tile, bool IS_CENTRED, class Scale>
DEVICE void tiled_norm_grad(const gir_cuda_tile_params &p) {
  Tile t(p);
  differentiate_row<IS_CENTRED, Scale>(t, [](int, int, f32, f32) {});
}

/* The same, but a team takes row after row, and keeps sums for the gradients of the weights. Each
 * block leaves a row of partials. */
template <class Tile, bool IS_CENTRED, class Scale>
DEVICE void tiled_norm_grads(const gir_cuda_tile_params &p) {
  constexpr int TEAMS = GIR_CUDA_THREADS / Tile::TEAM, W = Tile::W;
  f32 sums[2][Tile::V][W] = {};
#pragma unroll 1
  for (int block = blockIdx.x; block * TEAMS < p.rows; block += p.blocks) {
    Tile t(p, block);
    differentiate_row<IS_CENTRED, Scale>(t, [&](int v, int i, f32 dy, f32 x) {
      sums[0][v][i] += dy;
      sums[1][v][i] = fma(dy, x, sums[1][v][i]);
    });
  }
  const Tile t(p);
  __shared__ f32 by_thread[W][GIR_CUDA_THREADS];
  EACH (n, 2)
    EACH (v, Tile::V) {
      if (n == 0 && !IS_CENTRED)
        continue;
      if (TEAMS > 1) {
        EACH (i, W)
          by_thread[i][threadIdx.x] = sums[n][v][i];
        __syncthreads();
#pragma unroll 1
        for (int team = 1; team < TEAMS && threadIdx.x < Tile::TEAM; team++)
          EACH (i, W)
            sums[n][v][i] += by_thread[i][team * Tile::TEAM + threadIdx.x];
        __syncthreads();
      }
      if (threadIdx.x < Tile::TEAM && t.column(v) < p.columns)
        Packed<f32, W>::of([&](int i) {
          return sums[n][v][i];
        }).store(p.partials[n] + i64(blockIdx.x) * p.columns + t.column(v));
    }
}

/* For the gradients of a group norm's weights. A row is a plane, and `groups` counts the planes of
 * one statistic. */
template <class Tile> DEVICE void tiled_plane_slopes(const gir_cuda_tile_params &p) {
  Tile t(p);
  const int statistic = divide(t.row, p.groups);
  const f32 mean = t.columns ? p.mean[statistic] : 0;
  Pair sums = {};
  t.template for_each_tile<2>(0, [&] {
    EACH_HELD (v, i)
      sums = {sums.first + t.dy(v, i), fma(t.dy(v, i), t.x(v, i) - mean, sums.second)};
  });
  sums = {team_sum<Tile::TEAM>(sums.first), team_sum<Tile::TEAM>(sums.second)};
  if (t.leads()) {
    p.partials[0][t.row] = sums.first;
    p.partials[1][t.row] = sums.second * p.rstd[statistic];
  }
}
