/* Gathers and scatters along one axis. A thread takes W elements, which have one index. */

template <int N, int R, int W> DEVICE auto site_of(const gir_cuda_sites &sites) {
  return AlignedSite<N, R, W>((const Map<N, R> &)sites);
}

/* Gives the place in the data that this thread's index names, and its place in the packed tensor.
 */
template <class Data, class T, int R, int W, class Visitor>
DEVICE void with_pick(const gir_cuda_site_params &p, Visitor visit) {
  enum { DATA, INDICES, PACKED };
  if (thread_number() >= p.sites.header.chunks)
    return;
  auto site = site_of<3, R, W>(p.sites);
  i64 index = p.has_long_indices ? *site.template address<i64>(INDICES)
                                 : *site.template address<i32>(INDICES);
  if (is_in_range(p.check, p.axis_number, index, p.axis.dim))
    visit(site.template address<Data>(DATA) +
              (index < 0 ? index + p.axis.dim : index) * p.axis.step,
          site.template address<T>(PACKED));
}

template <class T, int R, int W> DEVICE void tiled_gather(const gir_cuda_site_params &p) {
  typedef Vector<T, W> Chunk;
  with_pick<T, T, R, W>(p, [](T *data, T *packed) {
    store_vector((Chunk *)packed, load_vector((const Chunk *)data));
  });
}

template <class T, int R, int W> DEVICE void tiled_overwrite(const gir_cuda_site_params &p) {
  typedef Vector<T, W> Chunk;
  with_pick<T, T, R, W>(p, [](T *data, T *packed) {
    store_vector((Chunk *)data, load_vector((const Chunk *)packed));
  });
}

template <class T, int R, int W> DEVICE void tiled_add(const gir_cuda_site_params &p) {
  with_pick<f32, T, R, W>(p, [](f32 *data, T *update) { atomicAdd(data, convert<f32>(*update)); });
}

/* Strings together the updates of each slice. The data has the head of each list, and the packed
 * tensor what follows each update. */
template <class T, int R, int W> DEVICE void tiled_link(const gir_cuda_site_params &p) {
  with_pick<T, T, R, W>(p, [](T *head, T *next) { *next = atomicExch(head, T(thread_number())); });
}

/* Adds up those lists, so the result is written once, and needs no copy in f32. */
template <class T, int R, bool IS_UNIFORM>
DEVICE void tiled_sum_lists(const gir_cuda_site_params &p) {
  enum { X, HEADS, UPDATES, RESULT };
  constexpr int W = per_vector<T>;
  if (thread_number() >= p.sites.header.chunks)
    return;
  auto site = site_of<4, R, W>(p.sites);
  const T *from = site.template address<T>(X), *updates = site.template address<T>(UPDATES);
  i32 at = *site.template address<i32>(HEADS);
  auto x = IS_UNIFORM ? Packed<T, W>::all(convert<f32>(*from)) : Packed<T, W>::load(from);
  f32 sums[W];
  EACH (i, W)
    sums[i] = x[i];
  for (; at >= 0; at = p.next[at]) {
    auto update = Packed<T, W>::load(updates + at * p.axis.step);
    EACH (i, W)
      sums[i] += update[i];
  }
  Packed<T, W>::of([&](int i) { return sums[i]; }).store(site.template address<T>(RESULT));
}
