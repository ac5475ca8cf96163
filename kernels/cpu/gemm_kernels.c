#include "kernels/cpu/gemm_kernels.h"

#include "kernels/cpu/simd.h"

/* The address may lie outside the array, where C allows no pointer. */
GIR_INLINE void prefetch_past(const void *element, int64_t bytes) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  __builtin_prefetch((const void *)((uintptr_t)element + (uintptr_t)bytes));
}

/* Sanitizers would keep a tile's sums in memory, and make it ninety times slower. They still see
 * the packing, and the stores at the edges. */
#define IN_REGISTERS __attribute__((no_sanitize("address", "undefined")))

#define KEEP_IN_ORDER(sum) (void)(sum)

/* A tile's sums, a row of the panel and one element of a fill the registers. */
#define INSTRUCTIONS "128-bit vectors"
#define TARGET
#define BYTES 16
#define ROWS 4
#define T float
#define NAMED(name) plain_f32_##name
#include "kernels/cpu/gemm_template.h"
#define T double
#define NAMED(name) plain_f64_##name
#include "kernels/cpu/gemm_template.h"
#undef INSTRUCTIONS
#undef TARGET
#undef BYTES
#undef ROWS

#ifdef __x86_64__
/* With no register to spare, a compiler that mixes the steps of an unrolled loop must spill. */
#undef KEEP_IN_ORDER
#define KEEP_IN_ORDER(sum) __asm__ volatile("" : "+v"(sum))

#define INSTRUCTIONS "AVX2"
#define TARGET __attribute__((target("avx2,fma")))
#define BYTES 32
#define ROWS 4
#define T float
#define NAMED(name) avx2_f32_##name
#include "kernels/cpu/gemm_template.h"
#define T double
#define NAMED(name) avx2_f64_##name
#include "kernels/cpu/gemm_template.h"
#undef INSTRUCTIONS
#undef TARGET
#undef BYTES
#undef ROWS

#define INSTRUCTIONS "AVX-512"
#define TARGET __attribute__((target("avx512f")))
#define BYTES 64
#define ROWS 8
#define T float
#define NAMED(name) avx512_f32_##name
#include "kernels/cpu/gemm_template.h"
#define T double
#define NAMED(name) avx512_f64_##name
#include "kernels/cpu/gemm_template.h"
#undef INSTRUCTIONS
#undef TARGET
#undef BYTES
#undef ROWS
#endif

const gir_gemm_kernels *gir_gemm_kernels_for(gir_dtype dtype, int most_bytes) {
  bool is_f32 = dtype == GIR_F32;
#ifdef __x86_64__
  if (most_bytes >= 64 && __builtin_cpu_supports("avx512f"))
    return is_f32 ? &avx512_f32_kernels : &avx512_f64_kernels;
  if (most_bytes >= 32 && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
    return is_f32 ? &avx2_f32_kernels : &avx2_f64_kernels;
#endif
  (void)most_bytes;
  return is_f32 ? &plain_f32_kernels : &plain_f64_kernels;
}
