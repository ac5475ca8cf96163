#include "profile/calls.h"

#include "cost/model/describe.h"
#include "formats/aten/aten.h"
#include "support/pair_map.h"
#include "support/text.h"
#include "trace/execution.h"

#include <math.h>

enum { CHUNK = 65536 }; /* The elements that a block of a multi-tensor kernel takes. */

typedef struct parameters {
  gir_tensor_list list;
  double chunks;
} parameters;

/* Optimizers have a group of all parameters, or one for matrices and one for the rest, and may keep
 * a count of steps for each. */
enum { ALL, MATRICES, VECTORS, COUNTERS, GROUPINGS };

typedef struct finder {
  gir_step_calls *out;
  const gir_recorded_step *step;
  const gir_trace *trace;
  gir_op_call *by_inputs; /* Their arguments, once read. */
  gir_interner keys;      /* Of the calls. */
  parameters groups[GROUPINGS];
  gir_pair_map writers; /* By a tensor's bytes: the last op that wrote so many, plus one. */
  double *traffic;      /* By op: the bytes moved before it. */
  bool failed;
} finder;

/* All that tells two calls apart. */
typedef struct call_key {
  uint64_t name, inputs, range_inputs, kernel_inputs, kernel, is_update, amount, result;
} call_key;

static bool check(finder *f, bool succeeded) {
  f->failed |= !succeeded;
  return succeeded;
}

/* Inputs that are not valid JSON count as none. */
static const gir_json *parse_inputs(gir_arena *arena, const gir_trace *trace, uint32_t inputs) {
  static const gir_json none = {GIR_JSON_NULL, .key = ""};
  const gir_json *root;
  gir_diags ignored = {0};
  gir_status status = gir_json_parse(&root, arena, gir_text_of(gir_recorded_inputs(trace, inputs)),
                                     "", &ignored, GIR_NOWHERE);
  gir_diags_clear(&ignored);
  return status == GIR_OK ? root : &none;
}

bool gir_read_recorded_call(gir_op_call *out, gir_arena *arena, const gir_trace *trace,
                            uint32_t event) {
  const gir_json *root = parse_inputs(arena, trace, trace->events.items[event].inputs);
  *out = (gir_op_call){gir_trace_name(trace, trace->events.items[event].name), .kernel = ""};
  return gir_call_take_arguments(out, arena,
                                 (gir_call_record){gir_json_member(root, "Input type"),
                                                   gir_json_member(root, "Input Dims"),
                                                   gir_json_member(root, "Input Strides"),
                                                   gir_json_member(root, "Concrete Inputs")});
}

/* Its name is that of the first op with these inputs. */
static const gir_op_call *arguments_of(finder *f, uint32_t event) {
  static const gir_op_call none = {"", .kernel = ""};
  if (event == GIR_NONE || f->trace->events.items[event].kind != GIR_EVENT_OP)
    return &none;
  gir_op_call *call = &f->by_inputs[f->trace->events.items[event].inputs];
  if (!call->name)
    check(f, gir_read_recorded_call(call, &f->out->arena, f->trace, event));
  return call;
}

static gir_dims dims_at(finder *f, uint32_t event, size_t position) {
  const gir_given *given = gir_call_at(arguments_of(f, event), position);
  return given->kind == GIR_GIVEN_TENSOR ? given->dims : (gir_dims){0};
}

uint32_t gir_enclosing_call(const gir_trace *trace, uint32_t event, const char *prefix) {
  enum { DEEPEST = 32 };
  for (int depth = 0; event != GIR_NONE && depth < DEEPEST; depth++) {
    if (gir_event_starts_with(trace, &trace->events.items[event], prefix))
      return event;
    event = trace->events.items[event].parent;
  }
  return GIR_NONE;
}

static const gir_node *node_of(const finder *f, uint32_t event) {
  const gir_execution *execution = f->trace->execution;
  uint32_t node = event != GIR_NONE && execution ? f->trace->events.items[event].node : GIR_NONE;
  return node != GIR_NONE ? &execution->nodes.items[node] : NULL;
}

