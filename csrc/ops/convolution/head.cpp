#include "ops/convolution/head.h"

#include "kernels/heads/contract.h"
#include "ops/copy/block.h"

namespace armops {
namespace {

// Their sums stay in L1. Shorter runs than the second would leave most lanes idle.
constexpr Index kBlockPixels = 1024, kMinRunPixels = 16;

// The pixels that lie evenly apart in both images.
Index run_pixels(const ConvArgs& conv) {
  return lesser(conv.input.even_pixels(conv.geometry), conv.output.even_pixels(conv.geometry));
}

void run_block(const Kernels& kernels, const ConvArgs& conv, Range pixels, std::byte* scratch) {
  const Geometry& g = conv.geometry;
  const HeadArgs args{.input = reinterpret_cast<const float*>(conv.input.at_pixel(g, pixels.begin, 0)),
                      .input_stride = conv.input.c,
                      .inputs = g.inputs(),
                      .outputs = g.outputs(),
                      .pixels = length(pixels),
                      .panel = reinterpret_cast<const float*>(conv.panels),
                      .bias = reinterpret_cast<const float*>(conv.bias),
                      .sums = reinterpret_cast<float*>(scratch),
                      .sums_stride = kBlockPixels};
  kernels_for<HeadKernel>(kernels.vectors).multiply(args);
  const Matrix sums{scratch, DType::kFloat32, 1, kBlockPixels};
  for (Index channel = 0; channel < g.outputs(); ++channel) {
    // Here a block's columns are pixels, which all have their channel's slope.
    Epilogue epilogue = conv.epilogue;
    if (epilogue.slopes) epilogue.activation.a = epilogue.slopes[channel];
    epilogue.slopes = nullptr;
    epilogue.apply(kernels, {offset(sums, 0, channel).data, sums.type, kBlockPixels, 1, length(pixels), 0});
  }
  const Matrix output{conv.output.at_pixel(g, pixels.begin, 0), conv.output.type, conv.output.x, conv.output.c};
  copy_block(kernels, sums, output, length(pixels), g.outputs());
}

double cycles(const Kernels& kernels, const Geometry& g, DType type, Form form) {
  return kDirectAlgorithm.cycles(kernels, g, type, form);
}

Index scratch_bytes(const Kernels&, const ConvArgs& conv) {
  return conv.geometry.outputs() * kBlockPixels * Index{sizeof(float)};
}

Split split(const Kernels&, const ConvArgs& conv, Index threads) {
  return split_work(conv.geometry.pixels(), 1, kBlockPixels, threads, {.rows = kMinRunPixels, .units = 0});
}

bool run(const Kernels& kernels, const ConvArgs& conv, const Split& split, const Team& team) {
  const Index run = run_pixels(conv);
  team.run(split.tasks(), [&](Index task, std::byte* scratch) {
    const Range pixels = split.rows_of(task);
    for (Index begin = pixels.begin, end; begin < pixels.end; begin = end) {
      end = lesser(pixels.end, round_down(begin, run) + run);
      run_block(kernels, conv, {begin, end}, scratch);
    }
  });
  return true;
}

}  // namespace

bool runs_as_head(const ConvArgs& conv) {
  const Geometry& g = conv.geometry;
  const auto is_pointwise = [](const Axis& axis) { return axis.kernel == 1 && axis.stride == 1 && !axis.is_padded(); };
  if (conv.use.kind != Form::kDirect || conv.use.half || conv.use.packing != Packing::kFloat32) return false;
  if (g.groups > 1 || g.outputs() > kMaxHeadOutputs || g.inputs() == 0 || conv.has_residual) return false;
  if (!g.is_2d() || !is_pointwise(g.y) || !is_pointwise(g.x)) return false;
  if (conv.input.type != DType::kFloat32 || conv.output.type != DType::kFloat32) return false;
  return conv.input.x == 1 && run_pixels(conv) >= kMinRunPixels;
}

const ConvAlgorithm kHeadAlgorithm{nullptr, cycles, nullptr, scratch_bytes, split, run};

}  // namespace armops
