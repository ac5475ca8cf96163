/* The meshes that servers refuse to start on. */
#include "cost/query/deployment.h"
#include "cost/scenario/weights.h"
#include "ops/linear.h"
#include "ops/ops.h"

#include <inttypes.h>

enum { HEADS = 1 };

static gir_status refuse_split(const gir_job *job, const char *axis, int64_t degree, int64_t count,
                               const char *parts, gir_diags *diags) {
  return gir_usage_error(diags,
                         "%s refuses %s=%" PRId64 ", which does not divide the %" PRId64 " %s",
                         job->scenario.framework->title, axis, degree, count, parts);
}

static gir_status check_op(const gir_job *job, const gir_op *op, const gir_degrees *mesh,
                           gir_diags *diags) {
  const gir_graph *graph = job->step;
  int64_t tp = mesh->of[GIR_TP], ep = mesh->of[GIR_EP];
  bool attends = GIR_OP_IS_ONE_OF(op, &gir_op_attention, &gir_op_sparse_attention);
  if (gir_op_is(op, &gir_op_grouped_matmul)) {
    gir_dim experts = gir_op_operand_type(graph, op, 1)->dims[0];
    if (gir_dim_is_static(experts) && experts % ep != 0)
      return refuse_split(job, "ep", ep, experts, "experts", diags);
  }
  if (!attends && !GIR_OP_IS_ONE_OF(op, &gir_op_delta_rule, &gir_op_selective_scan))
    return GIR_OK;
  gir_dim heads = gir_op_operand_type(graph, op, 0)->dims[HEADS];
  if (gir_dim_is_static(heads) && heads % tp != 0)
    return refuse_split(job, "tp", tp, heads,
                        attends ? "attention heads" : "heads of the recurrent layers", diags);
  /* Fewer key heads than devices are copied, each to as many. */
  gir_dim keys = attends ? gir_op_operand_type(graph, op, 1)->dims[HEADS] : 1;
  if (gir_dim_is_static(keys) && keys % tp != 0 && tp % keys != 0)
    return refuse_split(job, "tp", tp, keys, "key heads, and is no multiple of them", diags);
  return GIR_OK;
}

gir_status gir_check_server_mesh(const gir_job *job, const gir_graph *graph, gir_diags *diags) {
  const gir_framework *framework = job->scenario.framework;
  gir_degrees mesh = gir_job_strategy(job, 1).mesh;
  int64_t ep = mesh.of[GIR_EP], stage = mesh.of[GIR_DP] * mesh.of[GIR_TP];
  if (mesh.of[GIR_CP] > 1)
    return gir_usage_error(
        diags, "context parallelism is for training; a server's mesh has dp, tp, pp and ep");
  if (ep > 1 && !gir_has_experts(graph))
    return gir_usage_error(diags, "%s refuses ep=%" PRId64 ", as the model has no experts",
                           framework->title, ep);
  bool is_in_tp = mesh.of[GIR_TP] % ep == 0;
  if (ep > 1 && ep != stage &&
      !(is_in_tp && (framework->server->splits_experts_twice || ep == mesh.of[GIR_TP])))
    return gir_usage_error(diags,
                           "%s refuses ep=%" PRId64
                           ": it spreads the experts over all of tp, or of "
                           "dp x tp, so give ep=%" PRId64,
                           framework->title, ep, stage);
  GIR_FOR_EACH_OP (op, job->step)
    GIR_TRY(check_op(job, op, &mesh, diags));
  return gir_check_cut_blocks(&job->scenario, graph, diags);
}
