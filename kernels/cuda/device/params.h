/* The parameter block of each kernel, as both the host and the GPU see it. This text also starts
 * every generated kernel, so it includes nothing. */
#ifndef GIR_KERNELS_CUDA_PARAMS_H
#define GIR_KERNELS_CUDA_PARAMS_H

typedef long long gir_index;

enum {
  GIR_CUDA_THREADS = 256, /* In every block. */
  GIR_CUDA_WARP = 32,
  GIR_CUDA_VECTOR_BYTES = 16,
  GIR_CUDA_MAX_RANK = 16,
  GIR_CUDA_COMMON_RANK = 4,       /* Nearly every shape merges into this many axes. */
  GIR_CUDA_LONGEST_ROW = 1 << 27, /* No row of a tiled kernel is this long. */
  GIR_CUDA_ROW_CHUNK = 8,         /* The elements that a thread takes from a row at a time. */
  GIR_CUDA_SCATTER_CHUNKS = 4,    /* The vectors that a thread of a scatter has in flight. */
  GIR_CUDA_SCATTER_BYTES = 4096,
  GIR_CUDA_MERGED_RUNS = 8, /* That one pass of a sort makes into one. */
  GIR_CUDA_SPATIAL_AXES = 3
};

/* In the order of gir_dtype. */
enum gir_cuda_dtype {
  GIR_CUDA_BOOL,
  GIR_CUDA_I8,
  GIR_CUDA_U8,
  GIR_CUDA_I16,
  GIR_CUDA_U16,
  GIR_CUDA_I32,
  GIR_CUDA_U32,
  GIR_CUDA_I64,
  GIR_CUDA_U64,
  GIR_CUDA_F16,
  GIR_CUDA_BF16,
  GIR_CUDA_F32
};

typedef enum gir_cuda_fold { GIR_CUDA_ADD, GIR_CUDA_MUL, GIR_CUDA_MIN, GIR_CUDA_MAX } gir_cuda_fold;

typedef struct gir_cuda_axis {
  gir_index dim, step;
} gir_cuda_axis;

/* Divides numbers under 2^31 by a multiplication and a shift. */
typedef struct gir_cuda_divisor {
  unsigned value, multiplier, shift;
} gir_cuda_divisor;

/* A tensor as rows and columns, each numbered in row-major order over one or more axes. A zeroed
 * one is absent. */
typedef struct gir_cuda_matrix {
  char *data;
  int dtype, element_bytes;
  int row_axes, column_axes;
  gir_cuda_axis axes[GIR_CUDA_MAX_RANK + 1];
} gir_cuda_matrix;

/* Each row is cut into parts, and a team of threads takes each part. */
typedef struct gir_cuda_teams {
  gir_index rows, length, parts, part_length;
  int size; /* A power of two, within a block. */
} gir_cuda_teams;

/* What an elementwise kernel starts with. Its dims and tensors follow; see Map. */
typedef struct gir_cuda_map_header {
  gir_index chunks, chunks_per_row, rank;
  gir_index integer; /* For formulas to use. */
  float reals[2];
  gir_cuda_divisor divisors[GIR_CUDA_COMMON_RANK - 1]; /* The dims in chunks, for AlignedSite. */
} gir_cuda_map_header;

/* Room for a Map of up to four tensors. */
typedef struct gir_cuda_sites {
  gir_cuda_map_header header;
  gir_index words[GIR_CUDA_COMMON_RANK + 4 * (1 + GIR_CUDA_COMMON_RANK)];
} gir_cuda_sites;

/* One input of a scatter: `width` columns of each row, from `column` on. Its axes follow it. */
typedef struct gir_cuda_part {
  const char *data;
  gir_index first_block, column, width, rank;
} gir_cuda_part;

typedef struct gir_cuda_scatter_header {
  char *data;
  gir_index rank, rows, row_length, part_count, part_words;
  gir_cuda_axis axes[GIR_CUDA_MAX_RANK];
} gir_cuda_scatter_header;

typedef struct gir_cuda_scatter_params {
  gir_cuda_scatter_header result;
  gir_index parts[(GIR_CUDA_SCATTER_BYTES - sizeof(gir_cuda_scatter_header)) / sizeof(gir_index)];
} gir_cuda_scatter_params;

