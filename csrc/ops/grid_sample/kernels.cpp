// Positions follow torch's own steps in float32, since their rounding decides ties, and the weights of a long axis.
#include "ops/grid_sample/kernels.h"

#include "kernels/simd/target.h"
// The kernels are written over that header.
#include "kernels/simd/gather.h"

namespace armops {
namespace {

constexpr float kAllWhole = 0x1p23f;  // From here up, every float32 is a whole number.

ARMOPS_INLINE F32 nearest_whole(F32 x) {
  const F32 rounded = F32(U32(magnitude(x) + kAllWhole - kAllWhole) | (U32(x) & 0x80000000));
  return magnitude(x) < kAllWhole ? rounded : x;
}

ARMOPS_INLINE F32 floor_of(F32 x) {
  const F32 nearest = nearest_whole(x);
  return nearest > x ? nearest - 1 : nearest;
}

// Rounded once on every CPU, as it is by torch's compilers.
ARMOPS_INLINE F32 fused(F32 a, float b, F32 sum) {
#ifdef ARMOPS_PORTABLE
  for (int i = 0; i < kLanes; ++i) sum[i] = float(double(a[i]) * b + sum[i]);
  return sum;
#else
  return multiply_add(a, splat<F32>(b), sum);
#endif
}

// From the grid's -1 to 1, to pixels.
ARMOPS_INLINE F32 position_of(F32 coordinate, int32_t size, const SampleGeometry& g) {
  const float extent = float(g.aligns_corners ? size - 1 : size), low = g.aligns_corners ? 0 : -0.5f;
  F32 position = fused(coordinate + 1, extent / 2, splat<F32>(low));
  if (g.padding == SamplePadding::kZeros) return position;
  if (g.padding == SamplePadding::kReflection) {
    const float period = 2 * extent;
    const F32 distance = magnitude(position - low), rest = fused(floor_of(distance / period), -period, distance);
    position = at_most(rest, period - rest) + low;
  }
  // A NaN goes to the first pixel.
  return at_most(position > 0 ? position : F32{}, splat<F32>(float(size - 1)));
}

// One row or column of pixels for each lane.
struct Line {
  U32 offset;
  I32 is_inside;

