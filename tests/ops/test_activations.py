import pytest
import reference
import torch
from checks import assert_close, assert_equal, every_isa
from operands import FLOATS, convolution, random
from torch import nn

import torch_armops as armops
from torch_armops._native import extension

each_activation = pytest.mark.parametrize("activation", reference.ACTIVATIONS, ids=str)


def activate(x, activation):
    """Multiplies by one, so that only the activation can err."""
    return armops.gemm(x.new_ones(1, 1), x[None], activation=activation)[0]


@pytest.mark.emulated
@each_activation
def test_each_value_is_accurate(activation):
    magnitudes = torch.cat(
        [torch.linspace(0, 24, 385), torch.logspace(-30, 38, 137), torch.tensor([87, 89, 104, 3.4e38])]
    )
    x = torch.cat([magnitudes, -magnitudes])
    expected = reference.ACTIVATIONS[activation](x.double()).float()
    for _ in every_isa():
        torch.testing.assert_close(activate(x, activation), expected, rtol=2e-6, atol=1e-6, equal_nan=True)


@pytest.mark.emulated
@each_activation
def test_nan_is_kept_and_infinities_give_the_limit(activation):
    x = torch.tensor([torch.nan, torch.inf, -torch.inf])
    limits = reference.ACTIVATIONS[activation](torch.tensor([torch.nan, 1e300, -1e300], dtype=torch.float64)).float()
    # Where torch multiplies minus infinity by zero, its NaN is as good as the limit.
    torchs = reference.ACTIVATIONS[activation](x.double())
    for _ in every_isa():
        result = activate(x, activation)
        torch.testing.assert_close(torch.where(result.isnan() & torchs.isnan(), limits, result), limits, equal_nan=True)


@pytest.mark.emulated
@pytest.mark.parametrize("activation", ["tanh", "elu", "silu", "gelu", "gelu_tanh", "hardswish"])
def test_small_inputs_keep_their_relative_accuracy(activation, isa):
    for scale in (1e-2, 1e-4, 1e-8):
        x = random(100, scale=scale)
        assert_close(activate(x, activation), reference.ACTIVATIONS[activation](x.double()))


@pytest.mark.emulated
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@each_activation
def test_every_operator_fuses_it(activation, dtype, isa):
    input, weight, bias = convolution((1, 5, 7, 9), 20, 3, dtype=dtype)
    bias = bias + 8 if activation == "sqrt" else bias
    a, b, taps = input.flatten(0, 2), weight[:, 0].flatten(1).T, weight[:, :1]
    dense = reference.conv2d(input, weight, bias, padding=1)
    for result, sums in [
        (armops.gemm(a, b, bias, activation=activation), reference.gemm(a, b, bias)),
        (armops.conv2d(input, weight, bias, padding=1, algorithm="direct", activation=activation), dense),
        (armops.winograd_conv2d(input, weight, bias, 1, activation=activation), dense),
        (armops.depthwise_native(input, taps, bias, activation=activation), reference.depthwise(input, taps, bias)),
    ]:
        assert_close(result, reference.ACTIVATIONS[activation](sums), dtype)


@pytest.mark.parametrize(
    "module",
    [
        *[nn.Identity(), nn.ReLU(), nn.ReLU6(), nn.Hardtanh(-1, 2), nn.LeakyReLU(0.2), nn.ELU(2.0), nn.Softplus(2, 1)],
        *[nn.Sigmoid(), nn.Tanh(), nn.Hardsigmoid(), nn.Hardswish(), nn.SiLU(), nn.GELU(), nn.GELU("tanh")],
    ],
    ids=str,
)
def test_modules_stand_for_themselves(module):
    x = random(200, scale=3)
    assert_close(activate(x, module), module(x.double()))


@pytest.mark.emulated
@pytest.mark.parametrize("dtype", FLOATS[1:], ids=str)
def test_16_bit_results_round_as_torch_does(dtype, isa):
    every_value = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(dtype)
    products = every_value.float()
    if dtype == torch.bfloat16 and isa == "neon_i8mm" and "bf16" in extension.cpu_features():
        products[products.abs() < torch.finfo(dtype).tiny] = 0  # BFMMLA reads denormal operands as zero.
    for factor in (1.0, 1.5, 2**-7):
        assert_equal(activate(every_value, ("linear", factor, 0.0)), (products * factor).to(dtype))
