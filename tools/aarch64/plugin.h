// What the two QEMU 7.2 plugins share. The guest opens a region with access("/cyclemodel/NAME") and closes it with
// access("/cyclemodel/"). Code outside the regions runs uninstrumented.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// Debian ships no qemu-plugin.h, so the calls used are declared here.
typedef uint64_t u64;
typedef void syscall_cb(u64, unsigned, int64_t, u64, u64, u64, u64, u64, u64, u64, u64);
void qemu_plugin_register_vcpu_tb_trans_cb(u64, void (*)(u64, void*));
void qemu_plugin_register_vcpu_syscall_cb(u64, syscall_cb*);
void qemu_plugin_register_vcpu_syscall_ret_cb(u64, void (*)(u64, unsigned, int64_t, int64_t));
void qemu_plugin_register_vcpu_tb_exec_cb(void*, void (*)(unsigned, void*), int, void*);
void qemu_plugin_register_vcpu_tb_exec_inline(void*, int, void*, u64);
void qemu_plugin_register_vcpu_mem_cb(void*, void (*)(unsigned, uint32_t, u64, void*), int, int, void*);
void qemu_plugin_reset(u64, void (*)(u64));
bool qemu_plugin_mem_is_store(uint32_t);
size_t qemu_plugin_tb_n_insns(const void*);
void* qemu_plugin_tb_get_insn(const void*, size_t);
const void* qemu_plugin_insn_data(const void*);
int qemu_plugin_version = 1;

enum { INLINE_ADD = 0, NO_REGS = 0, READ_AND_WRITE = 3, FACCESSAT = 48, LINE = 64 };

// Null unless the system call is a mark. The mark that closes a region has an empty name.
static const char* marked_name(int64_t number, u64 path) {
  static const char mark[] = "/cyclemodel/";
  return number == FACCESSAT && !strncmp((const char*)path, mark, strlen(mark)) ? (const char*)path + strlen(mark)
                                                                                : NULL;
}

// Copies a block's instructions, and has each of their loads and stores reported.
static void read_block(void* tb, uint32_t* code, void (*on_access)(unsigned, uint32_t, u64, void*)) {
  for (size_t i = 0; i < qemu_plugin_tb_n_insns(tb); i++) {
    void* insn = qemu_plugin_tb_get_insn(tb, i);
    memcpy(&code[i], qemu_plugin_insn_data(insn), sizeof(uint32_t));
    qemu_plugin_register_vcpu_mem_cb(insn, on_access, NO_REGS, READ_AND_WRITE, NULL);
  }
}

static void write_code(FILE* out, const uint32_t* code, size_t length) {
  fputc('"', out);
  for (size_t i = 0; i < length; i++) fprintf(out, "%08x", code[i]);
  fputc('"', out);
}

// The plugin's only argument is out=PATH.
static FILE* open_output(int argc, char** argv) {
  return argc == 1 && !strncmp(argv[0], "out=", 4) ? fopen(argv[0] + 4, "w") : NULL;
}
