#include "profile/price.h"

#include "cost/devices/choice.h"
#include "cost/model/sm.h"
#include "cost/model/step.h"
#include "profile/causes.h"
#include "profile/recorded_gpu.h"
#include "profile/replay.h"
#include "profile/stand_ins.h"

#include <math.h>

typedef struct pricer {
  gir_priced_step *out;
  const gir_recorded_step *step;
  const char *device;
  gir_cluster_settings cluster;
  gir_launch launch;
  gir_gpu gpu; /* That recorded it. */
  gir_step_calls calls;
  gir_remedies remedies;
  size_t first_stand_in;
  gir_prediction *here, *there; /* By kernel: on that GPU, and on another. */
} pricer;

/* Without the gaps between them, which a trace does not count. */
static void predict_kernels(gir_prediction *out, const pricer *p, const gir_gpu *gpu) {
  /* cuDNN takes TF32 by default, so it would on a GPU that has it. */
  gir_time_settings settings = {.conv_tf32 = p->gpu.tf32_tflops == 0};
  gir_time_model model;
  gir_time_model_init(&model, gpu, settings);
  gir_predict_busy_times(out, &model, p->calls.kernels.items, p->calls.counts.items,
                         p->calls.kernels.count);
}

static double call_us(const gir_prediction *predictions, const gir_step_call *call) {
  double time_us = 0;
  for (size_t i = 0; i < call->kernel_count; i++)
    time_us += predictions[call->first_kernel + i].time_us;
  return time_us;
}

static const gir_step_call *call_of(const pricer *p, size_t op) {
  return &p->calls.calls.items[p->calls.call_of_op[op]];
}

static double transfer_us(const pricer *p, const gir_gpu *gpu, const gir_activity *copy) {
  const char *name = gir_trace_name(p->step->trace, copy->name);
  return gir_transfer_us(gpu, name, (double)copy->bytes, !strstr(name, "Pageable"));
}

/* The share of its calls' time that a remedy would save. One that saves little is no finding. */
static double saved_share(const pricer *p, const gir_remedy *remedy) {
  const double least_share = 0.1;
  double right_us = 0;
  for (size_t i = 0; i < remedy->kernel_count; i++)
    right_us += remedy->repeats[i] * p->here[remedy->first_kernel + i].time_us;
  double share = remedy->measured_us > 0 ? 1 - right_us / remedy->measured_us : 0;
  return share >= least_share ? share : 0;
}

/* Of one op, with its gain by cause. */
typedef struct verdict {
  gir_price price;
  double gains_us[GIR_CAUSE_COUNT];
} verdict;

static void add_time(gir_priced_time *sum, gir_priced_time more) {
  sum->measured_us += more.measured_us;
  sum->predicted_us += more.predicted_us;
  sum->unpriced_us += more.unpriced_us;
}

static void judge_transfer(verdict *v, const pricer *p, const gir_activity *copy) {
  const double doubt = 2;
  const char *name = gir_trace_name(p->step->trace, copy->name);
  double measured_us = gir_microseconds(copy->duration),
         predicted_us = transfer_us(p, &p->gpu, copy);
  double pinned_us = gir_transfer_us(&p->gpu, name, (double)copy->bytes, true);
  add_time(&v->price.copies, (gir_priced_time){measured_us, copy->bytes ? predicted_us : 0,
                                               copy->bytes ? 0 : measured_us});
  if (copy->bytes == 0)
    return;
  if (predicted_us > 1.1 * pinned_us)
    v->gains_us[GIR_CAUSE_PAGEABLE] += fmax(measured_us - pinned_us, 0);
  else if (measured_us > doubt * predicted_us)
    v->gains_us[GIR_CAUSE_NONE] += measured_us - predicted_us;
}

/* A cause explains no more than the prediction of a call that takes over twice that. Of a
 * collective, only what the computation does not hide can be won. */
