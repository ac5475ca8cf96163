#include "cost/scenario/strategy.h"

#include <inttypes.h>
#include <strings.h>

const gir_axis_def gir_parallel_axes[GIR_PARALLEL_AXES] = {
    [GIR_DP] = {"dp", "data", 3},     [GIR_TP] = {"tp", "tensor", 1},
    [GIR_PP] = {"pp", "pipeline", 4}, [GIR_CP] = {"cp", "context", 2},
    [GIR_EP] = {"ep", "expert", 0},
};

gir_parallel_axis gir_find_parallel_axis(gir_text name) {
  gir_parallel_axis axis = 0;
  while (axis < GIR_PARALLEL_AXES &&
         (name.size != strlen(gir_parallel_axes[axis].name) ||
          strncasecmp(name.data, gir_parallel_axes[axis].name, name.size) != 0))
    axis++;
  return axis;
}

int64_t gir_device_count(const gir_degrees *mesh) {
  int64_t count = 1;
  for (gir_parallel_axis axis = 0; axis < GIR_PARALLEL_AXES; axis++)
    if (gir_parallel_axes[axis].nesting > 0 &&
        !gir_checked_mul(&count, count, gir_max_i64(mesh->of[axis], 1)))
      return INT64_MAX;
  return count;
}

int64_t gir_axis_stride(const gir_degrees *mesh, gir_parallel_axis axis) {
  int64_t stride = 1;
  for (gir_parallel_axis inner = 0; inner < GIR_PARALLEL_AXES; inner++)
    if (gir_parallel_axes[inner].nesting > 0 &&
        gir_parallel_axes[inner].nesting < gir_parallel_axes[axis].nesting)
      stride *= mesh->of[inner];
  return stride;
}

/* The experts lie over each run of ep neighbours, or over a tensor group if that holds them all. */
gir_axis_group gir_replicas_of(const gir_degrees *mesh, bool of_experts) {
  int64_t tp = gir_max_i64(mesh->of[GIR_TP], 1), ep = gir_max_i64(mesh->of[GIR_EP], 1);
  int64_t stage = gir_device_count(mesh) / gir_max_i64(mesh->of[GIR_PP], 1);
  int64_t run = of_experts && tp % ep != 0 ? ep : tp;
  return (gir_axis_group){stage / run, run};
}

void gir_print_degrees(gir_buffer *out, const gir_degrees *mesh) {
  for (gir_parallel_axis axis = 0; axis < GIR_PARALLEL_AXES; axis++)
    if (axis <= GIR_PP || mesh->of[axis] > 1)
      gir_buffer_format(out, "%s%s=%" PRId64, axis ? "," : "", gir_parallel_axes[axis].name,
                        mesh->of[axis]);
}
