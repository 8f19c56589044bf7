#include "conv/chain.h"

#include <cstring>

#include "conv/plan.h"
#include "core/scratch.h"

namespace armops {
namespace {

// For each thread. A band also reads all of the weights, so it grows with them.
constexpr Index kBandBytes = 384 * kKiB, kMaxBandBytes = 1536 * kKiB;
// The height of a depthwise tile.
constexpr Index kRowStep = 3;

Range rows_read(const Axis& y, Range outputs) {
  const Index end = y.start(outputs.end - 1) + (y.kernel - 1) * y.dilation + 1;
  return {within(y.start(outputs.begin), 0, y.input), within(end, 0, y.input)};
}

// Some rows of some images.
struct Band {
  Image image;
  Range rows;

  Image from(Index row) const {
    Image result = image;
    result.data = image.at(0, row - rows.begin, 0);
    return result;
  }

  // Keeps what it already has of the wanted rows, and returns those that are missing.
  Range slide_to(Range wanted) {
    const Index kept = greater(0, rows.end - wanted.begin);
    if (kept) std::memmove(image.data, from(wanted.begin).data, kept * image.y * size_of(image.type));
    rows = wanted;
    return {wanted.begin + kept, wanted.end};
  }
};

}  // namespace

Chain::Chain(const Kernels& kernels, std::span<const Link> links, Index threads)
    : kernels_(kernels), links_(links), threads_(threads) {
  const Geometry& g = links.back().conv.geometry;
  Index weight_bytes = 0;
  for (const Link& link : links) weight_bytes += panel_layout(link.filter, link.use).bytes();
  const Index budget = threads * within(4 * weight_bytes, kBandBytes, kMaxBandBytes);
  const Index steps = ceil_div(g.y.output, kRowStep);
  const Index fitting = largest(1, steps, [&](Index n) { return buffer_bytes(1, n * kRowStep) <= budget; });
  rows_ = even_block(steps, fitting) * kRowStep;
  if (fitting == steps) images_ = even_block(g.batch, greater(1, budget / buffer_bytes(1, rows_)));
}

Index Chain::rows_held(Index link, Index band_rows) const {
  const Index height = links_[link].conv.geometry.y.output;
  if (link == last()) return lesser(band_rows, height);
  const Axis& next = links_[link + 1].conv.geometry.y;
  return lesser(height, (rows_held(link + 1, band_rows) - 1) * next.stride + (next.kernel - 1) * next.dilation + 1);
}

Index Chain::buffer_bytes(Index images, Index band_rows) const {
  Offsets offsets;
  for (Index i = 0; i < last(); ++i) offsets.take(images * rows_held(i, band_rows) * row_bytes(i));
  return offsets.total();
}

void Chain::run_images(Range images, std::byte* output, Launch launch) const {
  const Convolution &first = links_.front().conv, &final = links_.back().conv;
  const auto whole = [&](Image image, std::byte* data, Index height) {
    image.data = data + images.begin * image.n * size_of(image.type);
    return Band{image, {0, height}};
  };
  // Link i reads band i, and writes band i + 1.
  Band bands[kMaxLinks + 1];
  bands[0] = whole(first.input, first.input.data, first.geometry.y.input);
  bands[last() + 1] = whole(final.output, output, final.geometry.y.output);
  std::byte* buffers = reserve_outer_scratch(buffer_bytes());
  Offsets offsets;
  for (Index i = 0; i < last(); ++i) {
    const Geometry& g = links_[i].conv.geometry;
    const Index rows = rows_held(i, rows_);
    std::byte* data = buffers + offsets.take(images_ * rows * row_bytes(i));
    bands[i + 1] = {Image::dense(data, final.output.type, rows, g.x.output, g.outputs()), {0, 0}};
  }

  for (Index top = 0; top < final.geometry.y.output; top += rows_) {
    Range missing[kMaxLinks] = {};
    missing[last()] = {top, lesser(final.geometry.y.output, top + rows_)};
    for (Index i = last(); i > 0 && length(missing[i]); --i) {
      missing[i - 1] = bands[i].slide_to(rows_read(links_[i].conv.geometry.y, missing[i]));
    }
    for (Index i = 0; i <= last(); ++i) {
      if (!length(missing[i])) continue;
      const Link& link = links_[i];
      Convolution part = link.conv;
      Axis& y = part.geometry.y;
      const Range read = rows_read(y, missing[i]);
      y = {length(read), length(missing[i]), y.kernel, y.stride, y.dilation, read.begin - y.start(missing[i].begin)};
      part.geometry.batch = length(images);
      part.input = bands[i].from(read.begin);
      part.output = bands[i + 1].from(missing[i].begin);
      if (part.has_residual) part.residual.data = link.conv.residual.at(images.begin, missing[i].begin, 0);
      ConvPlan(kernels_, part, link.filter, link.use, threads_)
          .run(part.output.data, link.prepared, link.bias, {}, launch);
    }
  }
}

void Chain::run(std::byte* output, Launch launch) const {
  const Index batch = links_.front().conv.geometry.batch;
  for (Index image = 0; image < batch; image += images_) {
    run_images({image, lesser(batch, image + images_)}, output, launch);
  }
}

}  // namespace armops