static verdict judge_op(const pricer *p, size_t index, double exposed_share) {
  const gir_recorded_op *op = &p->step->ops.items[index];
  const gir_step_call *call = call_of(p, index);
  verdict v = {{1, gir_microseconds(op->measured)}};
  double measured_us = 0, copied_us = 0;
  GIR_FOR_EACH_WORK(i, p->step, op) {
    const gir_activity *ran = &p->step->work.items[i].ran;
    if (gir_is_transfer(p->step->trace, ran)) {
      judge_transfer(&v, p, ran);
      continue;
    }
    measured_us += gir_microseconds(ran->duration);
    copied_us += gir_activity_is_kernel(ran) ? 0 : gir_microseconds(ran->duration);
  }
  double predicted_us = call_us(p->here, call), excess_us = 0;
  double unpriced_us = call->kernel_count ? 0 : measured_us;
  v.price.predicted_us = predicted_us + v.price.copies.predicted_us;
  v.price.unpriced_us = unpriced_us + v.price.copies.unpriced_us;
  /* The model predicts a call as a whole, with its memsets and copies on the GPU. */
  double share = copied_us > 0 ? copied_us / measured_us : 0;
  add_time(&v.price.copies,
           (gir_priced_time){copied_us, share * predicted_us, share * unpriced_us});
  if (call->kernel_count &&
      measured_us > predicted_us * fmax(p->here[call->first_kernel].range.high, 1))
    excess_us = measured_us - predicted_us;
  if (call->kernel_count &&
      p->calls.kernels.items[call->first_kernel].family == GIR_FAMILY_COLLECTIVE)
    excess_us *= exposed_share;
  uint32_t number = p->remedies.of_call[p->calls.call_of_op[index]];
  const gir_remedy *remedy = number ? &p->remedies.list.items[number - 1] : NULL;
  double saved_us = remedy ? measured_us * saved_share(p, remedy) : 0;
  double explained_us = excess_us < predicted_us ? saved_us : fmax(saved_us - excess_us, 0);
  if (remedy)
    v.gains_us[remedy->cause] += explained_us;
  if (explained_us == 0 || explained_us < saved_us)
    v.gains_us[GIR_CAUSE_NONE] += fmax(excess_us, saved_us) - explained_us;
  for (gir_cause cause = 0; cause < GIR_CAUSE_COUNT; cause++)
    v.price.gain_us += v.gains_us[cause];
  return v;
}

static void add_price(gir_price *sum, gir_price more) {
  sum->calls += more.calls;
  sum->measured_us += more.measured_us;
  sum->predicted_us += more.predicted_us;
  sum->unpriced_us += more.unpriced_us;
  add_time(&sum->copies, more.copies);
  sum->gain_us += more.gain_us;
}

static int compare_prices(const gir_price *a, const gir_price *b) {
  if (a->gain_us != b->gain_us)
    return a->gain_us > b->gain_us ? -1 : 1;
  return a->measured_us > b->measured_us ? -1 : a->measured_us < b->measured_us;
}

static int by_gain(const void *first, const void *second) {
  const gir_priced_op *a = first, *b = second;
  int order = compare_prices(&a->price, &b->price);
  return order ? order : strcmp(a->name, b->name);
}

static double exposed_share(const gir_recorded_step *step) {
  double all = 0;
  for (size_t i = 0; i < step->work.count; i++)
    if (step->work.items[i].ran.kind == GIR_ACTIVITY_COLLECTIVE)
      all += (double)step->work.items[i].ran.duration;
  return all > 0 ? fmin((double)step->parts[GIR_SPENT_COMMUNICATION] / all, 1) : 1;
}

static void add_verdict(verdict *sum, const verdict *more) {
  add_price(&sum->price, more->price);
  for (gir_cause cause = 0; cause < GIR_CAUSE_COUNT; cause++)
    sum->gains_us[cause] += more->gains_us[cause];
}

static gir_cause main_cause(const verdict *v) {
  gir_cause found = GIR_CAUSE_NONE;
  for (gir_cause cause = 0; cause < GIR_CAUSE_COUNT; cause++)
    found = v->gains_us[cause] > v->gains_us[found] ? cause : found;
  return found;
}

/* What is gathered under one name. */
typedef struct named {
  verdict sum;
  size_t worst; /* A call, plus one. */
} named;

static bool add_op(pricer *p, const named *n) {
  const gir_step_call *worst = &p->calls.calls.items[n->worst - 1];
  gir_buffer shapes = {0};
  gir_call_print_shapes(&shapes, &worst->call);
  gir_priced_op op = {
      p->step->ops.items[worst->first_op].name, n->sum.price,
      .shapes = gir_arena_string(&p->out->arena, gir_text_of(gir_buffer_c_string(&shapes)))};
  gir_buffer_free(&shapes);
  op.cause = main_cause(&n->sum);
  add_price(&p->out->total, op.price);
  return op.shapes && GIR_VEC_PUSH(&p->out->ops, op);
}

