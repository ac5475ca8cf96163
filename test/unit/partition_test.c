/* A partitioned graph, run as every device, gives the whole graph's outputs and gradients: for each
 * op split along each dim, and for random graphs with random annotations. GIR_RANDOM_GRAPHS sets
 * how many graphs are drawn. */
#include "support/random_graph.h"

#include "kernels/open.h"
#include "ops/emit.h"
#include "passes/check/snapshot.h"
#include "passes/partition/boundary.h"
#include "passes/partition/partition.h"
#include "passes/rewriter.h"
#include "passes/training/training.h"

#include <math.h>
#include <stdio.h>

enum { DEFAULT_GRAPHS = 150, STEPS = 14, MAX_ELEMENTS = 2000 };

typedef enum order { AS_IT_IS, GRAD_FIRST, GRAD_LAST } order;

typedef struct trial {
  gir_device *device;
  gir_diags diags;
  gir_feed feed;
  int64_t n; /* The value of the symbol. */
  double tolerance;
  size_t gathers; /* In the last partitioned graph. */
} trial;

static void require(trial *t, gir_status status) {
  if (status != GIR_OK)
    fputs(gir_diags_text(&t->diags), stderr);
  CU_ASSERT_FATAL(status == GIR_OK);
}

static char *text_of(const gir_graph *graph) {
  char *text = NULL;
  CU_ASSERT_FATAL(gir_graph_print(&text, graph, NULL) == GIR_OK);
  return text;
}

static void show(const gir_graph *graph) {
  char *text = text_of(graph);
  fputs(text, stderr);
  gir_string_free(text);
}

static gir_graph *passed(trial *t, const gir_pass_def *pass, const gir_graph *graph) {
  gir_graph *result = NULL;
  gir_status status = gir_pass_run(&result, pass, graph, &GIR_DEFAULT_PASS_OPTIONS, &t->diags);
  if (status != GIR_OK)
    show(graph);
  require(t, status);
  require(t, gir_graph_verify(result, &t->diags));
  return result;
}

static void apply(trial *t, const gir_pass_def *pass, gir_graph **graph) {
  gir_graph *result = passed(t, pass, *graph);
  gir_graph_free(*graph);
  *graph = result;
}

static const gir_pass_def copy = {.name = "copy", .rewrite = gir_rewriter_keep};

/* The first graph that is run draws the inputs. */
static gir_snapshot run(trial *t, const gir_graph *graph) {
  gir_binding binding = {gir_dim_symbol(graph->context, gir_text_of("n")), t->n};
  gir_graph *bound;
  gir_snapshot outputs = {0};
  require(t, gir_bind_to_run(&bound, graph, &binding, 1, &t->diags));
  require(t, gir_feed_draw(&t->feed, bound, 1, &t->diags));
  require(t, gir_snapshot_outputs(&outputs, bound, t->device, &t->feed, &t->diags));
  gir_graph_free(bound);
  return outputs;
}

static bool is_close(const trial *t, const gir_tensor_copy *expected,
                     const gir_tensor_copy *actual) {
  gir_dtype dtype = expected->type->dtype;
  if (dtype != actual->type->dtype || !gir_type_same_shape(expected->type, actual->type))
    return false;
  for (size_t i = 0; i < (size_t)gir_type_elements(expected->type); i++) {
    double x = gir_load_float(dtype, expected->elements.contents.data, i);
    double y = gir_load_float(dtype, actual->elements.contents.data, i);
    if (x != y && !(fabs(x - y) <= t->tolerance * (1 + fabs(x))) && !(isnan(x) && isnan(y)))
      return false;
  }
  return true;
}

/* Through text, so that all which a run needs must be in the file. */
static gir_graph *reread(gir_graph *graph) {
  char *text = text_of(graph);
  gir_graph_free(graph);
  graph = unit_parse(text);
  char *again = text_of(graph);
  CU_ASSERT_STRING_EQUAL(text, again);
  gir_string_free(text);
  gir_string_free(again);
  return graph;
}

