/* What gtensorid finds: where the memory of a trace went, or which rank held the most. */
#include "api/result.h"
#include "report/page/trace_page.h"
#include "report/trace/report.h"
#include "support/option_table.h"
#include "support/path.h"

#include <gir/report.h>

struct gir_memory_options {
  gir_id_rule rule;
  int64_t top, tensor;
  bool has_top, shows_tensor, lists_ids;
};

static const gir_memory_options default_options = {GIR_IDS_EXACT, .top = 10};

gir_memory_options *gir_memory_options_new(void) {
  gir_memory_options *options = malloc(sizeof *options);
  if (options)
    *options = default_options;
  return options;
}

void gir_memory_options_free(gir_memory_options *options) { free(options); }

static gir_status set_top(void *target, const gir_option_value *value) {
  gir_memory_options *options = target;
  GIR_TRY(gir_option_integer(&options->top, value, 0, INT64_MAX));
  options->has_top = true;
  return GIR_OK;
}

static gir_status set_tensor(void *target, const gir_option_value *value) {
  gir_memory_options *options = target;
  GIR_TRY(gir_option_integer(&options->tensor, value, 0, INT64_MAX));
  options->shows_tensor = true;
  return GIR_OK;
}

static gir_status set_ids(void *target, const gir_option_value *value) {
  (void)value;
  ((gir_memory_options *)target)->lists_ids = true;
  return GIR_OK;
}

static gir_status set_pytorch_ids(void *target, const gir_option_value *value) {
  (void)value;
  ((gir_memory_options *)target)->rule = GIR_IDS_PYTORCH;
  return GIR_OK;
}

static const gir_option_row option_rows[] = {
    {{"top", GIR_OPTION_INTEGER, "N",
      "Print the whole report, with N rows in each list (one screen)."},
     set_top},
    {{"tensor", GIR_OPTION_INTEGER, "ID", "Show one tensor's life."}, set_tensor},
    {{"ids", GIR_OPTION_FLAG, NULL, "Print the ids of every occurrence of a tensor."}, set_ids},
    {{"pytorch-ids", GIR_OPTION_FLAG, NULL, "Number tensors as PyTorch does, with its faults."},
     set_pytorch_ids},
    {{0}},
};

bool gir_memory_option_at(gir_option *out, size_t index) {
  return gir_option_row_at(out, option_rows, index);
}

gir_status gir_memory_options_set(gir_memory_options *options, const char *name, const char *value,
                                  gir_diags *diags) {
  return gir_option_row_set(options, option_rows, name, value, diags);
}

typedef struct rank_table {
  gir_arena arena;
  GIR_VEC(gir_rank_row) rows;
} rank_table;

static void free_ranks(rank_table *table) {
  GIR_VEC_FREE(&table->rows);
  gir_arena_free(&table->arena);
}

/* One bad file does not hide the other ranks. False if memory is short. */
static bool add_rank(rank_table *table, const char *path, gir_id_rule rule, gir_diags *diags) {
  gir_diags own = {0};
  gir_trace *trace;
  gir_rank_row row;
  bool has_memory = true;
  if (gir_trace_read(&trace, path, NULL, rule, &own) != GIR_OK) {
    gir_warning(diags, GIR_IN_FILE(path), "left out: %.*s",
                GIR_TEXT_ARGS(gir_diags_first_cause(&own)));
  } else {
    gir_diags_move(diags, &own);
    if (!gir_trace_has_clock(trace) || !gir_rank_row_of(&row, &table->arena, trace))
      gir_warning(diags, GIR_IN_FILE(path), "left out: it has no memory events");
    else
      has_memory = row.file && row.memory.name && GIR_VEC_PUSH(&table->rows, row);
  }
  gir_diags_clear(&own);
  gir_trace_free(trace);
  return has_memory;
}

static gir_status read_ranks(rank_table *table, const char *folder, gir_id_rule rule,
                             gir_diags *diags) {
  const char **paths;
  GIR_TRY(gir_list_files(&paths, &table->arena, folder, diags));
  for (; *paths; paths++)
    if (!add_rank(table, *paths, rule, diags))
      return gir_out_of_memory(diags);
  if (table->rows.count == 0)
    return gir_error(diags, GIR_IN_FILE(folder), "this folder holds no trace with memory events");
  return GIR_OK;
}

