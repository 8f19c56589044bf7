// Depthwise convolution with one output for each channel. patches.h repeats the channels for a depth multiplier.
#pragma once

#include "ops/convolution/algorithms.h"

namespace armops {

Index int8_depthwise_scratch_bytes(const ConvArgs& conv);
void run_int8_depthwise(const Kernels& kernels, const ConvArgs& conv, const Split& split, const Team& team);

// Divides outputs into even strips of at most `limit`, whose members are `phases` apart. Calls
// visit(first output, length, count) for each run of strips of one length.
template <class Visit>
void for_each_run(Range outputs, Index phases, Index limit, Visit visit) {
  for (Index first = outputs.begin; first < lesser(outputs.begin + phases, outputs.end); ++first) {
    const Index members = ceil_div(outputs.end - first, phases), strips = ceil_div(members, limit);
    const Index shorter = members / strips, longer_count = members % strips;
    if (longer_count) visit(first, shorter + 1, longer_count);
    visit(first + longer_count * (shorter + 1) * phases, shorter, strips - longer_count);
  }
}

// Calls visit(first output, length) for each of those strips.
template <class Visit>
void for_each_strip(Range outputs, Index phases, Index limit, Visit visit) {
  for_each_run(outputs, phases, limit, [&](Index first, Index length, Index count) {
    for (Index i = 0; i < count; ++i) visit(first + i * length * phases, length);
  });
}

}  // namespace armops
