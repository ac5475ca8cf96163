/* Whether fragmentation is why a snapshot ran out of memory. */
#ifndef GIR_TRACE_SHORTAGE_H
#define GIR_TRACE_SHORTAGE_H

#include "support/base.h"

/* A request that failed, as a snapshot tells it. */
typedef struct gir_shortage {
  bool is_known;      /* The history that led to it can be replayed. */
  bool was_expanding; /* The run had expandable segments already. */
  uint32_t event;     /* The first after it. */
  uint32_t stream;
  int64_t reserved, device_free;
  int64_t private_cache; /* Free in the pools of CUDA graphs and the like, and so of no use. */

  /* What the replay finds. */
  int64_t in_use;
  int64_t needed; /* Reserved with expandable segments, once the request is met. */
  /* Bounds on what the allocator could reserve. They differ if the process had a limit of its own,
   * which a snapshot does not record. */
  int64_t least_limit, most_limit;
} gir_shortage;

/* Between the bounds, any limit is taken to be as likely as another. */
static inline bool gir_shortage_is_fragmentation(const gir_shortage *s) {
  return !s->was_expanding && s->needed <= s->least_limit + (s->most_limit - s->least_limit) / 2;
}
static inline bool gir_shortage_is_certain(const gir_shortage *s) {
  return s->was_expanding || s->needed <= s->least_limit || s->needed > s->most_limit;
}

#endif
