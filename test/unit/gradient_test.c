/* Every gradient rule against central differences, in f64. */
#include "support/unit.h"

#include "exec/executor.h"
#include "kernels/open.h"
#include "ops/ops.h"
#include "passes/training/training.h"

#include <math.h>
#include <stdio.h>

/* A graph that makes %y. Params are drawn from (-1, 1), or from (0.2, 1.2) if their name starts
 * with p. i64 inputs are indices from -2 to 1. */
typedef struct gradient_case {
  const char *inputs, *ops;
} gradient_case;

#define T(shape) "param f64[" shape "]"
#define X "%x: " T("3,4")
#define P "%p: " T("3,4")
#define UNARY(op)                                                                                  \
  { X, "%y = " op " %x" }
#define ROUTED(op, attrs)                                                                          \
  { X ", %e: i64[3]", "%y = " op " %x, %e {devices = 1, count = 2" attrs "}" }
#define UNARY_WITH(op, attrs)                                                                      \
  { X, "%y = " op " %x " attrs }
#define POSITIVE(op)                                                                               \
  { P, "%y = " op " %p" }
#define WIDE(op)                                                                                   \
  { X, "%c = const {value = 5.0} : f64[]\n%w = mul %x, %c\n%y = " op }
#define BINARY(op)                                                                                 \
  { "%x: " T("3,1,4") ", %p: " T("2,1"), "%y = " op " %x, %p" }
#define MATMUL(a, b)                                                                               \
  { "%a: " T(a) ", %b: " T(b), "%y = matmul %a, %b" }
#define CUBE "%x: " T("2,4,3")
#define IMAGE "%x: " T("2,2,5,6")
#define CHANNELS CUBE ", %s: " T("4") ", %b: " T("4")
#define QKV "%q: " T("2,4,3,2") ", %k: " T("2,2,5,2") ", %v: " T("2,2,5,3")

// clang-format off
static const gradient_case elementwise_cases[] = {
    UNARY("neg"), UNARY("abs"), UNARY("sign"), UNARY("relu"), UNARY("exp"), UNARY("erf"),
    UNARY("floor"), UNARY("ceil"), UNARY("round"), UNARY("sin"), UNARY("cos"), UNARY("tan"),
    UNARY("asin"), UNARY("acos"), UNARY("atan"), UNARY("sinh"), UNARY("cosh"), UNARY("tanh"),
    UNARY("asinh"), UNARY("atanh"), UNARY("sigmoid"), UNARY("copy"),
    POSITIVE("log"), POSITIVE("sqrt"), POSITIVE("rsqrt"), POSITIVE("reciprocal"),
    {P, "%e = exp %p\n%y = acosh %e"},
    WIDE("silu %w"), WIDE("softplus %w"), WIDE("hard_swish %w"), WIDE("gelu %w"),
    WIDE("gelu %w {approximate = tanh}"), WIDE("hard_sigmoid %w {alpha = 0.3, beta = 0.4}"),
    UNARY_WITH("leaky_relu", "{alpha = 0.1}"), UNARY_WITH("elu", "{alpha = 0.7}"),
    UNARY_WITH("clamp", "{min = -0.3, max = 0.5}"), UNARY_WITH("clamp", "{min = 0.0}"),
    UNARY_WITH("cast", "{to = f64}"),
    UNARY_WITH("dropout", "{p = 0.4}"), UNARY_WITH("dropout", "{p = 0.0}"),
    UNARY_WITH("dropout", "{p = 1.0}"),
    BINARY("add"), BINARY("sub"), BINARY("mul"), BINARY("div"), BINARY("mod"), BINARY("rem"),
    BINARY("min"), BINARY("max"),
    {X, "%y = mul %x, %x"},
    {X, "%y = max %x, %x"},
    {P ", %e: " T("4"), "%y = pow %p, %e"},
    {X, "%e = const {value = [0, 1, 2, 3]}\n%y = pow %x, %e"},
    {"%c: bool[3,1], %a: " T("1,4") ", %b: " T("3,4"), "%y = where %c, %a, %b"},
    {X ", %b: " T("6,1"),
     "%y = fused_elementwise %x, %b[4::-2, :] (%u, %v) {\n"
     "%t = mul %u, %v\n%g = gelu %t\n%r = add %g, %u\nyield %r\n}"},
    {X ", %b: " T("4") ", %c: bool[3,4]",
     "%f, %g, %h, %unused = fused_elementwise %x, %b, %c (%u, %v, %w) {\n"
     "%t = where %w, %u, %v\n%e = exp %v\n%n = floor %u\nyield %t, %e, %t, %n\n}\n"
     "%m = mul %f, %g\n%y = mul %m, %h"},
    {X, "%y = fused_elementwise %x (%u) {\n%n = floor %u\nyield %n\n}"},
    {0}};

