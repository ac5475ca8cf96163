/* Every kernel that is compiled with the library. Generated kernels are made by pasting files
 * together (see code.c), so no file here includes another, and the order matters. */
// clang-format off
#include "params.h"
#include "elements.cuh"
#include "functions.cuh"
#include "map.cuh"
#include "scatter.cuh"
#include "packed.cuh"

#include "matrix.cuh"
#include "team.cuh"
#include "indexing.cuh"
#include "grouping.cuh"
#include "norm.cuh"
#include "recurrence.cuh"
#include "reduce.cuh"
#include "sparse.cuh"
#include "window.cuh"
// clang-format on

KERNEL(gir_scatter_1, gir_cuda_scatter_params) { scatter<u8>(p, Unchanged()); }
KERNEL(gir_scatter_2, gir_cuda_scatter_params) { scatter<u16>(p, Unchanged()); }
KERNEL(gir_scatter_4, gir_cuda_scatter_params) { scatter<u32>(p, Unchanged()); }
KERNEL(gir_scatter_8, gir_cuda_scatter_params) { scatter<u64>(p, Unchanged()); }
