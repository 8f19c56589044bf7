// QEMU plugin. For each marked region of a single-threaded guest it writes how often each basic block ran, and how many
// lines missed a cold 1 MiB cache.
#include "plugin.h"

enum { WAYS = 8, SETS = 2048 };

typedef struct Block {
  struct Block* next;
  u64 runs;
  size_t length;
  uint32_t code[];
} Block;

static Block* blocks;
static FILE* out;
static u64 cache[SETS][WAYS], misses;

static void on_access(unsigned cpu, uint32_t info, u64 address, void* unused) {
  u64 line = address / LINE;
  // Hashed, as physical page placement would scatter the sets.
  u64* set = cache[(line ^ line / SETS) % SETS];
  int way = 0;
  while (way < WAYS - 1 && set[way] != line) way++;
  misses += set[way] != line;
  for (; way > 0; way--) set[way] = set[way - 1];
  set[0] = line;
}

static void on_translate(u64 id, void* tb) {
  size_t length = qemu_plugin_tb_n_insns(tb);
  Block* block = calloc(1, sizeof(Block) + length * sizeof(uint32_t));
  block->length = length;
  read_block(tb, block->code, on_access);
  block->next = blocks;
  blocks = block;
  qemu_plugin_register_vcpu_tb_exec_inline(tb, INLINE_ADD, &block->runs, 1);
}

static void open_region(const char* name) {
  blocks = NULL;
  memset(cache, 0, sizeof cache);
  misses = 0;
  fprintf(out, "{\"name\":\"%s\",", name);
}

static void close_region(void) {
  fprintf(out, "\"missed_bytes\":%lu,\"blocks\":[", misses * LINE);
  const char* separator = "";
  for (Block* b = blocks; b; b = b->next) {
    if (!b->runs) continue;
    fprintf(out, "%s[%lu,", separator, b->runs);
    write_code(out, b->code, b->length);
    fputc(']', out);
    separator = ",";
  }
  fputs("]}\n", out);
  fflush(out);
}

static syscall_cb on_syscall;

static void watch_marks(u64 id) { qemu_plugin_register_vcpu_syscall_cb(id, on_syscall); }

static void count_blocks(u64 id) {
  watch_marks(id);
  qemu_plugin_register_vcpu_tb_trans_cb(id, on_translate);
}

static void on_syscall(u64 id, unsigned cpu, int64_t number, u64 dir, u64 path, u64 c, u64 d, u64 e, u64 f, u64 g,
                       u64 h) {
  const char* name = marked_name(number, path);
  if (!name) return;
  *name ? open_region(name) : close_region();
  // Before the guest goes on, QEMU drops our callbacks and all translated code, and then calls this function.
  qemu_plugin_reset(id, *name ? count_blocks : watch_marks);
}

int qemu_plugin_install(u64 id, const void* info, int argc, char** argv) {
  if (!(out = open_output(argc, argv))) return 1;
  watch_marks(id);
  return 0;
}
