#include "cost/model/tiling.h"

#include <math.h>
#include <stdbool.h>

enum {
  SMALLEST_M = 16,
  SMALLEST_N = 32,
  LEAST_SPLIT_DEPTH = 128,
  MOST_SPLIT_WAVES = 3,     /* Splitting k pays only while the tiles are too few for the SMs. */
  PARTIAL_SUM_BYTES = 2 * 4 /* Written as f32, and read again. */
};

/* The tiles along m or along n. */
typedef struct side {
  double size, count;
  double computed; /* Of each tile. */
  double loaded_bytes;
  double cost;
} side;

typedef struct search {
  const gir_product *product;
  const gir_tiler *tiler;
  gir_tiling_timer *time_of;
  const void *kernel;
  gir_tiling best;
  double best_us;
} search;

static double larger(double a, double b) { return a > b ? a : b; }
static double smaller(double a, double b) { return a < b ? a : b; }

double gir_paid_waves(double waves, double tail) {
  return waves <= 1 ? 1 : waves + smaller(tail, 1) * (ceil(waves) - waves);
}

static bool is_no_better(const gir_tiling *a, const gir_tiling *b) {
  return a->time_us >= b->time_us && a->split_us >= b->split_us && a->flops >= b->flops &&
         a->m <= b->m && a->n <= b->n;
}

static void try_split(search *s, const side *m, const side *n, double parts) {
  const gir_tiler *t = s->tiler;
  double tiles = s->product->batch * m->count * n->count, area = m->computed * n->computed;
  double waves = tiles * parts / t->sms;
  double paid_waves = gir_paid_waves(waves, t->tail);
  if (waves < 1) /* Below a half, the next smaller tile takes over. */
    paid_waves -= smaller(t->fit, 1) * smaller(1 - waves, 0.5);
  double step_us = larger(2 * area * (m->cost * n->cost / t->flops_per_us + t->idle_us_per_flop),
                          (m->loaded_bytes + n->loaded_bytes) / t->bytes_per_us);
  double time_us =
      larger(paid_waves * step_us, t->depth_us) * (s->product->k / parts + t->fill_depth);
  double split_us = 0;
  if (parts > 1) {
    time_us *= 1 + t->split_cost;
    split_us = t->split_us + waves * area * PARTIAL_SUM_BYTES / t->bytes_per_us;
  }
  gir_tiling tiling = {m->size, n->size, time_us, split_us, 2 * tiles * area * s->product->k};
  if (is_no_better(&tiling, &s->best))
    return;
  double total_us = s->time_of(s->kernel, &tiling, s->best_us);
  if (total_us < s->best_us) {
    s->best_us = total_us;
    s->best = tiling;
  }
}

static void try_tile(search *s, const side *m, const side *n) {
  try_split(s, m, n, 1);
  double waves = s->product->batch * m->count * n->count / s->tiler->sms;
  double most_parts = smaller(MOST_SPLIT_WAVES / waves, s->product->k / LEAST_SPLIT_DEPTH);
  for (int parts = 2; parts <= most_parts && isfinite(s->tiler->split_us);
       parts = gir_next_split(parts))
    try_split(s, m, n, parts);
}

enum { SIDE_CHOICES = 3 };

/* The largest sizes that the extent does not leave half empty. Gives their number. */
static int choose_sides(side out[SIDE_CHOICES], double extent, double element_bytes, int largest,
                        int smallest, double halving_cost) {
  int size = largest, count = 0;
  while (size > smallest && size >= 2 * extent)
    size /= 2;
  for (; size >= smallest && count < SIDE_CHOICES; size /= 2)
    out[count++] = (side){size, ceil(extent / size), size, smaller(size, extent) * element_bytes,
                          1 + halving_cost * ((double)largest / size - 1)};
  return count;
}

double gir_tile_product(gir_tiling *out, const gir_product *p, const gir_tiler *t,
                        gir_tiling_timer *time_of, const void *kernel) {
  side m[SIDE_CHOICES], n[SIDE_CHOICES];
  int heights = choose_sides(m, p->m, p->a_bytes, t->largest_m, SMALLEST_M, t->short_cost);
  int widths = choose_sides(n, p->n, p->b_bytes, t->largest_n, SMALLEST_N, t->narrow_cost);
  search s = {p, t, time_of, kernel, .best_us = INFINITY};
  for (int i = 0; i < heights; i++) {
    m[i].computed -= t->trim * (m[i].size - p->m / m[i].count);
    for (int j = 0; j < widths; j++)
      try_tile(&s, &m[i], &n[j]);
  }
  *out = s.best;
  return s.best_us;
}

double gir_reloaded_bytes(const gir_product *p, const gir_tiling *tiling) {
  double a = p->m * p->k * p->a_bytes, b = p->n * p->k * p->b_bytes;
  return p->batch * (a * (ceil(p->n / tiling->n) - 1) + b * (ceil(p->m / tiling->m) - 1));
}

double gir_reread_bytes(const gir_product *p, const gir_tiling *tiling, double sms,
                        double l2_bytes) {
  /* A wave covers a squarish block of the result, and reads both operands' panels for it. */
  double area = sms * tiling->m * tiling->n;
  double rows = smaller(p->m, larger(sqrt(area), area / p->n));
  double columns = smaller(p->n, area / rows);
  double a = p->m * p->k * p->a_bytes, b = p->n * p->k * p->b_bytes;
  double again = a * (p->n / columns - 1) + b * (p->m / rows - 1), kept = smaller(a, b);
  return p->batch * again * kept / (kept + l2_bytes);
}