gir_status gir_trace_print_ranks(char **out, const char *folder, gir_id_rule rule,
                                 gir_report_style style, gir_diags *diags) {
  *out = NULL;
  rank_table table = {0};
  gir_status status = read_ranks(&table, folder, rule, diags);
  if (status == GIR_OK) {
    gir_buffer text = {0};
    gir_report_ranks(&text, table.rows.items, table.rows.count, style);
    status = gir_hand_over(out, &text, diags);
  }
  free_ranks(&table);
  return status;
}

typedef struct memory_result {
  gir_result base;
  gir_memory_options options;
  gir_trace *before; /* NULL unless it is a comparison. */
  gir_trace *trace;  /* NULL for a folder, which has only the ranks. */
  rank_table ranks;
} memory_result;

static gir_status refuse_folder(gir_diags *diags) {
  return gir_usage_error(diags, "a folder gives only the table of ranks; name one of its files");
}

static gir_status print_answer(char **out, const memory_result *r, gir_report_style style,
                               gir_diags *diags) {
  size_t top = (size_t)r->options.top;
  if (r->before)
    return gir_trace_print_diff(out, r->before, r->trace, style, top, diags);
  if (r->options.lists_ids)
    return gir_trace_print_ids(out, r->trace, diags);
  if (r->options.shows_tensor)
    return gir_trace_print_tensor(out, r->trace, r->options.tensor, style, diags);
  if (r->options.has_top || style == GIR_REPORT_JSON)
    return gir_trace_print(out, r->trace, style, top, diags);
  gir_buffer text = {0};
  gir_report_trace_screen(&text, r->trace);
  return gir_hand_over(out, &text, diags);
}

static gir_status print_memory(gir_document *out, const gir_result *result, gir_format format,
                               gir_diags *diags) {
  const memory_result *r = (const memory_result *)result;
  char *text;
  if (gir_format_is_picture(format) && format != GIR_FORMAT_HTML)
    return gir_usage_error(diags,
                           "--%s is for a cost; the memory of a trace has text, JSON and HTML",
                           gir_picture_option(format));
  if (format == GIR_FORMAT_HTML && !result->trace)
    return refuse_folder(diags);
  if (format == GIR_FORMAT_HTML)
    gir_report_trace_page(&out->text, result->trace);
  else if (!result->trace)
    gir_report_ranks(&out->text, r->ranks.rows.items, r->ranks.rows.count,
                     gir_format_style(format));
  else
    return gir_document_take(out, print_answer(&text, r, gir_format_style(format), diags), &text);
  return GIR_OK;
}

static void release_memory(gir_result *result) {
  memory_result *r = (memory_result *)result;
  gir_trace_free(r->before);
  gir_trace_free(r->trace);
  free_ranks(&r->ranks);
}

static const gir_result_kind of_memory = {print_memory, release_memory};

gir_status gir_trace_write_html(const gir_trace *trace, const char *path, gir_diags *diags) {
  const memory_result borrower = {{&of_memory, .trace = trace}};
  return gir_result_write(&borrower.base, GIR_FORMAT_HTML, path, diags);
}

static gir_status read_memory(memory_result *r, const gir_subject *subject,
                              const gir_subject *changed, gir_diags *diags) {
  const gir_memory_options *o = &r->options;
  const char *detail = o->shows_tensor ? "tensor" : o->lists_ids ? "ids" : NULL;
  if (!gir_subject_is_path(subject) || (changed && !gir_subject_is_path(changed)))
    return gir_usage_error(diags, "a trace is read from a file, so its subject needs a path");
  if (detail && (changed || (o->shows_tensor && o->lists_ids)))
    return gir_usage_error(diags, "--%s and --%s do not go together", changed ? "diff" : "ids",
                           detail);
  if (strcmp(subject->path, "-") != 0 && gir_path_is_folder(subject->path))
    return detail || changed || subject->joined_path
               ? refuse_folder(diags)
               : read_ranks(&r->ranks, subject->path, o->rule, diags);
  GIR_TRY(gir_trace_read(changed ? &r->before : &r->trace, subject->path, subject->joined_path,
                         o->rule, diags));
  return changed ? gir_trace_read(&r->trace, changed->path, changed->joined_path, o->rule, diags)
                 : GIR_OK;
}

gir_status gir_analyze_memory(gir_result **out, const gir_subject *subject,
                              const gir_subject *changed, const gir_memory_options *options,
                              gir_diags *diags) {
  *out = NULL;
  memory_result *r = calloc(1, sizeof *r);
  if (!r)
    return gir_out_of_memory(diags);
  r->options = options ? *options : default_options;
  gir_status status = read_memory(r, subject, changed, diags);
  r->base = (gir_result){&of_memory, changed != NULL, .trace = r->trace};
  return gir_result_finish(out, &r->base, status);
}