static void check(trial *t, const gir_graph *annotated, order how) {
  gir_graph *whole = passed(t, how == AS_IT_IS ? &copy : &gir_pass_grad, annotated);
  gir_graph *piece = passed(t, &gir_pass_partition, how == GRAD_FIRST ? whole : annotated);
  if (how == GRAD_LAST)
    apply(t, &gir_pass_grad, &piece);
  piece = reread(piece);
  t->gathers = 0;
  GIR_FOR_EACH_OP (op, piece)
    t->gathers += gir_op_is(op, &gir_op_all_gather);
  gir_snapshot expected = run(t, whole), actual = run(t, piece);
  for (size_t i = 0; i < whole->outputs.count; i++) {
    bool is_right = is_close(t, &expected.tensors.items[i], &actual.tensors.items[i]);
    if (!is_right) {
      fprintf(stderr, "%s differs at n = %" PRId64 "\n", gir_graph_output_name(whole, i), t->n);
      show(annotated);
      show(piece);
    }
    CU_ASSERT_FATAL(is_right);
  }
  gir_snapshot_free(&expected);
  gir_snapshot_free(&actual);
  gir_graph_free(piece);
  gir_graph_free(whole);
  gir_feed_free(&t->feed);
  gir_diags_clear(&t->diags);
  t->feed = (gir_feed){0};
}

static trial start(double tolerance) {
  trial t = {.n = 5, .tolerance = tolerance};
  require(&t, gir_device_open(&t.device, "cpu", 1, &t.diags));
  return t;
}

/* A graph that makes %y, and for each dim of its first input whether the ops run split along it
 * (y) or have to gather it (n). */
typedef struct op_case {
  const char *inputs, *ops, *splits;
} op_case;

#define T(shape) "param f64[" shape "]"
#define X "%x: " T("n,6")
#define CUBE "%x: " T("n,6,4")
#define IMAGE "%x: " T("n,4,5,6")
#define CHANNELS CUBE ", %s: " T("6") ", %b: " T("6")
#define QKV(heads) "%q: " T("n,4,3,2") ", %k: " T("n," heads ",5,2") ", %v: " T("n," heads ",5,3")
#define ATTEND "%y = attention %q, %k, %v"
#define HEADS(groups)                                                                              \
  "%x: " T("n,3,4,2") ", %s: " T("n,4,3,2") ", %q: " T("n,3," groups ",3") ", %t: " T("n,3,4")

