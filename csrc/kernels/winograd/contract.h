// What Winograd's transforms are given.
#pragma once

#include "kernels/contract.h"
#include "kernels/winograd/tiles.h"

namespace armops {

// A one-dimensional tile is one row, whichever way it lies in the image.
struct WinogradInputArgs {
  const void* image;  // The tile's first pixel inside the image.
  Index row_stride, column_stride;
  Range rows, columns;  // Those inside the image.
  Index channels;
  void* transformed;  // Padded to whole panels.
  Index point_stride;
};

struct WinogradOutputArgs {
  const void* products;  // Padded to whole panels, as is the bias.
  Index point_stride, channels;
  const void* bias;
  const void* residual;  // May be null.
  Index residual_row_stride, residual_column_stride;
  void* output;
  Index row_stride, column_stride, rows, columns;
  Clamp clamp;
};

// Energy is a sum of squares, over pixels and channels.
struct TileEnergy {
  float total = 0;
  float least_field = 0;  // No output's receptive field has less.
};
using PixelEnergies = float[kMaxWinogradSide][kMaxWinogradSide];

struct WinogradTransforms {
  // Adds the inputs' energy to the last argument.
  void (*input)(const WinogradInputArgs&, TileEnergy&);
  // Returns whether every value was finite before the residual and the clamp.
  bool (*output)(const WinogradOutputArgs&);
};

struct WinogradKernels {
  WinogradTransforms tiles[kWinogradTileCount];
  // From a row for each tap to a row for each point, in float32 or float16. The count is a multiple of kPanel.
  void (*weights)(WinogradTile, const Matrix& taps, Index count, const Matrix& points);
  // Adds the energy of each pixel, which is zero only for one of zeros. float32 inputs are scaled first.
  void (*add_pixel_energies)(const WinogradInputArgs&, float scale, PixelEnergies&);
};

}  // namespace armops
