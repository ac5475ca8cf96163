/* Rounds activations to e4m3 for a product with a weight of that type. */

/* Eight floats that lie within e4m3's range. */
DEVICE Vector<u16, 4> round_to_e4m3(const f32 (&x)[8]) {
  Vector<u16, 4> pairs;
  EACH (i, 4) {
#if __CUDA_ARCH__ >= 890
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %2, %1;"
        : "=h"(pairs.items[i])
        : "f"(x[2 * i]), "f"(x[2 * i + 1]));
#else
    pairs.items[i] = u16(convert<f8e4m3>(x[2 * i]).bits | convert<f8e4m3>(x[2 * i + 1]).bits << 8);
#endif
  }
  return pairs;
}

/* A team takes a row, or a block of one, and scales its largest element to e4m3's. It reads the
 * elements again from the cache. The same launch turns the weight's scales into f32. */
template <class T, class Scale, int TEAM> DEVICE void narrow_rows(const gir_cuda_fp8_params &p) {
  constexpr f32 LARGEST = 448;
  if (i64 i = thread_number(); i < i64(p.grid[0].dim) * p.grid[1].dim) {
    int row = int(i) / int(p.grid[1].dim), block = int(i) % int(p.grid[1].dim);
    p.weight_scales[row * p.weight_scales_step + block] = convert<f32>(
        ((const Scale *)p.given_scales)[row * p.grid[0].step + block * p.grid[1].step]);
  }
  u32 team = u32(thread_number() / TEAM), row = divide(team, p.blocks), member = threadIdx.x % TEAM;
  u32 vectors = row < p.rows ? p.vectors : 0;
  const T *x = (const T *)p.x + i64(team) * vectors * 8;
  f32 most = 0;
#pragma unroll 4
  for (u32 v = member; v < vectors; v += TEAM) {
    Packed<T> items = Packed<T>::load_constant(x + 8 * v);
    EACH (i, 8)
      most = fmax(most, fabs(items[i]));
  }
  most = fmax(team_max<TEAM>(most), 0x1p-100f);
  if (member == 0 && row < p.rows)
    p.scales[(team - row * p.blocks.value) * p.rows + row] = most / LARGEST;
  f32 factor = LARGEST / most;
#pragma unroll 4
  for (u32 v = member; v < vectors; v += TEAM) {
    Packed<T> items = Packed<T>::load_constant(x + 8 * v);
    f32 scaled[8];
    EACH (i, 8)
      scaled[i] = items[i] * factor;
    ((Vector<u16, 4> *)p.result)[i64(team) * vectors + v] = round_to_e4m3(scaled);
  }
}