// clang-format off
static const op_case op_cases[] = {
    {X ", %b: " T("6") ", %c: bool[n,1]", "%s = mul %x, %b\n%y = where %c, %s, %x", "yy"},
    {X ", %b: " T("12"), "%y = fused_elementwise %x, %b[6:] (%u, %v) {\n%t = mul %u, %v\nyield %t\n}", "yy"},
    {X, "%c = const {value = 2.0} : f64[n,6]\n%i = iota : f64[6]\n%m = mul %x, %c\n%y = mul %m, %i", "yy"},
    {X, "%y = dropout %x {p = 0.0}", "yy"},
    {CUBE, "%y = reshape %x {shape = [6*n, 4]}", "yyy"},
    {CUBE, "%y = reshape %x {shape = [n, 4, 6]}", "yyn"},
    {"%x: " T("n,2,1,3"), "%e = expand %x {shape = [n, 2, 2, 3]}\n%y = reshape %e {shape = [n, 4, 3]}", "yyyy"},
    {"%x: " T("n,12"), "%y = reshape %x {shape = [n, 2, 6]}", "yy"},
    {CUBE, "%y = transpose %x {perm = [1, 2, 0]}", "yyy"},
    {"%x: " T("n,1,6"), "%y = expand %x {shape = [2, n, 4, 6]}", "yyy"},
    {CUBE, "%y = slice %x[:, 1:5, ::-1]", "ynn"},
    {X ", %b: " T("3"), "%y = hold %x, %b", "yy"},
    {X ", %b: " T("n,12"), "%y = concat %x, %b, %x {dim = -1}", "yy"},
    {X ", %b: " T("n,1"), "%y = concat %x, %b {dim = 1}", "yn"},
    {X, "%y = slice_scatter %x[:, 0:3], %x[:, 1::2] {dim = 1}", "yn"},
    {X, "%y = slice_reshape_scatter %x[:, 1:], %x[:, :1] {dim = 1, func = tanh, shape = [n, 2, 3]}", "yn"},
    {X ", %b: " T("n,2,2"), "%y = join %x, %b {dim = 1}", "yn"},
    {CUBE ", %v: " T(""), "%y = pad %x, %v {pads = [0, 6, 1, 0, 12, 0]}", "yyn"},
    {CUBE, "%y = pad %x {pads = [0, 0, 1, 0, 0, 2], mode = reflect}", "yyn"},
    {"%x: " T("7,6") ", %i: i64[n,5]", "%y = gather %x, %i", "yy"},
    {"%x: " T("7,6"), "%i = const {value = [-1, -7, 3, 3, 6]}\n%y = gather %x, %i", "yy"},
    {"%x: " T("7,6"), "%i = const {value = [0, 1, 4, 5, 6]}\n%y = gather %x, %i {padding = 1}", "yy"},
    {CUBE ", %i: i64[]", "%y = gather %x, %i {dim = 1}", "yyy"},
    {CUBE ", %i: i64[n,4,3]", "%y = gather_elements %x, %i {dim = 1}", "yyn"},
    {CUBE ", %i: i64[n,5,1]", "%y = gather_nd %x, %i {batch_dims = 1}", "yny"},
    {X ", %i: i64[n,1], %u: " T("n,1"), "%y = scatter_elements %x, %i, %u {dim = 1}", "yn"},
    {X ", %i: i64[n,5], %u: " T("n,5"), "%y = scatter_elements %x, %i, %u {dim = 1, reduce = add}", "yy"},
    {X ", %i: i64[1,1], %u: " T("1,6"), "%y = scatter_nd %x, %i, %u", "ny"},
    {X ", %i: i64[9,1], %u: " T("9,6"), "%y = scatter_nd %x, %i, %u {reduce = add}", "ny"},
    {CUBE, "%y = reduce_sum %x {dims = [0, -1]}", "yyy"},
    {CUBE, "%y = reduce_mean %x {dims = [0, 1], keep = true}", "yyy"},
    {CUBE, "%y = reduce_max %x {dims = [1]}", "yny"},
    {CUBE, "%i = arg_max %x {dim = 0}\n%y = cast %i {to = f64}", "nyy"},
    {X, "%y = cumsum %x {dim = 1}", "yn"},
    {X, "%y, %i = top_k %x {k = 2}", "yn"},
    {CUBE, "%y = softmax %x {dim = 1}", "yyy"},
    {CUBE, "%y = log_softmax %x {dim = 0}", "yyy"},
    {CUBE ", %s: " T("6,4") ", %b: " T("6,4"), "%y = layer_norm %x, %s, %b {dim = 1}", "ynn"},
    {CUBE ", %s: " T("4"), "%y = rms_norm %x, %s", "yyn"},
    {CHANNELS, "%y = group_norm %x, %s, %b {groups = 2}", "ynn"},
    {CHANNELS ", %m: buffer f64[6], %v: buffer f64[6]", "%y = batch_norm %x, %s, %b, %m, %v", "yyy"},
    {CHANNELS ", %m: f64[6], %v: f64[6]", "%y = batch_norm %x, %s, %b, %m, %v {training = true}", "yyy"},
    {CUBE ", %w: " T("4,5") ", %b: " T("5"), "%y = matmul %x, %w, %b", "yyy"},
    {"%x: " T("n,1,3,4") ", %w: " T("3,4,2"), "%y = matmul %x, %w", "yyyy"},
    {"%x: " T("6") ", %w: " T("n,6,4"), "%y = matmul %x, %w", "y"},
    {CUBE ", %w: " T("4"), "%y = matmul %x, %w", "yyy"},
    {CUBE ", %w: i64[6,4], %s: f64[6,2], %b: " T("6"), "%y = quantized_matmul %x, %w, %s, %b", "yyy"},
    {X ", %w: i64[5,6], %s: f64[1,4]", "%y = quantized_matmul %x, %w, %s", "yn"},
    {X ", %w: " T("2,4,6") ", %i: i64[n]", "%y = grouped_matmul %x, %w, %i", "yy"},
    {X ", %w: i64[2,4,6], %i: i64[n], %s: f64[2,4,1]", "%y = grouped_matmul %x, %w, %i, %s", "yy"},
    {IMAGE ", %w: " T("3,4,2,3") ", %b: " T("3"), "%y = conv %x, %w, %b {strides = [2, 3]}", "yynn"},
    {IMAGE ", %w: " T("4,2,2,2"), "%y = conv %x, %w {groups = 2}", "ynnn"},
    {IMAGE ", %w: " T("4,3,2,2") ", %b: " T("3"), "%y = conv_transpose %x, %w, %b", "yynn"},
    {IMAGE, "%y = max_pool %x {kernel = [3, 2], strides = [2, 1]}", "yynn"},
    {IMAGE, "%y = avg_pool %x {kernel = [3, 2], strides = [2, 3]}", "yynn"},
    {IMAGE, "%y = resize %x {shape = [n, 4, 7, 6], mode = linear}", "yynn"},
    {CUBE ", %s: " T("n,3,4") ", %w: " T("4,1,3") ", %b: " T("4"), "%y, %t = causal_conv %s, %x, %w, %b", "yny"},
    {"%x: " T("n,4,4,2") ", %k: " T("n,2,4,2") ", %e: " T("n,1,2,2") ", %s: " T("4"),
     "%p = const {value = [0, 1, 2, 3]}\n%y = sparse_attention %x, %k, %k, %p, %e, %s "
     "{scale = 0.5, window = 2, group = 2, sinks = true}", "yyyn"},
    {HEADS("2"), "%y, %n = delta_rule %s, %x, %q, %q, %t, %t", "ynyn"},
    {HEADS("1") ", %g: " T("n,3,4,3"), "%o, %y = delta_rule %s, %x, %q, %q, %g, %t", "ynyn"},
    {HEADS("2") ", %a: " T("4"), "%y, %n = selective_scan %s, %x, %q, %q, %a, %t, %a, %a {chunk = 2}", "ynyn"},
    {HEADS("1") ", %a: " T("4,3") ", %b: " T("4"), "%y, %n = selective_scan %s, %x, %q, %q, %a, %t, %b, %b, %x", "ynyn"},
    {QKV("4") ", %m: " T("4,1,5"), ATTEND ", %m {causal = true}", "yynn"},
    {QKV("2") ", %m: bool[n,1,3,5]", ATTEND ", %m", "yyyn"},
    {QKV("1"), ATTEND " {causal = true, window = 2}", "yyyn"}};
