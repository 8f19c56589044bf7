// A Raspberry Pi 5's caches: 512 KiB of L2 for each core, and 2 MiB of shared L3 that holds what they evict.
#pragma once

#include "plugin.h"

enum { CORES = 4, RECENT_LINES = 256, L2_SETS = 1024, L2_WAYS = 8, L3_SETS = 2048, L3_WAYS = 16 };

// Lines that a core took from L3, from another core's L2 and from memory, and that it pushed out to memory.
typedef struct {
  u64 from_l3, from_core, from_memory, to_memory;
} Traffic;

// An entry is a line's number, shifted left, with a bit that says whether it differs from memory. Zero is no line.
// Each set has its most recent entry first.
typedef u64 Entry;
enum { DIRTY = 1 };

static struct {
  struct {
    // Lines that need no look at the L2, as in an L1. Here the bit says that no other core has a copy.
    Entry recent[RECENT_LINES];
    Entry l2[L2_SETS][L2_WAYS];
  } cores[CORES];
  Entry l3[L3_SETS][L3_WAYS];
} caches;

// Hashed, as physical page placement would scatter the sets.
static u64 set_of(u64 line, u64 sets) { return (line ^ line / sets) % sets; }
static Entry* l2_set(int core, u64 line) { return caches.cores[core].l2[set_of(line, L2_SETS)]; }
static Entry* l3_set(u64 line) { return caches.l3[set_of(line, L3_SETS)]; }
static Entry* recent_entry(int core, u64 line) { return &caches.cores[core].recent[set_of(line, RECENT_LINES)]; }

static void forget(int core, u64 line) {
  if (*recent_entry(core, line) >> 1 == line) *recent_entry(core, line) = 0;
}

static Entry* find(Entry* set, int ways, u64 line) {
  for (int way = 0; way < ways; way++) {
    if (set[way] >> 1 == line) return &set[way];
  }
  return NULL;
}

// Removes a line, and returns its entry if it was there.
static Entry take(Entry* set, int ways, u64 line) {
  Entry* place = find(set, ways, line);
  if (!place) return 0;
  const Entry entry = *place;
  memmove(place, place + 1, (set + ways - 1 - place) * sizeof(Entry));
  set[ways - 1] = 0;
  return entry;
}

// Returns the entry that made room.
static Entry put(Entry* set, int ways, Entry entry) {
  const Entry oldest = set[ways - 1];
  memmove(set + 1, set, (ways - 1) * sizeof(Entry));
  set[0] = entry;
  return oldest;
}

static void evict(int core, Entry entry, Traffic* traffic) {
  const u64 line = entry >> 1;
  forget(core, line);
  entry |= take(l3_set(line), L3_WAYS, line);
  traffic->to_memory += put(l3_set(line), L3_WAYS, entry) & DIRTY;
}

// Returns whether another core has the line. A store takes it from them all.
static bool snoop(int core, u64 line, bool is_store) {
  bool is_held = false;
  for (int other = 0; other < CORES; other++) {
    if (other == core || !find(l2_set(other, line), L2_WAYS, line)) continue;
    is_held = true;
    forget(other, line);
    if (is_store) take(l2_set(other, line), L2_WAYS, line);
  }
  return is_held;
}

static void touch(int core, u64 line, bool is_store, Traffic* traffic) {
  Entry* recent = recent_entry(core, line);
  if (*recent >> 1 == line && (*recent & 1) >= is_store) return;
  Entry entry = take(l2_set(core, line), L2_WAYS, line);
  if (!entry || is_store) {
    const bool is_held = snoop(core, line, is_store);
    const Entry in_l3 = take(l3_set(line), L3_WAYS, line);
    if (!entry) ++*(in_l3 ? &traffic->from_l3 : is_held ? &traffic->from_core : &traffic->from_memory);
    entry |= in_l3;
  }
  const Entry evicted = put(l2_set(core, line), L2_WAYS, entry | line << 1 | is_store);
  if (evicted) evict(core, evicted, traffic);
  *recent = line << 1 | is_store;
}
