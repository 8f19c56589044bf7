#include "ops/convolution/choose.h"

#include <algorithm>
#include <string>

#include "cpu/memory.h"
#include "ops/convolution/ranking.h"

namespace armops {
namespace {

bool has_unit_strides(const Geometry& g) { return g.y.stride == 1 && g.x.stride == 1; }

bool needs_fast_math(WinogradTile tile) { return tile.axes == 2 && side_of(tile) > kMaxAccurateSide; }

// The cycles of all the threads together. They wait longer for each byte of weights than one does by itself.
double team_cycles(const Kernels& kernels, const Geometry& g, DType weights, Form form, Index threads) {
  const Filter filter{g.groups, g.group_inputs, g.group_outputs, g.y.kernel, g.x.kernel, weights};
  const bool reads_taps = form.kind == Form::kDirect || form.is_transient;
  // As Winograd's weights pass through the caches, they also push its blocks out to memory.
  constexpr double kWinogradTraffic = 1.4;
  const double bytes = reads_taps ? double(panel_layout(filter, form).bytes())
                                  : kWinogradTraffic * double(transformed_bytes(filter, form));
  const double extra_wait =
      double(threads) / shared_bytes_per_cycle(threads, last_level_cache_bytes()) - 1 / tuning::kBytesPerCycle;
  // Cores with BFMMLA mostly have twice the multipliers that NEON's estimates count on, and no faster a memory.
  // Weights that do not stay in L2 are read again for about every kMatrixRows pixels.
  const bool is_streamed = bytes > double(tuning::usable_l2(kernels.caches));
  const double passes = is_streamed ? std::max(1., double(g.pixels()) / tuning::kMatrixRows) : 1;
  const double wide_core_wait = kernels.bfloat16 ? passes / tuning::kBytesPerCycle : 0;
  return algorithm_of(form).cycles(kernels, g, weights, form) + (extra_wait + wide_core_wait) * bytes;
}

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

double with_weight_traffic(const Caches& caches, double cycles, double weight_bytes, double passes) {
  const double memory =
      weight_bytes * (weight_bytes > double(tuning::usable_l2(caches)) ? passes : 1) / tuning::kBytesPerCycle;
  return std::max(cycles, memory) + tuning::kUnhiddenShare * std::min(cycles, memory);
}

Form direct_form(const Kernels& kernels, DType weights, Packing packing, bool fast_math) {
  return {Form::kDirect, float_kernel(kernels, weights, packing, fast_math).operands == DType::kFloat16, 0, packing};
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
  Ranking ranking;
  const auto consider = [&](Form form) {
    double cycles = team_cycles(kernels, g, f.type, form, preferences.threads);
    if (single_use) cycles += tuning::kPrepareCycles * double(prepared_header(f, form).bytes) / 4;
    if (preferences.byte_price > 0) cycles += preferences.byte_price * double(prepared_header(f, form).bytes);
    ranking.add(form, cycles);
  };
  if (algorithm != Algorithm::kWinograd) {
    const Packing packing = choose_packing(kernels, f.type, preferences.fast_math, g.pixels());
    consider(direct_form(kernels, f.type, packing, preferences.fast_math));
    if (packing == Packing::kFours) consider({});  // A group of very few outputs does not repay pairing its rows.
  }
  for (int tile = 0; tile < kWinogradTileCount && algorithm != Algorithm::kDirect && has_unit_strides(g); ++tile) {
    const WinogradTile shape = kWinogradTiles[tile];
    const bool is_half = half && side_of(shape) <= kMaxHalfSide;
    Form form{Form::kWinograd, is_half, tile, is_half ? Packing::kOwnType : Packing::kFloat32};
    const bool wanted = preferences.tile == 0 || preferences.tile == shape.outputs;
    if (!wanted || !form.suits(f) || (needs_fast_math(shape) && !preferences.fast_math)) continue;
    consider(form);
    form.is_transient = true;
    if (preferences.byte_price > 0) consider(form);
  }
  if (ranking.empty()) refuse_winograd(g, f, preferences);
  return ranking.at(preferences.runner_up);
}

Form choose_use(const Kernels& kernels, const Geometry& g, DType weights, Form prepared,
                const Preferences& preferences) {
  const bool half_is_usable = kernels.half && preferences.fast_math;
  if (prepared.kind == Form::kDepthwise) return {Form::kDepthwise, prepared.half && half_is_usable};
  const Form direct = direct_form(kernels, weights, prepared.packing, preferences.fast_math);
  if (prepared.kind == Form::kDirect || !has_unit_strides(g) || (prepared.half && !half_is_usable)) return direct;
  if (preferences.algorithm == Algorithm::kWinograd) return prepared;
  const auto cycles = [&](Form form) { return team_cycles(kernels, g, weights, form, preferences.threads); };
  const double doubt = prepared.timed ? tuning::kEstimateError : 1;
  return preferences.algorithm != Algorithm::kDirect && cycles(prepared) < doubt * cycles(direct) ? prepared : direct;
}

}  // namespace armops