static const gradient_case movement_cases[] = {
    UNARY_WITH("reshape", "{shape = [2, -1]}"),
    {CUBE, "%y = transpose %x {perm = [1, 2, 0]}"},
    {"%x: " T("3,1"), "%y = expand %x {shape = [2, 3, 4]}"},
    {X, "%y = slice %x[1:, :-1]"}, {X, "%y = slice %x[::2, 1::2]"},
    {X, "%y = slice %x[::-1, -1::-3]"}, {X, "%y = slice %x[2:1, ::-2]"},
    {X, "%y = slice %x[1::100, 2:3]"},
    {X ", " P, "%y = hold %x, %p"},
    {X, "%s = sign %x\n%y = detach %s"},
    {X ", %b: " T("3,2"), "%y = concat %x, %b, %x {dim = -1}"},
    {X ", " P, "%y = slice_scatter %x[:, 0:3], %p[:, 1::2], %x[:, 2:] {dim = 1}"},
    {X ", " P, "%y = slice_reshape_scatter %x[:, 1:], %p[:, :3] "
               "{dim = 1, func = tanh, shape = [3, 2, 3]}"},
    {X, "%y = slice_reshape_scatter %x[:, 1:] {dim = 1, func = floor}"},
    {X ", %b: " T("3,2,2"), "%y = join %x, %b {dim = 1, shape = [6, 4]}"},
    {X ", " P, "%y = join %x, %p {dim = 0}"},
    {X ", %v: " T(""), "%y = pad %x, %v {pads = [1, -1, 2, 1]}"},
    UNARY_WITH("pad", "{pads = [2, 1, 1, 0], mode = reflect}"),
    UNARY_WITH("pad", "{pads = [0, -1, 0, 2], mode = edge}"),
    UNARY_WITH("pad", "{pads = [1, 5, 1, 0], mode = wrap}"),
    {X ", %i: i64[2,5]", "%y = gather %x, %i"},
    {CUBE ", %i: i64[]", "%y = gather %x, %i {dim = 1}"},
    {X ", %i: i64[2,6]", "%y = gather_elements %x, %i {dim = 1}"},
    {CUBE ", %i: i64[7,2]", "%y = gather_nd %x, %i"},
    {CUBE ", %i: i64[2,5,1]", "%y = gather_nd %x, %i {batch_dims = 1}"},
    {X ", %i: i64[3,1], %u: " T("3,1"), "%y = scatter_elements %x, %i, %u {dim = 1}"},
    {X ", %i: i64[5,4], %u: " T("5,4"), "%y = scatter_elements %x, %i, %u {reduce = add}"},
    {X ", %i: i64[1,1], %u: " T("1,4"), "%y = scatter_nd %x, %i, %u"},
    {X ", %i: i64[9,2], %u: " T("9"), "%y = scatter_nd %x, %i, %u {reduce = add}"},
    UNARY_WITH("all_reduce", "{devices = 1}"), UNARY_WITH("all_gather", "{devices = 1}"),
    UNARY_WITH("piece", "{devices = 1}"), UNARY_WITH("zero_repeats", "{devices = 1}"),
    UNARY_WITH("reduce_scatter", "{devices = 1}"), UNARY_WITH("all_to_all", "{devices = 1}"),
    UNARY_WITH("send", "{devices = 1}"),
    ROUTED("dispatch", ", capacity = 3"), ROUTED("local_dispatch", ", capacity = 3"),
    ROUTED("combine", ""), ROUTED("local_combine", ""),
    {0}};

