"""Every operator on random shapes, strides, layouts, types, paddings and activations, on every instruction set."""

import draws
import pytest
import reference
import torch
from checks import activated_on_every_isa, assert_close, assert_equal, assert_nearest, every_isa, identical_on_every_isa
from draws import in_any_layout, optional, random_cases
from hypothesis import strategies as st
from operands import (
    BYTES,
    INTEGER_GEMMS,
    QUANTIZED_KINDS,
    WHOLE_IMAGE,
    WINOGRAD_TILES,
    conv2d_int8,
    convolution,
    meta,
    prepared,
    quantized_convolution,
    random,
)

import torch_armops as armops
from torch_armops._ops import activations
from torch_armops._ops.encoding import DTYPE_CODES, POOL_MAX, POOL_MEAN, POOL_MEAN_WITH_PADDING

pytestmark = pytest.mark.emulated
arm = torch.ops.arm


def draw_addend(draw, addend, activation):
    """sqrt magnifies any error near zero without bound, so its sums are kept away from there."""
    return addend + 40 if activation == "sqrt" else optional(draw, addend)


def check(function, operands, options, sums, activation, dtype, fast_math=False):
    expected, scale = reference.ACTIVATIONS[activation](sums), max(sums.abs().max().item(), 1)
    for _ in every_isa():
        result = function(*operands, **options)
        assert_close(result, expected, dtype, fast_math, scale)
    assert function(*map(meta, operands), **options).stride() == result.stride()


def float_convolution(draw, shapes):
    dtype, activation = draw(draws.floats), draw(draws.activations)
    input, weight, bias = convolution(*shapes, dtype)
    return in_any_layout(draw, input, weight, draw_addend(draw, bias, activation)), activation, dtype


@random_cases
def test_gemm(draw):
    (a_shape, b_shape), dtype, activation = draws.matrix_shapes(draw), draw(draws.floats), draw(draws.activations)
    a, b = in_any_layout(draw, random(*a_shape, dtype=dtype), random(*b_shape, dtype=dtype, scale=a_shape[-1] ** -0.5))
    shape = reference.gemm(a, b).shape
    c_shape = [draw(st.sampled_from([size, 1])) for size in shape[draw(st.integers(0, 3)) :]]
    (c,) = in_any_layout(draw, draw_addend(draw, random(*c_shape, dtype=dtype), activation))
    alpha, beta = draw(st.sampled_from([1, -0.75, 0])), draw(st.sampled_from([1, 0.5] + [0] * (activation != "sqrt")))
    sums, options = reference.gemm(a, b, c, alpha, beta), {"alpha": alpha, "beta": beta}
    if draw(st.booleans()):
        check(armops.gemm, (a, b, c), options | {"activation": activation}, sums, activation, dtype)
        return
    (residual,) = in_any_layout(draw, optional(draw, random(*shape, dtype=dtype)))
    operands = a, arm._prepare_gemm(b), [DTYPE_CODES[dtype], *b_shape], c, residual, alpha, beta
    sums = sums if residual is None else sums + residual
    check(arm._gemm_prepared, (*operands, *activations.parse(activation)), {}, sums, activation, dtype)


@random_cases
def test_8_bit_gemm(draw):
    *types, result_type, _ = draw(st.sampled_from(INTEGER_GEMMS))
    a, b = in_any_layout(draw, *[random(*s, dtype=t) for s, t in zip(draws.matrix_shapes(draw), types, strict=True)])
    result = identical_on_every_isa(armops.gemm, a, armops.prepare_gemm(b) if draw(st.booleans()) else b)
    assert result.dtype == result_type
    assert_equal(result.long(), reference.gemm(a, b))


@random_cases
def test_conv2d(draw):
    shapes, geometry = draws.convolution_shapes(draw)
    operands, activation, dtype = float_convolution(draw, shapes)
    fast_math, algorithm = draw(st.booleans()), draw(st.sampled_from([None, "direct"]))
    options = {"activation": activation, "fast_math": fast_math, "algorithm": algorithm, "groups": shapes[3]}
    sums = reference.conv2d(*operands, groups=shapes[3], **geometry)
    check(armops.conv2d, operands, options | geometry, sums, activation, dtype, fast_math)


