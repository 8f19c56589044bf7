"""Bad calls get a clear error, and the same one from the real operator, from its fake and from `plan`."""

import dataclasses

import pytest
import torch
from expecttest import assert_expected_inline
from operands import meta

import torch_armops as armops
from torch_armops import conv2d, depthwise_native, gemm, winograd_conv2d


def zeros(*shape, dtype=torch.float32):
    """Takes no memory, however large."""
    return torch.zeros((), dtype=dtype).expand(shape)


def message(function, *tensors, **options):
    with pytest.raises((RuntimeError, ValueError, TypeError)) as error:
        function(*tensors, **options)
    return f"{error.type.__name__}: {error.value}"


def messages(function, calls):
    """A line for each call, which is its tensors followed by a dictionary of options."""
    lines = []
    for *tensors, options in calls:
        lines.append(message(function, *tensors, **options))
        tensors, options = list(map(meta, tensors)), {name: on_meta(value) for name, value in options.items()}
        assert message(function, *tensors, **options) == lines[-1]
        assert message(armops.plan, function, *tensors, **options) == lines[-1]
    return "\n".join(lines)


def on_meta(option):
    if isinstance(option, armops.Quantization):
        return dataclasses.replace(option, weight_scale=meta(option.weight_scale))
    return option


IMAGE, WEIGHT, TAPS = zeros(1, 6, 4, 4), zeros(4, 6, 3, 3), zeros(6, 1, 3, 3)


@pytest.mark.emulated
def test_gemm():
    a, b, u8, s8 = zeros(2, 3), zeros(3, 4), zeros(3, 3, dtype=torch.uint8), zeros(3, 3, dtype=torch.int8)
    calls = [
        (a, a, {}),
        (zeros(), b, {}),
        (a, zeros(), {}),
        (zeros(2, 2, 3), zeros(3, 3, 4), {}),
        (a, b, zeros(3), {}),
        (a, b, zeros(2, 2, 4), {}),
        (a, b.half(), {}),
        (a, b, zeros(4, dtype=torch.float16), {}),
        (a.double(), b.double(), {}),
        (a.int(), b.int(), {}),
        (s8, u8, {}),
        (u8, u8, {"alpha": 2}),
        (s8, s8, {"beta": 2}),
        (u8, s8, {"activation": "relu"}),
        (zeros(1, 66052, dtype=torch.uint8), zeros(66052, 1, dtype=torch.uint8), {}),
        (zeros(2**40, 1), zeros(1, 2**40), {}),
        (zeros(*[1] * 15, 2, 3), b, {}),
        (a, [[1.0]], {}),
        (a, b, 1.0, {}),
        (s8, s8, zeros(3, dtype=torch.int32), {}),
    ]
    assert_expected_inline(
        messages(gemm, calls),
        """\
RuntimeError: a has shape [2, 3]; its last size must be 2, the number of rows of b
RuntimeError: a has no dimensions; it must have at least 1
RuntimeError: b has no dimensions; it must have at least 1
RuntimeError: a has the batch sizes [2] and b has [3]; they must broadcast together
RuntimeError: c has shape [3]; it must broadcast to the output's [2, 4]
RuntimeError: c has shape [2, 2, 4]; it must broadcast to the output's [2, 4]
RuntimeError: b is float16; for this a it must be float32
RuntimeError: c is float16; it must be float32
RuntimeError: a is float64; it must be float32, float16, bfloat16, uint8 or int8
RuntimeError: a is int32; it must be float32, float16, bfloat16, uint8 or int8
RuntimeError: b is uint8; for this a it must be int8
RuntimeError: alpha is 2; an 8-bit gemm gives raw sums, so it must be 1
RuntimeError: beta is 2; an 8-bit gemm gives raw sums, so it must be 1
RuntimeError: activation is given; an 8-bit gemm gives raw sums, so it must be None
RuntimeError: K, the number of products in each sum, is 66052; it must be at most 66051 for these 8-bit operands, or the 32-bit sum could overflow
RuntimeError: the output would have the sizes [1099511627776, 1099511627776], which is too large; their product must be at most 2^52
RuntimeError: a tensor has too many dimensions; it may have at most 16
TypeError: b is a list; it must be a tensor
TypeError: c is a float; it must be a tensor or None
RuntimeError: c is given; an 8-bit gemm gives raw sums, so it must be None""",
    )


