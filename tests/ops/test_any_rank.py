"""arm::_convolution on random signals, images and volumes, ordinary and transposed, beside torch in float64."""

import math

import draws
import pytest
import reference
import torch
import torch.nn.functional as F
from checks import assert_close, assert_equal, every_isa
from draws import in_any_layout, optional, random_cases
from hypothesis import strategies as st
from operands import laid_out, random

import torch_armops as armops
from torch_armops._ops import activations
from torch_armops._ops.convolution import Convolution, outputs_first, weight_as_2d
from torch_armops._ops.encoding import CHANNELS_LAST, CONTIGUOUS, LIKE_INPUT, algorithm_code
from torch_armops._ops.planning import plan_convolution

arm = torch.ops.arm
LEAKY_RELU = activations.parse("leaky_relu")


def draw_layer(draw, transposed):
    """A layer, and an input's shape that gives it some outputs."""
    rank, groups = draw(st.integers(1, 3)), draw(st.sampled_from([1, 1, 2, 5]))

    def each_axis(values):
        return tuple(draw(values) for _ in range(rank))

    kernel = draw(st.sampled_from([(3,) * rank, each_axis(st.integers(1, (11, 5, 3)[rank - 1]))]))
    stride, dilation = [draw(st.sampled_from([(1,) * rank, each_axis(st.integers(1, 3))])) for _ in range(2)]
    padding = each_axis(st.integers(0, 3)) + each_axis(st.integers(0, 3))
    extra = [draw(st.integers(0, max(pair) - 1)) if transposed else 0 for pair in zip(stride, dilation, strict=True)]
    inputs, outputs = [draw(draws.sizes(4, 40 // groups) | st.just(32 // groups)) for _ in range(2)]
    layer = Convolution((groups * outputs, inputs, *kernel), stride, padding, dilation, groups, transposed, (*extra,))
    sizes = each_axis(draws.sizes(4, (150, 16, 7)[rank - 1]))
    while min(lengths := layer.output_sizes(sizes)) < 1:
        sizes = tuple(size + (length < 1) for size, length in zip(sizes, lengths, strict=True))
    batch = draw(st.sampled_from([(1,), (2,), (3,), (0,)] + [()] * (not transposed)))
    layout = draw(st.sampled_from([LIKE_INPUT, CHANNELS_LAST, CONTIGUOUS]))
    return layer._replace(layout=layout), (*batch, groups * inputs, *sizes)


def torch_weight(layer, dtype):
    outputs, inputs, *kernel = layer.weight_shape
    channels = (inputs * layer.groups, outputs // layer.groups) if layer.transposed else (outputs, inputs)
    return random(*channels, *kernel, dtype=dtype, scale=(inputs * math.prod(kernel)) ** -0.5)


def prepare(input, weight, layer):
    weight = outputs_first(weight, layer.groups) if layer.transposed else weight
    flat = weight_as_2d(weight, layer.stride, layer.dilation, layer.transposed)
    form = plan_convolution(input, flat, layer).form
    return arm._prepare_convolution(flat, layer.groups, form)


def exact_sums(input, weight, bias, layer):
    """torch pads both sides alike, so the padding is added to the input, or cut from a transposed layer's output."""
    input, weight, rank = input.double(), weight.double(), layer.rank
    sides = [side for axis in reversed(range(rank)) for side in layer.padding[2 * axis : 2 * axis + 2]]
    if layer.transposed:
        function = getattr(F, f"conv_transpose{rank}d")
        whole = function(input, weight, None, layer.stride, 0, layer.output_padding, layer.groups, layer.dilation)
        sums = F.pad(whole, [-side for side in sides])
    else:
        function = getattr(F, f"conv{rank}d")
        sums = function(F.pad(input, sides), weight, None, layer.stride, 0, layer.dilation, layer.groups)
    return sums if bias is None else sums + per_channel(bias, rank)


def per_channel(values, rank):
    return values.double().reshape(-1, *[1] * rank)


def in_some_layout(draw, tensor, rank):
    if tensor is not None and draw(st.booleans()):
        return tensor.movedim(-rank - 1, -1).contiguous().movedim(-1, -rank - 1)
    return in_any_layout(draw, tensor)[0] if tensor is not None and tensor.numel() else tensor


def check_random_layer(draw, transposed):
    (layer, shape), dtype = draw_layer(draw, transposed), draw(draws.floats)
    rank, outputs = layer.rank, layer.weight_shape[0]
    input, weight = in_some_layout(draw, random(*shape, dtype=dtype), rank), torch_weight(layer, dtype)
    bias = optional(draw, random(outputs, dtype=dtype))
    sums = exact_sums(input, weight, bias, layer)
    residual = None if transposed else in_some_layout(draw, optional(draw, random(*sums.shape, dtype=dtype)), rank)
    name, residual_last = draw(st.sampled_from([None, "relu", "silu", "slopes"])), draw(st.booleans())
    slopes = random(outputs) if name == "slopes" else None

    addend = 0 if residual is None else residual.double()
    before = sums if residual_last else sums + addend
    if slopes is None:
        activated = reference.ACTIVATIONS[name](before)
    else:
        activated = torch.where(before > 0, before, before * per_channel(slopes, rank))
    expected = activated + addend if residual_last else activated

    epilogue = (*(activations.parse(name) if slopes is None else LEAKY_RELU), slopes, residual_last)
    scale = max(sums.abs().max().item(), 1) if sums.numel() else 1
    for _ in every_isa():
        result = arm._convolution(input, prepare(input, weight, layer), bias, residual, *layer, *epilogue)
        assert_close(result, expected, dtype, scale=scale)
    if layer.layout != LIKE_INPUT:
        assert (result.movedim(-rank - 1, -1) if layer.layout == CHANNELS_LAST else result).is_contiguous()


@random_cases
def test_ordinary(draw):
    check_random_layer(draw, transposed=False)


@random_cases
def test_transposed(draw):
    check_random_layer(draw, transposed=True)


@random_cases
def test_gate(draw):
    batch, inputs, outputs = draw(st.integers(0, 3)), draw(draws.sizes(8, 70)), draw(draws.sizes(8, 70))
    layer = Convolution.pointwise(outputs, inputs)._replace(stride=draw(draws.steps))
    input, gate = random(batch, inputs, *draw(draws.pairs(draws.sizes(4, 15)))), random(batch, inputs, 1, 1)
    input, gate = in_some_layout(draw, input, 2), in_some_layout(draw, gate, 2)
    weight, bias = torch_weight(layer, torch.float32), optional(draw, random(outputs))
    sums = exact_sums(input.double() * gate.double(), weight, bias, layer)
    residual = in_some_layout(draw, optional(draw, random(*sums.shape)), 2)
    expected = sums if residual is None else sums + residual
    for _ in every_isa():
        result = arm._convolution(input, prepare(input, weight, layer), bias, residual, *layer, gate=gate)
        assert_close(result, expected, scale=1)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("rank", [2, 3])
def test_weights_of_one_sign_avoid_winograd(rank, sign, isa):
    """Winograd would leave noise of either sign where a blur or a count meets only zeros."""
    layer = Convolution((32, 32, *[3] * rank), (1,) * rank, (1, 1) * rank, (1,) * rank)
    weight, input = sign * torch_weight(layer, torch.float32).abs(), torch.zeros(1, 32, *[2] * (rank - 2), 32, 32)
    input[..., 1::7, 2::7] = 1000 * random(*input[..., 1::7, 2::7].shape).abs()
    input = laid_out(input, "channels_last")
    flat = weight_as_2d(weight, layer.stride, layer.dilation, False)
    assert "winograd" in plan_convolution(input, flat, layer).algorithm  # As other weights of this shape would run.

    results = [arm._convolution(input, prepare(input, weight, layer), None, None, *layer)]
    if rank == 2:
        results.append(armops.conv2d(input, weight, padding=1))
    expected = exact_sums(input, weight, None, layer)
    for result in results:
        assert_equal(result == 0, expected == 0)
        torch.testing.assert_close(result.double(), expected, rtol=1e-5, atol=0)


@pytest.mark.emulated
@pytest.mark.parametrize("outputs", [1, 2, 3, 4, 5, 8, 12, 16])
@pytest.mark.parametrize(
    ("inputs", "kernel", "dilation", "groups"),
    [(8, (3, 3), 1, 3), (8, (1, 11), 3, 1), (16, (1, 7), 1, 1), (4100, (1, 1), 1, 1)],
)
def test_groups_of_few_outputs(outputs, inputs, kernel, dilation, groups):
    padding = (kernel[0] // 2,) * 2 + (dilation * (kernel[1] // 2),) * 2
    layer = Convolution((groups * outputs, inputs, *kernel), (1, 1), padding, (1, dilation), groups)
    layer = layer._replace(algorithm=algorithm_code("direct"))
    input, weight = laid_out(random(1, groups * inputs, 3, 7), "channels_last"), torch_weight(layer, torch.float32)
    bias, residual = random(groups * outputs), random(1, groups * outputs, 3, 7)
    expected = (exact_sums(input, weight, bias, layer) + residual).relu()
    for _ in every_isa():
        operands = input, prepare(input, weight, layer), bias, residual
        assert_close(arm._convolution(*operands, *layer, *activations.parse("relu")), expected, scale=1)
