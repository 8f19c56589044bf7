// Winograd convolution, with its three stages fused over a block of tiles that stays in cache.
#pragma once

#include "winograd/tiling.h"

namespace armops {

// `tile` is a place in kWinogradTiles. Strides and dilations are one.
Split split_winograd(const Convolution& conv, int tile, Index threads);
Index winograd_scratch_bytes(const Kernels& kernels, const Convolution& conv, int tile);

// A float32 tile that meets NaN or infinity is made again directly, so that they spread no further than they should.
// Half-precision arithmetic returns false instead, and leaves that to the caller.
bool run_winograd(const Kernels& kernels, const Arithmetic& arithmetic, const Convolution& conv, int tile,
                  const Team& team);

// The most tiles that share one pass over the weights.
Index winograd_block_tiles(const Geometry& geometry, WinogradTile tile, DType type);

}  // namespace armops
