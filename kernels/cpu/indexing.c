/* Gathers and scatters. Each turns its indices into a checked list of runs of the data's elements;
 * a gather then reads those runs, and a scatter writes them. */
#include "kernels/cpu/kernel.h"
#include "kernels/cpu/rows.h"

/* Run i of the packed tensor is `length` elements of the data, from
 * starts[i % count] + i / count * period. */
typedef struct picks {
  gir_tensor data, packed;
  int64_t *starts;
  int64_t count, length, period;
} picks;

/* Leaves the indices in `starts`, to be turned into positions where they lie. */
static gir_status start_picks(picks *p, const gir_job *job, const gir_tensor *data,
                              const gir_tensor *packed) {
  gir_tensor indices = gir_tensor_coalesce(&job->operands[1]);
  *p = (picks){gir_tensor_coalesce(data), gir_tensor_coalesce(packed),
               .count = gir_tensor_elements(&indices), .length = 1};
  p->starts = GIR_SCRATCH(job->scratch, int64_t, p->count);
  if (!p->starts)
    return gir_job_out_of_memory(job);
  gir_cpu_load(p->starts, GIR_I64, &indices, 0, p->count);
  return GIR_OK;
}

static gir_status check_index(int64_t *index, const gir_job *job, const gir_tensor *data,
                              size_t axis) {
  int64_t size = data->dims[axis];
  if (*index < -size || *index >= size)
    return gir_job_error(job,
                         "index %" PRId64 " in %%%s is out of range for axis %zu, of size %" PRId64,
                         *index, gir_value_name(job->graph, job->op->operands[1]), axis, size);
  *index += *index < 0 ? size : 0;
  return GIR_OK;
}

static gir_status pick_slices(picks *p, const gir_job *job, const gir_tensor *data,
                              const gir_tensor *packed) {
  size_t axis = gir_job_axis(job, "dim", data->rank);
  GIR_TRY(start_picks(p, job, data, packed));
  p->length = gir_tensor_extent(data, axis + 1, data->rank);
  p->period = data->dims[axis] * p->length;
  for (int64_t i = 0; i < p->count; i++) {
    GIR_TRY(check_index(&p->starts[i], job, data, axis));
    p->starts[i] *= p->length;
  }
  return GIR_OK;
}

static gir_status pick_elements(picks *p, const gir_job *job, const gir_tensor *data,
                                const gir_tensor *packed) {
  size_t axis = gir_job_axis(job, "dim", data->rank);
  gir_tensor dense = gir_tensor_dense(NULL, data->dtype, gir_tensor_dims(data));
  int64_t at[GIR_MAX_RANK] = {0};
  GIR_TRY(start_picks(p, job, data, packed));
  for (int64_t i = 0; i < p->count; i++) {
    int64_t index = p->starts[i];
    GIR_TRY(check_index(&index, job, data, axis));
    p->starts[i] = 0;
    for (size_t a = 0; a < data->rank; a++)
      p->starts[i] += (a == axis ? index : at[a]) * dense.steps[a];
    for (size_t a = data->rank; a-- > 0 && ++at[a] == job->operands[1].dims[a];)
      at[a] = 0;
  }
  return GIR_OK;
}

static gir_status pick_tuples(picks *p, const gir_job *job, const gir_tensor *data,
                              const gir_tensor *packed, size_t batch_axes) {
  const gir_tensor *indices = &job->operands[1];
  size_t width = (size_t)indices->dims[indices->rank - 1];
  int64_t per_batch = gir_tensor_extent(indices, batch_axes, indices->rank - 1);
  GIR_TRY(start_picks(p, job, data, packed));
  int64_t *index = p->starts;
  p->count = gir_tensor_extent(indices, 0, indices->rank - 1);
  p->length = gir_tensor_extent(data, batch_axes + width, data->rank);
  p->starts = GIR_SCRATCH(job->scratch, int64_t, p->count);
  if (!p->starts)
    return gir_job_out_of_memory(job);
  for (int64_t i = 0; i < p->count; i++) {
    int64_t position = i / per_batch;
    for (size_t axis = batch_axes; axis < batch_axes + width; axis++, index++) {
      GIR_TRY(check_index(index, job, data, axis));
      position = position * data->dims[axis] + *index;
    }
    p->starts[i] = position * p->length;
  }
  return GIR_OK;
}

static int64_t run_count(const picks *p) {
  return p->length ? gir_tensor_elements(&p->packed) / p->length : 0;
}

static int64_t run_start(const picks *p, int64_t run) {
  return p->starts[run % p->count] + run / p->count * p->period;
}

static bool read_runs(const void *state, gir_scratch *scratch, int64_t first, int64_t end) {
  const picks *p = state;
  (void)scratch;
  for (int64_t run = first; run < end; run++)
    gir_cpu_copy_run(&p->packed, run * p->length, &p->data, run_start(p, run), p->length);
  return true;
}

static gir_status gather(const gir_job *job, const picks *p) {
  return gir_job_share(job, read_runs, p, run_count(p), 20 + 0.3 * (double)p->length);
}

/* In order and on one thread, so that repeated indices always come out the same. */
static void scatter(const picks *p, const gir_op_def *combine) {
  gir_dtype lane = p->data.dtype;
  gir_row_function *function =
      combine ? gir_row_function_for(&lane, gir_row_op_find(combine), lane) : NULL;
  gir_block old, update;
  for (int64_t run = 0, runs = run_count(p); run < runs; run++) {
    for (int64_t done = 0; done < p->length; done += GIR_BLOCK) {
      int64_t count = gir_min_i64(GIR_BLOCK, p->length - done), start = run_start(p, run) + done;
      const void *values = gir_cpu_read(&update, lane, &p->packed, run * p->length + done, count);
      if (function) {
        const void *operands[] = {gir_cpu_read(&old, lane, &p->data, start, count), values};
        function(&old, operands, count, &(gir_row_settings){0});
        values = &old;
      }
      gir_cpu_write(&p->data, start, count, values, lane);
    }
  }
}

/* Each reduction but "none" is named after the elementwise op that does it. */
static gir_status scatter_into_copy(const gir_job *job, const picks *p) {
  gir_cpu_copy(job->pool, job->results, job->operands);
  scatter(p, gir_context_find_op(job->graph->context, gir_text_of(gir_op_word(job->op, "reduce"))));
  return GIR_OK;
}

gir_status gir_cpu_gather(const gir_job *job) {
  picks p;
  GIR_TRY(pick_slices(&p, job, job->operands, job->results));
  return gather(job, &p);
}

gir_status gir_cpu_gather_elements(const gir_job *job) {
  picks p;
  GIR_TRY(pick_elements(&p, job, job->operands, job->results));
  return gather(job, &p);
}

gir_status gir_cpu_gather_nd(const gir_job *job) {
  picks p;
  size_t batch_axes = (size_t)gir_op_dim(job->op, "batch_dims");
  GIR_TRY(pick_tuples(&p, job, job->operands, job->results, batch_axes));
  return gather(job, &p);
}

gir_status gir_cpu_scatter_elements(const gir_job *job) {
  picks p;
  GIR_TRY(pick_elements(&p, job, job->results, &job->operands[2]));
  return scatter_into_copy(job, &p);
}

gir_status gir_cpu_scatter_nd(const gir_job *job) {
  picks p;
  GIR_TRY(pick_tuples(&p, job, job->results, &job->operands[2], 0));
  return scatter_into_copy(job, &p);
}