// clang-format on

/* The loss weighs each element of %y differently, or a softmax's gradient would be zero. */
static gir_graph *parse_case(const op_case *c, bool is_weighed) {
  char text[2048];
  snprintf(text, sizeof text, "graph @g(%s) {\n%s\nret %%y\n}", c->inputs, c->ops);
  gir_graph *plain = unit_parse(text);
  if (!is_weighed)
    return plain;
  snprintf(text, sizeof text, "graph @g(%s, %%seed: %s) {\n%s\n%%z = mul %%y, %%seed\nret %%z\n}",
           c->inputs,
           gir_type_text(plain->context, gir_value_type(plain, gir_graph_output(plain, 0))),
           c->ops);
  gir_graph_free(plain);
  return unit_parse(text);
}

static void split_dim(trial *t, gir_graph **graph, gir_value value, size_t dim, int devices,
                      const char *runs) {
  char mesh[16], sharding[64];
  snprintf(mesh, sizeof mesh, "a=%d", devices);
  snprintf(sharding, sizeof sharding, "%.*s%sa", (int)(2 * dim), "_,_,_,_,_,_,", runs);
  require(t, gir_graph_set_mesh(graph, mesh, 0, &t->diags));
  require(t, gir_graph_shard(graph, gir_value_name(*graph, value), sharding, &t->diags));
}

