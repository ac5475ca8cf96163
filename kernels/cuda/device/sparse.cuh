/* The choice of keys and attention to them, one query at a time. */

/* How many of the slots are whole at a position, if each stands for a group of tokens. */
DEVICE i64 whole_slots(i64 position, i64 group, i64 slots) {
  return position < 0 ? 0 : lesser((lesser(position, HIGHEST - 1) + 1) / group, slots);
}

/* A single head serves all. */
template <class T> DEVICE T *row_of(const gir_cuda_heads &x, i64 sample, i64 head, i64 token) {
  return (T *)x.data + ((sample * x.heads + head % x.heads) * x.tokens + token) * x.width;
}

/* In f64, so that close scores fall in the same order as on the CPU. */
DEVICE f64 index_score(const gir_cuda_indexer_params &p, i64 sample, i64 own, i64 query, i64 key) {
  auto product = [&](i64 head) {
    const f32 *q = row_of<f32>(p.q, sample, head, query), *k = row_of<f32>(p.k, sample, 0, key);
    f64 sum = 0;
    for (i64 i = 0; i < p.q.width; i++)
      sum += f64(q[i]) * k[i];
    return sum;
  };
  if (p.has_blocks)
    return product(own);
  f64 sum = 0;
  for (i64 head = 0; head < p.q.heads; head++)
    sum += fmax(product(head), 0.0) *
           (p.weights ? p.weights[(sample * p.q.tokens + query) * p.q.heads + head] : 1);
  return sum;
}

/* A block takes row after row. A candidate's place is the number of those that beat it. */
KERNEL(gir_pick_keys, gir_cuda_indexer_params) {
  f64 *scores = p.scores + blockIdx.x * p.k.tokens;
  for (i64 row = blockIdx.x; row < p.rows; row += p.blocks) {
    const i64 query = row % p.q.tokens, head = row / p.q.tokens, sample = head / p.picks.heads;
    const i64 seen = whole_slots(p.positions[query], p.group, p.k.tokens);
    const i64 count = (seen + p.block - 1) / p.block;
    i32 *picks = row_of<i32>(p.picks, sample, head, query);
    for (i64 i = threadIdx.x; i < count; i += GIR_CUDA_THREADS) {
      f64 best = i < count - p.local ? -INFINITE : INFINITE;
      for (i64 key = i * p.block; key < lesser((i + 1) * p.block, seen); key++)
        best = fmax(best, index_score(p, sample, head, query, key));
      scores[i] = best;
    }
    __syncthreads();
    for (i64 i = threadIdx.x; i < count; i += GIR_CUDA_THREADS) {
      i64 place = 0;
      for (i64 other = 0; other < count; other++)
        place += scores[other] > scores[i] || (scores[other] == scores[i] && other < i);
      if (place < p.picks.width)
        picks[place] = i32(i);
    }
    for (i64 i = count + threadIdx.x; i < p.picks.width; i += GIR_CUDA_THREADS)
      picks[i] = -1;
    __syncthreads();
  }
}

#define EACH_IN_ROW(i, t)                                                                          \
  _Pragma("unroll 1") for (i64 i = threadIdx.x % WARP; i < (t).width; i += WARP)

/* A warp's query. A source is a key and its value, or an entry, which is both. */
struct Query {
  const gir_cuda_sparse_params &p;
  i64 sample, head, key_head, token;

  METHOD Query(const gir_cuda_sparse_params &params, i64 row) : p(params) {
    token = row % p.in.q.tokens;
    head = row / p.in.q.tokens % p.in.q.heads;
    sample = row / p.in.q.tokens / p.in.q.heads;
    key_head = head / (p.in.q.heads / p.in.k.heads);
  }

