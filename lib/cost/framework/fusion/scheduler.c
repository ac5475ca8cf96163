/* Inductor's scheduler: loops over the same elements that share a tensor become one kernel.
 *
 * One sweep in the graph's order. A loop joins an earlier kernel where that stands, if all that it
 * reads is ready there. Or else the kernel moves down to the loop, if nothing has read its results.
 */
#include "cost/framework/fusion/fused_ops.h"
#include "cost/framework/fusion/loops.h"
#include "ops/ops.h"

#include <math.h>

/* Inductor's max_fusion_size, and how far apart in ops two loops may be that only share a load. */
enum { MOST_LOOPS = 64, MOST_DISTANCE = 64 };
/* A reduction with too few rows to fill a GPU is split, and a second kernel sums the parts. */
enum { FEW_INNER_ROWS = 256, LONG_INNER_ROW = 8192, FEW_OUTER_ROWS = 16384, LONG_OUTER_ROW = 256 };
/* Longer rows have left the caches by the time that the next loop comes back to them. */
enum { LONGEST_CACHED_ROW = 16384 };
/* The sizes from which sums down the columns share a kernel with sums along the rows. */
enum { MIXED_ELEMENTS = 5 << 20, MIXED_ROWS = 4096, MIXED_COLUMNS = 16384 };

typedef struct member {
  const gir_op *op;
  const gir_load *loads;
  size_t load_count;
  const struct member *next;
} member;

typedef struct group {
  const member *members;
  size_t size, load_count;
  uint32_t place; /* The index of the op at which it is launched. */
  bool is_read;   /* From outside, so it can no longer move. */
  double elements;
  double rows, split_rows; /* Of its whole and its split reductions; 0 if it has none. */
  gir_arithmetic arithmetic;
} group;

typedef struct scheduler {
  gir_fused_ops *fused;
  const gir_graph *graph;
  gir_lowering lowering;
  gir_arena scratch;
  group **group_of_op;
  group **last_reader; /* By storage. */
  bool *is_split;      /* By op. */
  bool *is_shared;     /* By base: another kernel reads it. */
} scheduler;

static uint32_t storage_of(const scheduler *s, gir_value value) {
  return s->fused->layout->values[value].storage;
}

static const gir_op *maker_of(const scheduler *s, gir_value value) {
  return gir_value_producer(s->graph, s->lowering.bases[value]);
}

static group *group_of(const scheduler *s, const gir_op *op) {
  return op ? s->group_of_op[gir_op_index(s->graph, op)] : NULL;
}

static bool needs_splitting(const gir_loop *loop) {
  bool is_inner = loop->reduces_inner_axis;
  return loop->rows > 0 && loop->rows < (is_inner ? FEW_INNER_ROWS : FEW_OUTER_ROWS) &&
         loop->elements / loop->rows > (is_inner ? LONG_INNER_ROW : LONG_OUTER_ROW);
}

static bool can_mix_orders(double elements, double rows, double columns) {
  return rows * columns == elements && elements >= MIXED_ELEMENTS && rows >= MIXED_ROWS &&
         rows >= 2 * columns && columns <= MIXED_COLUMNS;
}

static bool has_same_iterations(const group *g, const gir_loop *loop) {
  if (loop->elements != g->elements)
    return loop->rows == 0 && (loop->elements == g->rows || loop->elements == g->split_rows);
  if (needs_splitting(loop))
    return g->split_rows == loop->rows || can_mix_orders(g->elements, g->rows, loop->rows);
  if (g->split_rows > 0 && g->rows == 0)
    return can_mix_orders(g->elements, loop->rows, g->split_rows);
  return loop->rows == 0 || g->rows == 0 || loop->rows == g->rows;
}

/* False if the loop reads something that the kernel has not finished, or that comes after it while
 * it cannot move. Otherwise gives where the two are to be launched. */
static bool can_join(uint32_t *place, const scheduler *s, const group *g, const gir_loop *loop,
                     uint32_t index) {
  const uint32_t *regions = s->lowering.region_of_op;
  if (!g || g->size >= MOST_LOOPS || regions[g->place] != regions[index] ||
      !has_same_iterations(g, loop))
    return false;
  *place = g->place;
  for (size_t i = 0; i < loop->loads.count; i++) {
    const gir_load *load = &loop->loads.items[i];
    const gir_op *maker = maker_of(s, load->value);
    const group *other = group_of(s, maker);
    /* A variance is the exception: it comes with its mean, by Welford's method. */
    if (other == g && (load->is_moved || (s->is_split[gir_op_index(s->graph, maker)] &&
                                          loop->elements == g->elements && !needs_splitting(loop))))
      return false;
    if (maker && other != g && (other ? other->place : gir_op_index(s->graph, maker)) > g->place)
      *place = index;
  }
  return *place == g->place || !g->is_read;
}