/* The first index out of range that any kernel met. */
typedef struct gir_cuda_fault {
  unsigned launch; /* From 1; 0 if there was none. */
  int operand, axis;
  gir_index index, size;
} gir_cuda_fault;

/* Where a launch records a fault in one of its op's operands. */
typedef struct gir_cuda_index_check {
  gir_cuda_fault *fault;
  unsigned launch;
  int operand;
} gir_cuda_index_check;

typedef struct gir_cuda_site_params {
  gir_cuda_sites sites;
  gir_cuda_axis axis; /* Along which an index moves. */
  int axis_number, has_long_indices;
  gir_cuda_index_check check;
  const int *next; /* What follows each update in its list, or -1. */
} gir_cuda_site_params;

/* Row r of `packed` is row r of `data`, moved along `width` axes by the indices in row r. */
typedef struct gir_cuda_pick_params {
  gir_cuda_matrix data, indices, packed;
  gir_cuda_axis indexed[GIR_CUDA_MAX_RANK];
  gir_index rows, length, chunks_per_row;
  gir_cuda_index_check check;
  int first_axis, width;
  gir_cuda_fold fold;
} gir_cuda_pick_params;

/* An element comes from sources[axis][index] on each axis, unless one of those is negative. */
typedef struct gir_cuda_remap_params {
  gir_cuda_matrix result, x, filler;
  const gir_index *sources[GIR_CUDA_MAX_RANK];
  gir_cuda_axis axes[GIR_CUDA_MAX_RANK]; /* The result's dims, with x's steps. */
  gir_index rank, elements, filler_bits;
} gir_cuda_remap_params;

typedef struct gir_cuda_term {
  gir_index source;
  float weight;
} gir_cuda_term;

/* Column c of the result sums the terms from starts[c] up to starts[c + 1]. */
typedef struct gir_cuda_blend_params {
  gir_cuda_matrix result, x;
  const gir_index *starts;
  const gir_cuda_term *terms;
  gir_index elements, length, inner;
  gir_index lowest, highest; /* Of an integer result. */
  float outside;
} gir_cuda_blend_params;

/* The result has a column for each part. */
typedef struct gir_cuda_reduce_params {
  gir_cuda_teams teams;
  gir_cuda_matrix result, x;
  gir_index divisor, integer_identity;
  float real_identity;
  gir_cuda_fold fold;
} gir_cuda_reduce_params;

typedef struct gir_cuda_scan_params {
  gir_cuda_teams teams;
  gir_cuda_matrix result, x;
  int is_exclusive, is_reversed;
} gir_cuda_scan_params;

typedef struct gir_cuda_select_params {
  gir_cuda_teams teams;
  gir_cuda_matrix values, positions, x;
  gir_index count;
  int is_smallest, prefers_last, prefers_nan;
} gir_cuda_select_params;

/* A row is cut into sorted runs of `run` elements, of which only the first `kept` are stored. */
typedef struct gir_cuda_merge_params {
  gir_cuda_select_params select;
  void *from, *to; /* Ranks. The last pass has no `to`, and writes the results. */
  gir_index run, runs, kept;
} gir_cuda_merge_params;

/* With `log_sum`, a row that is all -inf gives zeros, as attention wants. */
typedef struct gir_cuda_softmax_params {
  gir_cuda_teams teams;
  gir_cuda_matrix result, x, dy, log_sum;
  int is_logarithmic;
} gir_cuda_softmax_params;

/* Every operand is repeated to the shape of x. `partials` holds two sums for each part of a row. */
typedef struct gir_cuda_norm_params {
  gir_cuda_teams teams;
  gir_cuda_matrix result, x, dy, scale, bias, mean, rstd, given_mean, given_variance;
  float *partials[2];
  float eps;
  int is_centred, has_own_statistics;
} gir_cuda_norm_params;

typedef enum gir_cuda_tile_flag {
  GIR_CUDA_LOOP = 1,    /* A team takes tile after tile. */
  GIR_CUDA_SPLIT = 2,   /* Each tile has a block, and a row's blocks swap their sums. */
  GIR_CUDA_RAGGED = 4,  /* Rows start anywhere. Vectors stay aligned, and are masked at the ends. */
  GIR_CUDA_CHANNEL = 8, /* A row is one channel of every sample. */
  GIR_CUDA_GROUP = 16   /* A row is some channels of one sample. */
} gir_cuda_tile_flag;

