import dataclasses
import json
from pathlib import Path

import numpy as np
import pytest
import reference
import torch
from checks import activated_on_every_isa, assert_close, assert_equal, assert_nearest, identical_on_every_isa
from operands import LAYOUTS, QUANTIZED_KINDS, conv2d_int8, every_3x3_geometry, laid_out, quantized_convolution, random

import torch_armops as armops

# Random depthwise layers, and the outputs that Arm Compute Library 20.08 gave for them.
ACL_OUTPUTS = Path(__file__).parents[1] / "fixtures" / "quantized_depthwise.npz"

# The input's shape, the output's channels, the kernel, and the other arguments.
LAYERS = {
    "stem": ((1, 3, 13, 12), 20, (7, 7), {"stride": 2, "padding": 3}),
    "pointwise": ((2, 19, 5, 7), 35, (1, 1), {}),
    "3x3": ((1, 17, 6, 7), 18, (3, 3), {"padding": 1}),
    "strided-dilated": ((1, 8, 11, 12), 17, (3, 2), {"stride": (2, 3), "dilation": 2, "padding": (0, 2, 1, 0)}),
    "grouped": ((2, 15, 5, 6), 21, (3, 3), {"groups": 3, "padding": 1}),
    "depthwise": ((1, 35, 7, 9), 35, (3, 3), {"groups": 35, "padding": 1}),
    "multiplier": ((1, 5, 7, 9), 15, (5, 5), {"groups": 5, "padding": 2, "stride": 2}),
    "mostly-padding": ((1, 32, 1, 1), 8, (5, 5), {"padding": 2}),
    "mostly-padding-depthwise": ((1, 32, 1, 1), 32, (5, 5), {"padding": 2, "groups": 32}),
}
each_layer = pytest.mark.parametrize("layer", LAYERS)
each_kind = pytest.mark.parametrize("kind", QUANTIZED_KINDS, ids=str)


def operands_of(layer, kind):
    shape, outputs, kernel, geometry = LAYERS[layer]
    return *quantized_convolution(shape, outputs, kernel, geometry.get("groups", 1), kind), geometry


