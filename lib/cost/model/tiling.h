/* How long the SMs take over a matrix product that is cut into tiles. */
#ifndef GIR_COST_MODEL_TILING_H
#define GIR_COST_MODEL_TILING_H

/* `batch` products of [m, k] and [k, n], with elements of these sizes in memory. */
typedef struct gir_product {
  double batch, m, n, k;
  double a_bytes, b_bytes;
} gir_product;

/* A library's kernels on one GPU. Rates are those of one SM. */
typedef struct gir_tiler {
  double sms;
  double flops_per_us; /* With the largest tile. */
  /* On top of that, for a tensor core that may not work in every cycle. No cost lengthens it. */
  double idle_us_per_flop;
  double bytes_per_us; /* From L2. */
  int largest_m, largest_n;
  /* A tile with half the rows, or half the columns, takes this much longer for each FLOP. */
  double short_cost, narrow_cost;
  double trim;       /* The share of the padding in m that tiles of other heights save. */
  double fill_depth; /* Starting a tile and storing it take as long as this much more of k. */
  double depth_us;   /* The least time for each element of k, however small the tile. */
  double split_us;   /* A second kernel adds up the parts, if k is split over SMs. */
  double split_cost; /* The share by which the parts then take longer. */
  double tail;       /* The share of the last wave's idle SMs that is lost. */
  double fit;        /* The share of a lone wave's that tiles of sizes in between put to work. */
} gir_tiler;

typedef struct gir_tiling {
  double m, n;    /* Of a tile. */
  double time_us; /* Of the waves of tiles. */
  double split_us;
  double flops; /* Padding included. */
} gir_tiling;

/* A kernel's whole time with a tiling. It must not fall as the tile shrinks or as any other field
 * grows. It may be INFINITY if it is clearly not under `best_us`. */
typedef double gir_tiling_timer(const void *kernel, const gir_tiling *tiling, double best_us);

/* The time with the fastest tile and split of k, which `out` gets. No rate limits the choices, so a
 * faster GPU cannot end up with a slower one. */
double gir_tile_product(gir_tiling *out, const gir_product *product, const gir_tiler *tiler,
                        gir_tiling_timer *time_of, const void *kernel);

/* The next number of parts to try after this one: 2, 3, 4, 6, 8, 12 and so on. */
static inline int gir_next_split(int parts) {
  return (parts & (parts - 1)) == 0 ? parts + (parts + 1) / 2 : parts / 3 * 4;
}

/* A last wave that is partly empty loses the share `tail` of its idle SMs, and a lone one all. */
double gir_paid_waves(double waves, double tail);

/* What tiles load from L2 beyond one reading of the operands. */
double gir_reloaded_bytes(const gir_product *product, const gir_tiling *tiling);
/* What comes from DRAM again, because L2 no longer holds it when a later wave reads it. */
double gir_reread_bytes(const gir_product *product, const gir_tiling *tiling, double sms,
                        double l2_bytes);

#endif
