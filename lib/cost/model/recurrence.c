/* The delta rule and the selective scan, as flash-linear-attention and mamba-ssm run them.
 *
 * A sequence in chunks takes a chain of Triton kernels, which hand their results on through memory.
 * One of them carries the state from chunk to chunk, and is as slow as that chain is long. Mamba 1
 * has one kernel, which works on the ordinary lanes. So does a step of decoding, which reads and
 * writes the whole state. The chunked forward passes and the delta rule's step are measured. */
#include "cost/model/recurrence.h"

#include "cost/model/describe.h"
#include "cost/model/rates.h"
#include "cost/model/sm.h"

#include <math.h>

enum {
  START_US,
  HOST_US,    /* For each of Triton's launches, which go through Python. */
  DRAM_SHARE, /* Of the datasheet's bandwidth. */
  DELTA_RATE, /* Of the matrix unit's peak. */
  SCAN_RATE,
  STAGE_DRAM_SHARE,
  SOLVE_US, /* The inverse of a full chunk's triangle is found row after row. */
  STEP_START_US,
  LINK_CYCLES,       /* To load a chunk and wait for two products, one after the other. */
  SCAN_INSTRUCTIONS, /* For an element of the state: an exponential, and a scan across threads. */
  CONSTANT_COUNT
};

/* Those without a doubt are estimates, since no measurement bears on them. */
static const gir_constant_spec specs[CONSTANT_COUNT] = {
    [START_US] = {"start_us", 2.5, 0.3, 0.05, 0.05},
    [HOST_US] = {"host_us", 30},
    [DRAM_SHARE] = {"dram_share", 0.75, 0.2, 0.05, 0.05},
    [DELTA_RATE] = {"delta_rate", 0.25, 0.7, 0.15, 0.05},
    [SCAN_RATE] = {"scan_rate", 0.25, 0.7, 0.15, 0.05},
    [STAGE_DRAM_SHARE] = {"stage_dram_share", 0.75, 0.2, 0.1, 0.05},
    [SOLVE_US] = {"solve_us", 10, 0.7, 0.1, 0.05},
    [STEP_START_US] = {"step_start_us", 3, 0.5, 0.05, 0.05},
    [LINK_CYCLES] = {"link_cycles", 2000, 0.5, 0.2, 0.05},
    [SCAN_INSTRUCTIONS] = {"scan_instructions", 16},
};

static const gir_error_range unmeasured_range = {0.5, 2};

/* As fitted for elementwise kernels. */
#define L2_SHARE 0.8
#define L2_BYTES_CYCLE 28
/* Far past any device, and safe to add to. */
#define MOST_SCRATCH_BYTES 0x1p60
/* A block of the chain has this many of a head's values, and an SM holds two blocks. */
enum { BLOCK_VALUES = 64, BLOCKS_PER_SM = 2 };
/* The scan's gradient scans both ways, and sums five gradients. */
enum { SCAN_GRADIENT_WORK = 3 };

/* What a kernel may pass over: q or k as their groups share them, the like for each head, v or y,
 * the decays, a chunk's square of scores for each group or head, the state at each chunk, and the
 * f32 state at the end. */
enum { KEYS, HEAD_KEYS, VALUES, DECAYS, GROUP_SCORES, SCORES, STATES, LAST_STATE, TENSOR_COUNT };

typedef struct stage {
  /* Reads and writes. A tensor in f32 counts twice, and the decays always are. */
  unsigned char passes[TENSOR_COUNT];
  /* For each head: of a chunk's square with keys or with values, and of the chunk with a state. */
  unsigned char key_products, value_products, state_products;
  bool is_chain;
} stage;

#define UNIT_LENGTH(tensors)                                                                       \
  {                                                                                                \
    { [KEYS] = (tensors) }                                                                         \
  }
#define DECAY_SUMS                                                                                 \
  {                                                                                                \
    { [DECAYS] = 2 }                                                                               \
  }
#define CORRECTIONS                                                                                \
  { {[KEYS] = 1, [HEAD_KEYS] = 1, [VALUES] = 2, [DECAYS] = 1, [SCORES] = 1}, 1, 1 }
#define DELTA_STATES                                                                               \
  { {[KEYS] = 1, [HEAD_KEYS] = 1, [VALUES] = 2, [DECAYS] = 1, [STATES] = 1}, 0, 0, 2, true }

