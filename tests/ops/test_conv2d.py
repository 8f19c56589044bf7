import itertools

import numpy as np
import pytest
import reference
import torch
import torch.nn.functional as F
from checks import assert_close, assert_equal, every_isa, significant_strides
from operands import FLOATS, LAYOUTS, convolution, laid_out, meta, prepared, random

import torch_armops as armops
from torch_armops._ops import activations

# The input's shape, the output's channels, the kernel, and the other arguments.
KINDS = {
    "stem": ((1, 3, 19, 17), 20, 7, {"stride": 2, "padding": 3}),
    "pointwise": ((2, 19, 5, 7), 35, 1, {}),
    "pointwise-strided": ((2, 19, 5, 7), 8, 1, {"stride": 2}),
    "pointwise-padded": ((1, 5, 3, 4), 8, 1, {"padding": 1}),
    "3x3": ((2, 17, 9, 10), 18, 3, {"padding": 1}),
    "strided": ((1, 9, 11, 12), 17, 3, {"stride": (2, 3), "padding": (0, 2, 1, 0)}),
    "dilated": ((1, 9, 11, 12), 5, (3, 2), {"dilation": (2, 3), "padding": (2, 1)}),
    "grouped": ((2, 12, 7, 6), 21, 3, {"groups": 3, "padding": 1}),
    "depthwise": ((1, 19, 7, 8), 19, 3, {"groups": 19, "padding": 1}),
    "patches": ((1, 3, 12, 16), 10, 4, {"stride": 4}),
    "unbatched": ((5, 7, 8), 6, 3, {}),
}


def operands_of(kind, dtype=torch.float32):
    shape, outputs, kernel, geometry = KINDS[kind]
    return *convolution(shape, outputs, kernel, geometry.get("groups", 1), dtype), geometry


@pytest.mark.emulated
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_layer(kind, dtype):
    input, weight, bias, geometry = operands_of(kind, dtype)
    expected = reference.conv2d(input, weight, bias, **geometry).relu()
    for _ in every_isa():
        for layout, algorithm in [("contiguous", None), ("channels_last", "direct")]:
            options = {"activation": "relu", "algorithm": algorithm}
            assert_close(armops.conv2d(laid_out(input, layout), weight, bias, **geometry, **options), expected, dtype)


