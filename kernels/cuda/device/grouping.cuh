/* A stable counting sort of rows by their expert, in three launches. A part is one block's rows. */

/* -1 past the last row, and for an expert that does not exist. */
DEVICE int expert_of(const gir_cuda_grouping_params &p, i64 row) {
  if (row >= p.rows)
    return -1;
  i64 expert = p.experts[row];
  return is_in_range(p.check, 0, expert, p.count) ? int(expert < 0 ? expert + p.count : expert)
                                                  : -1;
}

/* Counts each expert's rows in the part, and numbers them. */
KERNEL(gir_count_groups, gir_cuda_grouping_params) {
  __shared__ int experts[GIR_CUDA_THREADS];
  int *counts = p.counts + i64(blockIdx.x) * p.count, self = threadIdx.x;
  int own = experts[self] = expert_of(p, thread_number());
  for (int expert = self; expert < p.count; expert += GIR_CUDA_THREADS)
    counts[expert] = 0;
  __syncthreads();
  if (own < 0)
    return;
  int earlier = 0, all = 0;
#pragma unroll 16
  for (int other = 0; other < GIR_CUDA_THREADS; other++) {
    all += experts[other] == own;
    earlier += experts[other] == own && other < self;
  }
  p.ranks[thread_number()] = earlier;
  if (earlier == 0)
    counts[own] = all;
}

/* A warp turns one expert's counts into those of the parts before, and a total. */
KERNEL(gir_sum_groups, gir_cuda_grouping_params) {
  i64 expert = thread_number() / WARP;
  if (expert >= p.count)
    return;
  int lane = threadIdx.x % WARP, share = (p.parts + WARP - 1) / WARP;
  i64 first = lane * share, end = lesser(first + share, p.parts);
  int total = 0, before = 0;
  for (i64 part = first; part < end; part++)
    total += p.counts[part * p.count + expert];
  for (int distance = 1; distance < WARP; distance *= 2) {
    int other = __shfl_xor_sync(~0u, total, distance);
    before += lane & distance ? other : 0;
    total += other;
  }
  for (i64 part = first; part < end; part++) {
    int &count = p.counts[part * p.count + expert], own = count;
    count = before;
    before += own;
  }
  if (lane == 0)
    p.totals[expert] = total;
}

/* How many rows and groups the experts before one have. */
struct Before {
  int rows, groups;
};

DEVICE Before before_expert(const gir_cuda_grouping_params &p, int expert) {
  Before before = {0, p.is_cut ? 0 : expert};
#pragma unroll 8
  for (int other = 0; other < expert; other++) {
    before.rows += p.totals[other];
    before.groups += p.is_cut ? (p.totals[other] + GIR_CUDA_TILE_ROWS - 1) / GIR_CUDA_TILE_ROWS : 0;
  }
  return before;
}

/* There is a thread for each row, and after those one for each expert and one for the end. */
KERNEL(gir_place_groups, gir_cuda_grouping_params) {
  i64 row = thread_number();
  if (int expert = expert_of(p, row); expert >= 0) {
    int rank = p.counts[i64(blockIdx.x) * p.count + expert] + p.ranks[row];
    p.order[before_expert(p, expert).rows + rank] = int(row);
  }
  if (row < p.rows || row - p.rows > p.count)
    return;
  int expert = int(row - p.rows);
  Before before = before_expert(p, expert);
  if (expert == p.count) {
    *p.group_count = before.groups;
    return;
  }
  int total = p.totals[expert];
  if (!p.is_cut)
    p.groups[expert] = {expert, before.rows, total};
  for (int done = 0; p.is_cut && done < total; done += GIR_CUDA_TILE_ROWS)
    p.groups[before.groups++] = {expert, before.rows + done,
                                 int(lesser(total - done, GIR_CUDA_TILE_ROWS))};
}
