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
        (a, [[1.0]], {}),
    ]
    assert_expected_inline(messages(gemm, calls), """""")


@pytest.mark.emulated
def test_conv2d():
    calls = [
        (zeros(4, 4), WEIGHT, {}),
        (IMAGE, zeros(4, 6, 3), {}),
        (IMAGE, zeros(4, 5, 3, 3), {}),
        (IMAGE, zeros(4, 6, 0, 3), {}),
        (IMAGE, zeros(0, 6, 3, 3), {}),
        (zeros(1, 6, 0, 4), WEIGHT, {"padding": 1}),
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
    assert_expected_inline(messages(conv2d, calls), """""")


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
    assert_expected_inline(messages(winograd_conv2d, calls), """""")


def test_depthwise_native():
    calls = [
        (IMAGE, zeros(6, 2, 3, 3), {}),
        (IMAGE, zeros(8, 1, 3, 3), {}),
        (zeros(1, 0, 4, 4), TAPS, {}),
        (IMAGE, TAPS, {"dilation": 2}),
        (IMAGE, TAPS, {"stride": 0, "ceil_mode": True}),
    ]
    assert_expected_inline(messages(depthwise_native, calls), """""")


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
    assert_expected_inline(messages(conv2d, calls), """""")


@pytest.mark.parametrize("scale", [0, -1, torch.nan, torch.inf])
@pytest.mark.parametrize("weight", [WEIGHT, TAPS], ids=["dense", "depthwise"])
def test_each_channels_scale_is_checked(weight, scale):
    scales = torch.ones(len(weight))
    scales[-1] = scale
    q = armops.Quantization(1.0, 0, scales, 0, 1.0, 0)
    with pytest.raises(RuntimeError, match="scale"):
        conv2d(IMAGE.byte(), weight.char(), groups=6 // weight.shape[1], quantization=q)


@pytest.mark.parametrize("activation", ["swish", torch.nn.Mish(), torch.relu, (), ("elu", float("nan"))], ids=repr)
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


def test_a_prepared_matrix_does_not_drop_gradients_silently():
    with pytest.raises(RuntimeError, match="b is prepared"):
        gemm(torch.ones(2, 2, requires_grad=True), armops.prepare_gemm(torch.ones(2, 2)))


def test_plan_takes_only_our_functions():
    with pytest.raises(ValueError, match="must be one of gemm, conv2d"):
        armops.plan(torch.conv2d, IMAGE, WEIGHT)
