/* The report on a recorded step, on one screen. */
#include "report/profile/price.h"
#include "report/screen.h"
#include "report/table.h"

enum { TOP_WAITS = 2, TOP_OPS = 6, TOP_MODULES = 4, TOP_RANKS = 8, MAX_GPU_NAME_BYTES = 60 };
enum { OPS_ON_SCREEN = 4, MAX_OP_NAME_BYTES = 40 };
/* What is less than these parts of a step goes unsaid: a loss, an op's gain, and a wait's place. */
enum { NOTABLE_SHARE = 10, GAIN_SHARE = 20, LISTED_SHARE = 200 };

static gir_shown share_of_step(const gir_step_tally *tally, int64_t time) {
  return gir_show_share((double)time, (double)tally->duration);
}

/* The place that has half of a part's time, or "". */
static const char *main_place(const gir_step_tally *tally, gir_spent part) {
  for (size_t i = 0; i < tally->waits.list.count; i++) {
    const gir_time_row *wait = &tally->waits.list.items[i];
    if (wait->part == part && wait->time > tally->parts[part] / 2)
      return wait->name;
  }
  return "";
}

static void print_main_loss(gir_buffer *out, const gir_trace_cost *cost) {
  const gir_step_tally *tally = &cost->tally;
  const int64_t *parts = tally->parts;
  int64_t idle = gir_idle_time(parts);
  gir_spent wait = gir_longest_part(parts, GIR_SPENT_LOADER, GIR_SPENT_KINDS);
  gir_spent other = gir_longest_part(parts, GIR_SPENT_COMMUNICATION, GIR_SPENT_LOADER);
  bool is_host = cost->step.is_host_only;
  if (gir_max_i64(idle, parts[other]) <= tally->duration / NOTABLE_SHARE ||
      (wait == GIR_SPENT_BETWEEN_OPS && idle > parts[other])) {
    gir_buffer_format(
        out, is_host ? "Operators run for %s of it.\n" : "The GPU computes for %s of it.\n",
        share_of_step(tally, parts[GIR_SPENT_COMPUTE]).text);
    return;
  }
  if (idle > parts[other] && !is_host) {
    gir_buffer_format(out, "The GPU is idle for %s of it, %s ", share_of_step(tally, idle).text,
                      parts[wait] > idle / 2 ? "mostly" : "above all");
    gir_print_spent(out, wait, main_place(tally, wait));
  } else {
    gir_spent part = idle > parts[other] ? wait : other;
    gir_buffer_format(out, "Of that, %s is %s", share_of_step(tally, parts[part]).text,
                      gir_spent_label(part));
  }
  gir_buffer_string(out, ".\n");
}

static void print_excess(gir_buffer *out, gir_time_change main) {
  gir_buffer_format(out, "%s more ", gir_show_nanoseconds(main.after - main.before).text);
  gir_buffer_string(out, main.part == GIR_SPENT_COMMUNICATION ? "in " : "");
  gir_print_spent(out, main.part, main.name);
}

static void print_straggler(gir_buffer *out, const gir_trace_cost *cost) {
  const gir_timed_ranks *ranks = &cost->ranks;
  const gir_timed_rank *chosen = &ranks->list.items[ranks->chosen];
  if (ranks->sign == GIR_NO_STRAGGLER) {
    gir_buffer_format(out,
                      "None of the %zu ranks holds up the others. The longest step is that of ",
                      ranks->list.count);
    gir_print_rank(out, chosen);
    gir_buffer_string(out, ".\n");
    return;
  }
  gir_buffer_string(out, "The straggler is ");
  gir_print_rank(out, chosen);
  gir_buffer_format(out,
                    ranks->sign == GIR_STRAGGLES_IN_COLLECTIVES
                        ? ": the others wait %s for it in each step's collectives.\n"
                        : ": without communication, its step is %s longer than the others'.\n",
                    gir_show_nanoseconds(ranks->delay).text);
  gir_time_change main = cost->over_usual_rank.main;
  if (main.after <= main.before)
    return;
  gir_buffer_string(out, "It spends ");
  print_excess(out, main);
  gir_buffer_string(out, " than ");
  gir_print_rank(out, &ranks->list.items[ranks->usual]);
  gir_buffer_string(out, " does.\n");
}

static void print_main_gain(gir_buffer *out, const gir_trace_cost *cost) {
  const gir_priced_step *priced = &cost->priced;
  const gir_priced_op *op = priced->ops.items;
  if (!gir_is_priced(priced) || op->price.gain_us * GAIN_SHARE < priced->step_us)
    return;
  gir_buffer_string(out, "The largest possible saving is in ");
  gir_print_shortened(out, gir_text_of(op->name), MAX_OP_NAME_BYTES);
  gir_buffer_format(out, ": it could be %s shorter than its %s.\n",
                    gir_show_time(op->price.gain_us).text,
                    gir_show_time(op->price.measured_us).text);
}