static bool rank_ops(pricer *p) {
  size_t name_count = p->step->trace->names.entries.count;
  verdict *by_call = GIR_ARENA_NEW(&p->calls.arena, verdict, p->calls.calls.count + 1);
  named *by_name = GIR_ARENA_NEW(&p->calls.arena, named, name_count);
  p->out->by_op = GIR_ARENA_NEW(&p->out->arena, gir_priced_op, p->step->ops.count + 1);
  if (!by_call || !by_name || !p->out->by_op)
    return false;
  double exposed = exposed_share(p->step);
  for (size_t i = 0; i < p->step->ops.count; i++) {
    verdict v = judge_op(p, i, exposed);
    p->out->by_op[i] = (gir_priced_op){p->step->ops.items[i].name, v.price, main_cause(&v), ""};
    add_verdict(&by_call[p->calls.call_of_op[i]], &v);
    for (gir_cause cause = 1; cause < GIR_CAUSE_COUNT; cause++) {
      v.price.gain_us = v.gains_us[cause];
      if (v.price.gain_us > 0)
        add_price(&p->out->by_cause[cause], v.price);
    }
  }
  for (size_t i = 0; i < p->calls.calls.count; i++) {
    named *n = &by_name[gir_intern_id(p->step->ops.items[p->calls.calls.items[i].first_op].name)];
    add_verdict(&n->sum, &by_call[i]);
    if (!n->worst || compare_prices(&by_call[i].price, &by_call[n->worst - 1].price) < 0)
      n->worst = i + 1;
  }
  for (size_t i = 0; i < name_count; i++)
    if (by_name[i].worst && !add_op(p, &by_name[i]))
      return false;
  if (p->out->ops.count > 0)
    qsort(p->out->ops.items, p->out->ops.count, sizeof(gir_priced_op), by_gain);
  return true;
}

static double scale_of(const pricer *p, const gir_gpu *gpu, const gir_recorded_work *work) {
  const gir_step_call *call = call_of(p, work->op);
  if (gir_is_transfer(p->step->trace, &work->ran))
    return transfer_us(p, gpu, &work->ran) / transfer_us(p, &p->gpu, &work->ran);
  if (call_us(p->here, call) > 0)
    return call_us(p->there, call) / call_us(p->here, call);
  return gir_stand_in_ratio(p->step->trace, &work->ran, p->here + p->first_stand_in,
                            p->there + p->first_stand_in);
}

/* Where the host sets the pace, the GPUs' own times break the tie. */
static bool is_faster(const gir_replayed_step *a, const gir_replayed_step *b) {
  return a->time_us != b->time_us ? a->time_us < b->time_us : a->kernels_us < b->kernels_us;
}

static double unprofiled_us(gir_replay *replay, const double *scales, double profiled_us) {
  return replay->overhead.op_us > 0 ? fmin(gir_replay_unprofiled_us(replay, scales), profiled_us)
                                    : profiled_us;
}

/* `gpu` is NULL for the one that recorded the step. */
static bool replay_on(pricer *p, gir_replay *replay, double *scales, const gir_gpu *gpu) {
  gir_replayed_step result = {gpu ? gpu->name : p->gpu.name};
  if (gpu)
    predict_kernels(p->there, p, gpu);
  for (size_t i = 0; i < p->step->work.count; i++) {
    scales[i] = gpu ? scale_of(p, gpu, &p->step->work.items[i]) : 1;
    const gir_activity *ran = &p->step->work.items[i].ran;
    if (gir_activity_is_kernel(ran))
      result.kernels_us += scales[i] * gir_microseconds(ran->duration);
  }
  gir_time_model model;
  gir_time_model_init(&model, gpu ? gpu : &p->gpu, (gir_time_settings){.launch = p->launch});
  if (p->launch == GIR_LAUNCH_GRAPH) {
    result.time_us = gir_replay_without_host_us(replay, scales, gir_gap_us(&model));
    result.unprofiled_us = result.time_us;
  } else {
    result.time_us = gir_replay_us(replay, scales);
    result.unprofiled_us = unprofiled_us(replay, scales, result.time_us);
  }
  if (!GIR_VEC_PUSH(&p->out->replays, result))
    return false;
  gir_replayed_step *rows = p->out->replays.items;
  size_t place = p->out->replays.count - 1;
  for (; place > 0 && is_faster(&result, &rows[place - 1]); place--)
    rows[place] = rows[place - 1];
  rows[place] = result;
  return true;
}

