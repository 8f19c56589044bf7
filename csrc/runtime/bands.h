// Runs consecutive local steps a band of rows at a time, so that the images between them stay in cache.
#pragma once

#include "runtime/schedule.h"

namespace armops {

class Run {
 public:
  // It starts empty, before step `first`. `uses` has the steps that touch each buffer.
  Run(const Setting& setting, const Graph& graph, std::span<const Range> uses, Index first)
      : setting_(setting), graph_(graph), uses_(uses), first_(first) {}

  // Takes in the next step. After it has returned false, the run is spoilt.
  bool extend();
  // What bands would save in memory traffic, less what they would cost.
  double saved_cycles() const;
  // Adds nothing, and returns false, if some op cannot write a band where it must go.
  bool add_bands(Schedule& schedule) const;

 private:
  // A buffer that the run touches.
  struct Image {
    Index buffer, bytes = 0;
    Index rows = 0, row_elements = 0, element_size = 0;  // Set by its first writer.
    bool lies_by_rows = true;                            // For every step that touches it.
    bool is_written = false;
    Index passed_bytes = 0;      // Written by one step, and then read by another.
    double unbanded_misses = 0;  // The share of them that would miss the cache.
  };
  // How a step touches one of them.
  struct Access {
    const Value* value;
    Index image;               // -1 for a constant.
    std::optional<Axis> rows;  // None if each band reads all of it.
    bool has_batch;
  };
  struct Member {
    const Step* step;
    Locality locality;
    std::vector<Access> reads;
    Access write;
  };
  struct Cuts {
    Index images, bands;  // In each group of images, and in each image. One of them is 1.
  };
  // The rows that one step makes in one band.
  struct Turn {
    Index member;
    Range rows;
  };
  class Emitter;

  Access touch(const Value& value, const Locality& locality, const Value& output, bool is_first_operand);
  bool lies_by_rows(const Access& access, Index dim) const;
  bool is_private(const Image& image) const;
  double misses(double resident_bytes) const;
  double resident_bytes(Cuts cuts) const;
  Cuts choose_cuts() const;
  std::vector<std::vector<Turn>> take_turns(Index bands) const;

  const Setting& setting_;
  const Graph& graph_;
  const std::span<const Range> uses_;
  const Index first_;
  std::vector<Member> members_;
  std::vector<Image> images_;
  Index batch_ = 0, max_bands_ = INT32_MAX;
  Index weight_bytes_ = 0, scratch_bytes_ = 0, overlap_bytes_ = 0;
};

}  // namespace armops
