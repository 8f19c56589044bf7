// QEMU plugin for a guest with up to four threads. It cuts each marked region into phases at the threads' barriers, and
// writes for each phase and thread how often each basic block ran, and the lines that came from beyond its L2.
//
// It knows no threading library. A thread waits when it sleeps on a futex, or repeats ISB, YIELD, WFE or sched_yield.
// A phase ends when one thread signals, with an atomic or releasing store, while all the others wait.
#include "board_threads.h"

enum { EXIT = 93, FUTEX = 98, SCHED_YIELD = 124, CLONE = 220 };
enum { FUTEX_COMMAND = 127, FUTEX_WAIT = 0, FUTEX_WAKE = 1, FUTEX_WAIT_BITSET = 9, FUTEX_WAKE_BITSET = 10 };
// The threads' clocks only decide who runs next, so rough prices serve. board.py has the real ones.
enum { INSTRUCTIONS_A_CYCLE = 2, CACHED_LINE_CYCLES = 4, MEMORY_LINE_CYCLES = 32 };

typedef struct Block {
  struct Block *next, *next_run[CORES];  // Among all blocks, and among those that a core has run in this phase.
  u64 number, runs[CORES];
  bool signals, hints;
  size_t length;
  uint32_t code[];
} Block;

static FILE* out;
static Block *blocks, **last_block, *blocks_run[CORES];
static u64 block_count, region, phases;
static Traffic traffic[CORES];

static __thread struct {
  u64 region;  // The one in which it got its core.
  Thread* thread;
  bool has_signalled, wakes_others;
  u64 arrivals_before;
} self;

static bool is_signal(uint32_t word) {
  const bool is_exclusive_or_ordered = (word & 0x3f000000) == 0x08000000, is_load = word >> 22 & 1;
  const bool is_compare_and_swap = (word & 0x3fa00000) == 0x08a00000;
  const bool is_atomic = (word & 0x3f200c00) == 0x38200000, is_ldapr = (word & 0x3ffffc00) == 0x38bfc000;
  return (is_exclusive_or_ordered && !is_load) || is_compare_and_swap || (is_atomic && !is_ldapr);
}

static bool is_hint(uint32_t word) {
  const uint32_t isb = 0xd5033fdf, yield = 0xd503203f, wfe = 0xd503205f;
  return word == isb || word == yield || word == wfe;
}

// Null unless the caller has a core in an open region.
static Thread* own_thread(void) { return running && self.region == region ? self.thread : NULL; }

static void end_phase(void) {
  fputs(phases++ ? ",[" : "[", out);
  for (int core = 0; core < CORES; core++) {
    const Traffic t = traffic[core];
    fprintf(out, "%s[[%lu,%lu,%lu,%lu],[", core ? "," : "", t.from_l3 * LINE, t.from_core * LINE, t.from_memory * LINE,
            t.to_memory * LINE);
    for (Block* b = blocks_run[core]; b; b = b->next_run[core]) {
      fprintf(out, "%s[%lu,%lu]", b == blocks_run[core] ? "" : ",", b->number, b->runs[core]);
      b->runs[core] = 0;
    }
    fputs("]]", out);
    blocks_run[core] = NULL;
    traffic[core] = (Traffic){0};
  }
  fputc(']', out);
}

static void on_access(unsigned cpu, uint32_t info, u64 address, void* unused) {
  Thread* thread = own_thread();
  if (!thread) return;
  Traffic* t = &traffic[thread - threads];
  const u64 cached = t->from_l3 + t->from_core, uncached = t->from_memory;
  touch(thread - threads, address / LINE, qemu_plugin_mem_is_store(info), t);
  thread->clock += (t->from_l3 + t->from_core - cached) * CACHED_LINE_CYCLES;
  thread->clock += (t->from_memory - uncached) * MEMORY_LINE_CYCLES;
}

