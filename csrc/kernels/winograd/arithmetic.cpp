#include "kernels/simd/target.h"
// The kernels are written over that header.
#include "kernels/winograd/transforms.h"
#include "kernels/winograd/weights.h"

namespace armops {
namespace {

template <int... Tile>
constexpr WinogradKernels kernels_of(std::integer_sequence<int, Tile...>) {
  return {{winograd_transforms<Real, Tile>()...}, winograd_weights, add_pixel_energies<Real>};
}

}  // namespace

ARMOPS_EXPORT(WinogradKernels, kernels_of(std::make_integer_sequence<int, kWinogradTileCount>{}))
ARMOPS_EXPORT(WinogradWeightColumns, (WinogradWeightColumns{winograd_weight_column}))

}  // namespace armops