static const stage delta_forward[] = {
    {{[KEYS] = 4, [VALUES] = 2}}, /* Contiguous copies of q, k and v. */
    UNIT_LENGTH(2),
    UNIT_LENGTH(2),
    DECAY_SUMS,
    {{[KEYS] = 1, [DECAYS] = 1, [SCORES] = 2}, 1}, /* k k' */
    {{[SCORES] = 3}, 0, 1},                        /* The inverse of its lower triangle. */
    CORRECTIONS,
    DELTA_STATES,
    {{[KEYS] = 2, [VALUES] = 2, [DECAYS] = 1, [STATES] = 1}, 1, 1, 1}}; /* y */

static const stage delta_backward[] = {
    CORRECTIONS,
    DELTA_STATES,
    {{[KEYS] = 2, [VALUES] = 2, [DECAYS] = 1}, 1, 1}, /* dv within each chunk. */
    {{[KEYS] = 2, [HEAD_KEYS] = 1, [VALUES] = 3, [DECAYS] = 1, [STATES] = 1}, 0, 0, 3, true},
    {{[KEYS] = 2, [HEAD_KEYS] = 3, [VALUES] = 3, [DECAYS] = 2, [STATES] = 2}, 2, 1, 3}, /* dq, dk */
    {{[KEYS] = 1, [HEAD_KEYS] = 2, [VALUES] = 3, [DECAYS] = 2, [SCORES] = 1}, 5, 4},
    {{[HEAD_KEYS] = 3}}, /* The sum of dk's two terms. */
    {{[DECAYS] = 3}},
    DECAY_SUMS,
    UNIT_LENGTH(3),
    UNIT_LENGTH(3)};

/* Mamba 2 makes each chunk's own state first, so that its chain only adds them up. */
#define CHUNK_STATES                                                                               \
  { {[KEYS] = 1, [VALUES] = 1, [DECAYS] = 2, [STATES] = 2}, 0, 0, 1 }
#define SHARED_SCORES                                                                              \
  {                                                                                                \
    { [KEYS] = 2, [GROUP_SCORES] = 2 }                                                             \
  }

static const stage scan_forward[] = {
    DECAY_SUMS,
    CHUNK_STATES,
    {{[STATES] = 3, [LAST_STATE] = 2}},
    SHARED_SCORES,
    {{[KEYS] = 1, [VALUES] = 2, [DECAYS] = 2, [GROUP_SCORES] = 2, [STATES] = 1}, 0, 1, 1}}; /* y */

static const stage scan_backward[] = {
    DECAY_SUMS,
    SHARED_SCORES,
    CHUNK_STATES,
    {{[STATES] = 4}},
    CHUNK_STATES, /* Their gradients. */
    {{[STATES] = 6}},
    {{[KEYS] = 1, [VALUES] = 3, [DECAYS] = 3, [GROUP_SCORES] = 2, [STATES] = 1}, 0, 1, 1}, /* dx */
    {{[KEYS] = 3, [VALUES] = 1, [DECAYS] = 3, [STATES] = 1}, 0, 0, 1},                     /* dB */
    {{[KEYS] = 3, [VALUES] = 1, [DECAYS] = 2, [STATES] = 1}, 0, 0, 1},                     /* dC */
    {{[VALUES] = 2, [DECAYS] = 2, [GROUP_SCORES] = 2}, 0, 1}, /* The scores' gradient, */
    SHARED_SCORES,                                            /* and its parts of dB and dC. */
    SHARED_SCORES,
    {{[VALUES] = 2, [DECAYS] = 3, [GROUP_SCORES] = 2}, 0, 1}, /* The decays' gradient. */
    DECAY_SUMS};

/* What a chain holds beside its operands and results when that is most, forwards and backwards. */
static const unsigned char delta_scratch[2][TENSOR_COUNT] = {
    {[KEYS] = 4, [HEAD_KEYS] = 1, [VALUES] = 3, [DECAYS] = 1, [SCORES] = 1, [STATES] = 1},
    {[HEAD_KEYS] = 4, [VALUES] = 4, [DECAYS] = 2, [STATES] = 2}};
