/* Launches generated kernels, and the ops that need nothing else. */
#include "kernels/common/constants.h"
#include "kernels/cuda/ops.h"
#include "kernels/cuda/tiled/launch.h"
#include "support/random.h"

#include <math.h>

enum { MOST_ALIGNED_TENSORS = 16, MOST_HELD_ELEMENTS = 96, MAX_PARAM_BYTES = 32764 };

/* The axes that all the tensors can be walked along, from the innermost. */
typedef struct walk {
  size_t rank;
  int64_t dims[GIR_MAX_RANK];
  size_t axes[GIR_MAX_RANK]; /* The result's axis whose steps each one has. */
} walk;

static size_t tensor_count(const gir_cuda_map *map) {
  return map->operands.count + map->results.count;
}

static const gir_tensor *tensor_at(const gir_cuda_map *map, size_t index) {
  size_t operands = map->operands.count;
  return index < operands ? &map->operands.items[index] : &map->results.items[index - operands];
}

static int64_t step_of(const gir_cuda_map *map, size_t index, size_t axis) {
  const gir_tensor *tensor = tensor_at(map, index);
  size_t added = map->results.items->rank - tensor->rank;
  return axis < added || tensor->dims[axis - added] == 1 ? 0 : tensor->steps[axis - added];
}

static bool continues_walk(const gir_cuda_map *map, const walk *w, size_t axis) {
  bool continues = w->rank > 0;
  for (size_t i = 0; continues && i < tensor_count(map); i++)
    continues =
        step_of(map, i, axis) == step_of(map, i, w->axes[w->rank - 1]) * w->dims[w->rank - 1];
  return continues;
}

/* It follows the first result's memory, and has no axes if there is one element. */
static walk walk_of(const gir_cuda_map *map) {
  const gir_tensor *result = map->results.items;
  int64_t order[GIR_MAX_RANK];
  gir_tensor_memory_order(order, result);
  walk w = {.dims = {1}};
  for (size_t i = result->rank; i-- > 0;) {
    size_t axis = (size_t)order[i];
    if (result->dims[axis] == 1)
      continue;
    if (!continues_walk(map, &w, axis)) {
      w.axes[w.rank] = axis;
      w.dims[w.rank++] = 1;
    }
    w.dims[w.rank - 1] *= result->dims[axis];
  }
  return w;
}

/* As many elements as one vector of the widest dtype holds, or fewer if registers would run out. */
static int64_t width_of(const gir_cuda_map *map) {
  int64_t widest = 1;
  for (size_t i = 0; i < tensor_count(map); i++)
    if (tensor_at(map, i)->data)
      widest = gir_max_i64(widest, gir_dtype_size(tensor_at(map, i)->dtype));
  int64_t width = GIR_CUDA_VECTOR_BYTES / widest;
  while (width > 1 && width * (int64_t)tensor_count(map) > MOST_HELD_ELEMENTS)
    width /= 2;
  return width;
}

static bool has_aligned_chunks(const gir_cuda_map *map, size_t index, const walk *w,
                               int64_t width) {
  const gir_tensor *tensor = tensor_at(map, index);
  bool is_aligned =
      (width == 1 || step_of(map, index, w->axes[0]) == 1) &&
      (uintptr_t)tensor->data % (uintptr_t)(width * gir_dtype_size(tensor->dtype)) == 0;
  for (size_t a = 1; a < w->rank; a++)
    is_aligned &= step_of(map, index, w->axes[a]) % width == 0;
  return is_aligned;
}

