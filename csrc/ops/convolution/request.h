// What any of the convolution operators was asked, and the checks that they all share.
#pragma once

#include "ops/convolution/convolution.h"
#include "ops/product/quantization.h"

namespace armops {

// Scales and zero points are those of the input, the weight, the output and then any residual. `channel_scales`
// replaces the weight's scale.
#define ARMOPS_QUANTIZATION "float[] scales=[], int[] zero_points=[0, 0, 0], Tensor? channel_scales=None"

struct QuantizationArguments {
  Reals scales;
  Integers zero_points;
  Tensor channel_scales;

  static QuantizationArguments read(Arguments& a) { return {a.reals(), a.integers(), a.optional_tensor()}; }
  bool given() const;
};

// Either `weight` or `prepared` is defined.
struct ConvRequest {
  Tensor input, weight, prepared, bias, residual, slopes, gate;
  Convolution convolution;
  ActivationCode activation = {};
  bool residual_last = false;
  QuantizationArguments quantization;
  bool float_output = false, rounds_once = false;
  Integers table;
  double table_step = 0;
  bool plans_only = false;  // The layer is planned apart from its quantisation, for weights that are prepared once.
  // As in Preferences.
  Index tile = 0, runner_up = 0;
  double byte_price = 0;

  Preferences preferences() const {
    return {.algorithm = Algorithm(convolution.algorithm),
            .fast_math = convolution.fast_math,
            .tile = tile,
            .runner_up = runner_up,
            .byte_price = byte_price};
  }
};

// A request that has passed, with all that follows from it but the algorithm.
class CheckedRequest {
 public:
  CheckedRequest(const ConvRequest& request, const Context& context);

  DType type;
  Dims sizes, strides;  // Of the output.
  bool channels_last;
  ConvArgs conv = {};  // Its geometry, images and epilogue.
  Filter filter;
  std::optional<Form> prepared_form;  // Unknown for a fake tensor.
  Quantization quantization = {};

 private:
  DType weight_type(const std::optional<PreparedHeader>& header) const;
  void shape_output(const ImageShape& input, const Context& context);
  void check_float(const ImageShape& input, const Context& context) const;
  void check_8bit();
  void check_bias_fits(Index limit) const;

  const ConvRequest& request_;
};

// It takes any request to one of the three below.
std::unique_ptr<Op> make_convolution(const ConvRequest& request, const Context& context);
std::unique_ptr<Op> make_ordinary(const ConvRequest& request, const Context& context);
std::unique_ptr<Op> make_transposed(const ConvRequest& request, const Context& context);
std::unique_ptr<Op> make_transposed_int8(const ConvRequest& request, const Context& context);

}  // namespace armops
