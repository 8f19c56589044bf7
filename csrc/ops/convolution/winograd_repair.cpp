#include "ops/convolution/winograd_repair.h"

#include <cmath>
#include <cstring>

#include "ops/convolution/direct.h"

namespace armops {

Repairs::Repairs(const Kernels& kernels, const ConvArgs& conv, Index group, Range columns)
    : kernels_(kernels),
      conv_(conv),
      group_(group),
      columns_(columns),
      bias_(conv.bias + (group * conv.layout.group_panels() * kPanel + columns.begin) * size_of(conv.output.type)) {}

void Repairs::inspect(const Tile& tile, const PixelEnergies& energies, bool is_finite) {
  const Geometry& g = conv_.geometry;
  float columns[kMaxWinogradSide] = {}, total = 0;
  for (const auto& row : energies) {
    for (Index x = 0; x < kMaxWinogradSide; ++x) columns[x] += row[x];
  }
  for (const float column : columns) total += column;
  if (total == 0 && is_finite) return;  // Winograd is exact on a tile of zeros.

  const auto remedy_for = [&](float field) {
    if (std::isnan(field)) return Remedy::kNaN;
    // Weights that are not finite make NaN even of zeros.
    if (!is_finite) return Remedy::kDirect;
    if (field == 0) return Remedy::kBias;
    return field >= total / kMaxEnergyRatio ? Remedy::kNone : Remedy::kDirect;
  };
  const bool is_vertical = g.x.kernel == 1;
  for (Index y = 0; y < length(tile.rows); ++y) {
    float under_kernel[kMaxWinogradSide] = {};  // For each column, over the rows that this row of outputs reads.
    for (Index tap = 0; tap < g.y.kernel; ++tap) {
      if (is_vertical) {
        under_kernel[0] += energies[0][y + tap];
      } else {
        for (Index x = 0; x < kMaxWinogradSide; ++x) under_kernel[x] += energies[y + tap][x];
      }
    }
    Remedy remedies[kMaxWinogradSide];
    const Index width = length(tile.columns), left = tile.columns.begin;
    for (Index x = 0; x < width; ++x)
      remedies[x] = remedy_for(std::accumulate(under_kernel + x, under_kernel + x + g.x.kernel, 0.f));
    for (Index begin = 0, end = 0; begin < width; begin = end) {
      while (end < width && remedies[end] == remedies[begin]) ++end;
      repair(remedies[begin], tile.image, tile.rows.begin + y, {left + begin, left + end});
    }
  }
}

void Repairs::repair(Remedy remedy, Index image, Index y, Range columns) {
  if (remedy == Remedy::kNone) return;
  if (remedy == Remedy::kDirect) {
    const Index row = (image * conv_.geometry.y.output + y) * conv_.geometry.x.output;
    runs_[run_count_++] = {row + columns.begin, row + columns.end};
    return;
  }
  const OutputBlock outputs = outputs_at(image, y, columns);
  if (remedy == Remedy::kBias) return write(outputs, bias_, 0);
  // Every epilogue keeps a NaN, and all ones is one in both types.
  const Index size = size_of(outputs.type);
  for (Index i = 0; i < outputs.rows; ++i)
    std::memset(outputs.data + i * outputs.stride * size, 0xff, outputs.columns * size);
}

OutputBlock Repairs::outputs_at(Index image, Index y, Range columns) const {
  const Image &output = conv_.output, &residual = conv_.residual;
  const Index channel = group_ * conv_.geometry.group_outputs + columns_.begin;
  return {.data = output.at(image, y, columns.begin, channel),
          .type = output.type,
          .stride = output.x,
          .rows = length(columns),
          .columns = length(columns_),
          .first_channel = channel,
          .residual = conv_.has_residual ? residual.at(image, y, columns.begin, channel) : nullptr,
          .residual_stride = residual.x};
}

void Repairs::write(const OutputBlock& outputs, const std::byte* sums, Index stride) const {
  const Index size = size_of(outputs.type);
  for (Index i = 0; i < outputs.rows; ++i)
    std::memcpy(outputs.data + i * outputs.stride * size, sums + i * stride * size, outputs.columns * size);
  if (outputs.residual || conv_.epilogue.activation.kind != ActivationKind::kIdentity)
    conv_.epilogue.apply(kernels_, outputs);
}

bool Repairs::finish(std::byte* sums, std::byte* scratch) const {
  if (run_count_ == 0) return true;
  if (conv_.use.half && conv_.use.packing != Packing::kOwnType) return false;
  const Geometry& g = conv_.geometry;
  const Index width = length(columns_);
  const std::span<const Range> runs(runs_, run_count_);
  sum_directly(conv_, runs, group_, columns_, sums, scratch);
  for (const Range& run : runs) {
    const Index row = run.begin / g.x.output, left = run.begin % g.x.output;
    Epilogue{}.apply(kernels_, {sums, conv_.output.type, width, length(run), width, 0, bias_, 0});
    write(outputs_at(row / g.y.output, row % g.y.output, {left, left + length(run)}), sums, width);
    sums += length(run) * width * size_of(conv_.output.type);
  }
  return true;
}

}  // namespace armops