static const gradient_case reduction_cases[] = {
    {CUBE, "%y = reduce_sum %x {dims = [0, -1]}"},
    {CUBE, "%y = reduce_mean %x {dims = [1, 2], keep = true}"},
    {CUBE, "%y = reduce_prod %x {dims = [1]}"},
    {X, "%r = relu %x\n%y = reduce_prod %r {dims = [0]}"},
    {CUBE, "%y = reduce_min %x {dims = [2]}"},
    {X, "%c = concat %x, %x {dim = 1}\n%y = reduce_max %c {dims = [1], keep = true}"},
    UNARY_WITH("cumsum", "{dim = 1}"),
    UNARY_WITH("cumsum", "{dim = 0, exclusive = true, reverse = true}"),
    {X, "%y, %i = top_k %x {k = 2}"},
    {CUBE, "%y = softmax %x {dim = 1}"}, {CUBE, "%y = log_softmax %x"},
    {CUBE, "%y = layer_norm %x"},
    {CUBE ", %s: " T("4,3") ", %b: " T("4,3"), "%y = layer_norm %x, %s, %b {dim = 1}"},
    {CUBE ", %s: f64[3], %b: " T("3"), "%y = layer_norm %x, %s, %b"},
    {CUBE ", %s: " T("3"), "%y = rms_norm %x, %s {eps = 0.1}"},
    {CUBE ", %s: f64[3]", "%y = rms_norm %x, %s"},
    {CHANNELS, "%y = group_norm %x, %s, %b {groups = 2}"},
    {CUBE, "%y = group_norm %x {groups = 4}"},
    {CHANNELS ", %m: " T("4") ", %p: " T("4"), "%y = batch_norm %x, %s, %b, %m, %p"},
    {CHANNELS ", %m: f64[4], %p: f64[4]", "%y = batch_norm %x, %s, %b, %m, %p {training = true}"},
    {0}};

