/* Reductions, running sums and searches along rows. */

KERNEL(gir_reduce_floats, gir_cuda_reduce_params) {
  Team team(p.teams);
  Row x(p.x, team.row);
  f32 total = p.real_identity;
  team.for_each_span([&](Span span) {
    Chunk chunk = load_chunk(x, span, p.real_identity);
    if (p.fold == GIR_CUDA_ADD) {
      EACH_IN_CHUNK (i)
        total += chunk.items[i];
    } else {
      EACH_IN_CHUNK (i)
        total = fold(p.fold, total, chunk.items[i]);
    }
  });
  total = team.total(p.fold, total);
  if (team.leads())
    store(Row(p.result, team.row), team.part, total / f32(p.divisor));
}

KERNEL(gir_reduce_integers, gir_cuda_reduce_params) {
  Team team(p.teams);
  Row x(p.x, team.row);
  i64 total = p.integer_identity;
  for (i64 column = team.first + team.member; column < team.end; column += team.size)
    total = fold(p.fold, total, load<i64>(x, column));
  total = team.total(p.fold, total);
  if (team.leads())
    store(Row(p.result, team.row), team.part, op_div(total, p.divisor));
}

/* A thread sums its own stretch of the row, and then goes over it again from what came before. */
template <class Lane> DEVICE void scan(const gir_cuda_scan_params &p) {
  __shared__ Lane by_thread[GIR_CUDA_THREADS];
  Team team(p.teams);
  Row x(p.x, team.row), result(p.result, team.row);
  i64 stretch = (team.end + team.size - 1) / team.size;
  i64 first = team.member * stretch, end = lesser(first + stretch, team.end);
  auto column = [&](i64 i) { return p.is_reversed ? team.end - 1 - i : i; };

  Lane total = 0;
  for (i64 i = first; i < end && team.size > 1; i++)
    total = op_add(total, load<Lane>(x, column(i)));
  by_thread[threadIdx.x] = total;
  __syncthreads();
  total = 0;
  for (int earlier = team.member; earlier > 0; earlier--)
    total = op_add(total, by_thread[threadIdx.x - earlier]);
  for (i64 i = first; i < end; i++) {
    Lane before = total;
    total = op_add(total, load<Lane>(x, column(i)));
    store(result, column(i), p.is_exclusive ? before : total);
  }
}

KERNEL(gir_scan_floats, gir_cuda_scan_params) { scan<f32>(p); }
KERNEL(gir_scan_integers, gir_cuda_scan_params) { scan<i64>(p); }

/* `order` settles ties. */
struct alignas(16) Rank {
  i64 key, order;
};

DEVICE bool is_below(Rank a, Rank b) {
  return a.key < b.key || (a.key == b.key && a.order < b.order);
}

DEVICE Rank rank_of(const gir_cuda_select_params &p, Row x, i64 column) {
  i64 key = load_key(x, column);
  bool is_reversed = p.is_smallest && !(p.prefers_nan && key == HIGHEST);
  return {is_reversed ? ~key : key, p.prefers_last ? column : -column};
}

DEVICE void store_choice(const gir_cuda_select_params &p, i64 row, i64 place, Rank rank) {
  store(Row(p.positions, row), place, op_abs(rank.order));
  if (p.values.data)
    copy_element(Row(p.values, row), place, Row(p.x, row), op_abs(rank.order));
}

/* Each round finds the highest element below that of the round before. */
KERNEL(gir_select, gir_cuda_select_params) {
  Team team(p.teams);
  Row x(p.x, team.row);
  Rank previous = {HIGHEST, HIGHEST};
  for (i64 round = 0; round < p.count; round++) {
    Rank best = {LOWEST, LOWEST};
    for (i64 column = team.member; column < team.end; column += team.size) {
      Rank rank = rank_of(p, x, column);
      if (is_below(best, rank) && is_below(rank, previous))
        best = rank;
    }
    previous.key = team.total(GIR_CUDA_MAX, best.key);
    previous.order = team.total(GIR_CUDA_MAX, best.key == previous.key ? best.order : LOWEST);
    if (team.leads())
      store_choice(p, team.row, round, previous);
  }
}

KERNEL(gir_rank, gir_cuda_merge_params) {
  i64 element = thread_number(), length = p.select.teams.length, row = element / length;
  if (row < p.select.teams.rows)
    ((Rank *)p.to)[element] = rank_of(p.select, Row(p.select.x, row), element - row * length);
}

/* One pass of a merge sort. An element's new place is the number of those above it in the runs that
 * merge, which it finds by bisecting all of them in step. */
KERNEL(gir_merge, gir_cuda_merge_params) {
  constexpr int RUNS = GIR_CUDA_MERGED_RUNS;
  const i64 length = p.select.teams.length, count = p.select.count;
  const i64 number = thread_number() / p.kept, offset = thread_number() - number * p.kept;
  const i64 row = number / p.runs, own = number - row * p.runs, first = own / RUNS * RUNS;
  if (row >= p.select.teams.rows || own * p.run + offset >= length)
    return;
  const Rank *ranks = (const Rank *)p.from + row * length, rank = ranks[own * p.kept + offset];
  i64 above[RUNS] = {}, place = 0, step = 1;
  while (2 * step <= p.kept)
    step *= 2;
  for (; step > 0; step /= 2)
    EACH (r, RUNS) {
      bool exists = above[r] + step <= lesser(p.kept, length - (first + r) * p.run);
      Rank other = ranks[exists ? (first + r) * p.kept + above[r] + step - 1 : 0];
      above[r] += exists && is_below(rank, other) ? step : 0;
    }
  EACH (r, RUNS)
    place += above[r];
  if (place < count && p.to)
    ((Rank *)p.to)[row * length + own / RUNS * lesser(p.run * RUNS, count) + place] = rank;
  else if (place < count)
    store_choice(p.select, row, place, rank);
}

KERNEL(gir_multiply_integers, gir_cuda_product_params) {
  i64 element = thread_number();
  if (element >= p.elements)
    return;
  Row a(p.a, element), b(p.b, element), addend(p.addend, element);
  i64 total = addend ? load<i64>(addend, 0) : 0;
  for (i64 i = 0; i < p.depth; i++)
    total = op_add(total, op_mul(load<i64>(a, i), load<i64>(b, i)));
  store(Row(p.result, element), 0, total);
}
