#include "kernels/blockwise/select.h"

#include "kernels/blockwise/isa/exports.h"
#include "kernels/isa/exports.h"

namespace armops {

const BlockwiseKernels& blockwise_kernels_for([[maybe_unused]] const Kernels& kernels) {
#if defined(__x86_64__)
  if (kernels.int8 == &kVnniInt8) return kVnniBlockwise;
  if (kernels.int8 == &kAvx512Int8) return kAvx512Blockwise;
  if (kernels.int8 == &kAvx2Int8) return kAvx2Blockwise;
#elif defined(__aarch64__)
  if (kernels.int8 == &kI8mmInt8) return kI8mmBlockwise;
  if (kernels.int8 == &kDotprodInt8) return kDotprodBlockwise;
  if (kernels.int8 == &kNeonInt8) return kNeonBlockwise;
#endif
  return kPortableBlockwise;
}

}  // namespace armops