typedef struct gir_cuda_tile_params {
  const void *inputs[2]; /* x, and then dy. */
  const void *scale, *bias;
  void *result;
  gir_index *positions;
  float *mean, *rstd;
  unsigned long long *slots; /* One for each block of a split row, with all bits set. */
  void *dweights[2];         /* The gradients of the scale and the bias. */
  float *partials[2];        /* Parts of the gradients of the bias and the scale. */
  float eps, divisor;
  int rows, columns, blocks;
  gir_cuda_divisor tiles, plane, groups;
} gir_cuda_tile_params;

/* What is summed along a column. Slopes are dy, and dy times the normalised x. */
typedef enum gir_cuda_column_sums {
  GIR_CUDA_SUM,          /* Of dy. */
  GIR_CUDA_TWO_SUMS,     /* Of dy, and of x. */
  GIR_CUDA_MOMENTS,      /* The mean of dy, and its squared distances from that. */
  GIR_CUDA_ROW_SLOPES,   /* With statistics for each row. */
  GIR_CUDA_COLUMN_SLOPES /* With statistics for each span of columns. */
} gir_cuda_column_sums;

/* The tensors are [batches, rows, columns], and each of the sums is [batches, parts, columns]. */
typedef struct gir_cuda_column_params {
  const void *dy, *x, *scale, *bias;
  void *result, *sums[2], *dweights[2];
  float *mean, *rstd;
  float *terms[3]; /* The result is the first, plus x and dy times the others. By channel. */
  float divisor, eps;
  int batches, rows, columns, strips, parts, chunk;
  gir_cuda_divisor plane, span; /* The columns of a channel, and of a statistic. */
} gir_cuda_column_params;

typedef struct gir_cuda_pool_params {
  const void *x;
  void *result;
  gir_index *indices;
  gir_cuda_divisor across, down; /* The threads in a line, and the result's lines in a plane. */
  unsigned threads, height;
} gir_cuda_pool_params;

typedef struct gir_cuda_pool_axis {
  gir_cuda_divisor own; /* The result's extent. */
  int size, positions, pad_before, pad_after;
} gir_cuda_pool_axis;

/* The tensors are [planes, height, width, channels], where a plane may be a sample or a channel. */
typedef struct gir_cuda_pixel_params {
  const void *x;
  void *result;
  gir_index *indices;
  gir_cuda_pool_axis down, across;
  gir_cuda_divisor vectors; /* In a pixel. */
  unsigned threads;
  int counts_pads;
} gir_cuda_pixel_params;

/* The digits of a thread's number are, from the lowest: its vector among a few along the result's
 * lines, its vector along x's lines, which few those are, and two more axes. */
typedef struct gir_cuda_transpose_params {
  const void *x;
  void *result;
  gir_cuda_divisor digits[GIR_CUDA_COMMON_RANK];
  gir_index x_steps[GIR_CUDA_COMMON_RANK + 1], result_steps[GIR_CUDA_COMMON_RANK + 1];
  unsigned threads, vectors; /* The second along the result's lines. */
} gir_cuda_transpose_params;

typedef struct gir_cuda_pad_axis {
  gir_index step; /* Of x. */
  gir_cuda_divisor padded;
  unsigned size;
  int before;
} gir_cuda_pad_axis;

typedef struct gir_cuda_pad_params {
  const void *x, *value; /* Without a value, it pads with zeros. */
  void *result;
  unsigned elements;
  gir_cuda_pad_axis axes[GIR_CUDA_COMMON_RANK]; /* From the innermost. */
} gir_cuda_pad_params;

typedef struct gir_cuda_window_axis {
  gir_index size, positions, kernel, stride, dilation, pad_before, pad_after;
} gir_cuda_window_axis;

/* A row is one channel of one sample, or for the weights one channel of one filter. */
typedef struct gir_cuda_window_params {
  gir_cuda_matrix planes, features, weights, indices;
  gir_cuda_window_axis axes[GIR_CUDA_SPATIAL_AXES];
  gir_index rows, length;                       /* Of the result. */
  gir_index samples, groups, channels, filters; /* The last two are per group. */
  gir_index lowest_bits;
  int counts_pads;
} gir_cuda_window_params;

