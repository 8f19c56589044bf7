// QEMU 7.2 plugin. For each marked region of a single-threaded guest it writes how often each basic
// block ran, and how many lines missed a cold 1 MiB cache. The guest opens a region with
// access("/cyclemodel/NAME") and closes it with access("/cyclemodel/"). Code outside the regions runs uninstrumented.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// Debian ships no qemu-plugin.h, so the calls used are declared here.
typedef uint64_t u64;
typedef void syscall_cb(u64, unsigned, int64_t, u64, u64, u64, u64, u64, u64, u64, u64);
void qemu_plugin_register_vcpu_tb_trans_cb(u64, void (*)(u64, void*));
void qemu_plugin_register_vcpu_syscall_cb(u64, syscall_cb*);
void qemu_plugin_register_vcpu_tb_exec_inline(void*, int, void*, u64);
void qemu_plugin_register_vcpu_mem_cb(void*, void (*)(unsigned, uint32_t, u64, void*), int, int, void*);
void qemu_plugin_reset(u64, void (*)(u64));
size_t qemu_plugin_tb_n_insns(const void*);
void* qemu_plugin_tb_get_insn(const void*, size_t);
const void* qemu_plugin_insn_data(const void*);
int qemu_plugin_version = 1;

enum { INLINE_ADD = 0, NO_REGS = 0, READ_AND_WRITE = 3, FACCESSAT = 48, LINE = 64, WAYS = 8, SETS = 2048 };
static const char MARK[] = "/cyclemodel/";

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
  for (size_t i = 0; i < length; i++) {
    void* insn = qemu_plugin_tb_get_insn(tb, i);
    memcpy(&block->code[i], qemu_plugin_insn_data(insn), sizeof(uint32_t));
    qemu_plugin_register_vcpu_mem_cb(insn, on_access, NO_REGS, READ_AND_WRITE, NULL);
  }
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
    fprintf(out, "%s[%lu,\"", separator, b->runs);
    for (size_t i = 0; i < b->length; i++) fprintf(out, "%08x", b->code[i]);
    fputs("\"]", out);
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
  if (number != FACCESSAT || strncmp((const char*)path, MARK, strlen(MARK))) return;
  const char* name = (const char*)path + strlen(MARK);
  *name ? open_region(name) : close_region();
  // Before the guest goes on, QEMU drops our callbacks and all translated code, and then calls this function.
  qemu_plugin_reset(id, *name ? count_blocks : watch_marks);
}

int qemu_plugin_install(u64 id, const void* info, int argc, char** argv) {
  if (argc != 1 || strncmp(argv[0], "out=", 4) || !(out = fopen(argv[0] + 4, "w"))) return 1;
  watch_marks(id);
  return 0;
}