/* Ranks are rounded up, so that fewer kernels are compiled. */
static gir_cuda_frame frame_of(const gir_cuda_map *map, const walk *w, int64_t width) {
  bool is_common = w->rank <= GIR_CUDA_COMMON_RANK;
  gir_cuda_frame general = {width, is_common ? GIR_CUDA_COMMON_RANK : GIR_MAX_RANK};
  if (w->rank == 0 || !is_common || w->dims[0] % general.width != 0 ||
      tensor_count(map) > MOST_ALIGNED_TENSORS ||
      gir_tensor_elements(map->results.items) > INT32_MAX)
    return general;
  gir_cuda_frame aligned = {general.width, w->rank <= 2 ? w->rank : general.rank, true};
  for (size_t i = 0; i < tensor_count(map); i++) {
    if (i < map->operands.count && step_of(map, i, w->axes[0]) == 0)
      aligned.repeated |= UINT64_C(1) << i;
    else if (tensor_at(map, i)->data && !has_aligned_chunks(map, i, w, aligned.width))
      return general;
  }
  return aligned;
}

/* Laid out as Map in device/map.cuh. */
typedef struct map_params {
  gir_cuda_map_header header;
  gir_index words[(MAX_PARAM_BYTES - sizeof(gir_cuda_map_header)) / sizeof(gir_index)];
} map_params;

static void pack_words(gir_index *next, const gir_cuda_map *map, const walk *w, size_t room) {
  for (size_t a = 0; a < room; a++)
    *next++ = w->dims[a];
  for (size_t i = 0; i < tensor_count(map); i++) {
    *next++ = (gir_index)(uintptr_t)tensor_at(map, i)->data;
    for (size_t a = 0; a < room; a++)
      *next++ = a < w->rank ? step_of(map, i, w->axes[a]) : 0;
  }
}

static gir_cuda_map_header header_of(const gir_cuda_map *map, const walk *w, gir_cuda_frame frame) {
  int64_t chunks_per_row = gir_ceil_div(w->dims[0], frame.width);
  gir_cuda_map_header header = {.chunks = gir_tensor_elements(map->results.items) / w->dims[0] *
                                          chunks_per_row,
                                .chunks_per_row = chunks_per_row,
                                .rank = (gir_index)w->rank,
                                .integer = map->formula.integer,
                                .reals = {map->formula.a, map->formula.b}};
  for (size_t a = 0; frame.is_aligned && a + 1 < frame.rank; a++)
    header.divisors[a] = gir_cuda_divisor_of(a == 0        ? chunks_per_row
                                             : a < w->rank ? w->dims[a]
                                                           : 1);
  return header;
}

gir_cuda_frame gir_cuda_find_sites(gir_cuda_sites *out, const gir_cuda_map *map, int64_t width) {
  if (gir_tensor_elements(map->results.items) == 0)
    return (gir_cuda_frame){0};
  walk w = walk_of(map);
  gir_cuda_frame frame = frame_of(map, &w, width);
  if (frame.is_aligned) {
    frame.rank = width > 1 && frame.rank <= 2 ? 2 : GIR_CUDA_COMMON_RANK;
    out->header = header_of(map, &w, frame);
    pack_words(out->words, map, &w, frame.rank);
  }
  return frame;
}

gir_status gir_cuda_keep_code(gir_cuda_job *job, gir_buffer *source) {
  cudaKernel_t kernel = NULL;
  gir_status status =
      source->failed ? gir_out_of_memory(job->diags)
                     : gir_cuda_compile(&kernel, job->gpu, gir_buffer_c_string(source), job->diags);
  gir_buffer_free(source);
  return status == GIR_OK ? gir_cuda_keep(job, (gir_cuda_kept){kernel}) : status;
}

static gir_status run_map(gir_cuda_job *job, const gir_cuda_map *map) {
  if (gir_tensor_elements(map->results.items) == 0)
    return GIR_OK;
  map_params params;
  walk w = walk_of(map);
  gir_cuda_frame frame = frame_of(map, &w, width_of(map));
  size_t room = frame.rank;
  size_t capacity = (GIR_COUNT_OF(params.words) - room) / (1 + room);
  if (tensor_count(map) > capacity)
    return gir_cuda_error(job, "it has %zu operands and results, and one launch can carry %zu",
                          tensor_count(map), capacity);
  if (job->is_preparing) {
    gir_buffer source = {0};
    gir_cuda_write_map(&source, map, frame);
    GIR_TRY(gir_cuda_keep_code(job, &source));
  }
  params.header = header_of(map, &w, frame);
  pack_words(params.words, map, &w, room);
  return gir_cuda_launch_code(job, gir_cuda_recall(job), params.header.chunks, &params);
}

