// Runs a guest's threads one at a time, always the one whose own clock is furthest behind. So they claim tasks and meet
// in the caches as they would on cores of their own, whatever the host does. A thread that waits does not run.
#pragma once

#include <pthread.h>
#include <time.h>
#include <unistd.h>

#include "board_caches.h"

// In cycles. A thread runs this far ahead of the next before it gives way.
enum { QUANTUM = 4000 };
// A thread spins once it has given this many hints, each this near the last, while no other thread has signalled.
enum { SPIN_HINTS = 3, SPIN_CYCLES = 400 };
enum { PATIENCE_SECONDS = 120 };

typedef enum { ABSENT, READY, SPINNING, SLEEPING } State;

typedef struct {
  State state;
  u64 clock, turn_end, last_hint;
  int hints;
  const volatile uint32_t* futex;  // It sleeps until this word differs from `expected`.
  uint32_t expected;
  pthread_cond_t wake;
} Thread;

static Thread threads[CORES];
static Thread* running;  // Null between regions, when every thread runs freely.
static u64 turns, arrivals;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void give_up(const char* reason) {
  fprintf(stderr, "cycle model: %s\n", reason);
  _exit(1);
}

// With the lock held.
static void await_turn(Thread* self) {
  while (running && running != self) {
    const u64 before = turns + running->clock;
    const struct timespec limit = {time(NULL) + PATIENCE_SECONDS, 0};
    if (pthread_cond_timedwait(&self->wake, &lock, &limit) && running && turns + running->clock == before)
      give_up("a thread is blocked by something other than a futex, while others wait for their turn");
  }
}

static void make_ready(Thread* thread, u64 now) {
  thread->state = READY;
  if (thread->clock < now) thread->clock = now;
}

// Among equals, another thread comes before `last`.
static Thread* earliest(const Thread* last, const Thread* excluded) {
  Thread* found = NULL;
  for (int i = 1; i <= CORES; i++) {
    Thread* thread = &threads[(last - threads + i) % CORES];
    if (thread != excluded && thread->state == READY && (!found || thread->clock < found->clock)) found = thread;
  }
  return found;
}

// A signal is any store that another thread may be waiting for.
static void pass_turn(Thread* self, State state, bool signals) {
  pthread_mutex_lock(&lock);
  self->state = state;
  Thread* next = NULL;
  for (int tries = 0; !next; tries++) {
    for (Thread* thread = threads; thread < threads + CORES; thread++) {
      if (signals) thread->hints = 0;
      if (thread->state == SPINNING && (signals || tries)) make_ready(thread, self->clock);
      if (thread->state == SLEEPING && *thread->futex != thread->expected) make_ready(thread, self->clock);
    }
    next = earliest(self, NULL);
    // Every thread sleeps, so the system call must be made: it has a time limit, or waits for something outside.
    if (!next && tries) make_ready(next = threads, self->clock);
  }
  const Thread* second = earliest(next, next);
  next->turn_end = (second ? second : next)->clock + QUANTUM;
  running = next;
  turns++;
  pthread_cond_signal(&next->wake);
  if (state != ABSENT) await_turn(self);
  pthread_mutex_unlock(&lock);
}

static void hint_of_spinning(Thread* self) {
  if (self->clock - self->last_hint > SPIN_CYCLES) self->hints = 0;
  if (++self->hints >= SPIN_HINTS) pass_turn(self, SPINNING, false);
  self->last_hint = self->clock;
}

// Called before the system call, which then returns at once.
static void sleep_on(Thread* self, const uint32_t* futex, uint32_t expected) {
  if (*futex != expected) return;
  self->futex = futex;
  self->expected = expected;
  pass_turn(self, SLEEPING, false);
}

static bool others_wait(const Thread* self) { return !earliest(self, self); }

// Gives the calling thread a core, and returns when it is its turn. Returns null if the region is over.
static Thread* arrive(void) {
  pthread_mutex_lock(&lock);
  Thread* self = threads;
  while (self < threads + CORES && self->state != ABSENT) self++;
  if (running) {
    if (self == threads + CORES) give_up("a region runs more threads than the board's four cores");
    make_ready(self, running->clock);
    arrivals++;
    await_turn(self);
  }
  if (!running) self = NULL;
  pthread_mutex_unlock(&lock);
  return self;
}

// Threads that slept since before the region take the host some time to wake, in which the guest must stand still.
static void await_arrivals(u64 count) {
  for (int tries = 0; __atomic_load_n(&arrivals, __ATOMIC_ACQUIRE) < count && tries < 5000; tries++) usleep(1000);
}

// The caller gets the first core.
static Thread* start_taking_turns(void) {
  pthread_mutex_lock(&lock);
  for (Thread* thread = threads; thread < threads + CORES; thread++) {
    thread->state = ABSENT;
    thread->clock = thread->turn_end = thread->last_hint = thread->hints = 0;
  }
  running = threads;
  running->state = READY;
  pthread_mutex_unlock(&lock);
  return threads;
}

static void stop_taking_turns(void) {
  pthread_mutex_lock(&lock);
  running = NULL;
  for (Thread* thread = threads; thread < threads + CORES; thread++) pthread_cond_signal(&thread->wake);
  pthread_mutex_unlock(&lock);
}
