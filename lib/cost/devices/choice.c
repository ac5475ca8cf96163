#include "cost/devices/choice.h"

#include "cost/devices/file.h"

#include <strings.h>
#include <unistd.h>

void gir_apply_cluster_settings(gir_gpu *gpu, gir_cluster_settings cluster) {
  if (cluster.net_gb_per_s > 0) {
    gpu->net_gb_per_s = cluster.net_gb_per_s;
    gpu->has_measured_network = false;
  }
  if (cluster.gpus_per_node > 0)
    gpu->gpus_per_node = cluster.gpus_per_node;
}

bool gir_names_device_file(const char *name) {
  const char *extension = strrchr(name, '.');
  return !gir_gpu_look_up(name) && ((extension && strcasecmp(extension, ".json") == 0) ||
                                    strchr(name, '/') || access(name, F_OK) == 0);
}

gir_status gir_choose_gpu(gir_gpu **out, gir_arena *arena, const char *name,
                          gir_cluster_settings cluster, gir_diags *diags) {
  gir_gpu *gpu = *out = GIR_ARENA_NEW(arena, gir_gpu, 1);
  if (!gpu)
    return gir_out_of_memory(diags);
  if (name && gir_names_device_file(name)) {
    GIR_TRY(gir_device_file_read(gpu, arena, name, diags));
  } else {
    const gir_gpu *known = gir_gpu_default();
    if (name)
      GIR_TRY(gir_gpu_find(&known, name, diags));
    *gpu = *known;
    gpu->base = known->name;
  }
  gir_apply_cluster_settings(gpu, cluster);
  return GIR_OK;
}

/* A file may have a comma in its name. */
bool gir_names_several_gpus(const char *name) {
  return name && (strcasecmp(name, "all") == 0 || (strchr(name, ',') && access(name, F_OK) != 0));
}

bool gir_list_gpu_names(gir_gpu_names *out, gir_arena *arena, const char *list) {
  if (!gir_names_several_gpus(list))
    return GIR_VEC_PUSH(out, list);
  for (const char *rest = list;; rest++) {
    rest += strspn(rest, " ");
    gir_text word = {rest, strcspn(rest, ",")};
    const char *name = gir_arena_string(arena, word);
    bool is_all = name && strcasecmp(name, "all") == 0;
    if (!name || (!is_all && !GIR_VEC_PUSH(out, name)))
      return false;
    for (size_t i = 0; is_all && gir_gpu_at(i); i++)
      if (!GIR_VEC_PUSH(out, gir_gpu_at(i)->name))
        return false;
    rest += word.size;
    if (!*rest)
      return true;
  }
}