static gir_dims dims_of(const gir_traced_tensor *tensor) {
  return (gir_dims){tensor->shape->sizes, tensor->shape->rank};
}

/* Indexing first restrides its operand to the shape of the result. */
static gir_dims restrided_dims(finder *f, uint32_t event) {
  const gir_event *events = f->trace->events.items;
  for (uint32_t i = event + 1;
       i < f->trace->events.count && events[i].time < gir_event_end(&events[event]); i++) {
    if (events[i].parent != event ||
        !gir_event_starts_with(f->trace, &events[i], "aten::as_strided"))
      continue;
    const gir_given *sizes = gir_call_at(arguments_of(f, i), 1);
    return sizes->kind == GIR_GIVEN_INTEGERS ? sizes->dims : (gir_dims){0};
  }
  return (gir_dims){0};
}

/* Only for the ops whose arguments may not tell. Most are followed by one that reads their result.
 */
static gir_dims find_result(finder *f, size_t index) {
  enum { LOOKAHEAD = 3 };
  const gir_recorded_op *op = &f->step->ops.items[index];
  bool is_index = strcmp(op->name, "aten::index") == 0, is_cat = strcmp(op->name, "aten::cat") == 0;
  if (op->event == GIR_NONE ||
      !(is_index || is_cat || GIR_KERNEL_NAME_HAS(op->name, "conv", "pool", "upsample")))
    return (gir_dims){0};
  const gir_node *node = node_of(f, op->event);
  if (node && node->outputs.tensor_count > 0)
    return dims_of(node->outputs.tensors->tensor);
  if (is_index)
    return restrided_dims(f, op->event);
  if (GIR_KERNEL_NAME_HAS(op->name, "backward_input", "backward_weight"))
    return dims_at(f, f->trace->events.items[op->event].parent, strstr(op->name, "weight") ? 2 : 0);
  const gir_op_call *call = arguments_of(f, op->event);
  bool is_told = is_cat && gir_call_at(call, 0)->count > 0;
  for (size_t i = 0; !is_cat && i < call->count; i++)
    is_told |= call->arguments[i].kind == GIR_GIVEN_INTEGERS;
  for (size_t i = index + 1; !is_told && i < f->step->ops.count && i <= index + LOOKAHEAD; i++) {
    gir_dims next = dims_at(f, f->step->ops.items[i].event, 0);
    if (next.count > 0 && (is_cat || next.count == dims_at(f, op->event, 0).count))
      return next;
  }
  return (gir_dims){0};
}

static gir_given from_execution(finder *f, gir_argument argument) {
  gir_given given = {0};
  gir_arena *arena = &f->out->arena;
  gir_dtype dtype = GIR_F32;
  if (argument.kind == GIR_ARGUMENT_BOOL || argument.kind == GIR_ARGUMENT_INTEGER)
    return (gir_given){argument.kind == GIR_ARGUMENT_BOOL ? GIR_GIVEN_FLAG : GIR_GIVEN_NUMBER,
                       .number = (double)argument.integer};
  if (argument.kind == GIR_ARGUMENT_REAL && isfinite(argument.real))
    return (gir_given){GIR_GIVEN_NUMBER, .number = argument.real};
  if (argument.kind == GIR_ARGUMENT_TENSOR) {
    gir_aten_dtype(&dtype, gir_trace_name(f->trace, argument.tensor->shape->dtype));
    check(f, gir_given_tensor(&given, arena, dtype < GIR_I4 ? dtype : GIR_U8,
                              dims_of(argument.tensor), argument.tensor->strides));
  }
  if (argument.kind != GIR_ARGUMENT_LIST || argument.count == 0)
    return given;
  gir_given *items = GIR_ARENA_NEW(arena, gir_given, argument.count);
  int64_t *integers = GIR_ARENA_NEW(arena, int64_t, argument.count);
  bool are_integers = argument.count <= GIR_MAX_RANK;
  for (size_t i = 0; check(f, items && integers) && i < argument.count; i++) {
    if (argument.items[i].kind != GIR_ARGUMENT_LIST)
      items[i] = from_execution(f, argument.items[i]);
    are_integers &= items[i].kind != GIR_GIVEN_TENSOR && fabs(items[i].number) < 0x1p48;
    integers[i] = are_integers ? (int64_t)items[i].number : 0;
  }
  if (f->failed)
    return given;
  if (items->kind == GIR_GIVEN_TENSOR)
    return (gir_given){GIR_GIVEN_TENSORS, items->dtype, .items = items, .count = argument.count};
  return are_integers ? (gir_given){GIR_GIVEN_INTEGERS, .dims = {integers, argument.count}} : given;
}

