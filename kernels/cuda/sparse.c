/* The choice of keys and attention to them, on copies in f32. */
#include "ops/sparse.h"

#include "kernels/cuda/ops.h"

enum { BATCH, HEADS, SEQ, DIM };

static const char *const cause = "it takes one query at a time, without the tensor cores";

static gir_status stage_operands(gir_tensor *out, gir_cuda_job *job) {
  for (size_t i = 0; i < job->op->operand_count; i++)
    GIR_TRY(gir_cuda_stage(&out[i], job, &job->operands[i],
                           gir_dtype_is_float(job->operands[i].dtype) ? GIR_F32 : GIR_I64));
  return GIR_OK;
}

static gir_cuda_heads heads_of(const gir_tensor *x) {
  return (gir_cuda_heads){x->data, x->dims[HEADS], x->dims[SEQ], x->dims[DIM]};
}

gir_status gir_cuda_pick_keys(gir_cuda_job *job) {
  gir_tensor in[GIR_PICK_WEIGHTS + 1] = {0}, picks, scores;
  gir_cuda_fall_back(job, cause);
  GIR_TRY(stage_operands(in, job));
  GIR_TRY(gir_cuda_stand_in(&picks, job, job->results, GIR_I32));
  int64_t rows = gir_tensor_extent(&picks, BATCH, DIM), block = gir_op_dim(job->op, "block");
  int64_t blocks = gir_min_i64(rows, job->gpu->resident_threads / GIR_CUDA_THREADS);
  GIR_TRY(gir_cuda_temporary(&scores, job, GIR_F64, GIR_DIMS(blocks, in[GIR_PICK_K].dims[SEQ])));
  gir_cuda_indexer_params params = {.q = heads_of(&in[GIR_PICK_Q]),
                                    .k = heads_of(&in[GIR_PICK_K]),
                                    .picks = heads_of(&picks),
                                    .positions = (const gir_index *)in[GIR_PICK_POSITIONS].data,
                                    .weights = (const float *)in[GIR_PICK_WEIGHTS].data,
                                    .scores = (double *)scores.data,
                                    .rows = rows,
                                    .blocks = blocks,
                                    .group = gir_op_dim(job->op, "group"),
                                    .block = gir_max_i64(block, 1),
                                    .local = gir_op_dim(job->op, "local"),
                                    .has_blocks = block > 0};
  GIR_TRY(gir_cuda_launch(job, "gir_pick_keys", blocks * GIR_CUDA_THREADS, &params));
  return gir_cuda_deliver(job, job->results, &picks);
}

/* `tensors` has the operands, or their gradients, at the operands' indices. */
static gir_cuda_sparse_tensors name_tensors(const gir_tensor *tensors, gir_sparse_operands at) {
  return (gir_cuda_sparse_tensors){heads_of(&tensors[GIR_SPARSE_Q]),
                                   heads_of(&tensors[GIR_SPARSE_K]),
                                   heads_of(&tensors[GIR_SPARSE_V]), heads_of(&tensors[at.entries]),
                                   at.sinks ? (float *)tensors[at.sinks].data : NULL};
}

gir_status gir_cuda_sparse_attention(gir_cuda_job *job) {
  const gir_op *op = job->op;
  bool is_gradient = gir_op_is(op, &gir_op_sparse_attention_grad);
  gir_sparse_operands at = gir_sparse_operands_of(op);
  gir_tensor in[GIR_MAX_SPARSE_OPERANDS] = {0}, out[GIR_MAX_SPARSE_OPERANDS] = {0};
  gir_cuda_fall_back(job, cause);
  GIR_TRY(stage_operands(in, job));
  for (size_t i = 0; i < op->result_count; i++) {
    gir_tensor *sum = &out[gir_sparse_gradient_source(op, i)];
    GIR_TRY(gir_cuda_stand_in(sum, job, &job->results[i], GIR_F32));
    GIR_TRY(gir_cuda_fill(job, sum, 0));
  }
  gir_cuda_sparse_params params = {.in = name_tensors(in, at),
                                   .d = name_tensors(out, at),
                                   .y = heads_of(is_gradient ? &in[GIR_SPARSE_DY] : out),
                                   .picks = heads_of(&in[at.picks]),
                                   .positions = (const gir_index *)in[GIR_SPARSE_POSITIONS].data,
                                   .rows = gir_tensor_extent(&in[GIR_SPARSE_Q], BATCH, DIM),
                                   .block = gir_op_dim(op, "block"),
                                   .window = gir_op_dim(op, "window"),
                                   .group = gir_op_dim(op, "group"),
                                   .reach = gir_sparse_reach(job->graph, op),
                                   .scale = (float)gir_op_float(op, "scale")};
  GIR_TRY(gir_cuda_launch(job, is_gradient ? "gir_sparse_attention_grad" : "gir_sparse_attention",
                          params.rows * GIR_CUDA_WARP, &params));
  for (size_t i = 0; i < op->result_count; i++)
    GIR_TRY(gir_cuda_deliver(job, &job->results[i], &out[gir_sparse_gradient_source(op, i)]));
  return GIR_OK;
}
