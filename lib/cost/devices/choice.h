/* The GPU that the options choose: --device, --network and --gpus-per-node. */
#ifndef GIR_COST_DEVICES_CHOICE_H
#define GIR_COST_DEVICES_CHOICE_H

#include "cost/devices/gpu.h"
#include "support/arena.h"
#include "support/vec.h"

/* Each is 0 unless it replaces the GPU's own figure. */
typedef struct gir_cluster_settings {
  double net_gb_per_s;
  int64_t gpus_per_node;
} gir_cluster_settings;

void gir_apply_cluster_settings(gir_gpu *gpu, gir_cluster_settings cluster);

/* Whether --device means a device file, and not a GPU of the table. */
bool gir_names_device_file(const char *name);

typedef GIR_VEC(const char *) gir_gpu_names;

/* Whether it is a list with commas, or all. It may be NULL. */
bool gir_names_several_gpus(const char *name);
/* Appends each name that --device stands for. False if memory is short. */
bool gir_list_gpu_names(gir_gpu_names *out, gir_arena *arena, const char *list);

/* `name` is a GPU of the table, a device file, or NULL for the default. The arena owns the GPU. */
gir_status gir_choose_gpu(gir_gpu **out, gir_arena *arena, const char *name,
                          gir_cluster_settings cluster, gir_diags *diags);

#endif