/* The execution trace has long lists, and the values that old Chrome traces lack. */
static void fill_gaps(finder *f, gir_op_call *call, const gir_node *node) {
  size_t count = node->inputs.values.count;
  gir_given *arguments = GIR_ARENA_NEW(&f->out->arena, gir_given, count + 1);
  for (size_t i = 0; check(f, arguments) && i < count; i++) {
    const gir_given *given = gir_call_at(call, i);
    bool is_gap = given->kind == GIR_GIVEN_NOTHING || given->kind == GIR_GIVEN_TENSORS;
    arguments[i] = is_gap ? from_execution(f, node->inputs.values.items[i]) : *given;
    if (arguments[i].kind == GIR_GIVEN_NOTHING)
      arguments[i] = *given;
    else if (i == 0 && arguments[i].kind == GIR_GIVEN_TENSORS)
      call->list_dtype = arguments[i].dtype;
  }
  if (arguments && count >= call->count) {
    call->arguments = arguments;
    call->count = count;
  }
}

static void add_parameter(parameters *group, double elements) {
  group->list.tensors++;
  group->list.elements += elements;
  group->chunks += ceil(elements / CHUNK);
}

static void find_parameters(finder *f) {
  for (uint32_t i = f->step->first_event; i < f->step->end_event; i++) {
    if (!gir_event_starts_with(f->trace, &f->trace->events.items[i],
                               "torch::autograd::AccumulateGrad"))
      continue;
    gir_dims dims = dims_at(f, i, 0);
    if (dims.count == 0)
      continue;
    add_parameter(&f->groups[ALL], gir_volume(dims));
    add_parameter(&f->groups[dims.count > 1 ? MATRICES : VECTORS], gir_volume(dims));
    add_parameter(&f->groups[COUNTERS], 1);
  }
}

/* The profiler leaves out a list of more than 30 tensors, but its kernels have a block for each
 * chunk, and the backward pass shows the parameters. */
static gir_tensor_list list_of(const finder *f, const gir_given *first, double chunks) {
  parameters own = {0}, all = f->groups[ALL];
  for (size_t i = 0; i < first->count; i++)
    add_parameter(&own, gir_volume(first->items[i].dims));
  if (own.list.elements > 0 || chunks == 0)
    return own.list.elements > 0 ? own.list : all.list;
  for (size_t i = 0; i < GROUPINGS; i++)
    if (f->groups[i].chunks == chunks)
      return f->groups[i].list;
  if (all.chunks == 0)
    return (gir_tensor_list){1, chunks * CHUNK};
  return (gir_tensor_list){ceil(all.list.tensors * chunks / all.chunks),
                           ceil(all.list.elements * chunks / all.chunks)};
}

static void restate(finder *f, gir_op_call *call, const char *name, gir_dtype dtype,
                    double elements, size_t tensors) {
  gir_given *arguments = GIR_ARENA_NEW(&f->out->arena, gir_given, 2);
  *call = (gir_op_call){name, arguments, arguments ? 2 : 0, ""};
  for (size_t i = 0; check(f, arguments) && i < tensors; i++)
    check(f, gir_given_tensor(&arguments[i], &f->out->arena, dtype,
                              GIR_DIMS((gir_dim)fmin(elements, 0x1p60)), NULL));
}

