/* The options of a cost, as the user gave them. options.inc lists them. */
#ifndef GIR_COST_SCENARIO_OPTIONS_H
#define GIR_COST_SCENARIO_OPTIONS_H

#include "cost/framework/narrow.h"
#include "cost/framework/server/server.h"
#include "cost/scenario/strategy.h"

#include <gir/cost.h>

/* What the fields of the choices hold, where no other header has the enum. */
typedef enum gir_attention {
  GIR_ATTENTION_FUSED,
  GIR_ATTENTION_EAGER,
  GIR_ATTENTION_FLASH,
  GIR_ATTENTION_TRITON
} gir_attention;
typedef enum gir_model_step {
  GIR_STEP_FORWARD,
  GIR_STEP_PREFILL,
  GIR_STEP_DECODE,
  GIR_STEP_GENERATE
} gir_model_step;
typedef enum gir_mask { GIR_MASK_NONE, GIR_MASK_PADDING } gir_mask;
typedef enum gir_tp_overlap { GIR_TP_OVERLAP_OFF, GIR_TP_OVERLAP_ON } gir_tp_overlap;
typedef enum gir_float_choice { GIR_AS_F16, GIR_AS_BF16, GIR_AS_F32, GIR_AS_F64 } gir_float_choice;
typedef enum gir_weights {
  GIR_WEIGHTS_FLOAT,
  GIR_WEIGHTS_INT8,
  GIR_WEIGHTS_INT4,
  GIR_WEIGHTS_FP8,
  GIR_WEIGHTS_NF4,
  GIR_WEIGHTS_NF4_DOUBLE,
  GIR_WEIGHTS_NVFP4,
  GIR_WEIGHTS_MXFP4
} gir_weights;

enum { GIR_MOST_USERS = 1 << 16, GIR_MOST_TOKENS = 1 << 24 };

/* The type of each kind of option. */
typedef bool gir_flag_option;
typedef int64_t gir_number_option;
typedef int64_t gir_size_option;
typedef double gir_rate_option;
typedef double gir_frequency_option;
typedef double gir_share_option;
typedef double gir_price_option;
typedef double gir_count_option;
typedef unsigned gir_choice_option;
typedef const char *gir_text_option;
typedef gir_degrees gir_mesh_option;

typedef struct gir_list_option {
  const char *const *items;
  size_t count;
} gir_list_option;

typedef struct gir_sweep_option {
  const char *dim;
  const int64_t *values;
  size_t count;
} gir_sweep_option;

#define GIR_FIGURE_COUNT (GIR_FIGURE_MEASURED_US + 1)

typedef struct gir_budget_option {
  bool is_set[GIR_FIGURE_COUNT];
  double limits[GIR_FIGURE_COUNT]; /* In bytes, microseconds or ones. */
  double ttft_us, tpot_us;         /* On a server's means; 0 for none. */
} gir_budget_option;

static inline bool gir_has_budget(const gir_budget_option *budget) {
  return memchr(budget->is_set, true, sizeof budget->is_set) || budget->ttft_us > 0 ||
         budget->tpot_us > 0;
}

typedef struct gir_overheads_option {
  bool is_set[GIR_OVERHEAD_COUNT];
  gir_overheads values;
} gir_overheads_option;

/* An option that was not given is zero. */
/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): the fields follow --help. */
typedef struct gir_options {
#define SECTION(title)
#define OPTION(field, kind, ...) gir_##kind##_option field;
#include "cost/scenario/options.inc"
  struct {
#define SECTION(title)
#define OPTION(field, ...) bool field;
#include "cost/scenario/options.inc"
  } given;
  bool is_distributed; /* The step is laid out on a mesh, even if that has one device. */
  bool has_trace_step; /* --step was given a number, and not one of its choices. */
  int64_t trace_step;
  bool lacks_model; /* The device gives every time that there is, and nothing is predicted. */
} gir_options;

typedef struct gir_given_option {
  const char *name, *value;
} gir_given_option;

struct gir_cost_options {
  gir_arena arena; /* Owns the strings and lists. */
  gir_options values;
  GIR_VEC(gir_given_option) history; /* What was set, from which a copy is made. */
  gir_progress progress;
  void *progress_state;
};

/* The usual spelling of a value of the option with that name. */
gir_text gir_choice_name(const char *option, unsigned choice);
/* The other way round. False if it is none of that option's values. */
bool gir_find_choice(unsigned *out, const char *option, const char *typed);

#endif