  METHOD f32 *own(const gir_cuda_heads &x) const { return row_of<f32>(x, sample, head, token); }
  METHOD f32 *key(const gir_cuda_sparse_tensors &t, bool is_entry, i64 at) const {
    return row_of<f32>(is_entry ? t.entries : t.k, sample, key_head, at);
  }
  METHOD f32 *value(const gir_cuda_sparse_tensors &t, bool is_entry, i64 at) const {
    return row_of<f32>(is_entry ? t.entries : t.v, sample, key_head, at);
  }
  METHOD f32 dot(const gir_cuda_heads &x, const f32 *other) const {
    const f32 *row = own(x);
    f32 sum = 0;
    EACH_IN_ROW(i, x)
    sum += row[i] * other[i];
    return team_sum<WARP>(sum);
  }

  /* Gives each source's score too. */
  template <class Visitor> METHOD void for_each_source(Visitor visit) const {
    i64 room = p.reach, seen = whole_slots(p.positions[token], 1, p.in.k.tokens);
    auto visit_all = [&](bool is_entry, i64 first, i64 end) {
      for (; first < end && room > 0; first++, room--)
        visit(is_entry, first, p.scale * dot(p.in.q, key(p.in, is_entry, first)));
    };
    visit_all(false, seen - lesser(seen, p.window), seen);
    if (p.group)
      seen = whole_slots(p.positions[token], p.group, p.in.entries.tokens);
    if (!p.block) {
      visit_all(true, 0, p.group ? seen : 0);
      return;
    }
    const i64 *picks = row_of<i64>(p.picks, sample, key_head, token);
    for (i64 i = 0; i < p.picks.width; i++)
      if (picks[i] >= 0 && picks[i] < (seen + p.block - 1) / p.block)
        visit_all(p.group, picks[i] * p.block, lesser((picks[i] + 1) * p.block, seen));
  }
};

/* The results start as zeros. One pass finds the softmax's terms, and another uses them. */
template <bool IS_GRADIENT> DEVICE void attend_sparsely(const gir_cuda_sparse_params &p) {
  if (thread_number() / WARP >= p.rows)
    return;
  const Query q(p, thread_number() / WARP);
  const f32 sink = p.in.sinks ? p.in.sinks[q.head] : -INFINITE;
  auto slope = [&](bool is_entry, i64 at) {
    return IS_GRADIENT ? q.dot(p.y, q.value(p.in, is_entry, at)) : 0;
  };
  f32 most = fmax(sink, -3.4028234e38f), sum = exp(sink - most), mean_slope = 0;
  q.for_each_source([&](bool is_entry, i64 at, f32 score) {
    f32 top = fmax(most, score), fade = exp(most - top), weight = exp(score - top);
    sum = sum * fade + weight;
    mean_slope = mean_slope * fade + weight * slope(is_entry, at);
    most = top;
  });
  mean_slope /= sum;

  f32 *y = q.own(p.y);
  q.for_each_source([&](bool is_entry, i64 at, f32 score) {
    const f32 weight = exp(score - most) / sum;
    if constexpr (IS_GRADIENT) {
      const f32 dscore = p.scale * weight * (slope(is_entry, at) - mean_slope);
      const f32 *query = q.own(p.in.q), *key = q.key(p.in, is_entry, at);
      f32 *dq = q.own(p.d.q), *dk = q.key(p.d, is_entry, at), *dv = q.value(p.d, is_entry, at);
      EACH_IN_ROW(i, p.in.q) {
        dq[i] += dscore * key[i];
        atomicAdd(dk + i, dscore * query[i]);
      }
      EACH_IN_ROW(i, p.y)
      atomicAdd(dv + i, weight * y[i]);
    } else {
      const f32 *value = q.value(p.in, is_entry, at);
      EACH_IN_ROW(i, p.y)
      y[i] += weight * value[i];
    }
  });
  if (IS_GRADIENT && p.in.sinks && sum > 0 && threadIdx.x % WARP == 0)
    atomicAdd(p.d.sinks + q.head, -exp(sink - most) / sum * mean_slope);
}

KERNEL(gir_sparse_attention, gir_cuda_sparse_params) { attend_sparsely<false>(p); }
KERNEL(gir_sparse_attention_grad, gir_cuda_sparse_params) { attend_sparsely<true>(p); }
