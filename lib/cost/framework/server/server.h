/* What an inference server does around its kernels: how it fills a step, what it keeps for the
 * cache, and what its host costs. */
#ifndef GIR_COST_FRAMEWORK_SERVER_SERVER_H
#define GIR_COST_FRAMEWORK_SERVER_SERVER_H

#include "cost/framework/framework.h"
#include "cost/framework/server/kernels.h"

/* The constants that are fitted to whole runs; test/bench/serving.py fits them. */
#define GIR_OVERHEAD_NAMES "step|sequence|kernel|launch|request|wait|products|attention"
typedef enum gir_overhead {
  GIR_STEP_OVERHEAD,     /* The host's work between two steps that nothing hides. */
  GIR_SEQUENCE_OVERHEAD, /* More of that for each sequence: its sampling, and its text. */
  GIR_KERNEL_OVERHEAD,   /* On the device, for each call of a library, beyond its time alone. */
  GIR_LAUNCH_OVERHEAD,   /* On the host, for each kernel of a step that no CUDA graph holds. */
  GIR_REQUEST_OVERHEAD,  /* From the client to the scheduler. */
  /* The rest are no times, but plain numbers. */
  GIR_WAIT_OVERHEAD, /* The decode steps for which a new request lies unread. */
  /* Libraries that are far from a GPU's peaks take at least so many times as long as the arithmetic
   * of a step's products, and as reading the cache once for each query head. */
  GIR_PRODUCTS_OVERHEAD,
  GIR_ATTENTION_OVERHEAD,
  GIR_OVERHEAD_COUNT
} gir_overhead;

typedef struct gir_overheads {
  double of[GIR_OVERHEAD_COUNT]; /* Times are in microseconds. */
} gir_overheads;

/* How its command line spells each setting. One that it lacks is NULL. */
typedef struct gir_server_flags {
  const char *program, *tp, *pp, *dp, *ep, *memory_share, *step_tokens, *max_length;
  const char *dp_attention; /* Given beside dp, if the replicas share their experts. */
  const char *fp8_cache;
  const char *chunks;    /* Without it, a prompt that no step holds is refused. */
  const char *sequences; /* Needed where its default may be below `most_sequences`. */
  bool ep_takes_size;
  bool tp_counts_replicas;   /* Under dp_attention, its tp is all the devices. */
  bool step_counts_replicas; /* And its step's tokens are those of all. */
} gir_server_flags;

struct gir_server {
  int64_t step_tokens, most_sequences; /* In one step. */
  double memory_share;
  bool shares_free_memory;  /* The share is of what the model leaves, and not of the whole. */
  bool pauses_decoding;     /* A step has prompts or new tokens, and prompts go first. */
  bool keeps_prompts_whole; /* It cuts only those that no step could hold. */
  /* Of a request's future tokens, the share for which there must be room before it starts. Below 1
   * the cache can run out, and a request is then put back to be computed again. */
  double reserved_share;
  bool narrows_cache; /* Its recipe for fp8 weights has an fp8 cache, whatever the checkpoint. */
  bool splits_experts_twice;     /* ep may be a part of tp, whose rest then splits each expert. */
  gir_overheads online, offline; /* Behind HTTP, and called on one batch. */
  const gir_overheads *offline_on_amd; /* NULL unless it was measured there. */
  gir_server_flags flags;
};

#define GIR_SERVER_KERNELS                                                                         \
  .launch = GIR_LAUNCH_GRAPH, .packs_sequences = true, .fuse = gir_fuse_as_servers_do,             \
  .dispatch = gir_dispatch_as_servers_do

#endif