@pytest.mark.parametrize(("dtype", "fast_math"), [*itertools.product(FLOATS, [False, True])], ids=str)
@pytest.mark.parametrize(
    ("shape", "outputs", "kernel", "stride"),
    [
        ((1, 512, 9, 9), 70, 3, 1),
        ((1, 1100, 7, 7), 130, 1, 1),
        ((1, 3, 150, 170), 24, 3, 2),
        ((2, 40, 61, 47), 48, 3, 1),
    ],
)
def test_sizes_beyond_a_cache_block(shape, outputs, kernel, stride, dtype, fast_math):
    input, weight, bias = convolution(shape, outputs, kernel, dtype=dtype)
    expected = F.silu(reference.conv2d(input, weight, bias, stride, kernel // 2))
    for _ in every_isa():
        for layout, algorithm in itertools.product(LAYOUTS[:2], [None, "direct"]):
            options = {"activation": "silu", "algorithm": algorithm, "fast_math": fast_math}
            result = armops.conv2d(laid_out(input, layout), weight, bias, stride, kernel // 2, **options)
            assert_close(result, expected, dtype, fast_math)


@pytest.mark.parametrize("kind", KINDS)
def test_strided_operands(kind, isa):
    input, weight, _, geometry = operands_of(kind)
    bias = random(len(weight), 2)[:, 1]
    for input_layout, weight_layout in itertools.product(LAYOUTS, LAYOUTS):
        operands = laid_out(input, input_layout), laid_out(weight, weight_layout), bias
        assert_close(armops.conv2d(*operands, **geometry), reference.conv2d(*operands, **geometry))


@pytest.mark.emulated
@pytest.mark.parametrize(
    ("shape", "outputs", "kernel", "groups"),
    [
        ((2, 1, 5, 6), 4, 3, 1),
        ((2, 4, 1, 1), 6, 1, 1),
        ((2, 4, 1, 1), 6, 3, 1),
        ((1, 1, 1, 1), 1, 1, 1),
        ((2, 4, 5, 6), 1, 3, 1),
        ((2, 4, 5, 6), 6, 1, 1),
        ((2, 4, 1, 6), 4, 3, 4),
        ((1, 4, 5, 1), 8, 1, 4),
        ((2, 4, 5, 6), 6, 3, 1),
        ((4, 5, 6), 6, 3, 1),
    ],
    ids=str,
)
def test_output_layout_is_that_of_torch_and_of_the_fake(shape, outputs, kernel, groups):
    input, weight, bias = convolution(shape, outputs, kernel, groups)
    for input_layout, weight_layout in itertools.product(LAYOUTS[:5], LAYOUTS[:2]):
        operands = laid_out(input, input_layout), laid_out(weight, weight_layout), bias
        result = armops.conv2d(*operands, padding=1, groups=groups)
        assert_close(result, reference.conv2d(*operands, padding=1, groups=groups))
        assert significant_strides(result) == significant_strides(F.conv2d(*operands, padding=1, groups=groups))
        assert result.stride() == armops.conv2d(*map(meta, operands), padding=1, groups=groups).stride()


@pytest.mark.parametrize("channels", [1, 3, 5, 17])
def test_tile_remainders(channels):
    input, weight, bias = convolution((1, channels, 26, 26), channels, 3)
    taps = weight[:, :1] * channels**0.5
    for height, width in itertools.product(range(1, 27), repeat=2):
        image = laid_out(input[..., :height, :width], LAYOUTS[(height + width) % 2])
        dense, depthwise = reference.conv2d(image, weight, bias, 1, 1), reference.depthwise(image, taps, bias, 1, 1)
        for _ in every_isa():
            assert_close(armops.conv2d(image, weight, bias, 1, 1, algorithm="direct"), dense, scale=1)
            assert_close(armops.winograd_conv2d(image, weight, bias, 1, tile=4), dense, scale=1)
            assert_close(armops.depthwise_native(image, taps, bias, 1, 1), depthwise, scale=1)


@pytest.mark.emulated
@pytest.mark.parametrize("algorithm", [None, "direct", "winograd"])
def test_large_padding(algorithm, isa):
    input, weight, bias = convolution((1, 3, 8, 8), 4, 3)
    result = armops.conv2d(input, weight, bias, padding=100, algorithm=algorithm)
    assert_close(result, reference.conv2d(input, weight, bias, padding=100))


@pytest.mark.emulated
@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("kernel", [2, 4, (2, 3), 3], ids=str)
@pytest.mark.parametrize("padding", ["same", "valid"])
def test_named_padding(kernel, padding, isa):
    for groups, dilation in itertools.product([1, 4], [1, (1, 2)]):
        operands = *convolution((1, 4, 7, 8), 8, kernel, groups), 1, padding, dilation, groups
        assert_close(armops.conv2d(*operands), reference.conv2d(*operands))


@pytest.mark.emulated
@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "unbatched"])
def test_empty_batch(kind):
    input, weight, bias, geometry = operands_of(kind)
    assert_close(armops.conv2d(input[:0], weight, bias, **geometry), reference.conv2d(input[:0], weight, **geometry))


@pytest.mark.emulated
@pytest.mark.parametrize("value", [torch.nan, torch.inf])
@pytest.mark.parametrize("kind", KINDS)
def test_a_non_finite_input_reaches_only_its_own_outputs(kind, value, isa):
    input, weight, bias, geometry = operands_of(kind)
    input[..., -1, 2, 2] = value
    expected = reference.conv2d(input, weight, bias, **geometry).relu()
    for layout in LAYOUTS[:2]:
        result = armops.conv2d(laid_out(input, layout), weight, bias, **geometry, activation="relu")
        assert_equal(result.isnan(), expected.isnan())
        assert_equal(result.isinf(), expected.isinf())


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("kind", KINDS)
def test_prepared_weights_with_a_residual(kind, dtype, isa):
    input, weight, bias, geometry = operands_of(kind, dtype)
    sums = reference.conv2d(input, weight, bias, **geometry)
    for algorithm in ["direct", "winograd" if kind in ("3x3", "unbatched") else None]:
        weights, layer = prepared(input, weight, algorithm, **geometry)
        for input_layout, layout in itertools.product(LAYOUTS[:2], LAYOUTS):
            residual = laid_out(random(*sums.shape, dtype=dtype), layout)
            operands = laid_out(input, input_layout), weights, bias, residual
            result = torch.ops.arm._convolution(*operands, *layer, activations.parse("leaky_relu").code, 0.25)
            assert_close(result, F.leaky_relu(sums + residual, 0.25), dtype)


@pytest.mark.emulated
@pytest.mark.parametrize(("dtype", "fast_math"), [(torch.float32, False), (torch.float16, True)], ids=str)
@pytest.mark.parametrize(("kind", "algorithm"), [("3x3", "winograd"), ("3x3", "direct"), ("depthwise", None)])
def test_prepared_weights_serve_every_instruction_set_and_size(kind, algorithm, dtype, fast_math):
    input, weight, bias, geometry = operands_of(kind, dtype)
    forms = [prepared(input, weight, algorithm, fast_math, **geometry) for _ in every_isa()]
    image = input[:1, :, :3, :5]
    expected = reference.conv2d(image, weight, bias, **geometry)
    for _ in every_isa():
        for weights, layer in forms:
            assert_close(torch.ops.arm._convolution(image, weights, bias, None, *layer), expected, dtype, fast_math)


def test_registered_operators_need_only_two_tensors():
    input, weight, _ = convolution((1, 4, 7, 8), 4, 3)
    assert_close(torch.ops.arm.conv2d(input, weight), reference.conv2d(input, weight))
    assert_close(torch.ops.arm.winograd_conv2d(input, weight), reference.conv2d(input, weight))
    assert_close(torch.ops.arm.depthwise_native(input, weight[:, :1]), reference.depthwise(input, weight[:, :1]))
    assert_close(torch.ops.arm.gemm(input, input.mT), reference.gemm(input, input.mT))


@pytest.mark.emulated
@pytest.mark.parametrize("groups", [1, 4])
@pytest.mark.parametrize("algorithm", ["direct", "winograd"])
def test_a_dilation_far_larger_than_the_image(algorithm, groups, isa):
    input, weight, bias = convolution((1, 4, 8, 8), 4, 3, groups)
    result = armops.conv2d(input, weight, bias, 1, 2**31 - 1, 2**31 - 1, groups, algorithm=algorithm)
    assert_close(result, reference.conv2d(input, weight[..., 1:2, 1:2], bias, groups=groups))


def test_numpy_numbers_serve_as_options():
    input, weight, bias = convolution((1, 4, 7, 8), 4, 3)
    options = {"padding": np.int64(1), "tile": np.int64(2), "activation": ("leaky_relu", np.float32(0.25))}
    expected = F.leaky_relu(reference.conv2d(input, weight, bias, padding=1), 0.25)
    assert_close(armops.winograd_conv2d(input, weight, bias, **options), expected)


def test_a_lazily_negated_view():
    input, weight, _ = convolution((1, 4, 7, 8), 4, 3)
    negated = torch.complex(input, input).conj().imag
    assert negated.is_neg()
    assert_close(armops.conv2d(negated, weight), reference.conv2d(-input, weight))
