/* The reports on traces. Each appends to a buffer, and marks it as failed if memory is short. */
#ifndef GIR_REPORT_TRACE_REPORT_H
#define GIR_REPORT_TRACE_REPORT_H

#include "report/table.h"
#include "report/units.h"
#include "support/json_writer.h"
#include "trace/timeline.h"

void gir_report_trace_text(gir_buffer *out, const gir_trace *trace, size_t top);
/* As much of that as fits one screen. */
void gir_report_trace_screen(gir_buffer *out, const gir_trace *trace);
/* The lines of that on one device's peak, which may be NULL, and then the line on the file. */
void gir_report_trace_headline(gir_buffer *out, const gir_trace *trace,
                               const gir_device_memory *memory);
void gir_report_trace_json(gir_buffer *out, const gir_trace *trace, size_t top);
void gir_report_trace_ids(gir_buffer *out, const gir_trace *trace);
void gir_report_tensor(gir_buffer *out, const gir_trace *trace, uint32_t tensor,
                       gir_report_style style);
void gir_report_trace_diff(gir_buffer *out, const gir_trace *before, const gir_trace *after,
                           gir_report_style style, size_t top);

/* What the table of ranks keeps of one trace: its fullest accelerator, or else its CPU. */
typedef struct gir_rank_row {
  const char *file;
  int64_t rank;
  gir_device_memory memory; /* Without its lists. */
} gir_rank_row;

/* False if the trace held no memory. The names go into the arena; NULL means that it ran short. */
bool gir_rank_row_of(gir_rank_row *out, gir_arena *arena, const gir_trace *trace);
/* Sorts the rows. */
void gir_report_ranks(gir_buffer *out, gir_rank_row *rows, size_t count, gir_report_style style);

/* What the reports share. */

enum { GIR_MAX_TRACE_NOTES = 4 };
/* What this file cannot tell, and what would. The list ends with NULL. */
typedef struct gir_trace_notes {
  const char *items[GIR_MAX_TRACE_NOTES + 1];
} gir_trace_notes;

gir_trace_notes gir_trace_notes_of(const gir_trace *trace);
const char *gir_trace_format_name(gir_trace_format format);
gir_name_tally gir_trace_totals(const gir_trace *trace);
/* The names of the kernels, the longest total time first, for free(). NULL if memory is short. */
uint32_t *gir_rank_kernels(size_t *count, const gir_trace *trace);
/* The use that describes an allocation, or NULL. */
const gir_use *gir_describing_use(const gir_trace *trace, uint32_t allocation);

gir_shown gir_show_byte_change(int64_t bytes); /* "+1.50 MiB" */
/* "float32[128,64]", or nothing for NULL. */
void gir_print_trace_shape(gir_buffer *out, const gir_trace *trace, const gir_use *use);
void gir_json_write_trace_shape(gir_json_writer *json, const gir_trace *trace, const gir_use *use);
/* These write null for "" and for GIR_NONE. */
void gir_json_write_name(gir_json_writer *json, const char *key, const char *name);
void gir_json_write_index(gir_json_writer *json, const char *key, uint32_t index);
/* The members that every report has for a device. */
void gir_json_write_device_memory(gir_json_writer *json, const gir_device_memory *memory);

/* Categories in the order in which reports list them: unknown comes last. */
static inline gir_category gir_listed_category(size_t position) {
  return (gir_category)((position + 1) % GIR_CATEGORY_COUNT);
}

#endif