static const char *collective_named(const char *name) {
  /* A broadcast through a ring takes about as long as one send. */
  static const char *const kinds[][2] = {{"allreduce", "nccl:all_reduce"},
                                         {"all_reduce", "nccl:all_reduce"},
                                         {"gather", "nccl:all_gather"},
                                         {"scatter", "nccl:reduce_scatter"},
                                         {"toall", "nccl:all_to_all"},
                                         {"to_all", "nccl:all_to_all"},
                                         {"send", "nccl:send"},
                                         {"recv", "nccl:send"},
                                         {"broadcast", "nccl:send"}};
  for (size_t i = 0; i < GIR_COUNT_OF(kinds); i++)
    if (strcasestr(name, kinds[i][0]))
      return kinds[i][1];
  return NULL;
}

static double count_in(const gir_json *root, const char *key) {
  int64_t count = 0;
  gir_json_as_integer(&count, gir_json_member(root, key));
  return (double)count;
}

/* Recent releases describe the message. Older ones have only this rank's input. */
static void restate_collective(finder *f, gir_op_call *call, const gir_recorded_op *op,
                               const gir_activity *kernel) {
  uint32_t inputs = kernel->inputs || op->event == GIR_NONE
                        ? kernel->inputs
                        : f->trace->events.items[op->event].inputs;
  const gir_json *root = parse_inputs(&f->out->arena, f->trace, inputs);
  const char *name = collective_named(gir_json_text(gir_json_member(root, "Collective name")));
  name = name ? name : collective_named(op->name);
  name = name ? name : collective_named(gir_trace_name(f->trace, kernel->name));
  if (!name)
    return;
  double devices = count_in(root, "Group size");
  devices = devices > 0 ? devices : (double)f->trace->activities->world_size;
  double elements = fmax(count_in(root, "In msg nelems"), count_in(root, "Out msg nelems"));
  gir_dtype dtype = GIR_F32;
  gir_recorded_dtype(&dtype, gir_json_text(gir_json_member(root, "dtype")));
  const gir_given *input = gir_call_at(arguments_of(f, kernel->caller), 0);
  if (elements == 0 && input->kind == GIR_GIVEN_TENSOR) {
    elements = gir_volume(input->dims) * (strstr(name, "gather") ? devices : 1);
    dtype = input->dtype;
  }
  restate(f, call, name, dtype, elements, 1);
  if (call->arguments)
    call->arguments[1] =
        (gir_given){GIR_GIVEN_NUMBER, .number = strstr(name, "send") ? 2 : devices};
}

/* What an op's work shows, apart from its transfers. */
typedef struct survey {
  const gir_activity *main; /* Its longest kernel, or else its longest copy or fill. May be NULL. */
  double chunks, bytes, measured_us;
  bool has_tf32;
} survey;

static survey survey_work(const finder *f, const gir_recorded_op *op) {
  survey s = {0};
  GIR_FOR_EACH_WORK(i, f->step, op) {
    const gir_activity *ran = &f->step->work.items[i].ran;
    const char *name = gir_trace_name(f->trace, ran->name);
    if (gir_is_transfer(f->trace, ran))
      continue;
    s.measured_us += gir_microseconds(ran->duration);
    s.bytes += gir_activity_is_kernel(ran) ? 0 : (double)ran->bytes;
    s.chunks +=
        gir_activity_is_kernel(ran) && strstr(name, "multi_tensor_apply") ? (double)ran->blocks : 0;
    s.has_tf32 |= gir_names_tf32_kernel(name);
    bool is_longer = s.main && gir_activity_is_kernel(ran) == gir_activity_is_kernel(s.main) &&
                     ran->duration > s.main->duration;
    if (!s.main || gir_activity_is_kernel(ran) > gir_activity_is_kernel(s.main) || is_longer)
      s.main = ran;
  }
  return s;
}