@pytest.mark.emulated
def test_conv2d():
    calls = [
        (zeros(4, 4), WEIGHT, {}),
        (IMAGE, zeros(4, 6, 3), {}),
        (IMAGE, zeros(4, 5, 3, 3), {}),
        (IMAGE, zeros(4, 6, 0, 3), {}),
        (IMAGE, zeros(0, 6, 3, 3), {}),
        (zeros(1, 6, 0, 4), WEIGHT, {"padding": 1}),
        (zeros(1, 0, 4, 4), zeros(4, 0, 3, 3), {}),
        (IMAGE, WEIGHT, [0.0] * 4, {}),
        (IMAGE, WEIGHT, zeros(5), {}),
        (IMAGE, WEIGHT, zeros(4, 1), {}),
        (IMAGE, WEIGHT.half(), {}),
        (IMAGE, WEIGHT, zeros(4, dtype=torch.float64), {}),
        (IMAGE.double(), WEIGHT.double(), {}),
        (IMAGE, WEIGHT, {"dilation": 2}),
        (IMAGE, WEIGHT, {"dilation": 0}),
        (IMAGE, WEIGHT, {"dilation": 2**62}),
        (IMAGE, WEIGHT, {"stride": 0}),
        (IMAGE, WEIGHT, {"stride": (1, -1)}),
        (IMAGE, WEIGHT, {"stride": (1, 1, 1)}),
        (IMAGE, WEIGHT, {"stride": 1.5}),
        (IMAGE, WEIGHT, {"padding": -1}),
        (IMAGE, WEIGHT, {"padding": 2**62}),
        (IMAGE, WEIGHT, {"padding": "full"}),
        (IMAGE, WEIGHT, {"padding": "same", "stride": 2}),
        (IMAGE, WEIGHT, {"groups": 0}),
        (IMAGE, zeros(4, 2, 3, 3), {"groups": 3}),
        (IMAGE, zeros(4, 1, 3, 3), {"groups": 4}),
        (zeros(2**40, 6, 4, 4), zeros(2**30, 6, 3, 3), {}),
        (IMAGE, WEIGHT, {"algorithm": "fft"}),
        (IMAGE, WEIGHT, {"algorithm": "depthwise"}),
        (IMAGE, WEIGHT, {"algorithm": "winograd", "stride": 2}),
        (IMAGE, WEIGHT, {"activation": ("relu", 1)}),
        (IMAGE, WEIGHT, {"activation": ("hardtanh", 2, 1)}),
    ]
    assert_expected_inline(
        messages(conv2d, calls),
        """\
RuntimeError: input has shape [4, 4]; it must be [N, C, H, W] or [C, H, W]
RuntimeError: weight has shape [4, 6, 3]; it must have 4 dimensions: [outputs, inputs / groups, height, width]
RuntimeError: input has 6 channels; with groups=1 and this weight it must have 5
RuntimeError: weight has shape [4, 6, 0, 3]; each size must be from 1 to 2147483647
RuntimeError: weight has shape [0, 6, 3, 3]; each size must be from 1 to 2147483647
RuntimeError: input has shape [1, 6, 0, 4]; only its batch may be empty
RuntimeError: weight has shape [4, 0, 3, 3]; each size must be from 1 to 2147483647
TypeError: bias is a list; it must be a tensor or None
RuntimeError: bias has shape [5]; it must have shape [4]
RuntimeError: bias has shape [4, 1]; it must have shape [4]
RuntimeError: weight is float16; for this input it must be float32
RuntimeError: bias is float64; it must be float32
RuntimeError: input is float64; it must be float32, float16, bfloat16, uint8 or int8
RuntimeError: input has a padded height of 4; it must be at least the dilated kernel's 5
RuntimeError: dilation is 0; it must be from 1 to 2147483647
RuntimeError: dilation is 4611686018427387904; it must be from 1 to 2147483647
RuntimeError: stride is 0; it must be from 1 to 2147483647
RuntimeError: stride is -1; it must be from 1 to 2147483647
ValueError: stride is (1, 1, 1); it must be an int, or 2 ints
ValueError: stride is 1.5; it must be an int, or 2 ints
RuntimeError: padding is -1; it must be from 0 to 2147483647
RuntimeError: padding is 4611686018427387904; it must be from 0 to 2147483647
ValueError: padding is 'full'; the only names are 'same' and 'valid'
ValueError: stride is 2; with padding='same' it must be 1
RuntimeError: groups is 0; it must be from 1 to 2147483647
RuntimeError: groups is 3; it must divide the weight's 4 output channels
RuntimeError: input has 6 channels; with groups=4 and this weight it must have 4
RuntimeError: the output would have the sizes [1099511627776, 1073741824, 2, 2], which is too large; their product must be at most 2^52
ValueError: algorithm is 'fft'; it must be one of (None, 'direct', 'winograd', 'depthwise')
RuntimeError: weight has 6 inputs to a group; a depthwise one must have 1
RuntimeError: stride is [2, 2]; for Winograd it must be 1
ValueError: activation is ('relu', 1); relu takes no parameters
RuntimeError: activation clamps to [2, 1]; its lower bound must not exceed its upper one""",
    )


