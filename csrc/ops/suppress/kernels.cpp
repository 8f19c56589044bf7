#include "ops/suppress/kernels.h"

#include "kernels/simd/target.h"

namespace armops {
namespace {

struct Box {
  float left, top, right, bottom;

  float area() const { return (right - left) * (bottom - top); }
};

// These give `a` if either is NaN, as in torchvision. NEON's own minimum and maximum would give NaN.
ARMOPS_INLINE F32 larger(F32 a, F32 b) { return a < b ? b : a; }
ARMOPS_INLINE F32 smaller(F32 a, F32 b) { return b < a ? b : a; }

ARMOPS_INLINE bool overlaps(const Box& box, const BoxGroup& group, float threshold) {
  I32 found{};
  ARMOPS_UNROLL for (int i = 0; i < kPanel; i += kLanes) {
    const F32 width = smaller(load<F32>(group.right + i), splat<F32>(box.right)) -
                      larger(load<F32>(group.left + i), splat<F32>(box.left));
    const F32 height = smaller(load<F32>(group.bottom + i), splat<F32>(box.bottom)) -
                       larger(load<F32>(group.top + i), splat<F32>(box.top));
    const F32 shared = larger(F32{}, width) * larger(F32{}, height);
    found += shared / (load<F32>(group.area + i) + box.area() - shared) > threshold;
  }
  return sum_lanes(found) != 0;
}

void suppress(const SuppressArgs& args) {
  Index kept = 0;
  for (Index i = 0; i < args.count; ++i) {
    const float* sides = args.boxes + i * args.box_stride;
    const Box box{sides[0], sides[args.side_stride], sides[2 * args.side_stride], sides[3 * args.side_stride]};
    Index checked = 0;
    while (checked < kept && !overlaps(box, args.kept[checked / kPanel], args.threshold)) checked += kPanel;
    args.keeps[i] = checked >= kept;
    if (checked < kept) continue;

    BoxGroup& group = args.kept[kept / kPanel];
    const Index place = kept++ % kPanel;
    if (place == 0) {
      group = {};
      for (float& area : group.area) area = __builtin_nanf("");  // An empty place then overlaps nothing.
    }
    group.left[place] = box.left;
    group.top[place] = box.top;
    group.right[place] = box.right;
    group.bottom[place] = box.bottom;
    group.area[place] = box.area();
  }
}

}  // namespace

ARMOPS_EXPORT(SuppressKernel, (SuppressKernel{suppress}))

}  // namespace armops
