/* Puts a job's model on a mesh, as its server would. */
#ifndef GIR_COST_QUERY_DEPLOYMENT_H
#define GIR_COST_QUERY_DEPLOYMENT_H

#include "cost/query/job.h"
#include "cost/result/service.h"

static inline bool gir_is_amd(const gir_gpu *gpu) {
  return strncmp(gpu->arch, "gfx", strlen("gfx")) == 0;
}

/* A usage error with the cause, if the job's server would not start on its mesh. */
gir_status gir_check_server_mesh(const gir_job *job, const gir_graph *graph, gir_diags *diags);

/* The job is of a decode step, on the mesh of its options, and this moves its dims. `step` is the
 * one that gave the kernels. Free both even after a failure. */
gir_status gir_deploy(gir_deployment **out, gir_step_cost *step, gir_job *job, gir_diags *diags);

#endif