static const unsigned char scan_scratch[2][TENSOR_COUNT] = {
    {[DECAYS] = 2, [STATES] = 3}, {[DECAYS] = 5, [GROUP_SCORES] = 4, [STATES] = 5}};

static double count_chunks(const gir_recurrence *r) {
  return (double)gir_ceil_div(r->steps, r->chunk);
}

/* Of so many of each tensor. */
static double count_bytes(const unsigned char *counts, const gir_recurrence *r, gir_dtype dtype) {
  double heads = (double)r->heads, groups = (double)r->groups, chunk = (double)r->chunk;
  double keys = (double)r->key_width, values = (double)r->value_width;
  double size = (double)gir_dtype_size(dtype), half = sizeof(float) / 2.0;
  double tokens = (double)r->batch * (double)r->steps, sum = 0;
  const double bytes[TENSOR_COUNT] = {
      [KEYS] = tokens * groups * keys * size,
      [HEAD_KEYS] = tokens * heads * keys * size,
      [VALUES] = tokens * heads * values * size,
      [DECAYS] = tokens * heads * (r->decays_by_key ? keys : 1) * sizeof(float),
      [GROUP_SCORES] = tokens * groups * chunk * half,
      [SCORES] = tokens * heads * chunk * half,
      [STATES] = (double)r->batch * count_chunks(r) * heads * keys * values * size,
      [LAST_STATE] = (double)r->batch * heads * keys * values * sizeof(float)};
  for (size_t i = 0; i < TENSOR_COUNT; i++)
    sum += counts[i] * bytes[i];
  return sum;
}

int64_t gir_recurrence_scratch_bytes(const gir_graph *graph, const gir_op *op) {
  gir_recurrence r = gir_recurrence_of(graph, op);
  size_t offset = gir_mixer_offset(op);
  if (r.chunk == 0)
    return 0;
  double bytes = count_bytes((r.is_delta_rule ? delta_scratch : scan_scratch)[offset > 0], &r,
                             gir_op_operand_type(graph, op, offset + GIR_MIXER_X)->dtype);
  return (int64_t)fmin(bytes, MOST_SCRATCH_BYTES);
}

/* The kernels of one op on one GPU, and their times so far. */
typedef struct chain {
  const gir_kernel *kernel;
  const gir_machine *machine;
  gir_sm sm;
  double launches, time_us, compute_us, memory_us, latency_us;
} chain;

static void add_launch(chain *c, double bytes, double compute_us, double links_us) {
  const double *constants = c->machine->constants;
  bool is_stage = c->kernel->recurrence.sizes.chunk > 0;
  double start_us = constants[is_stage ? START_US : STEP_START_US];
  gir_memory_rates rates = {constants[is_stage ? STAGE_DRAM_SHARE : DRAM_SHARE], L2_SHARE,
                            L2_BYTES_CYCLE};
  gir_kernel own = {.bytes = bytes, .cold_bytes = c->launches == 0 ? c->kernel->cold_bytes : 0};
  own.cold_bytes = fmin(own.cold_bytes, bytes);
  double share = gir_dram_share(&own, c->machine->gpu, rates);
  double memory_us = bytes * gir_us_per_byte(c->machine->gpu, &c->sm, rates, share);
  c->launches++;
  c->time_us += start_us + gir_overlap_us(gir_overlap_us(memory_us, compute_us), links_us);
  c->compute_us += compute_us;
  c->memory_us += memory_us;
  c->latency_us += start_us + links_us;
}

static void add_stages(chain *c, const stage *stages, size_t count) {
  const gir_recurrence *r = &c->kernel->recurrence.sizes;
  const double *constants = c->machine->constants;
  double heads = (double)r->heads, chunk = (double)r->chunk, chunks = count_chunks(r);
  double keys = (double)r->key_width, values = (double)r->value_width;
  /* Triton multiplies f32 in TF32, whatever PyTorch is told. Tiles as small as a chunk gain nothing
   * from tensor cores larger than A100's. */
  gir_unit unit = gir_product_unit(c->machine->gpu, c->kernel->dtype, true);
  double flops_per_us =
      unit.flops_per_us / fmax(unit.size, 1) * constants[r->is_delta_rule ? DELTA_RATE : SCAN_RATE];
  double blocks = (double)r->batch * heads * ceil(values / BLOCK_VALUES);
  double chain_us = fmax(blocks / (BLOCKS_PER_SM * c->sm.count), 1) * chunks *
                    constants[LINK_CYCLES] / c->sm.cycles_per_us;
  for (const stage *s = stages; s < stages + count; s++) {
    double multiply_adds = chunk * (s->key_products * keys + s->value_products * values) +
                           s->state_products * keys * values;
    add_launch(c, count_bytes(s->passes, r, c->kernel->dtype),
               2 * multiply_adds * (double)r->batch * chunks * chunk * heads / flops_per_us,
               s->is_chain ? chain_us : 0);
  }
  if (r->is_delta_rule && !c->kernel->recurrence.is_gradient)
    c->time_us += constants[SOLVE_US] * fmin((double)r->steps / chunk, 1);
}