static gir_op_call complete_call(finder *f, const gir_recorded_op *op, const survey *s,
                                 gir_dims result) {
  gir_op_call call = *arguments_of(f, op->event);
  f->out->has_shapes |= call.count > 0;
  call.name = op->name;
  if (!s->main)
    return call;
  const char *kernel = gir_trace_name(f->trace, s->main->name);
  if (s->main->kind == GIR_ACTIVITY_COLLECTIVE) {
    restate_collective(f, &call, op, s->main);
    return call;
  }
  if (!gir_activity_is_kernel(s->main) && s->bytes > 0) {
    bool copies = s->main->kind == GIR_ACTIVITY_COPY;
    restate(f, &call, copies ? "aten::copy_" : "aten::zero_", GIR_F32,
            ceil(s->bytes / sizeof(float)), 1 + copies);
    return call;
  }
  const char *plain = gir_arena_string(&f->out->arena, gir_plain_kernel_name(kernel));
  call.kernel = check(f, plain) ? plain : "";
  bool has_list =
      gir_call_at(&call, 0)->kind == GIR_GIVEN_TENSORS || gir_is_multi_tensor_call(&call);
  call.list_dtype = has_list ? gir_dtype_in_kernel_name(kernel) : GIR_BOOL;
  if (node_of(f, op->event))
    fill_gaps(f, &call, node_of(f, op->event));
  gir_given plausible;
  check(f, gir_given_tensor(&plausible, &f->out->arena, GIR_F32, result, NULL));
  call.result = plausible.dims;
  for (size_t i = 0; i < call.count; i++)
    call.uses_tf32 |= s->has_tf32 && i < 2 && call.arguments[i].dtype == GIR_F32;
  if (!gir_is_multi_tensor_call(&call))
    return call;
  call.list = list_of(f, gir_call_at(&call, 0), s->chunks);
  /* Its lists are summed up, so only their places matter now. */
  gir_given *kinds = GIR_ARENA_NEW(&f->out->arena, gir_given, call.count + 1);
  for (size_t i = 0; check(f, kinds) && i < call.count; i++) {
    const gir_given *given = &call.arguments[i];
    if (given->kind <= GIR_GIVEN_NUMBER || given->kind == GIR_GIVEN_TENSORS)
      kinds[i] = (gir_given){given->kind, .number = given->number};
  }
  call.arguments = kinds ? kinds : call.arguments;
  return call;
}

static gir_step_call *find_call(finder *f, size_t index) {
  const gir_recorded_op *op = &f->step->ops.items[index];
  survey s = survey_work(f, op);
  gir_dims result = find_result(f, index);
  const gir_event *events = f->trace->events.items;
  bool has_caller = s.main && s.main->caller != GIR_NONE;
  call_key key = {
      gir_intern_id(op->name),
      op->event != GIR_NONE ? events[op->event].inputs : 0,
      has_caller && events[s.main->caller].kind == GIR_EVENT_OP ? events[s.main->caller].inputs : 0,
      s.main ? s.main->inputs : 0,
      s.main ? s.main->name : 0,
      gir_enclosing_call(f->trace, op->event, "Optimizer.step#") != GIR_NONE,
      (uint64_t)fmin(s.chunks + s.bytes, 0x1p62),
      result.count ? gir_hash_bytes(result.items, result.count * sizeof(gir_dim)) : 0};
  const void *known = gir_intern(&f->keys, &key, sizeof key);
  if (!check(f, known))
    return NULL;
  uint32_t id = f->out->call_of_op[index] = gir_intern_id(known);
  if (id == f->out->calls.count) {
    gir_step_call added = {complete_call(f, op, &s, result), .first_op = index,
                           .is_update = key.is_update};
    if (f->failed || !check(f, GIR_VEC_PUSH(&f->out->calls, added)))
      return NULL;
  }
  gir_step_call *call = &f->out->calls.items[id];
  call->count++;
  call->measured_us += s.measured_us;
  return call;
}

static size_t describe(gir_kernel *out, const finder *f, const gir_step_call *call) {
  bool has_run = call->measured_us > 0 && !f->step->is_host_only;
  return has_run ? gir_describe_call(out, &call->call) : 0;
}

bool gir_keep_step_kernel(gir_step_calls *calls, gir_kernel kernel, double count) {
  return GIR_VEC_PUSH(&calls->kernels, kernel) && GIR_VEC_PUSH(&calls->counts, count);
}

