// Runs a convolution of any layout and type as a series of small ones that the algorithms can take. Each patch is
// copied into cache as a padded channels-last image with no dilation, and its outputs are copied back.
#pragma once

#include "ops/convolution/algorithms.h"

namespace armops {

struct Staging {
  DType input_type, output_type, residual_type;  // As the algorithm wants them.
  Index repeats;                                 // Of each input channel, for a depth multiplier.
  Index tile_height, tile_width;                 // Patches are best as multiples of these.
  Index weight_bytes;                            // Each patch reads them all.
};

// A plane is one phase of one image. A patch is the same rows and columns of some planes.
class Patches {
 public:
  Patches(const Caches& caches, const ConvArgs& whole, const Staging& staging);

  Index count() const { return plane_blocks_ * y_.blocks * x_.blocks; }
  // Of the patch's own buffers, and of what each thread needs to fill them.
  Index buffer_bytes() const { return buffer_bytes_; }
  Index thread_bytes() const { return row_bytes_; }

  // The first patch is the largest. `buffers` may be null when only planning.
  ConvArgs describe(const ConvArgs& whole, Index patch, std::byte* buffers) const;
  void fill(const Kernels& kernels, const ConvArgs& whole, Index patch, const ConvArgs& staged, const Team& team) const;
  void write_back(const Kernels& kernels, const ConvArgs& whole, Index patch, const ConvArgs& staged,
                  const Team& team) const;

 private:
  struct Division {
    Index phases, lattice, stride, kernel, outputs, block, blocks;

    explicit Division(const Axis& axis);
    Index window(Index count) const { return (count - 1) * stride + kernel; }
    Range part(Index i) const { return {i * block, lesser(outputs, (i + 1) * block)}; }
  };
  struct Place {
    Range planes, rows, columns;
  };
  struct Plane {
    Index image, top, left;  // Its first output in the patch.
  };

  void choose_sizes(const Caches& caches, const ConvArgs& whole);
  Place place_of(Index patch) const;
  Plane plane_of(const Place& place, Index plane) const;
  void fill_input(const Kernels& kernels, const ConvArgs& whole, Plane plane, const ConvArgs& staged, Index index,
                  Range rows, std::byte* row_buffer) const;
  template <class Copy>
  void for_each_output_block(const ConvArgs& whole, const Image& image, const Place& place, const Image& staged,
                             const Team& team, Copy copy) const;

  Staging staging_;
  Division y_, x_;
  Index planes_, plane_block_, plane_blocks_;
  bool in_place_;  // The algorithm writes to the real output, and reads the real residual.
  Index output_offset_, residual_offset_, buffer_bytes_, row_bytes_;
};

}  // namespace armops