gir_status gir_cuda_compute(gir_cuda_job *job, gir_tensors results, gir_tensors operands,
                            gir_cuda_formula formula) {
  return run_map(job, &(gir_cuda_map){results, operands, NULL, formula});
}

gir_tensor gir_cuda_as_bits(const gir_tensor *tensor) {
  static const gir_dtype by_size[] = {[1] = GIR_U8, [2] = GIR_U16, [4] = GIR_U32, [8] = GIR_U64};
  gir_tensor bits = *tensor;
  bits.dtype = by_size[gir_dtype_size(tensor->dtype)];
  return bits;
}

/* False unless the map copies lines of whole, aligned vectors to lines along another axis. */
static bool plan_transpose(gir_cuda_transpose_params *p, const gir_cuda_map *map) {
  enum { FROM, TO, MOST_NEIGHBOURS = 8 };
  const gir_tensor *from = map->operands.items, *to = map->results.items;
  walk w = walk_of(map);
  int64_t width = per_vector(to), dims[GIR_CUDA_COMMON_RANK] = {1, 1, 1, 1};
  int64_t steps[2][GIR_CUDA_COMMON_RANK] = {0};
  size_t across = 1;
  while (across < w.rank && step_of(map, FROM, w.axes[across]) != 1)
    across++;
  bool fits = across < w.rank && w.rank <= GIR_CUDA_COMMON_RANK && gir_dtype_size(to->dtype) > 1 &&
              has_short_indices(gir_tensor_elements(to), 1) && gir_cuda_is_aligned(from->data) &&
              has_aligned_chunks(map, TO, &w, width) && step_of(map, FROM, w.axes[0]) != 0;
  for (size_t a = 0; fits && a < w.rank; a++) {
    size_t own = a == 1 ? across : a == across ? 1 : a;
    int64_t unit = a < 2 ? width : 1;
    dims[a] = w.dims[own] / unit;
    for (size_t i = FROM; i <= TO; i++)
      steps[i][a] = step_of(map, i, w.axes[own]) * unit;
    fits = w.dims[own] % unit == 0 && (a == 1 || step_of(map, FROM, w.axes[own]) % width == 0);
  }
  if (!fits)
    return false;
  int64_t few = gir_min_i64(dims[0], MOST_NEIGHBOURS), sets = gir_ceil_div(dims[0], few);
  const int64_t *x = steps[FROM], *y = steps[TO];
  *p = (gir_cuda_transpose_params){from->data,
                                   to->data,
                                   {gir_cuda_divisor_of(few), gir_cuda_divisor_of(dims[1]),
                                    gir_cuda_divisor_of(sets), gir_cuda_divisor_of(dims[2])},
                                   {x[0], x[1], x[0] * few, x[2], x[3]},
                                   {y[0], y[1], y[0] * few, y[2], y[3]},
                                   (unsigned)(few * sets * dims[1] * dims[2] * dims[3]),
                                   (unsigned)dims[0]};
  return true;
}

gir_status gir_cuda_turn(bool *is_done, gir_cuda_job *job, const gir_tensor *to,
                         const gir_tensor *from) {
  gir_cuda_map map = {GIR_TENSORS(gir_cuda_as_bits(to)), GIR_TENSORS(*from)};
  gir_cuda_transpose_params params;
  *is_done = plan_transpose(&params, &map);
  if (!*is_done)
    return GIR_OK;
  return gir_tiled_launch(job,
                          GIR_TILED(gir_cuda_transpose_params, &params, params.threads, ANY_BLOCKS),
                          "tiled_transpose<%s>", type_of(map.results.items));
}