/* The kernel with which the loop shares the largest tensor, or NULL. */
static group *choose_group(const scheduler *s, const gir_loop *loop, uint32_t index) {
  group *best = NULL;
  uint32_t best_place = 0, place;
  double best_bytes = 0;
  for (size_t i = 0; i < loop->loads.count; i++) {
    const gir_load *load = &loop->loads.items[i];
    group *maker = group_of(s, maker_of(s, load->value));
    group *reader = s->last_reader[storage_of(s, load->value)];
    bool is_near = reader && index - reader->place <= MOST_DISTANCE && !load->is_moved &&
                   load->bytes >= loop->elements;
    group *candidates[] = {maker, is_near ? reader : NULL};
    for (size_t k = 0; k < GIR_COUNT_OF(candidates); k++) {
      if (load->bytes > best_bytes && can_join(&place, s, candidates[k], loop, index)) {
        best = candidates[k];
        best_place = place;
        best_bytes = load->bytes;
      }
    }
  }
  if (best)
    best->place = best_place;
  return best;
}

static void note_read(scheduler *s, gir_value value, const group *reader) {
  group *maker = group_of(s, maker_of(s, value));
  if (maker && maker != reader)
    maker->is_read = s->is_shared[s->lowering.bases[value]] = true;
}

/* False if memory is short. */
static bool add_loop(scheduler *s, const gir_op *op) {
  uint32_t index = (uint32_t)gir_op_index(s->graph, op);
  const gir_loop *loop = gir_trace_loop(&s->lowering, op);
  group *g = choose_group(s, loop, index);
  if (!g)
    g = gir_arena_copy(&s->scratch, &(group){.place = index, .elements = loop->elements},
                       sizeof *g);
  member *m = GIR_ARENA_NEW(&s->scratch, member, 1);
  gir_load *loads = GIR_ARENA_NEW(&s->scratch, gir_load, loop->loads.count);
  if (!g || !m || !loads)
    return false;
  for (size_t i = 0; i < loop->loads.count; i++) {
    loads[i] = loop->loads.items[i];
    note_read(s, loads[i].value, g);
    s->last_reader[storage_of(s, loads[i].value)] = g;
  }
  *m = (member){op, loads, loop->loads.count, g->members};
  g->members = m;
  g->size++;
  g->load_count += loop->loads.count + op->result_count;
  s->is_split[index] =
      needs_splitting(loop) || (loop->rows == 0 && loop->elements == g->split_rows);
  if (loop->rows > 0)
    *(s->is_split[index] ? &g->split_rows : &g->rows) = loop->rows;
  g->arithmetic.instructions += loop->arithmetic.instructions * loop->elements;
  g->arithmetic.functions += loop->arithmetic.functions * loop->elements;
  g->arithmetic.powers += loop->arithmetic.powers * loop->elements;
  s->group_of_op[index] = g;
  return true;
}

static void keep_alive(const scheduler *s, gir_value value, uint32_t index) {
  gir_storage *storage = &s->fused->layout->storages[storage_of(s, value)];
  storage->first = index < storage->first ? index : storage->first;
  storage->last = index > storage->last ? index : storage->last;
}

typedef struct access_list {
  gir_access *items;
  size_t count;
} access_list;

/* A kernel reads each byte once, unless `again` says that the cache has lost it. */
static void add_read(access_list *list, const scheduler *s, const gir_load *load, bool again) {
  uint32_t storage = storage_of(s, load->value);
  gir_access *read = list->items;
  while (read < list->items + list->count && (read->storage != storage || read->writes))
    read++;
  if (read == list->items + list->count)
    list->items[list->count++] = (gir_access){storage, .may_be_overwritten = true};
  double whole = (double)s->fused->layout->storages[storage].bytes;
  read->bytes = again ? read->bytes + load->bytes : fmin(read->bytes + load->bytes, whole);
  read->may_be_overwritten &= !load->is_moved;
}

static void add_results(access_list *list, const scheduler *s, const gir_op *op, uint32_t place) {
  for (gir_value value = op->first_result; value < op->first_result + op->result_count; value++) {
    if (!s->is_shared[value] && !s->lowering.leaves_region[value])
      continue;
    keep_alive(s, value, place);
    list->items[list->count++] = (gir_access){
        storage_of(s, value), (double)gir_type_bytes(gir_value_type(s->graph, value)), true};
  }
}

