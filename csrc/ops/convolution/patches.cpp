#include "ops/convolution/patches.h"

#include <cstring>

#include "core/scratch.h"
#include "ops/copy/kernels.h"

namespace armops {
namespace {

// Pixels of an image, some rows by some columns, each of them `y_step` and `x_step` apart.
struct Rectangle {
  Matrix first_row;
  Index row_stride;

  Rectangle(const Image& image, Index n, Index top, Index left, Index y_step = 1, Index x_step = 1)
      : first_row{image.at(n, top, left), image.type, image.x * x_step, image.c}, row_stride(image.y * y_step) {}
  Matrix row(Index y) const {
    Matrix result = first_row;
    result.data += y * row_stride * size_of(result.type);
    return result;
  }
  Rectangle from_channel(Index channel) const {
    Rectangle result = *this;
    result.first_row = offset(first_row, 0, channel);
    return result;
  }
  bool is_seamless(Index columns) const { return row_stride == columns * first_row.row_stride; }
};

// Between planes and pixels of a few channels, as at the two ends of a network. Returns false for any other copy.
bool copy_streams(const Kernels& kernels, const Rectangle& from, const Rectangle& to, Index rows, Index columns,
                  Index channels) {
  const Matrix &source = from.first_row, &target = to.first_row;
  if (channels < 2 || channels > kMaxStreams || is_8bit(source.type)) return false;
  const auto has_pixels = [&](const Matrix& m) { return m.column_stride == 1 && m.row_stride == channels; };
  const bool interleaves = source.row_stride == 1 && has_pixels(target);
  if (!interleaves && !(target.row_stride == 1 && has_pixels(source))) return false;
  const StreamKernels& streams = kernels_for<StreamKernels>(kernels.vectors);
  const auto rearrange = [&](const Matrix& first, Index layers, Index count, const Matrix& place,
                             Index from_layer_stride) {
    StreamArgs args{{},       {},    place.data,          to.row_stride,      layers,
                    channels, count, place.column_stride, size_of(place.type)};
    for (Index i = 0; i < channels; ++i) {
      args.from[i] = offset(first, 0, i).data;
      args.from_layer_strides[i] = from_layer_stride;
    }
    (interleaves ? streams.interleave : streams.deinterleave)(args);
  };
  if (source.type == target.type) {
    rearrange(source, rows, columns, target, from.row_stride);
    return true;
  }
  // The values change their type first, in the order that they have.
  constexpr Index kPixels = 256;
  alignas(kCacheLine) std::byte line[kPixels * kMaxStreams * sizeof(float)];
  const Matrix converted{line, target.type, source.row_stride, interleaves ? kPixels : 1};
  for (Index y = 0; y < rows; ++y) {
    for (Index x = 0; x < columns; x += kPixels) {
      const Index count = lesser(kPixels, columns - x);
      kernels.movement->copy(offset(from.row(y), x, 0), converted, count, channels);
      rearrange(converted, 1, count, offset(to.row(y), x, 0), 0);
    }
  }
  return true;
}

void copy_pixels(const Kernels& kernels, const Rectangle& from, const Rectangle& to, Index rows, Index columns,
                 Index channels) {
  if (copy_streams(kernels, from, to, rows, columns, channels)) return;
  if (from.is_seamless(columns) && to.is_seamless(columns)) {
    return kernels.movement->copy(from.first_row, to.first_row, rows * columns, channels);
  }
  for (Index y = 0; y < rows; ++y) kernels.movement->copy(from.row(y), to.row(y), columns, channels);
}

}  // namespace

Patches::Division::Division(const Axis& axis)
    : phases(lesser(axis.phases(), axis.output)),
      lattice(axis.lattice()),
      stride(axis.lattice_stride()),
      kernel(axis.kernel),
      outputs(ceil_div(axis.output, phases)),
      block(outputs),
      blocks(1) {}

Patches::Patches(const Caches& caches, const ConvArgs& whole, const Staging& staging)
    : staging_(staging),
      y_(whole.geometry.y),
      x_(whole.geometry.x),
      planes_(whole.geometry.batch * y_.phases * x_.phases) {
  const Geometry& g = whole.geometry;
  const auto usable = [&](const Image& image, DType type) {
    return image.type == type && image.c == 1 && image.depth == 1;
  };
  in_place_ = y_.phases * x_.phases == 1 && usable(whole.output, staging.output_type) &&
              (!whole.has_residual || usable(whole.residual, staging.residual_type));
  choose_sizes(caches, whole);
  const Index outputs = in_place_ ? 0 : plane_block_ * y_.block * x_.block * g.outputs();
  const Index inputs = checked_product(
      "a patch", {plane_block_, y_.window(y_.block), x_.window(x_.block), g.inputs() * staging.repeats});
  Offsets offsets;
  offsets.take(inputs * size_of(staging.input_type));
  output_offset_ = offsets.take(outputs * size_of(staging.output_type));
  residual_offset_ = offsets.take(whole.has_residual ? outputs * size_of(staging.residual_type) : 0);
  buffer_bytes_ = offsets.total();
  row_bytes_ =
      staging.repeats > 1 ? round_up(x_.window(x_.block) * g.inputs() * size_of(staging.input_type), kCacheLine) : 0;
}

void Patches::choose_sizes(const Caches& caches, const ConvArgs& whole) {
  const Geometry& g = whole.geometry;
  const double input_pixel = double(g.inputs() * staging_.repeats * size_of(staging_.input_type));
  const Index output_size = size_of(staging_.output_type) + (whole.has_residual ? size_of(staging_.residual_type) : 0);
  const double output_pixel = in_place_ ? 0 : double(g.outputs() * output_size);
  const auto bytes = [&](Index rows, Index columns) {
    return double(y_.window(rows)) * double(x_.window(columns)) * input_pixel + double(rows * columns) * output_pixel;
  };
  // Patches stay in L2, unless the weights are so large that reading them fewer times matters more.
  const double budget = double(within(2 * staging_.weight_bytes, tuning::patch_bytes(caches), tuning::kMaxPatchBytes));
  // A patch much thinner than the kernel would be mostly border.
  const auto thinnest = [](const Division& axis, Index tile) {
    return lesser(axis.outputs, round_up(greater(1, 2 * (axis.kernel - 1) / axis.stride), tile));
  };
  Index rows =
      largest(thinnest(y_, staging_.tile_height), y_.outputs, [&](Index n) { return bytes(n, x_.outputs) <= budget; });
  Index columns = largest(1, x_.outputs, [&](Index n) {
    return bytes(rows, n) <= (n <= thinnest(x_, staging_.tile_width) ? tuning::kMaxPatchBytes : budget);
  });
  rows = largest(1, rows, [&](Index n) { return bytes(n, columns) <= tuning::kMaxPatchBytes; });
  const auto divide = [](Division& axis, Index limit, Index tile) {
    if (limit < tile || limit == axis.outputs) tile = 1;
    axis.block = even_block(ceil_div(axis.outputs, tile), limit / tile) * tile;
    axis.blocks = ceil_div(axis.outputs, axis.block);
  };
  divide(y_, rows, staging_.tile_height);
  divide(x_, columns, staging_.tile_width);
  plane_block_ = y_.blocks * x_.blocks > 1 ? 1 : even_block(planes_, greater(1, Index(budget / bytes(rows, columns))));
  plane_blocks_ = ceil_div(planes_, plane_block_);
}

Patches::Place Patches::place_of(Index patch) const {
  const Index first = patch / (y_.blocks * x_.blocks) * plane_block_;
  return {{first, lesser(planes_, first + plane_block_)},
          y_.part(patch / x_.blocks % y_.blocks),
          x_.part(patch % x_.blocks)};
}

Patches::Plane Patches::plane_of(const Place& place, Index plane) const {
  const Index index = place.planes.begin + plane;
  return {index / (y_.phases * x_.phases), index / x_.phases % y_.phases + place.rows.begin * y_.phases,
          index % x_.phases + place.columns.begin * x_.phases};
}

ConvArgs Patches::describe(const ConvArgs& whole, Index patch, std::byte* buffers) const {
  const Place place = place_of(patch);
  ConvArgs staged = whole;
  Geometry& g = staged.geometry;
  g.batch = length(place.planes);
  g.z = {};
  g.groups *= staging_.repeats;
  g.group_outputs /= staging_.repeats;
  g.y = {y_.window(length(place.rows)), length(place.rows), y_.kernel, y_.stride, 1, 0};
  g.x = {x_.window(length(place.columns)), length(place.columns), x_.kernel, x_.stride, 1, 0};
  staged.input = Image::dense(buffers, staging_.input_type, g.y.input, g.x.input, g.inputs());
  const auto stage = [&](const Image& image, DType type, Index offset) {
    if (!in_place_)
      return Image::dense(buffers ? buffers + offset : nullptr, type, g.y.output, g.x.output, g.outputs());
    Image part = image;
    if (buffers) part.data = image.at(place.planes.begin, place.rows.begin, place.columns.begin);
    return part;
  };
  staged.output = stage(whole.output, staging_.output_type, output_offset_);
  if (whole.has_residual) staged.residual = stage(whole.residual, staging_.residual_type, residual_offset_);
  return staged;
}

void Patches::fill_input(const Kernels& kernels, const ConvArgs& whole, Plane plane, const ConvArgs& staged,
                         Index index, Range rows, std::byte* row_buffer) const {
  const Geometry& g = whole.geometry;
  const Index width = staged.geometry.x.input, size = size_of(staging_.input_type), pixel_bytes = staged.input.x * size;
  const Index top = g.y.start(plane.top) + rows.begin * y_.lattice, left = g.x.start(plane.left);
  const Range down = steps_inside(top, y_.lattice, length(rows), g.y.input);
  const Range across = steps_inside(left, x_.lattice, width, g.x.input);
  const bool passes_z_edge = g.input_plane(plane.image, 0) < 0 || g.input_plane(plane.image, g.z.kernel - 1) < 0;
  for (Index y = 0; y < length(rows); ++y) {
    const Range inside = y >= down.begin && y < down.end && !passes_z_edge ? across : Range{0, 0};
    std::byte* row = staged.input.at(index, rows.begin + y, 0);
    if (inside.begin > 0) std::memset(row, whole.padding, inside.begin * pixel_bytes);
    if (inside.end < width)
      std::memset(row + inside.end * pixel_bytes, whole.padding, (width - inside.end) * pixel_bytes);
  }
  if (!length(down) || !length(across)) return;
  const auto source = [&](Index tap) {
    return Rectangle(whole.input, g.input_plane(plane.image, tap), top + down.begin * y_.lattice,
                     left + across.begin * x_.lattice, y_.lattice, x_.lattice);
  };
  const Rectangle to(staged.input, index, rows.begin + down.begin, across.begin);
  if (g.z.kernel > 1) {
    // Each group's inputs become those of all its z taps.
    for (Index tap = 0; tap < g.z.kernel; ++tap) {
      for (Index group = 0; group < g.groups && g.input_plane(plane.image, tap) >= 0; ++group) {
        copy_pixels(kernels, source(tap).from_channel(group * g.plane_inputs()),
                    to.from_channel(group * g.group_inputs + tap * g.plane_inputs()), length(down), length(across),
                    g.plane_inputs());
      }
    }
    return;
  }
  if (passes_z_edge) return;
  const Rectangle from = source(0);
  if (staging_.repeats == 1) return copy_pixels(kernels, from, to, length(down), length(across), g.inputs());
  for (Index y = 0; y < length(down); ++y) {
    const Matrix row = from.row(y), dense{row_buffer, staging_.input_type, g.inputs(), 1};
    const bool is_dense = row.type == dense.type && row.row_stride == dense.row_stride && row.column_stride == 1;
    if (!is_dense) kernels.movement->copy(row, dense, length(across), g.inputs());
    kernels.movement->repeat(is_dense ? row.data : row_buffer, to.row(y).data, size, length(across) * g.inputs(),
                             staging_.repeats);
  }
}

// Calls copy(real pixels, staged pixels, rows, columns). A later phase may have fewer outputs than the patch has room
// for.
template <class Copy>
void Patches::for_each_output_block(const ConvArgs& whole, const Image& image, const Place& place, const Image& staged,
                                    const Team& team, Copy copy) const {
  team.run(team.size, [&](Index part, std::byte*) {
    const Range part_rows = share(length(place.rows), team.size, part);
    for (Index i = 0; i < length(place.planes) && length(part_rows); ++i) {
      const Plane plane = plane_of(place, i);
      const Index top = plane.top + part_rows.begin * y_.phases;
      const Index rows = steps_inside(top, y_.phases, length(part_rows), whole.geometry.y.output).end;
      const Index columns = steps_inside(plane.left, x_.phases, length(place.columns), whole.geometry.x.output).end;
      if (!rows || !columns) continue;
      copy(Rectangle(image, plane.image, top, plane.left, y_.phases, x_.phases),
           Rectangle(staged, i, part_rows.begin, 0), rows, columns);
    }
  });
}

void Patches::fill(const Kernels& kernels, const ConvArgs& whole, Index patch, const ConvArgs& staged,
                   const Team& team) const {
  const Place place = place_of(patch);
  team.run(team.size, [&](Index part, std::byte* scratch) {
    const Range rows = share(staged.geometry.y.input, team.size, part);
    for (Index i = 0; i < length(place.planes) && length(rows); ++i) {
      fill_input(kernels, whole, plane_of(place, i), staged, i, rows, scratch);
    }
  });
  if (in_place_ || !whole.has_residual) return;
  for_each_output_block(whole, whole.residual, place, staged.residual, team,
                        [&](const Rectangle& real, const Rectangle& buffer, Index rows, Index columns) {
                          copy_pixels(kernels, real, buffer, rows, columns, whole.geometry.outputs());
                        });
}

void Patches::write_back(const Kernels& kernels, const ConvArgs& whole, Index patch, const ConvArgs& staged,
                         const Team& team) const {
  if (in_place_) return;
  for_each_output_block(whole, whole.output, place_of(patch), staged.output, team,
                        [&](const Rectangle& real, const Rectangle& buffer, Index rows, Index columns) {
                          copy_pixels(kernels, buffer, real, rows, columns, whole.geometry.outputs());
                        });
}

}  // namespace armops
