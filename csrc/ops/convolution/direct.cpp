#include "ops/convolution/direct.h"

#include <algorithm>
#include <cstring>

#include "core/scratch.h"
#include "ops/convolution/narrow.h"
#include "ops/convolution/thin.h"
#include "ops/product/formats/floats.h"

namespace armops {
namespace {

Index max_pixels(const ConvArgs& conv) {
  const Geometry& g = conv.geometry;
  const Index with_pointers = round_down(tuning::kMaxRowPointers / (g.taps() * g.z.kernel), kTileRows);
  const Index fitting = within(with_pointers, 2 * kTileRows, tuning::kConvolutionRows);
  return lesser(fitting, conv.product->max_rows(fitting));
}

struct Buffers {
  Index padding, padding_bytes, pointers, product, total;

  Buffers(const ConvArgs& conv, Index pixels) {
    const Geometry& g = conv.geometry;
    const bool is_padded = g.y.is_padded() || g.x.is_padded() || g.z.is_padded();
    padding_bytes = is_padded ? greater(g.groups, g.x.kernel) * g.plane_inputs() * size_of(conv.input.type) : 0;
    Offsets offsets;
    padding = offsets.take(padding_bytes);
    pointers = offsets.take(pixels * g.taps() * g.z.kernel * sizeof(void*));
    product = offsets.take(conv.product->scratch_bytes(pixels));
    total = offsets.total();
  }
};

// Where a kernel row's pixels are adjacent in memory, they make one longer segment.
Index segments_in_row(const ConvArgs& conv) {
  const Geometry& g = conv.geometry;
  const bool joins = conv.input.x * g.x.dilation == g.group_inputs && g.groups * g.z.kernel == 1 && !g.x.is_padded();
  return joins ? 1 : g.x.kernel;
}

// What every product of the layer shares, with pointers to that many pixels.
GemmArgs product_args(const ConvArgs& conv, Index pointer_stride) {
  const Geometry& g = conv.geometry;
  const Index row_taps = segments_in_row(conv);
  GemmArgs args{};
  args.pointer_stride = pointer_stride;
  args.segments = g.y.kernel * row_taps * g.z.kernel;
  args.depth = g.plane_inputs() * (row_taps == 1 ? g.x.kernel : 1);
  return args;
}

// Whether each output reads only the input with its own number, and those lie evenly apart.
bool reads_own_pixel(const ConvArgs& conv) {
  const Geometry& g = conv.geometry;
  const auto is_plain = [](const Axis& axis) {
    return axis.stride == 1 && axis.padding == 0 && axis.input == axis.output;
  };
  return g.taps() == 1 && g.is_2d() && is_plain(g.y) && is_plain(g.x) && conv.input.even_pixels(g) == g.pixels();
}

// Fills pointers[kernel row][segment of the row][z tap][pixel].
void point_at_taps(const ConvArgs& conv, Range pixels, const void* padding, const void** pointers,
                   Index pointer_stride) {
  const Geometry& g = conv.geometry;
  const Index row_taps = segments_in_row(conv);
  const Axis &y = g.y, &x = g.x;
  const Index size = size_of(conv.input.type), count = length(pixels), step = x.stride * conv.input.x * size;
  if (reads_own_pixel(conv)) return point_evenly(pointers, count, conv.input.data + pixels.begin * step, step);
  Index column = pixels.begin % x.output, row = pixels.begin / x.output % y.output;
  Index plane = pixels.begin / x.output / y.output;
  for (Index done = 0, run; done < count; done += run, column = 0) {
    run = lesser(count - done, x.output - column);
    for (Index tap_z = 0; tap_z < g.z.kernel; ++tap_z) {
      const Index source = g.input_plane(plane, tap_z);
      const std::byte* origin = conv.input.at(greater(source, 0), 0, 0);
      for (Index tap_x = 0; tap_x < row_taps; ++tap_x) {
        const Index left = x.start(column) + tap_x * x.dilation;
        const Range across = source < 0 ? Range{0, 0} : steps_inside(left, x.stride, run, x.input);
        for (Index tap_y = 0; tap_y < y.kernel; ++tap_y) {
          const Index top = y.start(row) + tap_y * y.dilation;
          const Range inside = top >= 0 && top < y.input ? across : Range{0, 0};
          const void** entries = pointers + ((tap_y * row_taps + tap_x) * g.z.kernel + tap_z) * pointer_stride + done;
          for (Index i = 0; i < inside.begin; ++i) entries[i] = padding;
          for (Index i = inside.end; i < run; ++i) entries[i] = padding;
          if (!length(inside)) continue;
          const std::byte* first =
              origin + (top * conv.input.y + (left + inside.begin * x.stride) * conv.input.x) * size;
          point_evenly(entries + inside.begin, length(inside), first, step);
        }
      }
    }
    if (++row == y.output) row = 0, ++plane;
  }
}

bool suits(const Filter&, Form form) { return form.tile == 0 && (!form.half || form.packing == Packing::kOwnType); }

double cycles(const Kernels& kernels, const Geometry& g, DType type, Form form) {
  const GemmKernel& kernel = gemm_of(kernels, type, form);
  const double pixels = double(g.pixels()), outputs = double(g.groups * round_up(g.group_outputs, kernel.lanes));
  const double weights = outputs * double(g.taps()) * double(g.group_inputs);
  const bool is_plain = form.packing == Packing::kFloat32;
  const std::optional<Narrow> narrow = choose_narrow(kernels, g, type, form);
  double macs = narrow ? double(g.groups) * narrow->macs : slowdown_of(kernel, g.group_outputs) * weights;
  macs += tuning::kOutputMacs * outputs;
  if (const double thin = is_plain && is_float(type) ? thin_macs(g) : 0) macs = thin;
  if (kernel.operands == DType::kBFloat16) macs += tuning::kPairingMacs * double(g.taps() * g.inputs());
  return with_weight_traffic(kernels.caches, pixels * macs / kernel.macs_per_cycle,
                             weights * double(size_of(is_plain ? kernel.operands : type)),
                             std::max(1., pixels / tuning::kConvolutionRows));
}

Index scratch_bytes(const Kernels&, const ConvArgs& conv) {
  return Buffers(conv, lesser(conv.geometry.pixels(), max_pixels(conv))).total;
}

Split split(const Kernels&, const ConvArgs& conv, Index threads) {
  return split_work(conv.geometry.pixels(), conv.layout.panels(), max_pixels(conv), threads, conv.product->overheads());
}

bool run(const Kernels&, const ConvArgs& conv, const Split& split, const Team& team) {
  team.run(split.tasks(), [&](Index task, std::byte* scratch) {
    run_direct_block(conv, split.rows_of(task), split.units_of(task), scratch);
  });
  return true;
}

}  // namespace

void point_evenly(const void** pointers, Index count, const std::byte* first, Index step) {
  using Pair [[gnu::vector_size(2 * sizeof(void*))]] = uintptr_t;
  const Pair low{uintptr_t(first), uintptr_t(first) + step}, high = low + uintptr_t(2 * step);
  Index i = 0;
  for (Pair moved{}; i + 4 <= count; i += 4, moved += uintptr_t(4 * step)) {
    const Pair first_two = low + moved, next_two = high + moved;
    std::memcpy(pointers + i, &first_two, sizeof(Pair));
    std::memcpy(pointers + i + 2, &next_two, sizeof(Pair));
  }
  for (; i < count; ++i) pointers[i] = first + i * step;
}

ProductRequest product_request(const ConvArgs& conv) {
  const Geometry& g = conv.geometry;
  return {.weights = {.type = conv.layout.type, .depth = g.taps() * g.group_inputs, .layout = conv.layout},
          .rows = conv.input.type,
          .output = conv.output.type,
          .addend = conv.has_residual ? std::optional(conv.residual.type) : std::nullopt,
          .block_depth = conv.layout.depth};
}

std::unique_ptr<Product> make_float_product(const Kernels& kernels, const ConvArgs& conv) {
  const ProductRequest request = product_request(conv);
  return std::make_unique<FloatProduct>(kernels, request,
                                        float_abilities(gemm_of(kernels, conv.layout.type, conv.use), request));
}

void run_direct_block(const ConvArgs& conv, Range pixels, Range panels, std::byte* scratch) {
  const Geometry& g = conv.geometry;
  const Buffers buffers(conv, length(pixels));
  std::memset(scratch + buffers.padding, conv.padding, buffers.padding_bytes);
  const Index inputs = g.plane_inputs();
  const void** pointers = buffer_at<const void*>(scratch, buffers.pointers);
  point_at_taps(conv, pixels, scratch + buffers.padding, pointers, length(pixels));

  GemmArgs args = product_args(conv, length(pixels));
  args.c_is_cold = true;
  conv.layout.for_each_group(panels, [&](Index group, Range columns, Index panel) {
    const Index channel = group * g.group_outputs + columns.begin;
    args.a_offset = group * inputs;
    args.columns = length(columns);
    args.bias = conv.bias + panel * kPanel * size_of(conv.product->bias_type());
    conv.for_each_output_run(pixels, {channel, channel + args.columns}, [&](Range run, const OutputBlock& out) {
      args.a = pointers + (run.begin - pixels.begin);
      args.rows = length(run);
      args.c = out.data;
      args.c_stride = out.stride;
      args.addend = out.residual;
      args.addend_stride = out.residual_stride;
      conv.product->multiply({.args = args,
                              .weights = conv.panels,
                              .group = group,
                              .first_column = columns.begin,
                              .first_channel = channel,
                              .precomputed = conv.precomputed},
                             conv.epilogue, scratch + buffers.product);
    });
  });
}

void sum_directly(const ConvArgs& conv, std::span<const Range> runs, Index group, Range columns, std::byte* sums,
                  std::byte* scratch) {
  const Index capacity = lesser(conv.geometry.pixels(), max_pixels(conv));
  const Buffers buffers(conv, capacity);
  std::memset(scratch + buffers.padding, 0, buffers.padding_bytes);
  const void** pointers = buffer_at<const void*>(scratch, buffers.pointers);
  GemmArgs args = product_args(conv, capacity);
  args.a = pointers;
  args.a_offset = group * conv.geometry.plane_inputs();
  args.columns = args.c_stride = length(columns);
  for (auto run = runs.begin(); run != runs.end();) {
    for (args.rows = 0; run != runs.end() && args.rows + length(*run) <= capacity; ++run) {
      point_at_taps(conv, *run, scratch + buffers.padding, pointers + args.rows, capacity);
      args.rows += length(*run);
    }
    args.c = sums;
    conv.product->multiply({.args = args, .weights = conv.panels, .group = group, .first_column = columns.begin}, {},
                           scratch + buffers.product);
    sums += args.rows * args.c_stride * size_of(conv.output.type);
  }
}

const ConvAlgorithm kDirectAlgorithm{suits, cycles, nullptr, scratch_bytes, split, run};

}  // namespace armops
