// A convolution as the algorithms see it, and the list of them.
#pragma once

#include "ops/convolution/form.h"
#include "ops/convolution/geometry.h"
#include "ops/product/mixed.h"
#include "ops/product/product.h"

namespace armops {

// The algorithms take images with adjacent channels, of the type that they compute in. patches.h brings any others into
// that shape. A direct convolution in 16 bits takes an output and a residual of any type. A plan keeps one of these
// without its addresses.
struct ConvArgs {
  Geometry geometry;
  Form use;
  Image input, output, residual;
  bool has_residual;
  Epilogue epilogue;
  PanelLayout layout;
  const std::byte* panels;
  const std::byte* transformed;  // The form's own weights, if it has any.
  const std::byte* bias;         // For each padded output.
  const Product* product;        // On the plain taps.
  const std::byte* precomputed;  // The product's.
  uint8_t padding;               // Each byte of a padding pixel.

  // Calls visit(pixels, the block of outputs) for each run of those pixels that lie evenly apart.
  template <class Visit>
  void for_each_output_run(Range pixels, Range channels, Visit visit) const {
    const Index period = lesser(output.even_pixels(geometry), (has_residual ? residual : output).even_pixels(geometry));
    for (Index begin = pixels.begin, end; begin < pixels.end; begin = end) {
      end = pixels.end <= period ? pixels.end : lesser(pixels.end, round_down(begin, period) + period);
      visit(Range{begin, end}, OutputBlock{output.at_pixel(geometry, begin, channels.begin), output.type, output.x,
                                           end - begin, length(channels), channels.begin,
                                           has_residual ? residual.at_pixel(geometry, begin, channels.begin) : nullptr,
                                           residual.x, residual.type});
    }
  }
};

// Some of a layer's weights, while they are being prepared.
struct PreparedPanel {
  const Filter& filter;
  Form form;
  const PanelLayout& layout;
  Index number;
  Matrix plain;            // This panel's taps, which are already packed.
  std::byte* transformed;  // The start of all that the form adds.
};

struct ConvAlgorithm {
  bool (*suits)(const Filter&, Form);
  double (*cycles)(const Kernels&, const Geometry&, DType, Form);
  // Adds the form's own weights. Null if it has none.
  void (*prepare)(const Kernels&, const PreparedPanel&);
  Index (*scratch_bytes)(const Kernels&, const ConvArgs&);  // For each thread.
  Split (*split)(const Kernels&, const ConvArgs&, Index threads);
  // Returns false if half-precision arithmetic overflowed, which leaves the output to be made again in float32.
  bool (*run)(const Kernels&, const ConvArgs&, const Split&, const Team&);
};

extern const ConvAlgorithm kDirectAlgorithm, kDepthwiseAlgorithm, kWinogradAlgorithm;
// In the order of Form::Kind.
inline constexpr const ConvAlgorithm* kAlgorithms[] = {&kDirectAlgorithm, &kDepthwiseAlgorithm, &kWinogradAlgorithm};

inline const ConvAlgorithm& algorithm_of(Form form) { return *kAlgorithms[form.kind]; }
inline const Arithmetic& arithmetic_of(const Kernels& kernels, Form form) {
  return form.half ? *kernels.half : *kernels.single;
}

// The kernel that takes a layer's products.
inline const GemmKernel& gemm_of(const Kernels& kernels, DType weights, Form form) {
  if (is_8bit(weights)) return kernels.int8->gemm;
  return form.half ? kernels.half->gemm : float_kernel(kernels, weights, form.packing, false);
}

// How many times as long that kernel takes over a group of so few outputs.
inline double slowdown_of(const GemmKernel& kernel, Index outputs) {
  return outputs <= kernel.lanes ? tuning::one_vector_slowdown(kernel.lanes * size_of(kernel.sums)) : 1;
}

// The time of arithmetic that streams weights of that size that many times.
double with_weight_traffic(const Caches& caches, double cycles, double weight_bytes, double passes);

}  // namespace armops