static void print_overrun(gir_buffer *out, const gir_trace_cost *cost) {
  const gir_recorded_work *work = cost->overrun.work;
  if (!work)
    return;
  gir_buffer_string(out, "A kernel of ");
  gir_print_shortened(out, gir_text_of(cost->step.ops.items[work->op].name), MAX_OP_NAME_BYTES);
  gir_buffer_format(
      out, " is recorded as taking %s, but the next one starts after %s, so it is clipped there.\n",
      gir_show_time(cost->overrun.recorded_us).text, gir_show_nanoseconds(work->ran.duration).text);
}

void gir_report_step_headline(gir_buffer *out, const gir_trace_cost *cost) {
  gir_report_replay_headline(out, cost);
  if (cost->ranks.list.count > 1)
    print_straggler(out, cost);
  gir_buffer_format(out, "%s %s%s on ",
                    cost->recording.marks == GIR_MARKS_NONE ? "The recording took"
                    : cost->ranks.list.count > 1            ? "Its step took"
                                                            : "A step took",
                    cost->step.span.is_whole ? "" : "at least ",
                    gir_show_nanoseconds(cost->tally.duration).text);
  gir_print_shortened(out, gir_text_of(gir_recorder_name(&cost->step)), MAX_GPU_NAME_BYTES);
  gir_buffer_string(out, ". ");
  print_main_loss(out, cost);
  gir_report_unprofiled(out, &cost->priced);
  print_overrun(out, cost);
  print_main_gain(out, cost);
  if (!cost->slowest)
    return;
  gir_buffer_format(out, "The slowest step, number %" PRId64 ", took %s, with ",
                    cost->slowest->number,
                    gir_show_nanoseconds(gir_span_duration(*cost->slowest)).text);
  print_excess(out, cost->in_slowest.main);
  if (cost->whole_steps > 2)
    gir_buffer_format(out, ". The mean is %s", gir_show_time(cost->mean_step_us).text);
  gir_buffer_string(out, ".\n");
}

static void print_rank_row(gir_text_table *table, const gir_timed_ranks *ranks, size_t index) {
  const gir_timed_rank *rank = &ranks->list.items[index];
  GIR_TABLE_ROW(table, rank->rank >= 0 ? gir_show_integer(rank->rank).text : "",
                gir_show_nanoseconds(rank->duration).text,
                gir_show_nanoseconds(rank->parts[GIR_SPENT_COMPUTE]).text,
                gir_show_nanoseconds(rank->parts[GIR_SPENT_COMMUNICATION]).text,
                gir_show_nanoseconds(gir_idle_time(rank->parts)).text,
                ranks->share_collectives ? gir_show_nanoseconds(rank->waited).text : "",
                gir_path_file_name(rank->path));
}

static void print_ranks(gir_buffer *out, const gir_timed_ranks *ranks, bool details) {
  gir_text_table table = {.alignment = "rrrrrrl", .fits_screen = !details};
  gir_buffer_char(out, '\n');
  GIR_TABLE_ROW(&table, "rank", "step", "compute", "exposed comm", "idle",
                ranks->share_collectives ? "waits for others" : "", "file");
  print_rank_row(&table, ranks, ranks->chosen);
  size_t shown = 1;
  for (size_t i = 0; i < ranks->list.count && shown < TOP_RANKS; i++) {
    if (i != ranks->chosen)
      print_rank_row(&table, ranks, i);
    shown += i != ranks->chosen;
  }
  gir_text_table_finish(out, &table);
  if (shown < ranks->list.count)
    gir_buffer_format(out, "  and %zu more, which --json lists\n", ranks->list.count - shown);
}

static void print_time(gir_buffer *out, const gir_step_tally *tally, int64_t time) {
  gir_buffer_format(out, "  %8s %4s  ", gir_show_nanoseconds(time).text,
                    share_of_step(tally, time).text);
}

