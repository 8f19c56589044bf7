"""The private norm operators, against float64."""

import random

import pytest
import torch
import torch.nn.functional as F
from checks import assert_close, assert_equal

arm = torch.ops.arm
SILU = 10


def shuffled(tensor, draw):
    """The same values, with the dimensions lying in any order."""
    order = draw.sample(range(tensor.dim()), tensor.dim())
    return torch.empty_permuted(tensor.shape, order).copy_(tensor)


def check_tail(draw, run, normalised):
    residual, is_last = shuffled(torch.randn(normalised.shape), draw), draw.random() < 0.5
    assert_close(run(None, False, 0), normalised, scale=1)
    expected = F.silu(normalised) + residual if is_last else F.silu(normalised + residual)
    assert_close(run(residual, is_last, SILU), expected, scale=1)


@pytest.mark.parametrize("seed", [pytest.param(0, marks=pytest.mark.emulated), *range(1, 20)])
def test_layer_and_rms_norms(isa, seed):
    draw = random.Random(seed)
    shape = [*(draw.randint(1, 6) for _ in range(draw.randint(0, 3))), draw.randint(1, 100)]
    dims = draw.randint(1, len(shape))
    x, weight, bias = (shuffled(torch.randn(size), draw) for size in (shape, shape[-dims:], shape[-dims:]))
    x += draw.choice([0, 1000])
    expected = F.layer_norm(x.double(), shape[-dims:], weight.double(), bias.double())
    check_tail(draw, lambda *tail: arm._layer_norm(x, dims, True, None, weight, bias, 1e-5, *tail), expected)
    addend = torch.randn(shape)
    expected = F.rms_norm((x + addend).double(), shape[-dims:], weight.double(), 1e-5)
    assert_close(arm._layer_norm(x, dims, False, addend, weight), expected)


@pytest.mark.parametrize("seed", [pytest.param(0, marks=pytest.mark.emulated), *range(1, 20)])
def test_group_norms(isa, seed):
    draw = random.Random(seed)
    groups = draw.randint(1, 9)
    shape = [draw.randint(1, 3), groups * draw.randint(2, 5), *(draw.randint(1, 9) for _ in range(draw.randint(0, 3)))]
    x, weight, bias = shuffled(torch.randn(shape), draw), torch.randn(shape[1]), torch.randn(shape[1])
    x += draw.choice([0, 1000])
    expected = F.group_norm(x.double(), groups, weight.double(), bias.double())
    check_tail(draw, lambda *tail: arm._group_norm(x, groups, weight, bias, 1e-5, *tail), expected)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("groups", [2, 8])
@pytest.mark.parametrize("kind", ["flat", "noisy", "bright corner", "ramp"])
def test_a_large_mean_costs_no_accuracy(isa, layout, groups, kind):
    x = torch.full((1, 8, 150, 150), 1000.1)
    if kind != "flat":
        x += 0.01 * torch.randn(x.shape)
    if kind == "bright corner":
        x[..., 0, 0] = 3000
    if kind == "ramp":
        x += torch.arange(150.0)[:, None]
    expected = F.group_norm(x.double(), groups)
    result = arm._group_norm(x.contiguous(memory_format=layout), groups)
    assert (result - expected).abs().max() <= 2e-6 * max(1, expected.abs().max())


def test_a_row_of_a_million_values_stays_accurate(isa):
    x = torch.rand(2, 1_000_000) + 100
    assert_close(arm._layer_norm(x, 1), F.layer_norm(x.double(), x.shape[1:]))


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
def test_a_value_that_is_not_finite_spoils_only_its_own_group(isa, layout, bad):
    x = torch.randn(2, 6, 9, 9).contiguous(memory_format=layout)
    x[1, 2, 4, 4] = bad
    assert_equal(arm._group_norm(x, 3).isnan(), F.group_norm(x.contiguous(), 3).isnan())
    assert_equal(arm._layer_norm(x, 1).isnan(), F.layer_norm(x, [9]).isnan())


def test_threads_share_one_image_and_give_the_same_bits_each_time():
    torch.set_num_threads(4)
    x = torch.randn(1, 32, 96, 96).contiguous(memory_format=torch.channels_last)
    first = arm._group_norm(x, 1)
    assert_close(first, F.group_norm(x.double(), 1))
    for _ in range(5):
        assert_equal(arm._group_norm(x, 1), first)
