import itertools

import pytest
import reference
import torch
from checks import assert_close, assert_equal, every_isa
from operands import FLOATS, LAYOUTS, WINOGRAD_TILES, convolution, laid_out

import torch_armops as armops


@pytest.mark.emulated
@pytest.mark.parametrize(("kernel", "tile", "fast_math"), WINOGRAD_TILES, ids=str)
def test_every_tile_with_four_paddings(kernel, tile, fast_math):
    for dtype, layout in zip(FLOATS, ["channels_last", "contiguous", "sliced"], strict=True):
        input, weight, bias = convolution((1, 5, 9, 10), 18, kernel, dtype=dtype)
        expected = reference.conv2d(input, weight, bias, padding=(1, 0, 2, 3)).relu()
        options = {"activation": "relu", "tile": tile, "fast_math": fast_math}
        for _ in every_isa():
            result = armops.winograd_conv2d(laid_out(input, layout), weight, bias, (1, 0, 2, 3), **options)
            assert_close(result, expected, dtype, fast_math)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize(("kernel", "tile", "needs_fast_math"), WINOGRAD_TILES, ids=str)
def test_accuracy_with_512_channels(kernel, tile, needs_fast_math, dtype):
    input, weight, bias = convolution((1, 512, 13, 14), 24, kernel, dtype=dtype)
    expected = reference.conv2d(input, weight, bias, padding="same")
    for _ in every_isa():
        for fast_math in {needs_fast_math, True}:
            result = armops.winograd_conv2d(input, weight, bias, "same", tile=tile, fast_math=fast_math)
            assert_close(result, expected, dtype, fast_math)


@pytest.mark.emulated
@pytest.mark.parametrize("tile", [2, 4])
def test_half_precision_arithmetic_with_512_channels(tile, isa):
    input, weight, bias = convolution((1, 512, 6, 6), 8, 3, dtype=torch.float16)
    result = armops.winograd_conv2d(input, weight, bias, tile=tile, fast_math=True)
    assert_close(result, reference.conv2d(input, weight, bias), torch.float16, fast_math=True)


@pytest.mark.parametrize(("kernel", "tile", "fast_math"), WINOGRAD_TILES, ids=str)
def test_tile_remainders(kernel, tile, fast_math):
    input, weight, bias = convolution((2, 3, 13, 13), 5, kernel)
    for height, width in itertools.product([1, 2, 5, 6, 7, 13], range(1, 14, 2)):
        image = input[..., :height, :width]
        expected = reference.conv2d(image, weight, bias, padding="same")
        for _ in every_isa():
            result = armops.winograd_conv2d(image, weight, bias, "same", tile=tile, fast_math=fast_math)
            assert_close(result, expected, fast_math=fast_math)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf])
@pytest.mark.parametrize(
    ("kernel", "tile"), [(kernel, tile) for kernel, tile, fast in WINOGRAD_TILES if not fast], ids=str
)
def test_a_non_finite_input_stays_in_its_receptive_field(kernel, tile, value, dtype):
    input, weight, bias = convolution((2, 16, 12, 12), 20, kernel, dtype=dtype)
    input[1, 5, 4, 7] = value
    sums = reference.conv2d(input, weight, bias, padding="same")
    assert (~sums.isfinite()).sum() == 20 * kernel[0] * kernel[1]
    for _ in every_isa():
        # A clamp would hide an infinity from a check that came after it.
        for layout, activation in zip(LAYOUTS, [None, "relu", "relu6"], strict=False):
            expected = reference.ACTIVATIONS[activation](sums)
            result = armops.winograd_conv2d(
                laid_out(input, layout), weight, bias, "same", tile=tile, activation=activation
            )
            finite = expected.isfinite()
            assert_equal(result[~finite].double(), expected[~finite])
            assert_close(result[finite], expected[finite], dtype)