static void on_block(unsigned cpu, void* data) {
  Block* block = data;
  if (self.region != region) {
    self.region = region;
    self.has_signalled = false;
    self.thread = arrive();
  }
  Thread* thread = own_thread();
  if (!thread) return;
  if (self.has_signalled && others_wait(thread)) end_phase();
  // Signals happen in the order of the threads' clocks.
  if (self.has_signalled || block->signals || thread->clock > thread->turn_end)
    pass_turn(thread, READY, self.has_signalled);
  self.has_signalled = block->signals;
  if (block->hints && own_thread()) hint_of_spinning(thread);
  if (!own_thread()) return;
  const int core = thread - threads;
  if (!block->runs[core]++) {
    block->next_run[core] = blocks_run[core];
    blocks_run[core] = block;
  }
  thread->clock += (block->length + INSTRUCTIONS_A_CYCLE - 1) / INSTRUCTIONS_A_CYCLE;
}

// QEMU translates one block at a time.
static void on_translate(u64 id, void* tb) {
  const size_t length = qemu_plugin_tb_n_insns(tb);
  Block* block = calloc(1, sizeof(Block) + length * sizeof(uint32_t));
  block->length = length;
  read_block(tb, block->code, on_access);
  for (size_t i = 0; i < length; i++) {
    block->signals |= is_signal(block->code[i]);
    block->hints |= is_hint(block->code[i]);
  }
  block->number = block_count++;
  *last_block = block;
  last_block = &block->next;
  qemu_plugin_register_vcpu_tb_exec_cb(tb, on_block, NO_REGS, block);
}

static void open_region(const char* name) {
  blocks = NULL;
  last_block = &blocks;
  block_count = phases = 0;
  memset(&caches, 0, sizeof caches);
  self.region = ++region;
  self.thread = start_taking_turns();
  fprintf(out, "{\"name\":\"%s\",\"phases\":[", name);
}

static void close_region(void) {
  end_phase();
  fputs("],\"blocks\":[", out);
  for (Block* b = blocks; b; b = b->next) {
    if (b != blocks) fputc(',', out);
    write_code(out, b->code, b->length);
  }
  fputs("]}\n", out);
  fflush(out);
  stop_taking_turns();
}

static syscall_cb on_syscall;

static void after_syscall(u64 id, unsigned cpu, int64_t number, int64_t result) {
  if (own_thread() && self.wakes_others && result > 0)
    await_arrivals(self.arrivals_before + (number == CLONE ? 1 : result));
}

static void watch_marks(u64 id) { qemu_plugin_register_vcpu_syscall_cb(id, on_syscall); }

static void count_blocks(u64 id) {
  watch_marks(id);
  qemu_plugin_register_vcpu_syscall_ret_cb(id, after_syscall);
  qemu_plugin_register_vcpu_tb_trans_cb(id, on_translate);
}

static void on_syscall(u64 id, unsigned cpu, int64_t number, u64 a, u64 b, u64 c, u64 d, u64 e, u64 f, u64 g, u64 h) {
  const char* name = marked_name(number, b);
  if (name) {
    *name ? open_region(name) : close_region();
    // Before the guest goes on, QEMU drops our callbacks and all translated code, and then calls this function.
    return qemu_plugin_reset(id, *name ? count_blocks : watch_marks);
  }
  Thread* thread = own_thread();
  if (!thread) return;
  const int command = number == FUTEX ? (int)(b & FUTEX_COMMAND) : -1;
  self.wakes_others = command == FUTEX_WAKE || command == FUTEX_WAKE_BITSET || number == CLONE;
  self.arrivals_before = arrivals;
  if (self.wakes_others && others_wait(thread)) end_phase();
  if (command == FUTEX_WAIT || command == FUTEX_WAIT_BITSET) sleep_on(thread, (const uint32_t*)a, c);
  if (number == SCHED_YIELD) hint_of_spinning(thread);
  if (number == EXIT) pass_turn(thread, ABSENT, true);
}

int qemu_plugin_install(u64 id, const void* info, int argc, char** argv) {
  if (!(out = open_output(argc, argv))) return 1;
  for (int core = 0; core < CORES; core++) pthread_cond_init(&threads[core].wake, NULL);
  watch_marks(id);
  return 0;
}