/* False if memory is short. */
static bool describe_kernel(const scheduler *s, const group *g) {
  access_list list = {GIR_ARENA_NEW(s->fused->arena, gir_access, g->load_count)};
  gir_fused_kernel *kernel = GIR_ARENA_NEW(s->fused->arena, gir_fused_kernel, 1);
  if (!list.items || !kernel)
    return false;
  bool has_long_rows = g->rows > 0 && g->elements / g->rows > LONGEST_CACHED_ROW;
  for (const member *m = g->members; m; m = m->next) {
    for (size_t i = 0; i < m->load_count; i++) {
      if (group_of(s, maker_of(s, m->loads[i].value)) == g)
        continue;
      add_read(&list, s, &m->loads[i], has_long_rows);
      keep_alive(s, m->loads[i].value, g->place);
    }
    add_results(&list, s, m->op, g->place);
  }
  const gir_arithmetic *a = &g->arithmetic;
  *kernel = (gir_fused_kernel){list.items,
                               list.count,
                               {.arithmetic = *a, .extra_launches = g->split_rows > 0},
                               a->instructions + a->functions + a->powers};
  s->fused->ops[g->place].kernel = kernel;
  return true;
}

/* Finds the lifetimes anew, from the kernels. A storage that none of them touches has no bytes.
 * False if memory is short. */
static bool describe_kernels(const scheduler *s) {
  gir_layout *layout = s->fused->layout;
  for (size_t i = s->graph->inputs.count; i < layout->storage_count; i++) {
    gir_storage *storage = &layout->storages[i];
    storage->first = UINT32_MAX;
    storage->last = storage->last == s->graph->ops.count ? storage->last : 0;
  }
  GIR_FOR_EACH_OP (op, s->graph) {
    uint32_t index = (uint32_t)gir_op_index(s->graph, op);
    const group *g = s->group_of_op[index];
    if (g && g->place == index && !describe_kernel(s, g))
      return false;
    if (g || s->lowering.is_inlined[index] ||
        (layout->values[op->first_result].is_alias && !gir_op_is(op, &gir_op_hold)))
      continue;
    for (size_t i = 0; i < op->operand_count; i++)
      keep_alive(s, op->operands[i], index);
    for (uint32_t i = 0; i < op->result_count; i++)
      keep_alive(s, op->first_result + i, index);
  }
  for (size_t i = s->graph->inputs.count; i < layout->storage_count; i++) {
    gir_storage *storage = &layout->storages[i];
    if (storage->first != UINT32_MAX)
      continue;
    storage->first = storage->last = s->graph->values.items[storage->owner].definition;
    storage->bytes = 0;
  }
  return true;
}

static bool schedule(scheduler *s) {
  GIR_FOR_EACH_OP (op, s->graph) {
    size_t index = gir_op_index(s->graph, op);
    if (s->fused->layout->values[op->first_result].is_alias)
      continue;
    bool is_fused = s->lowering.region_of_op[index] != 0;
    s->fused->ops[index].is_absorbed |= is_fused;
    for (size_t i = 0; !is_fused && i < op->operand_count; i++)
      note_read(s, op->operands[i], NULL);
    if (is_fused && !s->lowering.is_inlined[index] && !add_loop(s, op))
      return false;
  }
  return describe_kernels(s);
}

bool gir_fuse_regions(gir_fused_ops *fused, const uint32_t *region_of_op) {
  const gir_graph *graph = fused->layout->graph;
  scheduler s = {fused, graph};
  s.group_of_op = GIR_ARENA_NEW(&s.scratch, group *, graph->ops.count);
  s.last_reader = GIR_ARENA_NEW(&s.scratch, group *, fused->layout->storage_count);
  s.is_split = GIR_ARENA_NEW(&s.scratch, bool, graph->ops.count);
  s.is_shared = GIR_ARENA_NEW(&s.scratch, bool, graph->values.count);
  gir_lower_to_loops(&s.lowering, &s.scratch, fused->layout, region_of_op);
  bool has_room = s.group_of_op && s.last_reader && s.is_split && s.is_shared &&
                  !s.lowering.failed && schedule(&s) && !s.lowering.failed;
  GIR_VEC_FREE(&s.lowering.loop.loads);
  gir_arena_free(&s.scratch);
  return has_room;
}