/* With all operands cold, so that the rest of a kernel's bytes are those that it writes. */
static void describe_calls(finder *f, bool is_cold) {
  gir_step_calls *out = f->out;
  out->kernels.count = out->counts.count = 0;
  for (gir_step_call *call = out->calls.items; call < out->calls.items + out->calls.count; call++) {
    gir_kernel kernels[GIR_MAX_KERNELS_OF_CALL];
    double share = call->call.cold_share;
    call->call.cold_share = is_cold ? 1 : share;
    call->first_kernel = out->kernels.count;
    call->kernel_count = describe(kernels, f, call);
    call->call.cold_share = share;
    for (size_t i = 0; i < call->kernel_count; i++)
      check(f, gir_keep_step_kernel(out, kernels[i],
                                    kernels[i].family == GIR_FAMILY_COLLECTIVE ? 0 : call->count));
  }
}

static uint32_t low_bits(double bytes) { return (uint32_t)(uint64_t)fmin(bytes, 0x1p62); }

/* Tensors have no addresses here, so an operand is taken for the last result of its size. */
static double cold_share(const finder *f, const gir_op_call *call, size_t op, double l2_bytes) {
  double all = 0, cold = 0;
  for (size_t i = 0; i < call->count; i++) {
    const gir_given *given = &call->arguments[i];
    for (size_t j = 0; j < given->count + (given->kind == GIR_GIVEN_TENSOR); j++) {
      const gir_given *tensor = given->count ? &given->items[j] : given;
      double bytes = gir_volume(tensor->dims) *
                     (double)gir_dtype_size(given->count ? call->list_dtype : tensor->dtype);
      uint32_t writer = gir_pair_map_get(&f->writers, low_bits(bytes), 0);
      all += bytes;
      cold += bytes * (writer ? fmin((f->traffic[op] - f->traffic[writer]) / l2_bytes, 1) : 1);
    }
  }
  return all > 0 ? cold / all : 1;
}

static void follow_cache(finder *f, double l2_bytes) {
  for (size_t op = 0; op < f->step->ops.count; op++) {
    gir_step_call *call = &f->out->calls.items[f->out->call_of_op[op]];
    call->call.cold_share += cold_share(f, &call->call, op, l2_bytes) / call->count;
    f->traffic[op + 1] = f->traffic[op];
    for (size_t i = 0; i < call->kernel_count; i++) {
      const gir_kernel *kernel = &f->out->kernels.items[call->first_kernel + i];
      uint32_t *writer =
          gir_pair_map_at(&f->writers, low_bits(kernel->bytes - kernel->cold_bytes), 0);
      if (check(f, writer))
        *writer = (uint32_t)op + 1;
      f->traffic[op + 1] += kernel->bytes;
    }
  }
}

bool gir_find_step_calls(gir_step_calls *out, const gir_recorded_step *step, double l2_bytes) {
  *out = (gir_step_calls){.step = step};
  size_t ops = step->ops.count;
  out->call_of_op = GIR_ARENA_NEW(&out->arena, uint32_t, ops + 1);
  finder f = {
      out, step, step->trace,
      GIR_ARENA_NEW(&out->arena, gir_op_call, step->trace->activities->inputs.entries.count + 1),
      .traffic = GIR_ARENA_NEW(&out->arena, double, ops + 1)};
  if (check(&f, out->call_of_op && f.by_inputs && f.traffic))
    find_parameters(&f);
  for (size_t i = 0; i < ops && !f.failed; i++)
    find_call(&f, i);
  if (!f.failed && ops > 0)
    describe_calls(&f, true);
  if (!f.failed && ops > 0) {
    follow_cache(&f, l2_bytes);
    describe_calls(&f, false);
  }
  gir_interner_free(&f.keys);
  gir_pair_map_free(&f.writers);
  return !f.failed;
}

void gir_step_calls_free(gir_step_calls *calls) {
  GIR_VEC_FREE(&calls->calls);
  GIR_VEC_FREE(&calls->kernels);
  GIR_VEC_FREE(&calls->counts);
  gir_arena_free(&calls->arena);
}