gir_status gir_cuda_copy(gir_cuda_job *job, const gir_tensor *to, const gir_tensor *from) {
  bool converts = to->dtype != from->dtype || !from->data, is_done = false;
  if (!converts)
    GIR_TRY(gir_cuda_turn(&is_done, job, to, from));
  if (is_done)
    return GIR_OK;
  return gir_cuda_compute(job, GIR_TENSORS(converts ? *to : gir_cuda_as_bits(to)),
                          GIR_TENSORS(converts ? *from : gir_cuda_as_bits(from)),
                          (gir_cuda_formula){{"x0"}});
}

gir_status gir_cuda_fill(gir_cuda_job *job, const gir_tensor *to, int64_t bits) {
  return gir_cuda_compute(job, GIR_TENSORS(gir_cuda_as_bits(to)), GIR_NO_TENSORS,
                          (gir_cuda_formula){{"integer"}, bits});
}

gir_status gir_cuda_elementwise(gir_cuda_job *job) {
  return run_map(job, &(gir_cuda_map){{job->results, job->op->result_count},
                                      {job->operands, job->op->operand_count},
                                      job->op});
}

gir_status gir_cuda_identity(gir_cuda_job *job) {
  return gir_cuda_copy(job, job->results, job->operands);
}

gir_status gir_cuda_transpose(gir_cuda_job *job) {
  gir_tensor source = gir_tensor_permute(job->operands, gir_op_dims(job->op, "perm").items);
  return gir_cuda_copy(job, job->results, &source);
}

gir_status gir_cuda_iota(gir_cuda_job *job) {
  gir_tensor positions = gir_cuda_positions(gir_tensor_dims(job->results));
  return gir_cuda_copy(job, job->results, &positions);
}

static gir_status keep_elements(gir_cuda_job *job, const gir_attr *value) {
  gir_dtype dtype = job->results->dtype;
  size_t size = value->count * (size_t)gir_dtype_size(dtype);
  void *elements = malloc(size);
  if (!elements)
    return gir_out_of_memory(job->diags);
  gir_store_constant(elements, dtype, value, value->count);
  gir_status status = gir_cuda_keep_table(job, elements, size);
  free(elements);
  return status;
}

gir_status gir_cuda_const(gir_cuda_job *job) {
  const gir_attr *value = gir_op_attr(job->op, "value");
  const gir_tensor *result = job->results;
  if (!gir_attr_is_list(value)) {
    int64_t bits = 0;
    gir_store_constant(&bits, result->dtype, value, 1);
    return gir_cuda_fill(job, result, bits);
  }
  if (job->is_preparing)
    GIR_TRY(keep_elements(job, value));
  gir_tensor elements =
      gir_tensor_dense(gir_cuda_recall_table(job), result->dtype, gir_tensor_dims(result));
  return gir_cuda_copy(job, result, &elements);
}

gir_status gir_cuda_dropout(gir_cuda_job *job) {
  if (!gir_op_bool(job->op, "training")) {
    if (job->op->result_count > 1)
      GIR_TRY(gir_cuda_fill(job, &job->results[1], true));
    return gir_cuda_identity(job);
  }
  /* Draws are multiples of 2^-24, so p rounded up to one keeps the same elements as p itself. */
  double p = gir_op_float(job->op, "p");
  gir_cuda_formula formula = {
      {"x0 * (random_unit(integer, x1) >= a ? b : 0)", "random_unit(integer, x1) >= a"},
      .integer = (int64_t)gir_random_bits((uint64_t)gir_op_dim(job->op, "seed"), 0),
      .a = (float)(ceil(p * 0x1p24) * 0x1p-24),
      .b = p < 1 ? (float)(1 / (1 - p)) : 0};
  return gir_cuda_compute(
      job, (gir_tensors){job->results, job->op->result_count},
      GIR_TENSORS(*job->operands, gir_cuda_positions(gir_tensor_dims(job->operands))), formula);
}