static void ops_run_split_where_they_can(void) {
  trial t = start(1e-9);
  for (const op_case *c = op_cases; c < op_cases + GIR_COUNT_OF(op_cases); c++) {
    for (size_t dim = 0; c->splits[dim]; dim++) {
      gir_graph *graph = parse_case(c, false);
      split_dim(&t, &graph, 0, dim, 2, "");
      gir_graph *piece = passed(&t, &gir_pass_partition, graph);
      bool gathers = false;
      GIR_FOR_EACH_OP (op, piece)
        gathers |= gir_op_is(op, &gir_op_all_gather) && op->operands[0] == 0;
      if (gathers != (c->splits[dim] == 'n'))
        show(piece);
      CU_ASSERT_EQUAL(gathers, c->splits[dim] == 'n');
      gir_graph_free(piece);
      gir_graph_free(graph);
    }
  }
  gir_device_close(t.device);
}

static void every_split_of_every_op_is_right(void) {
  trial t = start(1e-9);
  size_t turn = 0;
  for (const op_case *c = op_cases; c < op_cases + GIR_COUNT_OF(op_cases); c++) {
    gir_graph *plain = parse_case(c, true);
    for (gir_value value = 0; value < plain->inputs.count; value++) {
      for (size_t dim = 0; dim < gir_value_type(plain, value)->rank; dim++) {
        for (int devices = 2; devices <= 4; devices++) {
          gir_graph *graph = passed(&t, &copy, plain);
          split_dim(&t, &graph, value, dim, devices, "");
          t.n = (int64_t)(1 + turn++ % 5);
          check(&t, graph, GRAD_FIRST);
          check(&t, graph, GRAD_LAST);
          gir_graph_free(graph);
        }
      }
    }
    gir_graph_free(plain);
  }
  gir_device_close(t.device);
}

/* Each dim of 6 is taken for sections of 2 and 4, or of 4 and 2. */
static void every_op_is_right_on_sections(void) {
  trial t = start(1e-9);
  size_t turn = 0;
  for (const op_case *c = op_cases; c < op_cases + GIR_COUNT_OF(op_cases); c++) {
    gir_graph *plain = parse_case(c, true);
    for (gir_value value = 0; value < plain->inputs.count; value++) {
      const gir_type *type = gir_value_type(plain, value);
      for (size_t dim = 0; dim < type->rank; dim++) {
        if (type->dims[dim] != 6 && type->dims[dim] != 12)
          continue;
        gir_graph *graph = passed(&t, &copy, plain);
        split_dim(&t, &graph, value, dim, 2, turn++ % 2 ? "(1+2)*" : "(2+1)*");
        t.n = 3;
        check(&t, graph, GRAD_FIRST);
        check(&t, graph, GRAD_LAST);
        gir_graph_free(graph);
      }
    }
    gir_graph_free(plain);
  }
  gir_device_close(t.device);
}

static void fused_projections_are_split_without_gathering(void) {
  static const op_case cases[] = {
      {"%x: f64[n,3,5], %in: " T("5,16") ", %out: " T("8,5"),
       "%p = matmul %x, %in\n%a = slice %p[:, :, :8]\n%b = slice %p[:, :, 8:12]\n"
       "%c = slice %p[:, :, 12:]\n%q = reshape %a {shape = [n, 3, 4, 2]}\n"
       "%k = reshape %b {shape = [n, 3, 2, 2]}\n%v = reshape %c {shape = [n, 3, 2, 2]}\n"
       "%qt = transpose %q {perm = [0, 2, 1, 3]}\n%kt = transpose %k {perm = [0, 2, 1, 3]}\n"
       "%vt = transpose %v {perm = [0, 2, 1, 3]}\n%o = attention %qt, %kt, %vt\n"
       "%ot = transpose %o {perm = [0, 2, 1, 3]}\n%f = reshape %ot {shape = [n, 3, 8]}\n"
       "%y = matmul %f, %out"},
      {"%x: f64[n,3,5], %in: " T("5,16") ", %w: " T("12,1,2") ", %past: f64[n,2,12], "
                                                              "%s: f64[n,4,2,2], %out: " T("8,5"),
       "%p = matmul %x, %in\n%m = slice %p[:, :, :12]\n%g = slice %p[:, :, 12:]\n"
       "%c, %last = causal_conv %past, %m, %w\n%a = slice %c[:, :, :4]\n%b = slice %c[:, :, 4:]\n"
       "%k = reshape %a {shape = [n, 3, 2, 2]}\n%v = reshape %b {shape = [n, 3, 4, 2]}\n"
       "%o, %next = delta_rule %s, %v, %k, %k, %g, %g\n%f = reshape %o {shape = [n, 3, 8]}\n"
       "%y = matmul %f, %out"}};
  trial t = start(1e-9);
  t.n = 2;
  for (const op_case *c = cases; c < cases + GIR_COUNT_OF(cases); c++) {
    gir_graph *graph = parse_case(c, true);
    require(&t, gir_graph_set_mesh(&graph, "tp=2", 0, &t.diags));
    check(&t, graph, GRAD_FIRST);
    CU_ASSERT_EQUAL(t.gathers, 0);
    apply(&t, &gir_pass_partition, &graph);
    char *text = text_of(graph);
    ASSERT_CONTAINS(text, c == cases ? "f64[5,8] {shard = \"_,(2+1+1)*tp\""
                                     : "f64[5,8] {shard = \"_,(1+2+1)*tp\"");
    gir_string_free(text);
    gir_graph_free(graph);
  }
  gir_device_close(t.device);
}

