#pragma once

#include "kernels/contract.h"

namespace armops {

// The numbers are torch's, and are in saved programs.
enum class SampleMode { kBilinear, kNearest, kCount };
enum class SamplePadding { kZeros, kBorder, kReflection, kCount };

constexpr Index kSampleBlock = 256, kSampleCorners = 4;
constexpr int32_t kOutside = -1;
// With fewer channels, vectors run along the outputs, and gather one value at a time.
constexpr Index kMinPixelChannels = 4;

// The pixels that a block of outputs read: four corners, or only the first for kNearest.
struct alignas(kCacheLine) Samples {
  float x[kSampleBlock], y[kSampleBlock];         // From the grid.
  int32_t offsets[kSampleCorners][kSampleBlock];  // kOutside stands for a pixel of zeros.
  float weights[kSampleCorners][kSampleBlock];
};

// A pixel's offset is row * y_step + column * x_step, which must fit 32 bits.
struct SampleGeometry {
  SampleMode mode;
  SamplePadding padding;
  bool aligns_corners;
  int32_t height, width, y_step, x_step;
};

struct BlendArgs {
  const Samples* samples;
  SampleMode mode;
  Index count, channels;
  const float* from;
  Index from_stride;
  const float* zeros;  // One for each channel. Only blend_pixels reads them.
  float* to;
  Index to_stride;
};

struct GridSampleKernels {
  // Fills the offsets and weights from x and y, for `count` outputs and on to a whole vector.
  void (*locate)(const SampleGeometry&, Index count, Samples&);
  // to[i * to_stride + channel] = the blend of from[offset * from_stride + channel].
  void (*blend_pixels)(const BlendArgs&);
  // to[channel * to_stride + i] = the blend of from[channel * from_stride + offset].
  void (*blend_planes)(const BlendArgs&);
};

}  // namespace armops