def acl_cases():
    with np.load(ACL_OUTPUTS) as file:
        for i in range(len(file.files) // 5):
            *operands, output = [
                torch.from_numpy(file[f"{i}.{name}"]) for name in ("input", "weight", "bias", "output")
            ]
            given = json.loads(str(file[f"{i}.arguments"]))
            scales = given["weight_scale"]
            given["weight_scale"] = scales[0] if len(scales) == 1 else torch.tensor(scales)
            q = armops.Quantization(*[given[field.name] for field in dataclasses.fields(armops.Quantization)])
            yield *operands, q, {name: given[name] for name in ("stride", "padding", "dilation")}, output


def test_the_reference_matches_acl():
    cases = list(acl_cases())
    assert len(cases) == 52
    for input, weight, bias, q, geometry, output in cases:
        assert_equal(reference.quantized_conv2d(input, weight, bias, q, groups=input.shape[1], **geometry), output)


@pytest.mark.emulated
def test_depthwise_matches_acl_bit_for_bit():
    for input, weight, bias, q, geometry, output in acl_cases():
        for layout in LAYOUTS[:2]:
            operands = laid_out(input, layout), weight, bias
            assert_equal(identical_on_every_isa(armops.depthwise_native, *operands, **geometry, quantization=q), output)


@pytest.mark.emulated
@each_kind
@each_layer
def test_conv2d_is_exact(layer, kind):
    input, weight, bias, q, geometry = operands_of(layer, kind)
    expected = reference.quantized_conv2d(input, weight, bias, q, **geometry)
    assert len(expected.unique()) > 1
    image = laid_out(input, "channels_last")
    assert_equal(identical_on_every_isa(armops.conv2d, input, weight, bias, **geometry, quantization=q), expected)
    assert_equal(identical_on_every_isa(conv2d_int8, image, weight, bias, q, **geometry), expected)


@each_kind
@pytest.mark.parametrize(
    ("shape", "outputs", "kernel", "groups"),
    [
        ((1, 520, 9, 9), 70, 3, 1),
        ((1, 2100, 7, 7), 130, 1, 1),
        ((2, 3, 90, 110), 24, 3, 1),
        ((1, 150, 57, 60), 150, 3, 150),
    ],
    ids=str,
)
def test_sizes_beyond_a_cache_block(shape, outputs, kernel, groups, kind):
    input, weight, bias, q = quantized_convolution(shape, outputs, (kernel, kernel), groups, kind)
    geometry = {"padding": kernel // 2, "groups": groups}
    expected = reference.quantized_conv2d(input, weight, bias, q, **geometry)
    assert len(expected.unique()) > 50
    for layout in LAYOUTS[:2]:
        image = laid_out(input, layout)
        assert_equal(identical_on_every_isa(armops.conv2d, image, weight, bias, **geometry, quantization=q), expected)


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize(("kind", "activation"), [(QUANTIZED_KINDS[2], "relu"), (QUANTIZED_KINDS[3], None)], ids=str)
def test_3x3_depthwise_at_every_small_size_and_padding(kind, activation, stride):
    input, weight, bias, q = quantized_convolution((2, 19, 5, 8), 19, (3, 3), 19, kind)
    for size, padding in every_3x3_geometry(5, 8):
        operands = laid_out(input[..., : size[0], : size[1]], "channels_last"), weight, bias
        options = {"stride": stride, "padding": padding, "groups": 19, "activation": activation}
        result = identical_on_every_isa(armops.conv2d, *operands, quantization=q, **options)
        assert_equal(result, reference.quantized_conv2d(*operands, q, **options))


@pytest.mark.emulated
@each_kind
@pytest.mark.parametrize("activation", reference.CLAMPS, ids=str)
@pytest.mark.parametrize("layer", ["3x3", "depthwise"])
def test_clamps(layer, activation, kind):
    input, weight, bias, q, geometry = operands_of(layer, kind)
    result = identical_on_every_isa(
        armops.conv2d, input, weight, bias, **geometry, activation=activation, quantization=q
    )
    assert_equal(result, reference.quantized_conv2d(input, weight, bias, q, activation, **geometry))


@pytest.mark.emulated
@pytest.mark.parametrize("groups", [1, 2])
def test_a_clamps_bounds_round_ties_away_from_zero(groups):
    input, weight = torch.tensor([-100, 100]).char().repeat(1, 2, 1, 1), torch.ones(2, 2 // groups, 1, 1).char()
    options = {"activation": ("hardtanh", -2.5, 4.5), "quantization": armops.Quantization(1.0, 0, 1.0, 0, 1.0, 0)}
    result = identical_on_every_isa(armops.conv2d, input, weight, groups=groups, **options)
    assert result.flatten().tolist() == [-3, 5] * 2


def test_one_weight_scale_may_be_a_tensor():
    input, weight, bias, q, geometry = operands_of("3x3", QUANTIZED_KINDS[0])
    as_tensor = dataclasses.replace(q, weight_scale=torch.tensor(q.weight_scale))
    result = armops.conv2d(input, weight, bias, **geometry, quantization=as_tensor)
    assert_equal(result, reference.quantized_conv2d(input, weight, bias, q, **geometry))


@pytest.mark.emulated
@pytest.mark.parametrize("groups", [1, 20])
@pytest.mark.parametrize(
    ("dtype", "zero"), [(torch.int8, -128), (torch.int8, -3), (torch.uint8, 127), (torch.uint8, 255)]
)
def test_padding_holds_the_zero_point(dtype, zero, groups):
    input, weight = torch.full((1, 20, 5, 6), zero, dtype=dtype), random(20, 20 // groups, 3, 3, dtype=dtype)
    q = armops.Quantization(0.5, zero, 0.25, 7, 0.125, 42)
    result = identical_on_every_isa(armops.conv2d, input, weight, padding=2, groups=groups, quantization=q)
    assert_equal(result, torch.full((1, 20, 7, 8), 42, dtype=dtype))


@pytest.mark.emulated
@pytest.mark.parametrize("groups", [1, 2])
@pytest.mark.parametrize("multiplier", [2**-31, 2**-12, 1 / 8, 0.5, 0.75, 1 - 2**-24, 1.0, 3.0, 1000.0])
def test_rounding_at_ties_and_at_every_size_of_multiplier(multiplier, groups):
    input = torch.arange(-128, 128, dtype=torch.int8).reshape(1, 1, 16, 16).repeat(1, 2, 1, 1)
    weight = torch.ones(2, 2 // groups, 1, 1, dtype=torch.int8)
    bias = torch.tensor([0, min(int(20.5 / multiplier), 2**30)], dtype=torch.int32)
    q = armops.Quantization(1.0, 0, multiplier, 0, 1.0, 0)
    result = identical_on_every_isa(armops.conv2d, input, weight, bias, groups=groups, quantization=q)
    assert_equal(result, reference.quantized_conv2d(input, weight, bias, q, groups=groups))


@pytest.mark.emulated
@pytest.mark.parametrize("groups", [1, 16])
@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8], ids=str)
def test_the_largest_products_never_saturate(dtype, groups):
    low, high = torch.iinfo(dtype).min, torch.iinfo(dtype).max
    input, weight = torch.full((1, 16, 4, 4), high, dtype=dtype), torch.full((16, 16 // groups, 3, 3), low, dtype=dtype)
    q = armops.Quantization(1.0, low, 1.0, high, 255.0 * 255 * weight[0].numel() / 99, high)
    result = identical_on_every_isa(armops.conv2d, input, weight, groups=groups, quantization=q)
    assert_equal(result, torch.full((1, 16, 2, 2), high - 99, dtype=dtype))


@pytest.mark.emulated
@each_kind
def test_depthwise_ceiling_size(kind):
    input, weight, bias, q = quantized_convolution((1, 9, 8, 10), 18, (3, 3), 9, kind)
    geometry = {"stride": (2, 3), "padding": (0, 1, 0, 2), "ceil_mode": True}
    result = identical_on_every_isa(armops.depthwise_native, input, weight, bias, **geometry, quantization=q)
    assert_equal(result, reference.quantized_conv2d(input, weight, bias, q, groups=9, **geometry))


@pytest.mark.emulated
@pytest.mark.parametrize("kind", QUANTIZED_KINDS[2:], ids=str)
@pytest.mark.parametrize("layer", ["pointwise", "3x3", "grouped", "depthwise"])
def test_residual(layer, kind):
    input, weight, bias, q, geometry = operands_of(layer, kind)
    sums, grid = reference.real_sums(input, weight, bias, q, **geometry), (0.031, 100)
    residual = random(*sums.shape, dtype=input.dtype)
    real = (sums + reference.dequantize(residual, *grid)).relu()
    for layout in LAYOUTS[:2]:
        operands = laid_out(input, "channels_last"), weight, bias, q, "relu", laid_out(residual, layout), grid
        result = identical_on_every_isa(conv2d_int8, *operands, **geometry)
        assert_nearest(result, reference.steps(real, q.output_scale, q.output_zero_point, input.dtype))
    assert_close(identical_on_every_isa(conv2d_int8, *operands, float_output=True, **geometry), real)


@pytest.mark.emulated
@pytest.mark.parametrize("activation", [each for each in reference.ACTIVATIONS if each != "sqrt"], ids=str)
@pytest.mark.parametrize("layer", ["3x3", "multiplier"])
def test_float_output_takes_any_activation(layer, activation):
    *operands, geometry = operands_of(layer, QUANTIZED_KINDS[2])
    expected = reference.ACTIVATIONS[activation](reference.real_sums(*operands, **geometry))
    # A model may quantise this output again, so its last bit matters too.
    result = activated_on_every_isa(activation, conv2d_int8, *operands, activation, float_output=True, **geometry)
    assert_close(result, expected)


@pytest.mark.slow
@pytest.mark.parametrize(("groups", "layout"), [(16, "channels_last"), (1, "channels_last"), (16, "contiguous")])
def test_an_image_of_more_than_2_to_the_31_elements(groups, layout):
    rows, weight, bias, q = quantized_convolution((1, 16, 4, 8192), 16, (3, 3), groups, QUANTIZED_KINDS[0])
    memory_format = torch.channels_last if layout == "channels_last" else torch.contiguous_format
    image = torch.empty(1, 16, 17500, 8192, dtype=torch.uint8, memory_format=memory_format).fill_(7)
    image[:, :, -4:] = rows
    result = armops.conv2d(image, weight, bias, padding=1, groups=groups, quantization=q)
    assert result.numel() > 2**31
    assert_equal(
        result[:, :, -3:], reference.quantized_conv2d(rows, weight, bias, q, padding=1, groups=groups)[:, :, 1:]
    )