@pytest.mark.parametrize("scale", [1e-24, 1, 1e20])
@pytest.mark.parametrize(("kernel", "tile", "fast_math"), WINOGRAD_TILES, ids=str)
def test_an_outputs_error_is_relative_to_its_own_receptive_field(kernel, tile, fast_math, scale):
    input, weight, _ = convolution((2, 20, 23, 26), 24, kernel)
    input[0] *= 10 ** (torch.randint(1, 13, (23, 26)) * (torch.rand(23, 26) < 0.03))  # Spikes.
    input[1] *= torch.logspace(0, -5, 26) ** 2 * (torch.rand(23, 26) < 0.2)  # Sparse, and fading.
    input *= scale
    expected = reference.conv2d(input, weight, padding="same")
    sizes = reference.conv2d(input.abs(), weight.abs(), padding="same")
    for _ in every_isa():
        result = armops.winograd_conv2d(input, weight, None, "same", tile=tile, fast_math=fast_math)
        assert ((result - expected).abs() <= (1e-3 if fast_math else 1e-4) * sizes).all()


@pytest.mark.emulated
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_a_field_of_zeros_gives_exactly_the_bias(dtype, isa):
    input, weight, bias = convolution((1, 8, 13, 14), 20, 3, dtype=dtype)
    input *= torch.rand(13, 14) < 0.1
    is_empty = torch.max_pool2d(input.float().abs().amax(1), 3, 1, 1)[0] == 0
    for fast_math in (False, True):
        result = armops.winograd_conv2d(input, weight, bias, 1, tile=4, fast_math=fast_math)
        assert_equal(result[0][:, is_empty], bias[:, None].expand(-1, int(is_empty.sum())))


@pytest.mark.emulated
def test_nan_stays_in_its_neighbourhood(isa):
    input, weight, bias = convolution((2, 16, 12, 12), 4, 3)
    input[1, 5, 4, 7] = torch.nan
    expected = torch.zeros(2, 4, 12, 12, dtype=torch.bool)
    expected[1, :, 3:6, 6:9] = True
    assert_equal(armops.winograd_conv2d(input, weight, bias, 1, activation="relu").isnan(), expected)


@pytest.mark.emulated
def test_a_non_finite_weight_reaches_only_its_own_channel(isa):
    input, weight, bias = convolution((1, 8, 9, 9), 20, 3)
    weight[3, 2, 1, 1] = torch.inf
    result, expected = armops.winograd_conv2d(input, weight, bias), reference.conv2d(input, weight, bias)
    assert_equal(result[:, 3].double(), expected[:, 3])
    assert_close(result[:, 4:], expected[:, 4:])


@pytest.mark.emulated
def test_finite_inputs_that_overflow_in_the_transform(isa):
    input, weight, _ = convolution((1, 4, 9, 9), 4, 3)
    input, weight = input.sign() * 3e38, weight * 1e-3
    assert_close(armops.winograd_conv2d(input, weight, tile=4), reference.conv2d(input, weight))


@pytest.mark.emulated
@pytest.mark.parametrize("algorithm", [None, "direct", "winograd"])
def test_half_precision_does_not_overflow_on_the_way(algorithm, isa):
    input, weight = torch.full((1, 8, 4, 4), 2000.0).half(), torch.full((16, 8, 3, 3), 1 / 72).half()
    result = armops.conv2d(input, weight, padding=1, algorithm=algorithm)
    assert_close(result, reference.conv2d(input, weight, padding=1), torch.float16)


@pytest.mark.emulated
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize(("dilation", "groups"), [(2, 1), ((3, 1), 1), (1, 3), ((2, 3), 2)], ids=str)
@pytest.mark.parametrize("kernel", [(3, 3), (5, 5), (1, 7), (3, 1)], ids=str)
def test_dilated_and_grouped_layers(kernel, dilation, groups, dtype):
    input, weight, bias = convolution((2, 6, 11, 14), 18, kernel, groups, dtype)
    input[1, 2, 5, 6] = torch.nan
    operands = input, weight, bias, 1, (4, 1, 0, 3), dilation, groups
    expected = reference.conv2d(*operands)
    for _ in every_isa():
        result = armops.conv2d(*operands, algorithm="winograd")
        assert_equal(result.isnan(), expected.isnan())
        assert_close(result.nan_to_num(), expected.nan_to_num(), dtype)