@random_cases
def test_winograd_conv2d(draw):
    kernel, tile, needs_fast_math = draw(st.sampled_from(WINOGRAD_TILES))
    fast_math, padding = needs_fast_math or draw(st.booleans()), draw(draws.paddings)
    shape = draws.image_shape(draw, draw(draws.sizes(17, 80)), kernel, padding)
    operands, activation, dtype = float_convolution(draw, (shape, draw(draws.sizes(17, 80)), kernel, 1))
    options = {"padding": padding, "activation": activation, "fast_math": fast_math, "tile": optional(draw, tile)}
    sums = reference.conv2d(*operands, padding=padding)
    check(armops.winograd_conv2d, operands, options, sums, activation, dtype, fast_math)


@random_cases
def test_depthwise_native(draw):
    shapes, geometry = draws.convolution_shapes(draw, depthwise=True)
    operands, activation, dtype = float_convolution(draw, shapes)
    geometry["ceil_mode"] = draw(st.booleans())
    sums = reference.depthwise(*operands, **geometry)
    check(armops.depthwise_native, operands, geometry | {"activation": activation}, sums, activation, dtype)


@random_cases
def test_prepared_conv2d(draw):
    shapes, geometry = draws.convolution_shapes(draw)
    algorithm, fast_math = draw(st.sampled_from([None, "winograd"])), draw(st.booleans())
    if algorithm == "winograd":
        kernel, geometry["stride"] = draw(st.sampled_from(WINOGRAD_TILES))[0], 1
        shape = draws.image_shape(draw, shapes[0][-3], kernel, geometry["padding"], geometry["dilation"])
        shapes = shape, shapes[1], kernel, shapes[3]
    (input, weight, bias), activation, dtype = float_convolution(draw, shapes)
    sums = reference.conv2d(input, weight, bias, groups=shapes[3], **geometry)
    (residual,) = in_any_layout(draw, optional(draw, random(*sums.shape, dtype=dtype)))
    weights, layer = prepared(input, weight, algorithm, fast_math, groups=shapes[3], **geometry)
    operands = input, weights, bias, residual, *layer, *activations.parse(activation)
    sums = sums if residual is None else sums + residual
    check(arm._convolution, operands, {}, sums, activation, dtype, fast_math)


def quantized_operands(draw, shapes):
    input, weight, bias, q = quantized_convolution(*shapes, draw(st.sampled_from(QUANTIZED_KINDS)))
    return in_any_layout(draw, input, weight, optional(draw, bias)), q


@random_cases
def test_8_bit_convolutions(draw):
    depthwise = draw(st.booleans())
    shapes, geometry = draws.convolution_shapes(draw, depthwise)
    operands, q = quantized_operands(draw, shapes)
    options = geometry | {"activation": draw(draws.clamps)}
    options |= {"ceil_mode": draw(st.booleans())} if depthwise else {"groups": shapes[3]}
    function = armops.depthwise_native if depthwise else armops.conv2d
    result = identical_on_every_isa(function, *operands, quantization=q, **options)
    assert_equal(result, reference.quantized_conv2d(*operands, q, **options | {"groups": shapes[3]}))


@random_cases
def test_8_bit_epilogues(draw):
    shapes, geometry = draws.convolution_shapes(draw)
    (operands, q), float_output = quantized_operands(draw, shapes), draw(st.booleans())
    activation = draw(draws.activations.filter(lambda name: name != "sqrt") if float_output else draws.clamps)
    sums, dtype = reference.real_sums(*operands, q, groups=shapes[3], **geometry), operands[0].dtype
    (residual,), grid = in_any_layout(draw, random(*sums.shape, dtype=dtype)), (0.031, random(dtype=dtype).item())
    arguments = *operands, q, activation, residual, grid, float_output
    result = activated_on_every_isa(activation, conv2d_int8, *arguments, groups=shapes[3], **geometry)
    expected = reference.ACTIVATIONS[activation](sums + reference.dequantize(residual, *grid))
    if float_output:
        assert_close(result, expected, scale=max(sums.abs().max().item(), 1))
    else:
        assert_nearest(result, reference.steps(expected, q.output_scale, q.output_zero_point, dtype))


