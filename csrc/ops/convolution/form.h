// The forms that a convolution's weights can be prepared in.
#pragma once

#include "core/prepared.h"
#include "core/team.h"
#include "ops/product/panels.h"

namespace armops {

struct Filter {
  Index groups, group_inputs, group_outputs, height, width;
  DType type;
};

// A form starts with the plain taps, so it is right on any CPU and at any size.
struct Form {
  enum Kind { kDirect, kDepthwise, kWinograd };
  Kind kind = kDirect;
  bool half = false;                    // Has weights for half-precision arithmetic.
  int tile = 0;                         // A place in kWinogradTiles.
  Packing packing = Packing::kFloat32;  // Of the plain taps.
  bool timed = false;                   // A stopwatch chose it, so a close estimate does not overrule it.
  bool is_transient = false;            // To save memory, its own weights are not stored, but made on each call.

  // Prepared weights store the code. from_code refuses one that does not suit the filter.
  int32_t code() const { return kind | half << 2 | tile << 3 | int(packing) << 11 | timed << 16 | is_transient << 17; }
  static Form from_code(Index code, const Filter& filter);

  bool suits(const Filter& filter) const;
  DType transformed_type() const { return half ? DType::kFloat16 : DType::kFloat32; }
};

PanelLayout panel_layout(const Filter& filter, Form form);
// Of the form's own weights.
Index transformed_bytes(const Filter& filter, Form form);
PreparedHeader prepared_header(const Filter& filter, Form form);

// `prepared` has the header's count of bytes.
void prepare_filter(const Kernels& kernels, const Tensor& weight, const Filter& filter, Form form, std::byte* prepared,
                    const Team& team);

// The part of a weight of [outputs, inputs, height, width] that holds that panel's group.
Taps taps_of(const Tensor& weight, bool is_depthwise, const PanelLayout& layout, Index panel);

// Whether each output's weights are all of one sign, as in a blur, or all whole 256ths, as in a count or a Sobel
// filter. Direct sums of those keep their sign, or are exact. Both stop at the first output whose weights are neither.
bool is_handmade(const Tensor& weight);
bool is_handmade(const std::byte* prepared, const PanelLayout& layout);

}  // namespace armops