static const gradient_case product_cases[] = {
    MATMUL("3,4", "4,2"), MATMUL("2,3,4", "4,2"), MATMUL("3,4", "2,4,2"),
    MATMUL("2,1,3,4", "3,4,2"), MATMUL("4", "4"), MATMUL("4", "2,4,3"), MATMUL("2,3,4", "4"),
    MATMUL("4", "4,3"), MATMUL("0,4", "4,3"),
    {CUBE ", %w: " T("3,2") ", %b: " T("2"), "%y = matmul %x, %w, %b"},
    {CUBE ", %w: i64[5,3], %s: f64[5,2], %b: " T("5"), "%y = quantized_matmul %x, %w, %s, %b"},
    {CUBE ", %w: i64[5,3], %s: f64[2,2], %b: " T("5") ", %zeros: i64[2,2]",
     "%y = quantized_matmul %x, %w, %s, %b, %zeros {blocks = [4, 0]}"},
    {"%x: " T("7,3") ", %w: " T("2,4,3") ", %i: i64[7]", "%y = grouped_matmul %x, %w, %i"},
    {"%x: " T("7,3") ", %w: i64[2,4,3], %i: i64[7], %s: f64[2,4,1]",
     "%y = grouped_matmul %x, %w, %i, %s"},
    {IMAGE ", %w: " T("3,2,2,3") ", %b: " T("3"),
     "%y = conv %x, %w, %b {strides = [2, 3], pads = [1, 0, 0, 2]}"},
    {IMAGE ", %w: " T("4,1,2,2"), "%y = conv %x, %w {dilations = [2, 1], groups = 2}"},
    {CUBE ", %w: f64[2,4,2]", "%y = conv %x, %w {strides = [2]}"},
    {IMAGE ", %w: " T("2,2,2,3") ", %b: " T("4"),
     "%y = conv_transpose %x, %w, %b "
     "{strides = [2, 1], pads = [1, 0, 1, 1], groups = 2, output_padding = [1, 0]}"},
    {CUBE ", %w: " T("4,1,2"),
     "%y = conv_transpose %x, %w {pads = [0, 1], dilations = [3], output_padding = [2]}"},
    {IMAGE, "%y = max_pool %x {kernel = [3, 2], strides = [2, 1], pads = [1, 0, 1, 0]}"},
    {IMAGE, "%y = max_pool %x {kernel = [2, 2], strides = [2, 2], ceil = true}"},
    {IMAGE, "%y = avg_pool %x {kernel = [3, 2], strides = [2, 3], pads = [1, 1, 0, 1]}"},
    {IMAGE, "%y = avg_pool %x "
            "{kernel = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1], ceil = true, "
            "count_pads = true}"},
    UNARY_WITH("resize", "{shape = [6, 7]}"),
    UNARY_WITH("resize", "{shape = [5, 3], mode = linear, coordinates = align_corners}"),
    UNARY_WITH("resize", "{shape = [4, 2], scales = [1.5, 0.6], mode = cubic, antialias = true}"),
    {QKV, "%y = attention %q, %k, %v"},
    {QKV, "%y = attention %q, %k, %v {causal = true, scale = 0.9, softcap = 0.7}"},
    {QKV, "%y = attention %q, %k, %v {causal = true, window = 2}"},
    {QKV, "%y = attention %q, %k, %v {causal = true, window = 2, chunked = true}"},
    {QKV ", %s: " T("4"), "%y = attention %q, %k, %v, %s {causal = true, sinks = true}"},
    {QKV ", %m: bool[2,1,3,5]", "%y = attention %q, %k, %v, %m {causal = true}"},
    {QKV ", %m: " T("4,1,5"), "%y = attention %q, %k, %v, %m {softcap = 2.0}"},
    {"%q: " T("1,1,130,1") ", %k: " T("1,1,3,1"), "%y = attention %q, %k, %k {causal = true}"},
    {0}};

#define FILTERED(slots, seq) "%s: " T("2," slots ",3") ", %x: " T("2," seq ",3") ", %w: " T("3,1,3")
#define HEADS "%s: " T("2,4,3,2") ", %x: " T("2,5,4,2") ", %q: " T("2,5,2,3") ", %k: " T("2,5,2,3")
#define DELTA(decay) HEADS ", %g: " T(decay) ", %b: " T("2,5,4")
#define SCAN(rates) HEADS ", %a: " T(rates) ", %t: " T("2,5,4") ", %b: " T("4") ", %d: " T("4")

#define SPARSE "%q: " T("2,4,5,3") ", %k: " T("2,2,5,3") ", %v: " T("2,2,5,3")
#define PLACES "%p = const {value = [0, 1, 2, 3, 4]}\n"
#define PICKS PLACES "%c = const {value = [1, -1, 0]}\n%i = expand %c {shape = [2, 1, 5, 3]}\n"

/* Where %y is the second result, the loss depends on the next state. */
static const gradient_case mixer_cases[] = {
    {FILTERED("3", "5") ", %b: " T("3"), "%y, %n = causal_conv %s, %x, %w, %b {silu = true}"},
    {FILTERED("4", "3"), "%y, %n = causal_conv %s, %x, %w {dilation = 2}"},
    {FILTERED("3", "2"), "%o, %y = causal_conv %s, %x, %w"},
    {SPARSE, PICKS "%y = sparse_attention %q, %k, %v, %p, %i {scale = 0.5, block = 2}"},
    {SPARSE ", %e: " T("2,1,3,3") ", %s: " T("4"),
     PICKS "%y = sparse_attention %q, %k, %v, %p, %i, %e, %s "
           "{scale = 0.5, block = 1, window = 2, group = 2, sinks = true}"},
    {"%x: " T("2,5,3"), "%p = const {value = [0, 3, 3]}\n%y = recall %x, %p {dim = 1, slots = 2}"},
    {DELTA("2,5,4"), "%y, %n = delta_rule %s, %x, %q, %k, %g, %b"},
    {DELTA("2,5,4,3"), "%y, %n = delta_rule %s, %x, %q, %k, %g, %b"},
    {DELTA("2,5,4"), "%o, %y = delta_rule %s, %x, %q, %k, %g, %b"},
    {"%s: " T("1,1,2,1") ", %x: " T("1,130,1,1") ", %k: " T("1,130,1,2") ", %p: " T("1,130,1"),
     "%g = neg %p\n%y, %n = delta_rule %s, %x, %k, %k, %g, %p"},
    {SCAN("4"), "%y, %n = selective_scan %s, %x, %q, %k, %a, %t, %b, %d {min = 0.5, max = 1.0}"},
    {SCAN("4,3") ", %u: " T("2,5,4,2"), "%y, %n = selective_scan %s, %x, %q, %k, %a, %t, %b, %d, %u"},
    {SCAN("4"), "%o, %y = selective_scan %s, %x, %q, %k, %a, %t, %b, %d {chunk = 2}"},
    {0}};