static void an_update_of_state_works_on_pieces(void) {
  trial t = start(1e-9);
  gir_graph *step = unit_parse(
      "mesh \"dp=2,tp=4\"\n"
      "graph @mlp(%x: f64[n,6], %up: param f64[6,12], %down: param f64[12,6],\n"
      "           %up.mean: state f64[6,12], %down.mean: state f64[12,6]) {\n"
      "%h = matmul %x, %up\n%a = gelu %h\n%y = matmul %a, %down\n"
      "%u = add %up.mean, %up {phase = update}\n%d = add %down.mean, %down {phase = update}\n"
      "ret %y, %u {into = \"up.mean\"}, %d {into = \"down.mean\"}\n}");
  check(&t, step, AS_IT_IS);
  CU_ASSERT_EQUAL(t.gathers, 0);
  apply(&t, &gir_pass_partition, &step);
  char *text = text_of(step);
  ASSERT_CONTAINS(text, "%up.mean: state f64[6,3] {shard = \"_,tp\", whole = [6, 12]}");
  ASSERT_CONTAINS(text, "%down.mean: state f64[3,6] {shard = \"tp\", whole = [12, 6]}");
  gir_string_free(text);
  gir_graph_free(step);
  gir_device_close(t.device);
}

/* Smooth graphs in f64, rich in sums. */
typedef struct generator {
  unit_random *random;
  gir_builder *b;
  gir_value pool[STEPS + 1];
  size_t count;
} generator;

static size_t below(unit_random *random, size_t count) {
  return (size_t)unit_random_between(random, 0, (int64_t)count - 1);
}

static gir_value param(generator *g, gir_dims dims) {
  const char *name = gir_name_format(g->b->context, "in%zu", g->b->graph->inputs.count);
  return gir_build_input(g->b, name, gir_build_type(g->b, GIR_F64, dims), GIR_ROLE_PARAM, NULL);
}

static gir_value project(generator *g, gir_value x, gir_dim width) {
  const gir_type *type = gir_builder_type_of(g->b, x);
  gir_value w = param(g, GIR_DIMS(type->dims[type->rank - 1], width));
  if (below(g->random, 2))
    return gir_matmul(g->b, x, w);
  return gir_emit(g->b, &gir_op_matmul, GIR_VALUES(x, w, param(g, GIR_DIMS(width))), GIR_NO_ATTRS);
}

/* A residual and some products, added in any order. */
static gir_value sum_tree(generator *g, gir_value x) {
  static const gir_op_def *const defs[] = {&gir_op_add, &gir_op_add, &gir_op_add, &gir_op_sub,
                                           &gir_op_mul};
  const gir_type *type = gir_builder_type_of(g->b, x);
  gir_value sum = below(g->random, 2) ? x : project(g, x, type->dims[type->rank - 1]);
  for (size_t terms = 1 + below(g->random, 3); terms > 0; terms--) {
    gir_value term = below(g->random, 4) ? project(g, x, type->dims[type->rank - 1]) : x;
    const gir_op_def *def = defs[below(g->random, GIR_COUNT_OF(defs))];
    sum = below(g->random, 2) ? gir_binary(g->b, def, sum, term) : gir_binary(g->b, def, term, sum);
  }
  return sum;
}