/* A tile of a product, and what a line's depth of its two factors takes of shared memory. */
enum {
  GIR_CUDA_TILE_ROWS = 128,
  GIR_CUDA_TILE_COLUMNS = 256,
  GIR_CUDA_LINE_BYTES = 128,
  GIR_CUDA_STAGE_BYTES = (GIR_CUDA_TILE_ROWS + GIR_CUDA_TILE_COLUMNS) * GIR_CUDA_LINE_BYTES
};

/* Some rows of one expert, as a run of the order. */
typedef struct gir_cuda_group {
  int expert, first, count;
} gir_cuda_group;

typedef struct gir_cuda_grouping_params {
  const gir_index *experts;
  gir_cuda_index_check check;
  int *ranks, *counts, *totals; /* By row, by part and expert, and by expert. */
  int *order, *group_count;
  gir_cuda_group *groups;
  int rows, count, parts;
  int is_cut; /* Whether a group has at most a tile's rows, or else all of its expert's. */
} gir_cuda_grouping_params;

/* The steps are in bytes, from line to line and from one expert's weight to the next. */
typedef struct gir_cuda_grouped_params {
  const char *a, *b;
  char *c;
  const int *order, *group_count;
  const gir_cuda_group *groups;
  gir_index a_step, b_step, c_step, expert_step;
  int outputs, inputs, blocks;
} gir_cuda_grouped_params;

/* x is row-major, and each row is `blocks` runs of `vectors`. Its scales are [blocks, rows]. */
typedef struct gir_cuda_fp8_params {
  const void *x, *given_scales;
  void *result;
  float *scales, *weight_scales;
  gir_cuda_axis grid[2]; /* Of the weight's given scales. */
  gir_index weight_scales_step;
  gir_cuda_divisor blocks;
  unsigned rows, vectors;
} gir_cuda_fp8_params;

/* A tensor of [samples, tokens, channels]. */
typedef struct gir_cuda_lines {
  void *data;
  gir_index sample_step;
  int token_step;
  int is_uniform; /* Its channels have a step of 0, and not of 1. */
} gir_cuda_lines;

/* In a gradient, y and next are the gradients of those results. */
typedef struct gir_cuda_conv_params {
  gir_cuda_lines state, x, y, next, dstate, dx;
  const void *filter, *bias;
  float *dfilter, *dbias; /* A row for each stretch of each sample. */
  gir_index samples;
  int steps, slots, channels, dilation, stretch, stretches;
} gir_cuda_conv_params;

/* In the order of a selective scan's operands. A delta rule ends with the gain. */
typedef struct gir_cuda_mixer_tensors {
  float *state, *x, *q, *k, *decay, *gain, *gain_bias, *skip, *gate;
} gir_cuda_mixer_tensors;

/* The tensors are row-major, but a state is [columns, key_width]. In a gradient, y and next are the
 * gradients of those results, and `replay` has 2 * run + 1 copies of each column. */
typedef struct gir_cuda_recurrence_params {
  gir_cuda_mixer_tensors in, d;
  float *y, *next, *replay;
  gir_index columns, steps, heads, sharers, key_width, value_width, run;
  float least_gain, most_gain, eps;
  int is_delta_rule, decays_by_key;
} gir_cuda_recurrence_params;

/* A row-major tensor of [samples, heads, tokens, width]. */
typedef struct gir_cuda_heads {
  void *data;
  gir_index heads, tokens, width;
} gir_cuda_heads;

typedef struct gir_cuda_indexer_params {
  gir_cuda_heads q, k, picks;
  const gir_index *positions;
  const float *weights;
  double *scores; /* A row for each of the launch's blocks. */
  gir_index rows, blocks, group, block, local;
  int has_blocks;
} gir_cuda_indexer_params;

typedef struct gir_cuda_sparse_tensors {
  gir_cuda_heads q, k, v, entries;
  float *sinks;
} gir_cuda_sparse_tensors;

/* In a gradient, y is the result's gradient. */
typedef struct gir_cuda_sparse_params {
  gir_cuda_sparse_tensors in, d;
  gir_cuda_heads y, picks;
  const gir_index *positions;
  gir_index rows, block, window, group, reach;
  float scale;
} gir_cuda_sparse_params;

/* Each element of the result has a row in all four, and those of a and b are `depth` long. */
typedef struct gir_cuda_product_params {
  gir_cuda_matrix result, a, b, addend;
  gir_index elements, depth;
} gir_cuda_product_params;

#endif