  ARMOPS_INLINE Line(F32 whole, int32_t after, int32_t size, int32_t step) {
    const I32 fits = magnitude(whole) < 0x1p31f;
    const U32 index = U32(__builtin_convertvector(fits ? whole : F32{}, I32)) + after;
    is_inside = fits & (index < uint32_t(size));
    offset = index * uint32_t(step);
  }
};

ARMOPS_INLINE I32 offset_of(const Line& row, const Line& column) {
  return row.is_inside & column.is_inside ? I32(row.offset + column.offset) : splat<I32>(kOutside);
}

void locate(const SampleGeometry& shared, Index count, Samples& samples) {
  const SampleGeometry g = shared;
  for (Index i = 0; i < count; i += kLanes) {
    const F32 x = position_of(load_first<F32>(samples.x + i, count - i), g.width, g);
    const F32 y = position_of(load_first<F32>(samples.y + i, count - i), g.height, g);
    if (g.mode == SampleMode::kNearest) {
      store(samples.offsets[0] + i,
            offset_of({nearest_whole(y), 0, g.height, g.y_step}, {nearest_whole(x), 0, g.width, g.x_step}));
      continue;
    }
    const F32 left = floor_of(x), top = floor_of(y), across = x - left, down = y - top;
    ARMOPS_UNROLL for (int corner = 0; corner < kSampleCorners; ++corner) {
      const int is_below = corner / 2, is_right = corner % 2;
      store(samples.offsets[corner] + i,
            offset_of({top, is_below, g.height, g.y_step}, {left, is_right, g.width, g.x_step}));
      store(samples.weights[corner] + i, (is_below ? down : 1 - down) * (is_right ? across : 1 - across));
    }
  }
}

// A nearest pixel is copied as it is.
template <int Corners, class Read, class Weight>
ARMOPS_INLINE auto blend(Read read, Weight weight) {
  auto sum = Corners == 1 ? read(0) : read(0) * weight(0);
  ARMOPS_UNROLL for (int corner = 1; corner < Corners; ++corner) {
    if constexpr (sizeof(sum) == sizeof(F32)) {
      sum = multiply_add(read(corner), weight(corner), sum);
    } else {
      sum += read(corner) * weight(corner);
    }
  }
  return sum;
}

// A pixel has at least one V of channels.
template <int Corners, class V>
void blend_pixels_in(const BlendArgs a) {
  constexpr Index kWidth = kLanesOf<V>;
  for (Index i = 0; i < a.count; ++i) {
    const float* pixels[Corners];
    V weights[Corners] = {};
    ARMOPS_UNROLL for (int corner = 0; corner < Corners; ++corner) {
      const int32_t offset = a.samples->offsets[corner][i];
      // A branch would be mispredicted along the image's edges.
      const uintptr_t inside = uintptr_t(a.from) + offset * a.from_stride * sizeof(float),
                      is_outside = Index{offset} >> 63;
      pixels[corner] = reinterpret_cast<const float*>(inside ^ ((inside ^ uintptr_t(a.zeros)) & is_outside));
      if (Corners > 1) weights[corner] = splat<V>(a.samples->weights[corner][i]);
    }
    const auto write = [&](Index channel) ARMOPS_LAMBDA {
      const auto read = [&](int corner) ARMOPS_LAMBDA { return load<V>(pixels[corner] + channel); };
      const auto weight = [&](int corner) ARMOPS_LAMBDA { return weights[corner]; };
      store(a.to + i * a.to_stride + channel, blend<Corners>(read, weight));
    };
    for (Index channel = 0; channel + kWidth < a.channels; channel += kWidth) write(channel);
    // The last vector overlaps the one before, which costs less than a partial one.
    write(a.channels - kWidth);
  }
}

template <int Corners>
void blend_pixels_of(const BlendArgs& args) {
  using Few = float __attribute__((vector_size(kMinPixelChannels * sizeof(float))));
  args.channels < kLanes ? blend_pixels_in<Corners, Few>(args) : blend_pixels_in<Corners, F32>(args);
}

// Whether, for a whole vector of outputs, the corners are inside the image and each row's two lie side by side.
ARMOPS_INLINE bool has_pairs(const Samples& samples, Index i) {
  const auto offsets = [&](int corner) ARMOPS_LAMBDA { return load<I32>(samples.offsets[corner] + i); };
  const I32 are_pairs = (subtract(offsets(1), offsets(0)) == 1) & (subtract(offsets(3), offsets(2)) == 1) &
                        ((offsets(0) | offsets(2)) >= 0);
  return sum_lanes(are_pairs) == -kLanes;
}

template <int Corners>
void blend_planes_of(const BlendArgs a) {
  for (Index i = 0; i < a.count; i += kLanes) {
    const auto weight = [&](int corner) ARMOPS_LAMBDA { return load<F32>(a.samples->weights[corner] + i); };
    const bool reads_pairs = Corners > 1 && has_pairs(*a.samples, i);
    for (Index channel = 0; channel < a.channels; ++channel) {
      const float* plane = a.from + channel * a.from_stride;
      F32 values[kSampleCorners];
      if (reads_pairs) {
        gather_pairs(plane, a.samples->offsets[0] + i, values[0], values[1]);
        gather_pairs(plane, a.samples->offsets[2] + i, values[2], values[3]);
      } else {
        ARMOPS_UNROLL for (int corner = 0; corner < Corners; ++corner) values[corner] =
            gather(plane, load<I32>(a.samples->offsets[corner] + i));
      }
      const auto read = [&](int corner) ARMOPS_LAMBDA { return values[corner]; };
      store_first(a.to + channel * a.to_stride + i, blend<Corners>(read, weight), a.count - i);
    }
  }
}

void blend_pixels(const BlendArgs& args) {
  args.mode == SampleMode::kNearest ? blend_pixels_of<1>(args) : blend_pixels_of<kSampleCorners>(args);
}

void blend_planes(const BlendArgs& args) {
  args.mode == SampleMode::kNearest ? blend_planes_of<1>(args) : blend_planes_of<kSampleCorners>(args);
}

}  // namespace

ARMOPS_EXPORT(GridSampleKernels, (GridSampleKernels{locate, blend_pixels, blend_planes}))

}  // namespace armops