static gir_value regroup(generator *g, gir_value x, size_t axis) {
  gir_shape from = gir_type_shape(gir_builder_type_of(g->b, x)), to = {0};
  for (size_t dim = 0; dim < from.rank; dim++) {
    gir_dim extent = from.dims[dim];
    if (dim == axis && from.rank < 4 && gir_dim_is_static(extent) && extent % 2 == 0) {
      to.dims[to.rank++] = below(g->random, 2) ? 2 : extent / 2;
      extent /= to.dims[to.rank - 1];
    } else if (dim == axis && dim + 1 < from.rank) {
      extent = gir_dim_mul(g->b->context, extent, from.dims[++dim]);
    }
    to.dims[to.rank++] = extent;
  }
  return gir_reshape(g->b, x, gir_shape_dims(&to));
}

static gir_value step(generator *g, gir_value x) {
  gir_builder *b = g->b;
  const gir_type *type = gir_builder_type_of(b, x);
  int64_t axis = (int64_t)below(g->random, type->rank);
  gir_dim length = type->dims[axis];
  switch (below(g->random, 11)) {
  case 0:
    return gir_unary(b, &gir_op_tanh, project(g, x, unit_random_between(g->random, 2, 8)));
  case 1:
  case 2:
    return gir_unary(b, &gir_op_tanh, sum_tree(g, x));
  case 3:
  case 4:
    return regroup(g, x, (size_t)axis);
  case 5:
    return gir_swap_axes(b, x, axis, -1);
  case 6:
    return gir_mul(b, x,
                   gir_reduce(b, below(g->random, 2) ? &gir_op_reduce_sum : &gir_op_reduce_mean, x,
                              GIR_DIMS(axis), true));
  case 7:
    return gir_emit(b, below(g->random, 2) ? &gir_op_softmax : &gir_op_log_softmax, GIR_VALUES(x),
                    GIR_ATTRS(gir_attr_dim("dim", axis)));
  case 8:
    return gir_concat(b, GIR_VALUES(x, gir_unary(b, &gir_op_sin, x)), axis);
  case 9:
    return gir_dim_is_static(length)
               ? gir_slice_axis(b, x, axis, (gir_range){length / 2, length, 1})
               : x;
  default:
    return project(g, x, 4);
  }
}

static gir_graph *smooth_graph(unit_random *random) {
  gir_builder b;
  gir_context *context = gir_context_new(&gir_ops, "random");
  gir_builder_init(&b, context, gir_text_of("smooth"), NULL);
  gir_context_release(context);
  generator g = {random, &b, .count = 1};
  gir_dim n = below(random, 2) ? gir_dim_symbol(context, gir_text_of("n")) : 4;
  g.pool[0] = param(&g, GIR_DIMS(n, unit_random_between(random, 2, 6), 6));
  for (size_t i = 0; i < STEPS; i++) {
    gir_value x = step(&g, g.pool[below(random, 4) ? g.count - 1 : below(random, g.count)]);
    gir_binding largest = {gir_dim_symbol(context, gir_text_of("n")), 5};
    gir_dim elements = gir_dim_product(context, gir_type_dims(gir_builder_type_of(&b, x)));
    if (gir_dim_substitute(context, elements, &largest, 1) <= MAX_ELEMENTS / 4)
      g.pool[g.count++] = x;
  }
  gir_build_output(&b, gir_name_format(context, "y"), g.pool[below(random, g.count)], GIR_NO_VALUE);
  gir_build_output(&b, gir_name_format(context, "z"),
                   gir_unary(&b, &gir_op_sin, g.pool[g.count - 1]), GIR_NO_VALUE);
  gir_graph *graph;
  CU_ASSERT_FATAL(gir_builder_finish(&graph, &b) == GIR_OK);
  return graph;
}