static void add_token_by_token(chain *c) {
  const gir_recurrence_shape *s = &c->kernel->recurrence;
  const gir_recurrence *r = &s->sizes;
  double elements = (double)r->batch * (double)r->steps * (double)r->heads * (double)r->key_width *
                    (double)r->value_width * (s->is_gradient ? SCAN_GRADIENT_WORK : 1);
  double flops =
      r->steps > 1 ? 2 * elements * c->machine->constants[SCAN_INSTRUCTIONS] : c->kernel->flops;
  add_launch(c, c->kernel->bytes, flops / gir_vector_flops_per_us(c->machine->gpu, GIR_F32), 0);
}

static gir_prediction predict(const gir_kernel *kernel, const gir_machine *machine) {
  const gir_recurrence_shape *s = &kernel->recurrence;
  chain c = {kernel, machine, gir_sm_of(machine->gpu)};
  if (s->sizes.chunk == 0)
    add_token_by_token(&c);
  else if (s->sizes.is_delta_rule && s->is_gradient)
    add_stages(&c, delta_backward, GIR_COUNT_OF(delta_backward));
  else if (s->sizes.is_delta_rule && kernel->library == GIR_LIBRARY_SERVING) /* No copies. */
    add_stages(&c, delta_forward + 1, GIR_COUNT_OF(delta_forward) - 1);
  else if (s->sizes.is_delta_rule)
    add_stages(&c, delta_forward, GIR_COUNT_OF(delta_forward));
  else if (s->is_gradient)
    add_stages(&c, scan_backward, GIR_COUNT_OF(scan_backward));
  else
    add_stages(&c, scan_forward, GIR_COUNT_OF(scan_forward));
  bool was_measured = !s->is_gradient && (s->sizes.chunk > 0 || s->sizes.steps == 1);
  return (gir_prediction){.time_us = c.time_us,
                          .range = was_measured ? (gir_error_range){0} : unmeasured_range,
                          .bound = gir_longest_bound(c.compute_us, c.memory_us, c.latency_us),
                          .lead_us = machine->constants[HOST_US] * c.launches,
                          .launches = c.launches};
}

extern const gir_fitted_row gir_recurrence_fitted[];
const gir_family gir_recurrence_family = {"recurrence", predict, specs, CONSTANT_COUNT,
                                          gir_recurrence_fitted};

void gir_describe_recurrence(gir_kernel *kernel, const gir_layout *layout, const gir_op *op) {
  size_t offset = gir_mixer_offset(op);
  const gir_type *x = gir_op_operand_type(layout->graph, op, offset + GIR_MIXER_X);
  gir_recurrence sizes = gir_recurrence_of(layout->graph, op);
  kernel->dtype = x->dtype;
  if (gir_type_elements(x) == 0 || sizes.key_width == 0)
    return;
  kernel->family = GIR_FAMILY_RECURRENCE;
  kernel->recurrence = (gir_recurrence_shape){sizes, .is_gradient = offset > 0};
}

/* causal-conv1d's kernel passes over x once, with the taps in registers. */
void gir_describe_causal_conv(gir_kernel *kernel, const gir_layout *layout, const gir_op *op) {
  const gir_type *x = gir_op_operand_type(layout->graph, op, gir_mixer_offset(op) + GIR_MIXER_X);
  kernel->dtype = x->dtype;
  kernel->stream.is_wrapped = true;
  kernel->stream.arithmetic =
      (gir_arithmetic){.instructions = kernel->flops / 2,
                       .functions = gir_op_bool(op, "silu") ? (double)gir_type_elements(x) : 0};
}