// clang-format on

static const gradient_case *const families[] = {elementwise_cases, movement_cases, reduction_cases,
                                                product_cases, mixer_cases};

/* The loss weighs each element of %y differently, or a softmax's gradient would be zero. */
static gir_graph *parse_case(const gradient_case *c) {
  char text[2048];
  snprintf(text, sizeof text, "graph @g(%s) {\n%s\nret %%y\n}", c->inputs, c->ops);
  gir_graph *plain = unit_parse(text);
  const char *type =
      gir_type_text(plain->context, gir_value_type(plain, gir_graph_output(plain, 0)));
  snprintf(text, sizeof text, "graph @g(%s, %%seed: %s) {\n%s\n%%z = mul %%y, %%seed\nret %%z\n}",
           c->inputs, type, c->ops);
  gir_graph_free(plain);
  return unit_parse(text);
}

typedef struct trial {
  gir_graph *graph; /* With its gradients, so that dropout is on in every run. */
  gir_device *device;
  gir_executor *executor;
  gir_feed feed;
  gir_arena arena;
  gir_diags diags;
} trial;

static void require(trial *t, gir_status status) {
  if (status != GIR_OK)
    fputs(gir_diags_text(&t->diags), stderr);
  CU_ASSERT_FATAL(status == GIR_OK);
}

static void *new_array(trial *t, const gir_type *type) {
  void *elements = GIR_ARENA_NEW(&t->arena, double, (size_t)gir_type_elements(type));
  CU_ASSERT_PTR_NOT_NULL_FATAL(elements);
  return elements;
}

static void draw_input(trial *t, gir_value input, unit_random *random) {
  const gir_type *type = gir_value_type(t->graph, input);
  const char *name = gir_value_name(t->graph, input);
  void *elements = new_array(t, type);
  for (size_t i = 0; i < (size_t)gir_type_elements(type); i++) {
    double unit = (double)unit_random_between(random, 1, 999999) * 1e-6;
    if (type->dtype == GIR_F64)
      gir_store_float(type->dtype, elements, i, *name == 'p' ? 0.2 + unit : 1.9 * unit - 0.95);
    else
      gir_store_integer(type->dtype, elements, i,
                        unit_random_between(random, type->dtype == GIR_BOOL ? 0 : -2, 1));
  }
  gir_array array = {type->dtype, gir_type_shape(type), elements};
  require(t, gir_feed_set(&t->feed, name, &array, &t->diags));
}

/* Runs the graph on the feed as it is now. */
static const double *evaluate(trial *t, size_t output) {
  gir_value value = gir_graph_output(t->graph, output);
  double *elements = new_array(t, gir_value_type(t->graph, value));
  require(t, gir_executor_load(t->executor, &t->feed, &t->diags));
  require(t, gir_executor_run(t->executor, NULL, &t->diags));
  require(t, gir_executor_read(elements, t->executor, value, &t->diags));
  return elements;
}