def test_winograd_conv2d():
    calls = [
        (IMAGE, zeros(4, 6, 2, 2), {}),
        (IMAGE, zeros(4, 6, 1, 1), {}),
        (IMAGE, zeros(4, 6, 3, 5), {"padding": 1}),
        (IMAGE, zeros(4, 6, 7, 7), {"padding": 3}),
        (IMAGE, WEIGHT, {"tile": 3}),
        (IMAGE, WEIGHT, {"tile": 0}),
        (IMAGE, WEIGHT, {"tile": 6}),
        (IMAGE, zeros(4, 6, 5, 5), {"tile": 4, "padding": 2}),
        (IMAGE.byte(), WEIGHT.byte(), {}),
        (IMAGE, TAPS, {}),
    ]
    assert_expected_inline(
        messages(winograd_conv2d, calls),
        """\
RuntimeError: weight has a 2x2 kernel; for Winograd it must be 3x3, 5x5, or 1xN or Nx1 with N of 3, 5 or 7
RuntimeError: weight has a 1x1 kernel; for Winograd it must be 3x3, 5x5, or 1xN or Nx1 with N of 3, 5 or 7
RuntimeError: weight has a 3x5 kernel; for Winograd it must be 3x3, 5x5, or 1xN or Nx1 with N of 3, 5 or 7
RuntimeError: weight has a 7x7 kernel; for Winograd it must be 3x3, 5x5, or 1xN or Nx1 with N of 3, 5 or 7
RuntimeError: tile is 3; for a 3x3 kernel it must be 2 or 4 or 6 (with fast_math)
ValueError: tile is 0; it must be None or the tile's output size, such as 4 for F(4,3)
RuntimeError: tile is 6; for a 3x3 kernel it must be 2 or 4 or 6 (with fast_math)
RuntimeError: tile is 4; for a 5x5 kernel it must be 2 or 3 or 4 (with fast_math)
RuntimeError: input is uint8; for Winograd it must be float32, float16 or bfloat16
RuntimeError: input has 6 channels; with groups=1 and this weight it must have 1""",
    )


def test_depthwise_native():
    calls = [
        (IMAGE, zeros(6, 2, 3, 3), {}),
        (IMAGE, zeros(8, 1, 3, 3), {}),
        (zeros(1, 0, 4, 4), TAPS, {}),
        (IMAGE, TAPS, {"dilation": 2}),
        (IMAGE, TAPS, {"stride": 0, "ceil_mode": True}),
    ]
    assert_expected_inline(
        messages(depthwise_native, calls),
        """\
RuntimeError: weight has shape [6, 2, 3, 3]; for 6 input channels it must be [6 * multiplier, 1, KH, KW]
RuntimeError: weight has shape [8, 1, 3, 3]; for 6 input channels it must be [6 * multiplier, 1, KH, KW]
RuntimeError: weight has shape [6, 1, 3, 3]; for 0 input channels it must be [0 * multiplier, 1, KH, KW]
RuntimeError: input has a padded height of 4; it must be at least the dilated kernel's 5
RuntimeError: stride is 0; it must be from 1 to 2147483647""",
    )


def test_quantization():
    def q(**changes):
        return {"quantization": dataclasses.replace(armops.Quantization(1.0, 0, 1.0, 0, 1.0, 0), **changes)}

    image, weight = IMAGE.byte(), WEIGHT.char()
    calls = [
        (image, weight, {}),
        (IMAGE, WEIGHT, q()),
        (image, WEIGHT, q()),
        (image, weight, zeros(4), q()),
        (image, weight, q(input_scale=0)),
        (image, weight, q(weight_scale=-1)),
        (image, weight, q(output_scale=float("nan"))),
        (image, weight, q(input_scale=float("inf"))),
        (image, weight, q(input_scale=1e30, weight_scale=1e30)),
        (image, weight, q(input_zero_point=-1)),
        (image, weight, q(weight_zero_point=128)),
        (image, weight, q(output_zero_point=256)),
        (image, weight, q(output_zero_point=0.5)),
        (image, weight, q(weight_scale=torch.ones(3))),
        (image, weight, q(weight_scale=torch.ones(4, dtype=torch.int32))),
        (image, weight, q() | {"activation": "gelu"}),
        (image, weight, q() | {"algorithm": "winograd"}),
        (zeros(1, 2**17, 3, 3, dtype=torch.uint8), zeros(1, 2**17, 3, 3, dtype=torch.int8), q()),
        (image, weight, {"quantization": (1.0, 0)}),
    ]
    assert_expected_inline(
        messages(conv2d, calls),
        """\
RuntimeError: quantization is missing; a uint8 input needs its scales and zero points
RuntimeError: quantization was given for a float32 input; it is only for uint8 and int8
RuntimeError: weight is float32; for this input it must be uint8 or int8
RuntimeError: bias is float32; it must be int32
RuntimeError: input_scale is 0; it must be a positive, finite float32
RuntimeError: weight_scale is -1; it must be a positive, finite float32
RuntimeError: output_scale is nan; it must be a positive, finite float32
RuntimeError: input_scale is inf; it must be a positive, finite float32
RuntimeError: input_scale * weight_scale / output_scale is inf; it must be finite
RuntimeError: input_zero_point is -1; for uint8 it must be from 0 to 255
RuntimeError: weight_zero_point is 128; for int8 it must be from -128 to 127
RuntimeError: output_zero_point is 256; for uint8 it must be from 0 to 255
TypeError: quantization has the zero points [0, 0, 0.5]; they must be ints
RuntimeError: weight_scale has shape [3]; it must have shape [4]
RuntimeError: weight_scale is int32; it must be float32
RuntimeError: activation is not a clamp; an 8-bit convolution fuses only relu, relu6 and hardtanh
RuntimeError: weight is int8; for Winograd it must be float32, float16 or bfloat16
RuntimeError: K, the number of products in each sum, is 1179648; it must be at most 65793 for these 8-bit operands, or the 32-bit sum could overflow
TypeError: quantization is a tuple; it must be a torch_armops.Quantization""",
    )