static void print_places(gir_buffer *out, const gir_step_tally *tally, gir_spent part, size_t top) {
  enum { MAX_PLACE_BYTES = 72 };
  for (size_t i = 0, shown = 0; i < tally->waits.list.count && shown < top; i++) {
    const gir_time_row *wait = &tally->waits.list.items[i];
    if (wait->part != part || wait->time <= tally->duration / LISTED_SHARE ||
        (!*wait->name && part != GIR_SPENT_HOST && part != GIR_SPENT_BETWEEN_OPS))
      continue;
    gir_buffer_format(out, "%19s%s ", "", gir_show_nanoseconds(wait->time).text);
    if (*wait->name)
      gir_print_shortened(out, gir_text_of(wait->name), MAX_PLACE_BYTES);
    else
      gir_buffer_format(out, "in %" PRId64 " short wait%s for the next op", wait->count,
                        wait->count == 1 ? "" : "s");
    gir_buffer_char(out, '\n');
    shown += *wait->name != '\0';
  }
}

/* The busy parts, and then the waits, the longest first. */
static void print_parts(gir_buffer *out, const gir_step_tally *tally, size_t places) {
  gir_buffer_string(out, "\nWhere the time went, as measured\n");
  int64_t left[GIR_SPENT_KINDS];
  memcpy(left, tally->parts, sizeof left);
  for (gir_spent i = 0; i < GIR_SPENT_KINDS; i++) {
    gir_spent part =
        i < GIR_SPENT_LOADER ? i : gir_longest_part(left, GIR_SPENT_LOADER, GIR_SPENT_KINDS);
    if (left[part] == 0)
      continue;
    print_time(out, tally, left[part]);
    gir_buffer_format(out, "%s\n", gir_spent_label(part));
    print_places(out, tally, part, places);
    left[part] = 0;
  }
}

static void print_phases(gir_buffer *out, const gir_step_tally *tally) {
  if (tally->busy[GIR_RECORDED_BACKWARD] == 0 && tally->busy[GIR_RECORDED_OPTIMIZER] == 0)
    return;
  gir_text_table table = {.alignment = "rrl"};
  gir_buffer_string(out, "\nPhases\n");
  GIR_TABLE_ROW(&table, "busy", "idle", "");
  for (gir_recorded_phase phase = 0; phase < GIR_RECORDED_PHASES; phase++)
    GIR_TABLE_ROW(&table, gir_show_nanoseconds(tally->busy[phase]).text,
                  gir_show_nanoseconds(tally->idle[phase]).text, gir_recorded_phase_name(phase));
  gir_text_table_finish(out, &table);
}

static void print_ranking(gir_buffer *out, const char *title, const gir_step_tally *tally,
                          const gir_time_rows *rows, size_t top) {
  enum { MAX_NAME_BYTES = 80 };
  gir_buffer scratch = {0};
  gir_buffer_format(out, "\n%s\n", title);
  for (size_t i = 0, shown = 0; i < rows->list.count && shown < top; i++) {
    const gir_time_row *row = &rows->list.items[i];
    if (!*row->name && top < SIZE_MAX)
      continue;
    shown++;
    const char *name =
        rows == &tally->ops ? gir_time_row_name(&scratch, row->part, row->name) : row->name;
    print_time(out, tally, row->time);
    gir_print_shortened(out, gir_text_of(*name ? name : "outside any module"), MAX_NAME_BYTES);
    gir_buffer_char(out, '\n');
  }
  out->failed |= scratch.failed;
  gir_buffer_free(&scratch);
}

static void print_ops(gir_buffer *out, const gir_trace_cost *cost, bool details) {
  size_t top = details ? TOP_OPS : OPS_ON_SCREEN;
  if (gir_is_priced(&cost->priced))
    gir_report_prices(out, &cost->priced, top, details);
  else
    print_ranking(out, "Costliest ops", &cost->tally, &cost->tally.ops, top);
}

void gir_report_step_text(gir_buffer *out, const gir_trace_cost *cost, bool details) {
  const gir_step_tally *tally = &cost->tally;
  bool has_depth = cost->options->values.depth > 0;
  /* A table of ranks or of GPUs takes the room of the ops. */
  bool has_table = cost->ranks.list.count > 1 || cost->priced.replays.count > 1;
  gir_report_step_headline(out, cost);
  if (cost->ranks.list.count > 1)
    print_ranks(out, &cost->ranks, details);
  gir_report_replays(out, &cost->priced, details);
  print_parts(out, tally, details ? TOP_WAITS : 1);
  if (details)
    print_phases(out, tally);
  if (!has_depth && (details || !has_table))
    print_ops(out, cost, details);
  if (gir_tally_has_modules(tally) && (details || has_depth))
    print_ranking(out, "Costliest modules, forward and backward", tally, &tally->outline,
                  has_depth ? SIZE_MAX : TOP_MODULES);
  gir_print_assumed(out, &cost->assumed, details);
  if (details)
    return;
  gir_buffer_string(out, "\nAdd --details for the phases, the costliest modules and more ops.\n");
  gir_wrap_lines(out);
}
