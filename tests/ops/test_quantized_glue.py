"""The private operators that carry a model's values between its 8-bit convolutions."""

import itertools

import pytest
import reference
import torch
from checks import activated_on_every_isa, assert_close, assert_equal, assert_nearest, identical_on_every_isa
from operands import BYTES, LAYOUTS, WHOLE_IMAGE, laid_out, random

from torch_armops._ops import activations
from torch_armops._ops.encoding import DTYPE_CODES, POOL_MAX, POOL_MEAN, POOL_MEAN_WITH_PADDING

pytestmark = pytest.mark.emulated
arm = torch.ops.arm
each_window = pytest.mark.parametrize(
    "window", [WHOLE_IMAGE, [2, 2, 2, 2, 0, 0], [3, 3, 2, 2, 1, 1], [2, 5, 1, 3, 1, 2]], ids=str
)


@each_window
@pytest.mark.parametrize("dtype", [torch.float32, *BYTES], ids=str)
def test_maximum(dtype, window):
    input = random(2, 37, 7, 9, dtype=dtype)
    if dtype.is_floating_point:
        input[0, 3, 2, 2], input[0, 36, 0, 0], input[1, 4] = torch.nan, torch.nan, -torch.inf
    for layout in LAYOUTS[:4]:
        result = identical_on_every_isa(arm._pool2d, laid_out(input, layout), window, POOL_MAX)
        assert_equal(result, reference.max_pool(input, window))
        assert result.is_contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize("dtype", [torch.float32, torch.int8], ids=str)
def test_maximum_with_ceiling_size(dtype):
    image = random(1, 5, 7, 8, dtype=dtype)
    for size, kernel, stride, padding in itertools.product(range(1, 8), range(1, 5), range(1, 4), range(3)):
        if padding > kernel // 2:
            continue
        input, window = image[..., :size, : size + 1], [kernel, kernel, stride, stride, padding, padding]
        if kernel >= size + 2 * padding + stride:
            with pytest.raises(RuntimeError, match="kernel size"):
                arm._pool2d(input, window, ceil_mode=True)
            continue
        expected = reference.max_pool(input, window, ceil_mode=True)
        assert_equal(identical_on_every_isa(arm._pool2d, input, window, ceil_mode=True), expected)
        assert arm._pool2d(input.to("meta"), window, ceil_mode=True).shape == expected.shape


@each_window
@pytest.mark.parametrize("mode", [POOL_MEAN, POOL_MEAN_WITH_PADDING])
@pytest.mark.parametrize("dtype", BYTES, ids=str)
def test_mean(dtype, mode, window):
    input = random(2, 37, 7, 9, dtype=dtype)
    real = reference.mean_pool(reference.dequantize(input, 0.05, 90), window, mode == POOL_MEAN_WITH_PADDING)
    for layout in LAYOUTS[:2]:
        arguments = laid_out(input, layout), window, mode, [0.05, 0.04], [90, 70]
        assert_nearest(identical_on_every_isa(arm._pool2d, *arguments), reference.steps(real, 0.04, 70, dtype))
        assert_close(identical_on_every_isa(arm._pool2d, *arguments, True), real)


def test_mean_of_an_image_whose_sum_outgrows_float32():
    input = torch.full((1, 2, 600, 600), 255, dtype=torch.uint8)
    result = identical_on_every_isa(arm._pool2d, input, WHOLE_IMAGE, POOL_MEAN, [1.0, 1.0], [0, 0], True)
    assert_close(result, torch.full((1, 2, 1, 1), 255.0))


@pytest.mark.parametrize(
    "types",
    [*itertools.product([torch.float32, *BYTES], [None, torch.float32, *BYTES], [torch.float32, *BYTES])],
    ids=str,
)
def test_rescale(types):
    input, other = [dtype and random(2, 19, 3, 5, dtype=dtype) for dtype in types[:2]]
    real = reference.dequantize(input, 0.02, 60) + (0 if other is None else reference.dequantize(other, 0.03, 20))
    for channels_last, layout, clamp in [(False, "channels_last", None), (True, "sliced", ("hardtanh", -0.5, 2.0))]:
        arguments = [0.02, 0.03, 0.025], [60, 20, 100], DTYPE_CODES[types[2]], channels_last, *activations.parse(clamp)
        result = identical_on_every_isa(arm._rescale, laid_out(input, layout), other, *arguments)
        assert result.is_contiguous(memory_format=torch.channels_last if channels_last else torch.contiguous_format)
        expected = reference.ACTIVATIONS[clamp](real)
        if types[2].is_floating_point:
            assert_close(result, expected)
        else:
            assert_nearest(result, reference.steps(expected, 0.025, 100, types[2]))


def test_quantising_rounds_ties_to_even_saturates_and_takes_nan_for_zero():
    input = torch.tensor([0.5, 1.5, 2.5, -0.5, -1.5, 3e9, -3e9, torch.inf, -torch.inf, torch.nan])
    result = identical_on_every_isa(arm._rescale, input, None, [1.0] * 3, [0, 0, 3], DTYPE_CODES[torch.int8])
    assert result.tolist() == [3, 5, 5, 3, 1, 127, -128, 127, -128, 3]


def linear_dynamic(input, weight, scales, bias=None, residual=None, activation=None):
    operands = input, arm._prepare_gemm(weight), scales, bias, residual, *activations.parse(activation)
    return activated_on_every_isa(activation, arm._linear_dynamic, *operands)


@pytest.mark.parametrize("shape", [(70,), (1, 33), (2, 9, 50), (0, 8)], ids=str)
def test_dynamic_linear_is_exact_on_rows_that_8_bits_can_hold(shape):
    input = torch.randint(-126, 127, shape).float()
    input[..., 3] = -127
    input *= torch.rand(*shape[:-1], 1) * 0.01
    weight, scales = random(shape[-1], 37, dtype=torch.int8), torch.rand(37) * 0.01
    bias, residual = random(37), random(*shape[:-1], 37)
    expected = torch.nn.functional.gelu(input.double() @ weight.double() * scales + bias + residual)
    for layout in ("contiguous", "sliced"):
        operands = laid_out(input, layout), weight, laid_out(scales, layout), bias, laid_out(residual, layout)
        assert_close(linear_dynamic(*operands, "gelu"), expected)


def test_dynamic_linear_rounds_each_row_to_its_own_scale():
    input = random(6, 20) * torch.tensor([1e-30, 1e-3, 1, 1e3, 1e30, 0])[:, None]
    result = linear_dynamic(input, torch.eye(20, dtype=torch.int8), torch.ones(20))
    assert ((result - input).abs() <= 0.501 * input.abs().amax(1, keepdim=True) / 127).all()


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_dynamic_linear_shows_a_non_finite_input_in_its_own_row(value):
    input = random(3, 20)
    input[1, 17] = value
    result = linear_dynamic(input, torch.ones(20, 5, dtype=torch.int8), torch.ones(5))
    assert result.isfinite().tolist() == [[True] * 5, [False] * 5, [True] * 5]
