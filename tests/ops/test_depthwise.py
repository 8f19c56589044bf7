import itertools

import pytest
import reference
import torch
from checks import assert_close, every_isa
from operands import FLOATS, LAYOUTS, convolution, every_3x3_geometry, laid_out

import torch_armops as armops
from torch_armops._ops.activations import parse
from torch_armops._ops.convolution import Convolution
from torch_armops._ops.encoding import CONTIGUOUS
from torch_armops._ops.planning import plan_convolution
from torch_armops._ops.schema import arm

PRECISIONS = [*[(dtype, False) for dtype in FLOATS], (torch.float16, True)]


@pytest.mark.emulated
@pytest.mark.parametrize(("dtype", "fast_math"), PRECISIONS, ids=str)
@pytest.mark.parametrize(
    ("kernel", "stride", "dilation", "multiplier"),
    [(3, 1, 1, 1), (3, 2, 1, 1), (5, 1, 1, 1), (5, 2, 1, 2), (7, 1, 1, 1), ((2, 4), (3, 1), (2, 3), 3), (1, 1, 1, 17)],
    ids=str,
)
def test_kernels_strides_dilations_and_multipliers(kernel, stride, dilation, multiplier, dtype, fast_math):
    input, weight, bias = convolution((1, 19, 8, 13), 19 * multiplier, kernel, 19, dtype)
    geometry = stride, (2, 1, 0, 3), dilation, 19
    expected = reference.conv2d(input, weight, bias, *geometry).clamp(0, 6)
    for _ in every_isa():
        for layout in LAYOUTS[:2]:
            options = {"activation": "relu6", "fast_math": fast_math, "algorithm": "depthwise"}
            assert_close(
                armops.conv2d(laid_out(input, layout), weight, bias, *geometry, **options), expected, dtype, fast_math
            )


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize(
    ("shape", "kernel", "stride"),
    [((2, 150, 57, 60), 3, 1), ((1, 1030, 7, 7), 5, 2), ((1, 8, 40, 700), 31, 1)],
    ids=str,
)
def test_sizes_beyond_a_cache_block(shape, kernel, stride, dtype):
    input, weight, bias = convolution(shape, shape[1], kernel, shape[1], dtype)
    expected = torch.nn.functional.hardswish(reference.depthwise(input, weight, bias, stride, 2))
    for _ in every_isa():
        for layout in LAYOUTS[:2]:
            result = armops.depthwise_native(laid_out(input, layout), weight, bias, stride, 2, activation="hardswish")
            assert_close(result, expected, dtype)


@pytest.mark.parametrize("stride", [1, 2])
def test_3x3_at_every_small_size_and_padding(stride):
    input, weight, bias = convolution((2, 19, 9, 17), 19, 3, 19)
    for size, padding in every_3x3_geometry(9, 17):
        operands = laid_out(input[..., : size[0], : size[1]], "channels_last"), weight, bias, stride, padding
        expected = reference.depthwise(*operands).clamp(0, 6)
        for _ in every_isa():
            assert_close(armops.depthwise_native(*operands, activation="relu6"), expected, scale=1)


@pytest.mark.parametrize("stride", [1, 2, (1, 2), (2, 1)], ids=str)
@pytest.mark.parametrize(("kernel", "dilation"), [(3, 1), (5, 1), (7, 1), ((3, 4), (1, 3))], ids=str)
def test_planes_of_every_width_and_padding(kernel, dilation, stride):
    input, weight, bias = convolution((2, 3, 70, 600), 6, kernel, 3)
    for width, padding in [(16, 3), (27, (1, 2, 0, 3)), (32, 1), (63, 0), (64, (9, 0, 9, 9)), (600, 2)]:
        operands = input[..., : 70 if width > 63 else 13, :width], weight, bias, stride, padding, dilation
        expected = reference.conv2d(*operands, 3).clamp(0, 6)
        for _ in every_isa():
            result = armops.depthwise_native(*operands, activation="relu6")
            assert result.is_contiguous()
            assert_close(result, expected)


def test_planes_are_not_staged_and_keep_nan_in_its_field(isa):
    input, weight, bias = convolution((1, 64, 48, 48), 64, 3, 64)
    assert armops.plan(armops.depthwise_native, input, weight, bias, padding=1).scratch_bytes <= (
        torch.get_num_threads() * 4 * 50 * 80
    )
    input[0, 5, 0, 47], input[0, 6, 20, 0] = torch.nan, torch.inf
    result, expected = (f(input, weight, bias, 1, 1) for f in (armops.depthwise_native, reference.depthwise))
    assert torch.equal(result.isfinite(), expected.isfinite())


@pytest.mark.parametrize("residual_last", [False, True])
def test_planes_take_a_slope_for_each_channel_and_a_residual(residual_last, isa):
    input, weight, bias = convolution((2, 18, 9, 32), 18, 3, 18)
    slopes, residual = torch.randn(18), torch.randn(2, 18, 9, 32)
    layer = Convolution((18, 1, 3, 3), (1, 1), (1, 1, 1, 1), (1, 1), 18, layout=CONTIGUOUS)
    prepared = arm._prepare_convolution(weight, layer.groups, plan_convolution(input, weight, layer).form)
    activation = parse("leaky_relu")
    result = arm._convolution(input, prepared, bias, residual, *layer, *activation, slopes, residual_last)
    sums = reference.depthwise(input, weight, bias, 1, 1) + (0 if residual_last else residual)
    assert_close(result, torch.prelu(sums, slopes.double()) + (residual if residual_last else 0))


@pytest.mark.parametrize("multiplier", [1, 2, 3, 4, 8, 16, 21])
def test_every_channel_is_written(multiplier, isa):
    for channels, layout in itertools.product([1, 2, 5, 16, 33], LAYOUTS):
        input, weight, bias = convolution((1, channels, 9, 9), channels * multiplier, 3, channels)
        operands = laid_out(input, layout), laid_out(weight, layout), laid_out(bias, layout)
        assert_close(armops.depthwise_native(*operands), reference.depthwise(*operands))


@pytest.mark.emulated
@pytest.mark.parametrize("ceil_mode", [False, True])
def test_output_size(ceil_mode, isa):
    for size, kernel, stride, padding in itertools.product(range(3, 10), [1, 2, 3], [1, 2, 3], [0, (0, 2, 1, 0)]):
        operands = *convolution((1, 5, size, size + 1), 5, kernel, 5), stride, padding
        result = armops.depthwise_native(*operands, ceil_mode=ceil_mode)
        assert_close(result, reference.depthwise(*operands, ceil_mode=ceil_mode))


@pytest.mark.emulated
def test_ceiling_keeps_a_window_that_starts_in_the_padding(isa):
    input, weight, bias = torch.ones(1, 1, 1, 3), torch.ones(1, 1, 1, 2), torch.tensor([10.0])
    result = armops.depthwise_native(input, weight, bias, (1, 2), (1, 1, 0, 0), ceil_mode=True)
    assert result.flatten().tolist() == [11, 12, 10]
