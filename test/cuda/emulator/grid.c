/* Threads are fibers. One fiber runs thread after thread until one has to wait, so a kernel without
 * barriers costs no switches. A switch is a builtin longjmp, which makes no system call; this file
 * is built without sanitizers, which would take it for the end of a stack. */
#include "grid.h"

#include "kernels/cuda/device/params.h"

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <ucontext.h>

enum { THREADS = GIR_CUDA_THREADS, WARP = 32, STACK_BYTES = 256 << 10 };

typedef void *context[5];

typedef struct fiber {
  context resume;
  bool exists;
  _Alignas(16) char stack[STACK_BYTES];
} fiber;

typedef enum state { NEW, READY, AT_SHUFFLE, AT_BARRIER, DONE } state;

typedef struct thread {
  state state;
  int place; /* Tells one barrier, or one shuffle, from another. */
  fiber *fiber;
  unsigned long long offered, received;
} thread;

grid_index threadIdx, blockIdx;
void *grid_shared;

static fiber fibers[THREADS];
static size_t fibers_in_use;
static thread threads[THREADS];
static context scheduler;
static const grid_kernel *running;
static const void *running_params;
static bool runs_backwards;

static __attribute__((noinline, noreturn)) void jump(void **to) { __builtin_longjmp(to, 1); }

static __attribute__((noinline)) void switch_context(void **from, void **to) {
  if (!__builtin_setjmp(from))
    jump(to);
}

static unsigned in_turn(unsigned turn) { return runs_backwards ? THREADS - 1 - turn : turn; }

static void serve_threads(void) {
  for (fiber *self = threads[threadIdx.x].fiber;;) {
    running->run(running_params);
    threads[threadIdx.x].state = DONE;
    unsigned next = in_turn(threadIdx.x) + 1;
    if (next % WARP != 0 && threads[in_turn(next)].state == NEW)
      threads[threadIdx.x = in_turn(next)].fiber = self;
    else
      switch_context(self->resume, scheduler);
  }
}

static __attribute__((noinline)) void start_fiber(fiber *f) {
  static ucontext_t start;
  f->exists = true;
  getcontext(&start);
  start.uc_stack = (stack_t){.ss_sp = f->stack, .ss_size = sizeof f->stack};
  makecontext(&start, serve_threads, 0);
  if (!__builtin_setjmp(scheduler))
    setcontext(&start);
}

static void resume(unsigned number) {
  thread *t = &threads[threadIdx.x = number];
  if (t->state == NEW)
    t->fiber = &fibers[fibers_in_use++];
  if (t->fiber->exists)
    switch_context(scheduler, t->fiber->resume);
  else
    start_fiber(t->fiber);
}

static void wait_at(state where, int place) {
  thread *t = &threads[threadIdx.x];
  t->state = where;
  t->place = place;
  switch_context(t->fiber->resume, scheduler);
}

void grid_barrier(int line) { wait_at(AT_BARRIER, line); }

unsigned long long grid_shuffle_xor(unsigned long long own, int distance) {
  threads[threadIdx.x].offered = own;
  wait_at(AT_SHUFFLE, distance);
  return threads[threadIdx.x].received;
}

/* True, and they may go on, if these threads all wait at one place. */
static bool release(unsigned first, unsigned count, state where) {
  for (unsigned t = first; t < first + count; t++)
    if (threads[t].state != where || (where != DONE && threads[t].place != threads[first].place))
      return false;
  for (unsigned t = first; t < first + count; t++) {
    if (where == AT_SHUFFLE)
      threads[t].received = threads[t ^ (unsigned)threads[t].place].offered;
    threads[t].state = where == DONE ? NEW : READY;
  }
  return true;
}

static void run_warp(unsigned first_turn) {
  do {
    for (unsigned turn = first_turn; turn < first_turn + WARP; turn++)
      if (threads[in_turn(turn)].state <= READY)
        resume(in_turn(turn));
  } while (release(in_turn(first_turn) / WARP * WARP, WARP, AT_SHUFFLE));
}

void grid_run(const grid_kernel *kernel, const void *params, unsigned first, unsigned end,
              int is_reversed) {
  running = kernel;
  running_params = params;
  runs_backwards = is_reversed;
  for (unsigned block = first; block < end; block++) {
    blockIdx.x = is_reversed ? end - 1 - (block - first) : block;
    fibers_in_use = 0;
    do {
      for (unsigned turn = 0; turn < THREADS; turn += WARP)
        run_warp(turn);
    } while (release(0, THREADS, AT_BARRIER));
    if (!release(0, THREADS, DONE)) {
      fprintf(stderr, "the threads of block %u wait at different places\n", blockIdx.x);
      abort();
    }
  }
}
