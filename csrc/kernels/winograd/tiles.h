// Winograd's tiles, and the interpolation points from which their matrices follow.
#pragma once

#include "core/arithmetic.h"

namespace armops {

// F(outputs, taps), along one axis or both.
struct WinogradTile {
  int outputs, taps, axes;
};

// Prepared weights name a tile by its place here: only append.
constexpr WinogradTile kWinogradTiles[] = {
    {2, 3, 2}, {4, 3, 2}, {6, 3, 2}, {2, 5, 2}, {3, 5, 2}, {4, 5, 2},
    {2, 3, 1}, {4, 3, 1}, {6, 3, 1}, {2, 5, 1}, {4, 5, 1}, {2, 7, 1},
};
constexpr int kWinogradTileCount = sizeof(kWinogradTiles) / sizeof(WinogradTile);
constexpr int kMaxWinogradSide = 8;
// Larger sides are too inexact in half precision.
constexpr int kMaxHalfSide = 6;
// Along both axes, larger sides need fast_math even in float32.
constexpr int kMaxAccurateSide = 7;

static constexpr int side_of(WinogradTile tile) { return tile.outputs + tile.taps - 1; }
static constexpr int points_of(WinogradTile tile) { return side_of(tile) * (tile.axes == 2 ? side_of(tile) : 1); }

// A side's points are 0 if the side is even, then +p and -p for each of its pairs, then infinity.
static constexpr int zero_points_of(int side) { return 1 - side % 2; }
static constexpr int pairs_of(int side) { return (side - 1) / 2; }

// Those for sides of 6 and 7 came from a search for the least float32 error. For 6, it is a third of that of the usual
// 1 and 2. Prepared weights depend on them.
static constexpr double winograd_point(int side, int pair) {
  constexpr double kPairs[][3] = {{1}, {}, {11. / 16, 23. / 16}, {5. / 16, 7. / 8, 13. / 8}, {1, 2, .5}};
  return kPairs[side - 4][pair];
}

// The coefficient of x^(2 * power) in the product of x^2 - p^2 over all pairs but `omitted`.
static constexpr double vanishing_coefficient(int side, int omitted, int power) {
  double coefficients[pairs_of(kMaxWinogradSide) + 1] = {1};
  for (int pair = 0; pair < pairs_of(side); ++pair) {
    if (pair == omitted) continue;
    const double root = winograd_point(side, pair) * winograd_point(side, pair);
    for (int i = pairs_of(side); i >= 0; --i) coefficients[i] = (i ? coefficients[i - 1] : 0) - root * coefficients[i];
  }
  return coefficients[power];
}

static constexpr double integer_power(double base, int exponent) {
  return exponent ? base * integer_power(base, exponent - 1) : 1;
}

// The weight transform G: a tap's power of the point, over the value there of that point's input polynomial.
static constexpr double weight_coefficient(WinogradTile tile, int point, int tap) {
  const int side = side_of(tile), zeros = zero_points_of(side), pair = (point - zeros) / 2;
  if (point == side - 1) return tap == tile.taps - 1;
  if (point < zeros) return tap == 0 ? 1 / vanishing_coefficient(side, -1, 0) : 0;
  const double p = (point - zeros) % 2 ? -winograd_point(side, pair) : winograd_point(side, pair);
  double others = 0;
  for (int i = 0; i < pairs_of(side); ++i) others += vanishing_coefficient(side, pair, i) * integer_power(p, 2 * i);
  return integer_power(p, tap) / (2 * integer_power(p, 1 + zeros) * others);
}

}  // namespace armops
