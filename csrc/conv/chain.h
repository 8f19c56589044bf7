// Runs consecutive convolutions a band of rows at a time, so that what passes between them stays in cache.
#pragma once

#include "conv/convolution.h"
#include "conv/form.h"

namespace armops {

constexpr Index kMaxLinks = 3;

// One layer of a chain. Between layers, images are dense channels-last, and their addresses are ignored.
struct Link {
  Convolution conv;
  Filter filter;
  Form use;
  const std::byte* prepared;
  Tensor bias;
};

class Chain {
 public:
  // The links' outputs are not empty.
  Chain(const Kernels& kernels, std::span<const Link> links, Index threads);

  Index buffer_bytes() const { return buffer_bytes(images_, rows_); }
  void run(std::byte* output, Launch launch) const;

 private:
  Index last() const { return Index(links_.size()) - 1; }
  Index row_bytes(Index link) const { return links_[link].conv.output.y * size_of(links_[link].conv.output.type); }
  // Of a link's output, for a band of that many of the chain's own.
  Index rows_held(Index link, Index band_rows) const;
  Index buffer_bytes(Index images, Index band_rows) const;
  void run_images(Range images, std::byte* output, Launch launch) const;

  const Kernels& kernels_;
  const std::span<const Link> links_;
  const Index threads_;
  Index images_ = 1, rows_;  // In one band. It has several images only if it has all of their rows.
};

}  // namespace armops