static gir_share random_share(unit_random *random, const gir_type *type, bool sums) {
  size_t choice = below(random, 8);
  if (choice == 0 && sums)
    return GIR_PARTIAL_SHARE;
  if (choice < 2 || type->rank == 0)
    return GIR_WHOLE_SHARE;
  return (gir_share){GIR_SPLIT, (uint32_t)below(random, type->rank),
                     .runs = below(random, 5) ? 1 : 2, .unit = below(random, 5) ? 1 : 2};
}

/* With none that fit, the axes get automatic annotations. */
static void annotate_at_random(trial *t, gir_graph **graph, unit_random *random, bool sums) {
  char mesh[32];
  snprintf(mesh, sizeof mesh, "dp=%d,tp=%d", (int)unit_random_between(random, 1, 3),
           (int)unit_random_between(random, 2, 4));
  require(t, gir_graph_set_mesh(graph, mesh, below(random, 2) ? GIR_MESH_SEQUENCE_PARALLEL : 0,
                                &t->diags));
  for (size_t count = below(random, 7); count > 0; count--) {
    gir_value value = below(random, 2)
                          ? (gir_value)below(random, (*graph)->values.count)
                          : gir_graph_input(*graph, below(random, (*graph)->inputs.count));
    const gir_type *type = gir_value_type(*graph, value);
    gir_sharding sharding = {{random_share(random, type, sums)}};
    sharding.along[1] = random_share(random, type, sums);
    gir_buffer text = {0};
    gir_sharding_print(&text, &sharding, (*graph)->mesh);
    (void)gir_graph_shard(graph, gir_value_name(*graph, value), gir_buffer_c_string(&text), NULL);
    gir_buffer_free(&text);
  }
}

static uint64_t graph_count(void) {
  const char *wanted = getenv("GIR_RANDOM_GRAPHS");
  return wanted ? strtoull(wanted, NULL, 10) : DEFAULT_GRAPHS;
}

static void random_sums_and_their_gradients(void) {
  trial t = start(1e-7);
  size_t gathering = 0;
  for (uint64_t seed = 1; seed <= graph_count(); seed++) {
    unit_random random = {seed};
    gir_graph *graph = smooth_graph(&random);
    annotate_at_random(&t, &graph, &random, true);
    t.n = unit_random_between(&random, 1, 5);
    check(&t, graph, seed % 2 ? GRAD_FIRST : GRAD_LAST);
    gathering += t.gathers > 0;
    gir_graph_free(graph);
  }
  CU_ASSERT(gathering > graph_count() / 4);
  gir_device_close(t.device);
}

/* A piece draws another mask than the whole does. */
static gir_status drop_dropout(gir_rewriter *rw, const gir_op *op) {
  return gir_op_is(op, &gir_op_dropout)
             ? gir_rewriter_replace(rw, op, gir_rewriter_operands(rw, op))
             : gir_rewriter_keep(rw, op);
}

/* These hold infinities, which a partial sum's zeros would turn into NaN. */
static void random_views_and_empty_tensors(void) {
  static const gir_pass_def without_dropout = {.name = "without", .rewrite = drop_dropout};
  trial t = start(1e-3);
  for (uint64_t seed = 1; seed <= graph_count(); seed++) {
    unit_random random = {seed};
    gir_graph *graph = random_graph(&random);
    apply(&t, &without_dropout, &graph);
    annotate_at_random(&t, &graph, &random, false);
    t.n = unit_random_between(&random, 1, 5);
    check(&t, graph, AS_IT_IS);
    gir_graph_free(graph);
  }
  gir_device_close(t.device);
}

CU_TestInfo unit_tests[] = {UNIT_TEST(ops_run_split_where_they_can),
                            UNIT_TEST(every_split_of_every_op_is_right),
                            UNIT_TEST(every_op_is_right_on_sections),
                            UNIT_TEST(fused_projections_are_split_without_gathering),
                            UNIT_TEST(an_update_of_state_works_on_pieces),
                            UNIT_TEST(random_sums_and_their_gradients),
                            UNIT_TEST(random_views_and_empty_tensors),
                            CU_TEST_INFO_NULL};