static double loss_at(trial *t, double *element, double value) {
  double before = *element, loss = 0;
  *element = value;
  const double *terms = evaluate(t, 0);
  for (int64_t i = 0;
       i < gir_type_elements(gir_value_type(t->graph, gir_graph_output(t->graph, 0))); i++)
    loss += terms[i];
  *element = before;
  return loss;
}

static bool matches_differences(trial *t, gir_value param, size_t output) {
  const double step = 1e-6, tolerance = 1e-6;
  const char *name = gir_value_name(t->graph, param);
  const gir_type *type = gir_value_type(t->graph, param);
  CU_ASSERT_PTR_EQUAL_FATAL(gir_value_type(t->graph, gir_graph_output(t->graph, output)), type);
  double *x = (double *)gir_feed_find(&t->feed, name)->array.elements;
  const double *gradient = evaluate(t, output);
  for (int64_t i = 0; i < gir_type_elements(type); i++) {
    double slope = (loss_at(t, &x[i], x[i] + step) - loss_at(t, &x[i], x[i] - step)) / (2 * step);
    if (!(fabs(gradient[i] - slope) <= tolerance * (1 + fabs(slope)))) {
      fprintf(stderr, "\n%s.grad[%" PRId64 "] is %.9g, but the slope is %.9g\n", name, i,
              gradient[i], slope);
      return false;
    }
  }
  return true;
}

static bool passes(const gradient_case *c, unit_random *random) {
  gir_graph *forward = parse_case(c);
  trial t = {0};
  require(&t, gir_pass_run(&t.graph, &gir_pass_grad, forward, &GIR_DEFAULT_PASS_OPTIONS, &t.diags));
  require(&t, gir_graph_verify(t.graph, &t.diags));
  for (size_t i = 0; i < t.graph->inputs.count; i++)
    draw_input(&t, gir_graph_input(t.graph, i), random);
  require(&t, gir_device_open(&t.device, "cpu", 1, &t.diags));
  require(&t, gir_executor_new(&t.executor, t.graph, t.device, &t.feed, &t.diags));
  bool matches = t.graph->outputs.count > 1;
  for (size_t i = 0, output = 1; i < t.graph->inputs.count; i++)
    if (t.graph->inputs.items[i].role == GIR_ROLE_PARAM)
      matches = matches_differences(&t, gir_graph_input(t.graph, i), output++) && matches;
  gir_executor_free(t.executor);
  gir_device_close(t.device);
  gir_feed_free(&t.feed);
  gir_arena_free(&t.arena);
  gir_diags_clear(&t.diags);
  gir_graph_free(t.graph);
  gir_graph_free(forward);
  return matches;
}

static void rules_match_finite_differences(void) {
  unit_random random = {4};
  for (size_t i = 0; i < GIR_COUNT_OF(families); i++) {
    for (const gradient_case *c = families[i]; c->ops; c++) {
      bool matches = passes(c, &random);
      if (!matches)
        fprintf(stderr, "in (%s) %s\n", c->inputs, c->ops);
      CU_ASSERT(matches);
    }
  }
}

static bool has_case(const gir_op_def *def) {
  char ending[64];
  snprintf(ending, sizeof ending, " = %s %%", def->name);
  for (size_t i = 0; i < GIR_COUNT_OF(families); i++) {
    for (const gradient_case *c = families[i]; c->ops; c++) {
      const char *result = strstr(c->ops, "%y"), *op = result ? strstr(result, " = ") : NULL;
      if (op && gir_text_starts_with(gir_text_of(op), ending))
        return true;
    }
  }
  return false;
}

static void every_rule_has_a_case(void) {
  for (size_t i = 0; i < gir_ops.count; i++) {
    const gir_op_def *def = gir_ops.defs[i];
    bool covered = !def->gradient || has_case(def);
    if (!covered)
      fprintf(stderr, "\nno case makes %%y with %s\n", def->name);
    CU_ASSERT(covered);
  }
}

CU_TestInfo unit_tests[] = {UNIT_TEST(rules_match_finite_differences),
                            UNIT_TEST(every_rule_has_a_case), CU_TEST_INFO_NULL};