typedef GIR_VEC(const gir_gpu *) gpu_list;

static bool replay_on_all(pricer *p, const gpu_list *targets) {
  gir_priced_step *out = p->out;
  gir_replay replay = {0};
  double *scales = GIR_ARENA_NEW(&p->calls.arena, double, p->step->work.count + 1);
  bool has_room = scales && (p->step->is_host_only || gir_replay_init(&replay, p->step));
  out->overhead_us = replay.overhead.op_us;
  out->unprofiled_us = has_room ? unprofiled_us(&replay, NULL, out->step_us) : 0;
  gir_replayed_step recorded = {p->gpu.name, out->step_us,
                                out->total.measured_us - out->total.copies.measured_us,
                                out->unprofiled_us};
  has_room = has_room && (out->is_replayed || GIR_VEC_PUSH(&out->replays, recorded));
  for (size_t i = 0; has_room && out->is_replayed && i < targets->count; i++)
    has_room = replay_on(p, &replay, scales, targets->items[i]);
  gir_replay_free(&replay);
  return has_room;
}

static double share_in_graphs(const gir_recorded_step *step) {
  double time = 0;
  for (size_t i = 0; i < step->work.count; i++)
    if (gir_is_from_graph(step->trace, &step->work.items[i].ran))
      time += (double)step->work.items[i].ran.duration;
  return time > 0 ? time / (double)step->measured : 0;
}

static void state_assumptions(gir_assumed *list, const pricer *p, bool is_known, bool changes_gpu) {
  const gir_price *total = &p->out->total;
  if (!is_known && !*p->step->gpu.name)
    gir_assume(list, "The trace does not name its GPU, which is taken to be like %s.", p->gpu.base);
  else if (!is_known)
    gir_assume(list,
               "This GPU is not in gir's table, and is taken for %s with %" PRId64
               " SMs; --calibrate does better.",
               p->gpu.base, p->gpu.sms);
  double in_graphs = share_in_graphs(p->step);
  if (in_graphs > 0.005)
    gir_assume(list,
               "Kernels in CUDA graphs, %.0f%% of the time, have no op and so no prediction; "
               "record an eager run for those.",
               100 * in_graphs);
  if (!p->calls.has_shapes && in_graphs < 0.9)
    gir_assume(list, "The trace has no shapes, so its ops have no prediction and no cause; "
                     "record with record_shapes=True.");
  if (gir_profiler_matters(p->out->step_us, p->out->unprofiled_us))
    gir_assume(
        list, "The profiler adds about %.2g us to each op, as estimated from the time of view ops.",
        p->out->overhead_us);
  else if (p->out->overhead_us == 0 &&
           p->step->parts[GIR_SPENT_HOST] + p->step->parts[GIR_SPENT_SYNC] >
               gir_span_duration(p->step->span) / 10)
    gir_assume(list,
               "The profiler slows the host, so the GPU waits less for it in a run without one.");
  if (changes_gpu)
    gir_assume(list, "On another GPU, each kernel's measured time is scaled by the ratio of its "
                     "two predictions.");
  if (changes_gpu && total->unpriced_us > 0.005 * total->measured_us)
    gir_assume(list,
               "Kernels with no prediction, %.0f%% of the time, are scaled roughly, by the kind "
               "that their names suggest.",
               100 * total->unpriced_us / total->measured_us);
  if (p->launch == GIR_LAUNCH_GRAPH)
    gir_assume(list, "In a CUDA graph the host, its waits and the data loader take no time.");
  else if (changes_gpu)
    gir_assume(
        list,
        "The host is as fast as it was in the recording; --launch graph leaves its time out.");
}

