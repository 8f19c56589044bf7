// The threads of one call, and how work is divided among them.
#pragma once

#include "core/crew.h"
#include "core/float_flags.h"

namespace armops {

struct Team {
  Index size;
  Launch launch;
  std::byte* scratch;
  Index scratch_stride;
  Crew* crew = nullptr;         // Takes the place of `launch`.
  FloatFlags* flags = nullptr;  // Gets what the workers raise. The caller watches its own thread between runs.

  static Team solo(std::byte* scratch) { return {1, nullptr, scratch, 0}; }
  // The same threads, with the start of each one's scratch set aside.
  Team after(Index bytes) const { return {size, launch, scratch + bytes, scratch_stride, crew, flags}; }
  Team at_most(Index threads) const { return {lesser(size, threads), launch, scratch, scratch_stride, crew, flags}; }

  // Calls task(index, the worker's scratch) for each index in [0, tasks). A task must not throw.
  template <class Task>
  void run(Index tasks, const Task& task) const {
    if (size == 1 || tasks <= 1) {
      for (Index i = 0; i < tasks; ++i) task(i, scratch);
      return;
    }
    const ErasedTask call = [](const void* task, Index i, std::byte* own) {
      (*static_cast<const Task*>(task))(i, own);
    };
    run_in_parallel(tasks, call, &task);
  }

  // How many threads share the run that the calling thread is working on. Outside a run, one.
  static Index current_workers();

 private:
  using ErasedTask = void (*)(const void* task, Index index, std::byte* scratch);
  void run_in_parallel(Index tasks, ErasedTask call, const void* task) const;
};

// A grid of tasks over rows and units. A unit is a panel of output channels, of any group or matrix.
struct Split {
  Index rows, units, row_parts, unit_parts;

  Index tasks() const { return row_parts * unit_parts; }
  Range rows_of(Index task) const { return share(rows, row_parts, task / unit_parts); }
  Range units_of(Index task) const { return share(units, unit_parts, task % unit_parts); }
};

// What a task pays whatever its size: for reading weights, in rows' worth, and for reading inputs, in units' worth.
struct Overheads {
  double rows, units;
};

// The split that finishes soonest on that many threads, with at most `max_rows` rows to a task.
Split split_work(Index rows, Index units, Index max_rows, Index threads, Overheads overheads);

}  // namespace armops