@random_cases
def test_linear_dynamic(draw):
    shape, columns = draws.matrix_shapes(draw)[0], draw(draws.sizes(20, 140))
    # Rows that 8 bits hold exactly, so that no rounding is left to chance.
    input = torch.randint(-127, 128, shape).float()
    input[..., 0] = 127
    input *= (0.5 + torch.rand(*shape[:-1], 1)) / 127
    weight, scales = random(shape[-1], columns, dtype=torch.int8), torch.rand(columns) * shape[-1] ** -0.5 / 64
    activation = draw(draws.activations)
    addends = draw_addend(draw, random(columns), activation), optional(draw, random(*shape[:-1], columns))
    input, weight, scales, bias, residual = in_any_layout(draw, input, weight, scales, *addends)
    sums = input.double() @ weight.double() * scales + sum(each for each in (bias, residual) if each is not None)
    operands = input, arm._prepare_gemm(weight), scales, bias, residual, *activations.parse(activation)
    result = activated_on_every_isa(activation, arm._linear_dynamic, *operands)
    assert_close(result, reference.ACTIVATIONS[activation](sums), scale=max(sums.abs().max().item(), 1))


@random_cases
def test_pool2d(draw):
    kernel, mode = draw(draws.kernels), draw(st.sampled_from([POOL_MAX, POOL_MEAN, POOL_MEAN_WITH_PADDING]))
    window = [*kernel, *draw(draws.steps), *[draw(st.integers(0, size // 2)) for size in kernel]]
    window = draw(st.sampled_from([window, window, WHOLE_IMAGE]))
    dtype = draw(st.sampled_from(BYTES + [torch.float32] * (mode == POOL_MAX)))
    shape = draw(st.integers(1, 2)), draw(draws.sizes(20, 140)), *[size + draw(st.integers(0, 9)) for size in kernel]
    (input,) = in_any_layout(draw, random(*shape, dtype=dtype))
    if mode == POOL_MAX:
        ceil_mode = draw(st.booleans())
        result = identical_on_every_isa(arm._pool2d, input, window, mode, ceil_mode=ceil_mode)
        assert_equal(result, reference.max_pool(input, window, ceil_mode))
        return
    zero_points, float_output = random(2, dtype=dtype).tolist(), draw(st.booleans())
    result = identical_on_every_isa(arm._pool2d, input, window, mode, [0.05, 0.04], zero_points, float_output)
    real = reference.mean_pool(reference.dequantize(input, 0.05, zero_points[0]), window, mode != POOL_MEAN)
    if float_output:
        assert_close(result, real, scale=1)
    else:
        assert_nearest(result, reference.steps(real, 0.04, zero_points[1], dtype))


@random_cases
def test_rescale(draw):
    types = [draw(st.sampled_from([torch.float32, *BYTES])) for _ in range(3)]
    shape, clamp = draw(st.lists(draws.sizes(3, 20), max_size=4)), draw(draws.clamps)
    scales, zero_points = [0.02, 0.03, 0.025], [random(dtype=t).item() if t in BYTES else 0 for t in types]
    input, other = in_any_layout(draw, random(*shape, dtype=types[0]), optional(draw, random(*shape, dtype=types[1])))
    terms = [reference.dequantize(x, scales[i], zero_points[i]) for i, x in enumerate([input, other]) if x is not None]
    options = DTYPE_CODES[types[2]], len(shape) == 4 and draw(st.booleans()), *activations.parse(clamp)
    result = identical_on_every_isa(arm._rescale, input, other, scales, zero_points, *options)
    expected = reference.ACTIVATIONS[clamp](sum(terms))
    if types[2] in BYTES:
        assert_nearest(result, reference.steps(expected, scales[2], zero_points[2], types[2]))
    else:
        assert_close(result, expected, scale=1)
