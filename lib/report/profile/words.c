#include "report/profile/report.h"
#include "report/table.h"
#include "support/text.h"

enum { MAX_NAME_BYTES = 72 };

static const struct {
  const char *key, *label;
} parts[GIR_SPENT_KINDS] = {
    [GIR_SPENT_COMPUTE] = {"compute", "computing"},
    [GIR_SPENT_COMMUNICATION] = {"exposed_comm", "exposed communication"},
    [GIR_SPENT_COPIES] = {"copy", "copying"},
    [GIR_SPENT_LOADER] = {"data_loader", "waiting for the data loader"},
    [GIR_SPENT_SYNC] = {"sync", "waiting after a synchronisation"},
    [GIR_SPENT_HOST] = {"host", "waiting for the host"},
    [GIR_SPENT_QUEUED] = {"queued", "in gaps between queued kernels"},
    [GIR_SPENT_BETWEEN_OPS] = {"between_ops", "between operators"},
};

const char *gir_spent_key(gir_spent part) { return parts[part].key; }
const char *gir_spent_label(gir_spent part) { return parts[part].label; }

const char *gir_time_row_label(gir_spent part) {
  return part == GIR_SPENT_COMMUNICATION ? "communicating" : parts[part].label;
}

const char *gir_recorded_phase_name(gir_recorded_phase phase) {
  static const char *const names[GIR_RECORDED_PHASES] = {"forward", "backward", "optimizer"};
  return names[phase];
}

const char *gir_recorder_name(const gir_recorded_step *step) {
  return step->is_host_only ? "the host" : *step->gpu.name ? step->gpu.name : "the GPU";
}

/* Without the return type, namespaces and parameters of a C++ kernel. */
static const char *short_kernel_name(gir_buffer *out, const char *name) {
  static const char *const noise[] = {"void ", "at::native::", "(anonymous namespace)::"};
  bool has_parameters = gir_text_ends_with(gir_text_of(name), ")");
  out->size = 0;
  while (*name) {
    size_t skipped = 0;
    for (size_t i = 0; i < GIR_COUNT_OF(noise); i++)
      skipped = strncmp(name, noise[i], strlen(noise[i])) == 0 ? strlen(noise[i]) : skipped;
    if (!skipped && *name == '(' && has_parameters && out->size > 0 && name[-1] != ' ')
      break;
    gir_buffer_append(out, name, !skipped);
    name += skipped ? skipped : 1;
  }
  return gir_buffer_c_string(out);
}

const char *gir_time_row_name(gir_buffer *scratch, gir_spent part, const char *name) {
  return part < GIR_SPENT_LOADER ? short_kernel_name(scratch, name) : name;
}

void gir_print_spent(gir_buffer *out, gir_spent part, const char *name) {
  gir_buffer scratch = {0};
  gir_buffer_string(out, gir_spent_label(part));
  if (*name) {
    gir_buffer_string(out, part < GIR_SPENT_LOADER ? " in " : " ");
    gir_print_shortened(out, gir_text_of(gir_time_row_name(&scratch, part, name)), MAX_NAME_BYTES);
  }
  out->failed |= scratch.failed;
  gir_buffer_free(&scratch);
}

void gir_print_rank(gir_buffer *out, const gir_timed_rank *rank) {
  if (rank->rank >= 0)
    gir_buffer_format(out, "rank %" PRId64, rank->rank);
  else
    gir_print_shortened(out, gir_text_of(gir_path_file_name(rank->path)), MAX_NAME_BYTES);
}
