#include "conv/choose.h"

#include <algorithm>
#include <optional>
#include <string>

#include "winograd/winograd.h"

namespace armops {
namespace {

// What one core draws from beyond its L2, which is where a model's weights come from.
constexpr double kBytesPerCycle = 7;
constexpr double kCachedBytes = 768 * kKiB;
// To transform one vector at one Winograd point, and to prepare one weight.
constexpr double kTransformCycles = 3.5, kPrepareCycles = 1;

// Prefetching hides most of whichever takes less time.
double overlapped(double compute, double weight_bytes, double passes) {
  const double memory = weight_bytes * (weight_bytes > kCachedBytes ? passes : 1) / kBytesPerCycle;
  return std::max(compute, memory) + 0.25 * std::min(compute, memory);
}

double winograd_cycles(const Arithmetic& arithmetic, const Geometry& g, WinogradTile tile) {
  const auto tiles_along = [&](const Axis& axis) {
    const Index phases = lesser(axis.phases(), axis.output);
    return double(phases * ceil_div(ceil_div(axis.output, phases), tile_extent(tile, axis)));
  };
  const auto products_along = [&](const Axis& axis) {
    const double tiles = tiles_along(axis), missing = tiles * double(tile_extent(tile, axis)) - double(axis.output);
    return axis.kernel == 1 ? tiles : tiles * side_of(tile) - std::min(tiles, missing);
  };
  const double tiles = double(g.batch) * tiles_along(g.y) * tiles_along(g.x);
  const double points = points_of(tile) * double(g.groups);
  const double products = double(g.batch) * products_along(g.y) * products_along(g.x) / points_of(tile);
  const double weights = points * double(g.group_inputs) * double(round_up(g.group_outputs, arithmetic.lanes));
  const double vectors =
      double(ceil_div(g.group_inputs, arithmetic.lanes) + ceil_div(g.group_outputs, arithmetic.lanes));
  const double passes = std::max(1., tiles / double(winograd_block_tiles(g, tile, arithmetic.type)));
  const double transforms = tiles * points * vectors * kTransformCycles * (arithmetic.lanes > 8 ? 2 : 1);
  const double calls = 60 * points * passes;
  return overlapped(products * weights / arithmetic.macs_per_cycle, weights * double(size_of(arithmetic.type)),
                    passes) +
         transforms + calls;
}

bool has_unit_strides(const Geometry& g) { return g.y.stride == 1 && g.x.stride == 1; }

bool needs_fast_math(WinogradTile tile) { return tile.axes == 2 && side_of(tile) > kMaxAccurateSide; }

[[noreturn]] void refuse_winograd(const Geometry& g, const Filter& f, const Preferences& preferences) {
  require(is_float(f.type), "weight is ", f.type, "; for Winograd it must be float32, float16 or bfloat16");
  require(has_unit_strides(g), "stride is [", g.y.stride, ", ", g.x.stride, "]; for Winograd it must be 1");
  std::string tiles;
  for (int tile = 0; tile < kWinogradTileCount; ++tile) {
    if (!Form{Form::kWinograd, false, tile}.suits(f)) continue;
    tiles += (tiles.empty() ? "" : " or ") + std::to_string(kWinogradTiles[tile].outputs);
    if (needs_fast_math(kWinogradTiles[tile])) tiles += " (with fast_math)";
  }
  require(!tiles.empty(), "weight has a ", f.height, "x", f.width,
          " kernel; for Winograd it must be 3x3, 5x5, or 1xN or Nx1 with N of 3, 5 or 7");
  fail("tile is ", preferences.tile, "; for a ", f.height, "x", f.width, " kernel it must be ", tiles);
}

}  // namespace

double estimated_cycles(const Kernels& kernels, const Geometry& g, DType type, Form form) {
  const Arithmetic& arithmetic = form.half ? *kernels.half : *kernels.single;
  if (form.kind == Form::kWinograd) return winograd_cycles(arithmetic, g, kWinogradTiles[form.tile]);
  const double pixels = double(g.pixels()), taps = double(g.taps());
  if (form.kind == Form::kDepthwise) return pixels * double(g.outputs()) * (taps + 8) / arithmetic.macs_per_cycle;
  const double outputs = double(g.groups * round_up(g.group_outputs, arithmetic.lanes));
  const double weights = outputs * taps * double(g.group_inputs);
  const double speed = is_8bit(type) ? kernels.int8->macs_per_cycle : arithmetic.macs_per_cycle;
  return overlapped(pixels * (weights + 8 * outputs) / speed, weights * (is_8bit(type) ? 1 : 4),
                    std::max(1., pixels / 384));
}

Form choose_form(const Kernels& kernels, const Geometry& g, const Filter& f, const Preferences& preferences,
                 bool single_use) {
  const Algorithm algorithm = preferences.algorithm;
  const bool half = preferences.fast_math && f.type == DType::kFloat16 && kernels.half;
  if (algorithm == Algorithm::kDepthwise ||
      (algorithm != Algorithm::kWinograd && f.group_inputs == 1 && f.groups > 1)) {
    require(f.group_inputs == 1, "weight has ", f.group_inputs, " inputs to a group; a depthwise one must have 1");
    return {Form::kDepthwise, half};
  }
  std::optional<Form> best;
  double least = 0;
  const auto consider = [&](Form form) {
    double cycles = estimated_cycles(kernels, g, f.type, form);
    if (single_use) cycles += kPrepareCycles * double(prepared_header(f, form).bytes) / 4;
    if (!best || cycles < least) best = form, least = cycles;
  };
  if (algorithm != Algorithm::kWinograd) consider({});
  for (int tile = 0; tile < kWinogradTileCount && algorithm != Algorithm::kDirect && has_unit_strides(g); ++tile) {
    const WinogradTile shape = kWinogradTiles[tile];
    const Form form{Form::kWinograd, half && side_of(shape) <= kMaxHalfSide, tile};
    const bool wanted = preferences.tile == 0 || preferences.tile == shape.outputs;
    if (wanted && form.suits(f) && (preferences.fast_math || !needs_fast_math(shape))) consider(form);
  }
  if (!best) refuse_winograd(g, f, preferences);
  return *best;
}

Form choose_use(const Kernels& kernels, const Geometry& g, Form prepared, const Preferences& preferences) {
  const bool half_is_usable = kernels.half && preferences.fast_math;
  if (prepared.kind == Form::kDepthwise) return {Form::kDepthwise, prepared.half && half_is_usable};
  if (prepared.kind == Form::kDirect || !has_unit_strides(g) || (prepared.half && !half_is_usable)) return {};
  if (preferences.algorithm == Algorithm::kWinograd) return prepared;
  const auto cycles = [&](Form form) { return estimated_cycles(kernels, g, DType::kFloat32, form); };
  return preferences.algorithm != Algorithm::kDirect && cycles(prepared) < cycles({}) ? prepared : Form{};
}

}  // namespace armops