/* The recording GPU is NULL in the list. A file that describes it takes its model's place. */
static gir_status choose_targets(gpu_list *out, bool *is_known, pricer *p, gir_diags *diags) {
  bool changes_cluster = p->cluster.net_gb_per_s > 0 || p->cluster.gpus_per_node > 0;
  gir_gpu_names names = {0};
  bool has_room = !p->device || gir_list_gpu_names(&names, &p->out->arena, p->device);
  gir_status status = has_room ? GIR_OK : gir_out_of_memory(diags);
  for (size_t i = 0; status == GIR_OK && i < names.count; i++) {
    gir_gpu *gpu;
    status = gir_choose_gpu(&gpu, &p->out->arena, names.items[i], p->cluster, diags);
    if (status != GIR_OK)
      break;
    if (gir_gpu_is_cpu(gpu))
      status = gir_usage_error(diags, "a GPU's trace cannot be replayed on a CPU");
    bool is_same = gir_names_device_file(names.items[i]) && !changes_cluster &&
                   gir_describes_recorded_gpu(gpu, &p->step->gpu);
    if (is_same)
      p->gpu = *gpu;
    *is_known |= is_same;
    if (!GIR_VEC_PUSH(out, is_same ? NULL : gpu))
      status = gir_out_of_memory(diags);
  }
  GIR_VEC_FREE(&names);
  if (status != GIR_OK || out->count > 0)
    return status;
  gir_gpu *own = gir_arena_copy(&p->out->arena, &p->gpu, sizeof p->gpu);
  if (own)
    gir_apply_cluster_settings(own, p->cluster);
  return own && GIR_VEC_PUSH(out, changes_cluster ? own : NULL) ? GIR_OK : gir_out_of_memory(diags);
}

static bool price_ops(pricer *p, bool changes_gpu) {
  if (!gir_find_step_calls(&p->calls, p->step, gir_l2_bytes(&p->gpu)) ||
      !gir_find_remedies(&p->remedies, &p->calls, &p->gpu))
    return false;
  p->first_stand_in = p->calls.kernels.count;
  if (changes_gpu && !gir_add_stand_ins(&p->calls))
    return false;
  p->here = GIR_ARENA_NEW(&p->calls.arena, gir_prediction, p->calls.kernels.count + 1);
  p->there = GIR_ARENA_NEW(&p->calls.arena, gir_prediction, p->calls.kernels.count + 1);
  if (!p->here || !p->there)
    return false;
  predict_kernels(p->here, p, &p->gpu);
  return rank_ops(p);
}

static gir_status price_step(pricer *p, gpu_list *targets, gir_assumed *assumed, gir_diags *diags) {
  gir_priced_step *out = p->out;
  bool is_known = gir_model_recorded_gpu(&p->gpu, &p->step->gpu), changes_gpu = false;
  GIR_TRY(choose_targets(targets, &is_known, p, diags));
  for (size_t i = 0; i < targets->count; i++)
    changes_gpu |= targets->items[i] != NULL;
  out->is_replayed = changes_gpu || p->launch == GIR_LAUNCH_GRAPH;
  if (p->step->is_host_only && out->is_replayed)
    return gir_error(diags, GIR_IN_FILE(p->step->trace->file),
                     "this trace has no kernels to replay; record it with ProfilerActivity.CUDA");
  bool has_room = price_ops(p, changes_gpu) && replay_on_all(p, targets);
  if (!has_room)
    return gir_out_of_memory(diags);
  if (!p->step->is_host_only)
    state_assumptions(assumed, p, is_known, changes_gpu);
  return GIR_OK;
}

gir_status gir_price_step(gir_priced_step *out, gir_assumed *assumed, const gir_recorded_step *step,
                          const gir_options *options, gir_diags *diags) {
  *out = (gir_priced_step){.step_us = gir_microseconds(gir_span_duration(step->span))};
  pricer p = {out, step, options->device, gir_cluster_of(options), (gir_launch)options->launch};
  gpu_list targets = {0};
  gir_status status = price_step(&p, &targets, assumed, diags);
  GIR_VEC_FREE(&targets);
  GIR_VEC_FREE(&p.remedies.list);
  gir_step_calls_free(&p.calls);
  return status;
}

void gir_priced_step_free(gir_priced_step *priced) {
  GIR_VEC_FREE(&priced->ops);
  GIR_VEC_FREE(&priced->replays);
  gir_arena_free(&priced->arena);
}