@pytest.mark.parametrize("scale", [0, -1, torch.nan, torch.inf])
@pytest.mark.parametrize("weight", [WEIGHT, TAPS], ids=["dense", "depthwise"])
def test_each_channels_scale_is_checked(weight, scale):
    scales = torch.ones(len(weight))
    scales[-1] = scale
    q = armops.Quantization(1.0, 0, scales, 0, 1.0, 0)
    with pytest.raises(RuntimeError, match="scale"):
        conv2d(IMAGE.byte(), weight.char(), groups=6 // weight.shape[1], quantization=q)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_bias_that_could_overflow_the_sum_is_refused(sign):
    input, weight = torch.full((1, 1, 1, 1), -128, dtype=torch.int8), torch.full((2, 1, 1, 1), -128, dtype=torch.int8)
    q, limit = armops.Quantization(1.0, 0, 2.0**-25, 0, 1.0, 0), 2**31 - 1 - 128 * 128
    bias = torch.tensor([0, sign * limit], dtype=torch.int32)
    assert conv2d(input, weight, bias, quantization=q).flatten().tolist() == [0, sign * 64]
    with pytest.raises(RuntimeError, match=f"for channel 1; its magnitude must be at most {limit}"):
        conv2d(input, weight, bias + sign, quantization=q)


@pytest.mark.parametrize(
    "activation",
    ["swish", torch.nn.Mish(), torch.relu, (), ("elu", float("nan"))],
    ids=lambda each: getattr(each, "__name__", repr(each)),
)
def test_an_unknown_activation(activation):
    with pytest.raises(ValueError, match=r"^activation is "):
        gemm(zeros(1, 1), zeros(1, 1), activation=activation)


@pytest.mark.parametrize("stride", [2**31 - 1, 2**32, 2**63 - 1])
@pytest.mark.parametrize("groups", [1, 6])
def test_an_absurd_stride_gives_the_first_window_or_an_error(stride, groups):
    input, weight = torch.randn(1, 6, 4, 4), torch.randn(6, 6 // groups, 3, 3)
    try:
        result = conv2d(input, weight, stride=stride, groups=groups)
    except RuntimeError as error:
        assert str(error).startswith("stride is")
    else:
        torch.testing.assert_close(result, torch.conv2d(input[..., :3, :3], weight, groups=groups))


def test_tensors_that_are_not_plain_cpu_memory():
    with pytest.raises(RuntimeError, match="must all be the CPU"):
        conv2d(IMAGE, meta(WEIGHT))
    with pytest.raises(NotImplementedError, match="Sparse"):
        gemm(torch.eye(2).to_sparse(), torch.eye(2))


@pytest.mark.emulated
def test_a_tensor_whose_storage_was_freed():
    layer, input = armops.nn.Linear(4, 4).requires_grad_(False), torch.ones(4, 4)
    layer(input)
    for tensor in (layer.weight, input):
        tensor.untyped_storage().resize_(0)
        with pytest.raises(RuntimeError, match="storage"):
            layer(input)
    with pytest.raises(RuntimeError, match="its storage has been freed"):
        gemm(input, torch.ones(4, 4))


def test_a_prepared_matrix_does_not_drop_gradients_silently():
    with pytest.raises(RuntimeError, match="b is prepared"):
        gemm(torch.ones(2, 2, requires_grad=True), armops.prepare_gemm(torch.ones(2, 2)))


def test_plan_takes_only_our_functions():
    with pytest.raises(ValueError, match="must be one of gemm, conv2d"):
        armops.plan(torch.conv2d, IMAGE, WEIGHT)
