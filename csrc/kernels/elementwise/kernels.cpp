#include "kernels/simd/target.h"
// The kernels are written over that header.
#include "kernels/elementwise/copy.h"
#include "kernels/elementwise/finish.h"
#include "kernels/elementwise/pool.h"
#include "kernels/gemm/dots.h"

namespace armops {

ARMOPS_EXPORT(Movement, (Movement{copy, repeat, finish, dots, sum_pool, rescale, largest_magnitude}))

}  // namespace armops
