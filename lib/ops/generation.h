/* How a mixer takes part in generation.
 *
 * A causal model works on each token alone, except in its mixers: the ops through which a token
 * sees those before it. A mixer's rule says what state a prefill leaves, and how a decode step
 * continues from it. The states of the Nth mixer that has any are the outputs present.N.NAME, and
 * in a decode step also the inputs past_key_values.N.NAME. */
#ifndef GIR_OPS_GENERATION_H
#define GIR_OPS_GENERATION_H

#include "ops/emit.h"

typedef struct gir_generating gir_generating;

struct gir_generation_rule {
  /* May be NULL. Why this op can have no steps, or NULL if it can. */
  const char *(*obstacle)(const gir_graph *graph, const gir_op *op, gir_dim tokens);
  /* May be NULL. Runs ahead of a decode step's layers, to build what they share. */
  void (*prepare)(gir_generating *g);
  /* Each builds what stands for the op, and gives its first result. In a decode step, the operands
   * hold one token. */
  gir_value (*prefill)(gir_generating *g);
  gir_value (*decode)(gir_generating *g);
};

/* The slots of the caches that have one window. Token t lies in slot t % slots. */
typedef struct gir_ring {
  gir_dim window, slots; /* A window of 0 is none. */
  gir_value slot;        /* i64[1]: where the new token goes. */
  gir_value is_filled;   /* bool[slots], counting the new token. */
} gir_ring;

typedef struct gir_cached {
  gir_value tokens, cache;
  gir_dim window;
} gir_cached;

struct gir_generating {
  gir_builder *builder;
  const gir_graph *graph; /* The one that holds `op`. */
  const gir_op *op;
  const gir_value *operands; /* In the builder's graph, as all values here are. */
  gir_dim context;           /* How many tokens the states stand for. */
  gir_value position;        /* i64[1] in a decode step, and GIR_NO_VALUE in a prefill. */
  /* The caches hold just the tokens so far, in their order, and each step copies them into longer
   * ones. That is transformers' DynamicCache, which needs no ring and no mask. */
  bool grows;

  /* For the functions below. */
  const gir_op *last_stateful;
  size_t stateful_count;
  GIR_VEC(gir_output) states;
  GIR_VEC(gir_ring) rings;
  GIR_VEC(gir_cached) cached;
};

/* The op as it is. */
gir_value gir_generate_unchanged(gir_generating *g);

/* In a prefill: returns the value as a state. */
void gir_keep_state(gir_generating *g, const char *name, gir_value value);
/* In a decode step: a state as it was, and then what overwrites it. */
gir_value gir_past_state(gir_generating *g, const char *name, const gir_type *type);
void gir_update_state(gir_generating *g, const char *name, gir_value past, gir_value present);

/* A state with a slot, along `axis`, for each token of the context or the window. A prefill fills
 * it and gives `tokens` or their copy; a decode step adds the one token and gives the whole cache.
 * Mixers that cache the same value share the cache. */
gir_value gir_cache_tokens(gir_generating *g, const char *name, gir_value tokens, size_t axis,
                           gir_dim window);
/* In a decode step whose caches do not grow. The first call for a window builds it, so a rule's
 * `prepare` should ask. */
gir_ring gir_ring_of(gir_generating *g, gir_dim window);

/* For a state with other slots than those. In a decode step: the state as it was, which is like the
 * token but for its slots; and the state with the token written into one of them, an i64[1]. */
gir_value gir_past_slots(gir_generating *g, const char *name, gir_value token, size_t axis,
                         gir_dim slots);
gir_value gir_write_slot(gir_generating *g, const char *name, gir_value token, size_t axis,
                         gir_dim slots, gir_value slot);
/* The latest of so many tokens that falls in each slot of a ring; negative if none does. */
gir_value gir_latest_tokens(gir_builder *b, gir_dim count, gir_dim slots);

/* The current sparse_attention on these q, k and v, and on its cached entries. */
gir_value gir_attend_sparsely(gir_generating *g, const gir_value *heads);

/* Adds the states to the outputs. */
void gir_generating_finish(gir_generating *g);
void gir_generating_free(gir_generating *g);

extern const gir_generation_rule gir_generate_attention, gir_generate_pick_keys,
    gir_generate_recall;

#endif
