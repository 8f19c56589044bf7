// The operators' schemas. Saved programs hold calls to them, the private ones too, so a schema may only gain
// trailing arguments with defaults. torch_armops/_ops/encoding.py defines the integer codes and `layer`.
// No int[] is ever empty, since AOTInductor would pass None in its place.
#pragma once

namespace armops::schema {

#define ARMOPS_ACTIVATION "int activation=0, float activation_a=0., float activation_b=0."
// Scales and zero points are those of the input, the weight and the output. `channel_scales` replaces the weight's.
#define ARMOPS_QUANTIZATION "float[] scales=[], int[] zero_points=[0, 0, 0], Tensor? channel_scales=None"

constexpr char kGemm[] =
    "gemm(Tensor a, Tensor b, Tensor? c=None, float alpha=1., float beta=1., " ARMOPS_ACTIVATION ") -> Tensor";

constexpr char kConv2d[] =
    "conv2d(Tensor input, Tensor weight, Tensor? bias=None, int[2] stride=1, int[2] padding=0, int[2] dilation=1, "
    "int groups=1, " ARMOPS_ACTIVATION ", bool fast_math=False, int algorithm=0, " ARMOPS_QUANTIZATION ") -> Tensor";

constexpr char kWinogradConv2d[] =
    "winograd_conv2d(Tensor input, Tensor weight, Tensor? bias=None, int[2] padding=0, " ARMOPS_ACTIVATION
    ", bool fast_math=False, int tile=0) -> Tensor";

constexpr char kDepthwiseNative[] =
    "depthwise_native(Tensor input, Tensor weight, Tensor? bias=None, int[2] stride=1, int[2] padding=0, "
    "int[2] dilation=1, " ARMOPS_ACTIVATION ", bool ceil_mode=False, " ARMOPS_QUANTIZATION ") -> Tensor";

// Prepared weights are one-dimensional uint8 tensors that start with a versioned header.
constexpr char kPrepareGemm[] = "_prepare_gemm(Tensor b) -> Tensor";
constexpr char kPrepareConv2d[] = "_prepare_conv2d(Tensor weight, int[] layer, int form) -> Tensor";

// activation(alpha * a @ b + beta * c + residual). `operand` is b's type code, then its shape.
// A residual has the output's shape and type, and any strides.
constexpr char kGemmPrepared[] =
    "_gemm_prepared(Tensor a, Tensor prepared, int[] operand, Tensor? c=None, Tensor? residual=None, "
    "float alpha=1., float beta=1., " ARMOPS_ACTIVATION ") -> Tensor";

// activation(convolution + bias + residual). The activation's code is in `layer`.
constexpr char kConv2dPrepared[] =
    "_conv2d_prepared(Tensor input, Tensor prepared, int[] layer, Tensor? bias=None, Tensor? residual=None, "
    "float activation_a=0., float activation_b=0.) -> Tensor";

// The same for 8-bit tensors. Scales and zero points are those of the input, the weight, the output and the residual.
// The bias is int32, in units of input scale times weight scale. The residual is 8-bit, and a clamp's bounds are real
// values. The output has the input's type, or with `float_output` is float32 and may have any activation.
constexpr char kConv2dInt8[] =
    "_conv2d_int8(Tensor input, Tensor prepared, int[] layer, float[] scales, int[] zero_points, "
    "Tensor? channel_scales=None, Tensor? bias=None, Tensor? residual=None, float activation_a=0., "
    "float activation_b=0., bool float_output=False) -> Tensor";

// Two or three calls of _conv2d_prepared, each on the output of the one before. `layers` and `activations` join their
// `layer`s and their activations' two parameters. The residual is the last one's.
constexpr char kConv2dChain[] =
    "_conv2d_chain(Tensor input, int[] layers, float[] activations, Tensor? residual, Tensor first, "
    "Tensor? first_bias, Tensor second, Tensor? second_bias, Tensor? third=None, Tensor? third_bias=None) -> Tensor";

// A float32 linear layer on symmetric int8 weights from _prepare_gemm, with one scale for each output feature.
// Each input row is quantised to its own largest magnitude.
constexpr char kLinearDynamic[] =
    "_linear_dynamic(Tensor input, Tensor prepared, Tensor weight_scales, Tensor? bias=None, "
    "Tensor? residual=None, " ARMOPS_ACTIVATION ") -> Tensor";

// Pools [N,C,H,W] into a channels-last output. `window` is kernel, stride and padding, each as height then width, or
// all zeros for the whole image. A maximum takes float32 or 8 bits, and `ceil_mode`. A mean takes 8 bits, with the
// scales and zero points of the input and the output.
constexpr char kPool2d[] =
    "_pool2d(Tensor input, int[] window, int mode=0, float[] scales=[], int[] zero_points=[0, 0], "
    "bool float_output=False, bool ceil_mode=False) -> Tensor";

// Quantises, dequantises or adds: clamp(input + other), each of the three float32 or 8-bit. Scales and zero points are
// those of the input, `other` and the output, and are ignored for float32. `other` has the input's shape.
constexpr char kRescale[] =
    "_rescale(Tensor input, Tensor? other, float[] scales, int[] zero_points, int dtype, "
    "bool channels_last=False, " ARMOPS_ACTIVATION ") -> Tensor";

}  // namespace armops::schema
