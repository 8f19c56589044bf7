#include "conv/direct.h"

#include <cstring>

#include "core/scratch.h"
#include "gemm/multiply.h"

namespace armops {
namespace {

constexpr Index kMaxPixels = 384;
constexpr Index kMaxTableEntries = 8 * kKiB;

Index max_pixels(const Convolution& conv) {
  const Geometry& g = conv.geometry;
  const Index fitting = within(round_down(kMaxTableEntries / g.taps(), kTileRows), 2 * kTileRows, kMaxPixels);
  return is_8bit(conv.input.type) ? lesser(fitting, int8_block_rows(g.taps() * g.group_inputs)) : fitting;
}

struct Buffers {
  Index table, padding, padding_bytes, int8, total;

  Buffers(const Kernels& kernels, const Convolution& conv) {
    const Geometry& g = conv.geometry;
    const Index pixels = lesser(g.pixels(), max_pixels(conv));
    const bool is_padded = g.y.is_padded() || g.x.is_padded();
    padding_bytes = is_padded ? greater(g.inputs(), g.x.kernel * g.group_inputs) * size_of(conv.input.type) : 0;
    Offsets offsets;
    table = offsets.take(pixels * g.taps() * sizeof(void*));
    padding = offsets.take(padding_bytes);
    int8 = offsets.take(is_8bit(conv.input.type) ? int8_scratch_bytes(kernels, pixels, g.taps() * g.group_inputs) : 0);
    total = offsets.total();
  }
};

// Fills table[kernel row][tap of the row][pixel].
void point_at_taps(const Convolution& conv, Range pixels, Index row_taps, const void* padding, const void** table) {
  const Axis &y = conv.geometry.y, &x = conv.geometry.x;
  const Index count = length(pixels), step = x.stride * conv.input.x * size_of(conv.input.type);
  Index column = pixels.begin % x.output, row = pixels.begin / x.output % y.output;
  Index image = pixels.begin / x.output / y.output;
  for (Index done = 0, run; done < count; done += run, column = 0) {
    run = lesser(count - done, x.output - column);
    for (Index tap_x = 0; tap_x < row_taps; ++tap_x) {
      const Index left = x.start(column) + tap_x * x.dilation;
      const Range across = steps_inside(left, x.stride, run, x.input);
      for (Index tap_y = 0; tap_y < y.kernel; ++tap_y) {
        const Index top = y.start(row) + tap_y * y.dilation;
        const Range inside = top >= 0 && top < y.input ? across : Range{0, 0};
        const void** entries = table + (tap_y * row_taps + tap_x) * count + done;
        for (Index i = 0; i < inside.begin; ++i) entries[i] = padding;
        for (Index i = inside.end; i < run; ++i) entries[i] = padding;
        if (!length(inside)) continue;
        const std::byte* first = conv.input.at(image, top, left + inside.begin * x.stride);
        _Pragma("GCC unroll 4") for (Index i = 0; i < length(inside); ++i) entries[inside.begin + i] = first + i * step;
      }
    }
    if (++row == y.output) row = 0, ++image;
  }
}

}  // namespace

Split split_direct(const Convolution& conv, Index threads) {
  const Overheads overheads = is_8bit(conv.input.type) ? Overheads{12, 1} : Overheads{8, .5};
  return split_work(conv.geometry.pixels(), conv.layout.panels(), max_pixels(conv), threads, overheads);
}

Index direct_scratch_bytes(const Kernels& kernels, const Convolution& conv) { return Buffers(kernels, conv).total; }

void run_direct_block(const Kernels& kernels, const Convolution& conv, Range pixels, Range panels, std::byte* scratch) {
  const Geometry& g = conv.geometry;
  const Buffers buffers(kernels, conv);
  std::memset(scratch + buffers.padding, conv.padding, buffers.padding_bytes);
  // Where a kernel row's pixels are adjacent in memory, they make one longer segment.
  const bool joins_row = conv.input.x * g.x.dilation == g.group_inputs && g.groups == 1 && !g.x.is_padded();
  const Index row_taps = joins_row ? 1 : g.x.kernel;
  const void** table = buffer_at<const void*>(scratch, buffers.table);
  point_at_taps(conv, pixels, row_taps, scratch + buffers.padding, table);

  GemmArgs args{};
  args.a = table;
  args.rows = args.table_stride = length(pixels);
  args.segments = g.y.kernel * row_taps;
  args.depth = g.group_inputs * (g.x.kernel / row_taps);
  args.panel_stride = conv.layout.depth * kPanel;
  args.b_row_stride = kPanel;
  args.c_stride = args.addend_stride = g.outputs();
  conv.layout.for_each_group(panels, [&](Index group, Range columns, Index panel) {
    const Index channel = group * g.group_outputs + columns.begin, place = pixels.begin * g.outputs() + channel;
    args.a_offset = group * g.group_inputs;
    args.columns = length(columns);
    args.b = conv.panels + panel * conv.layout.panel_bytes();
    if (is_8bit(conv.input.type)) {
      const Int8Output output = conv.int8_output(pixels.begin, channel, panel * kPanel);
      return multiply_int8(kernels, args, conv.sums, output, scratch + buffers.int8);
    }
    args.c = conv.output.data + place * 4;
    args.addend = conv.has_residual ? conv.residual.data + place * 4 : nullptr;
    args.bias = conv.bias + panel * kPanel * 4;
    args.c_is_cold = true;
    multiply(kernels, *kernels.single, args, conv.activation);
  });
}

void run_direct(const Kernels& kernels, const Convolution& conv, const Team& team) {
  const Split split = split_direct(conv, team.size);
  team.run(split.tasks(), [&](Index task, std::byte* scratch) {
    run_direct_block(kernels, conv, split.rows_of(task), split.units_of(task), scratch);
  });
}

}  // namespace armops
