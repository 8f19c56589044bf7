"""The operators whose outputs pick among their inputs, against torch on random shapes, layouts and options."""

import itertools
import math
import random

import pytest
import torch
import torch.nn.functional as F
from checks import assert_close, assert_equal, every_isa
from layouts import image_shape, in_any_layout

arm = torch.ops.arm
FLOATS = [torch.float32] * 4 + [torch.float16, torch.bfloat16]
SAMPLINGS = list(itertools.product(range(2), range(3), [False, True]))  # The mode, the padding and align_corners.

seeded = pytest.mark.parametrize("seed", [pytest.param(0, marks=pytest.mark.emulated), 1, 2, 3])


def cases(seed, count=25):
    return [random.Random(seed * 1000 + case) for case in range(count)]


def any_shape(rng):
    shape = [rng.choice([1, 2, 3, 9]) for _ in range(rng.randint(1, 4))]
    shape[rng.randrange(len(shape))] = rng.choice([4, 21, 33, 600])
    return shape


@seeded
def test_argmax_and_argmin_break_ties_and_find_nan_as_torch_does(seed):
    for rng in cases(seed):
        x = in_any_layout(rng, *any_shape(rng), dtype=rng.choice(FLOATS)).mul_(rng.choice([0.3, 1, 20])).round_()
        for odd in rng.sample([math.nan, math.inf, -math.inf], rng.randrange(4)):
            x[torch.rand(x.shape) < rng.choice([0.003, 0.2, 1])] = odd
        for dim, smallest in itertools.product(range(x.dim()), [False, True]):
            expected = (torch.argmin if smallest else torch.argmax)(x, dim, keepdim := rng.random() < 0.5)
            for _ in every_isa():
                assert_equal(arm._arg_reduce(x, dim, keepdim, smallest), expected)


@seeded
def test_roll(seed):
    for rng in cases(seed):
        x = in_any_layout(rng, *any_shape(rng), dtype=rng.choice([*FLOATS, torch.uint8]))
        shifts = [rng.choice([0, 1, -3, size, rng.randint(-999, 999)]) for size in x.shape]
        for _ in every_isa():
            assert_equal(arm._roll(x, shifts), x.roll(shifts, list(range(x.dim()))))


@seeded
def test_grid_sample(seed):
    for rng, options in zip(cases(seed, 24), itertools.cycle(SAMPLINGS)):
        x = in_any_layout(rng, *image_shape(rng, 2))
        grid = in_any_layout(rng, len(x), rng.randint(1, 9), rng.choice([1, 5, 40]), 2)
        if rng.random() < 0.5:  # Many positions are then ties.
            grid.mul_(8).round_().div_(8)
        expected = torch.grid_sampler(x, grid, *options)
        for _ in every_isa():
            result = arm._grid_sample(x, grid, *options)
            assert_equal(result, expected) if options[0] else assert_close(result, expected.double(), scale=1)


@pytest.mark.skipif(not torch.backends.cpu.get_cpu_capability().startswith("AVX"), reason="torch may round twice")
@pytest.mark.parametrize("options", SAMPLINGS)
def test_grid_sample_rounds_positions_on_a_long_axis_as_torch_does(options, isa):
    x, grid = torch.randn(1, 1, 3, 1999), torch.rand(1, 1, 3000, 2) * 8 - 4
    grid[0, 0, :1999, 0] = torch.linspace(-1, 1, 1999) + 1 / 1998
    assert_close(arm._grid_sample(x, grid, *options), torch.grid_sampler(x, grid, *options).double())


@pytest.mark.parametrize("channels", [1, 9])
@pytest.mark.parametrize("options", SAMPLINGS)
def test_grid_sample_is_finite_wherever_torch_is(options, channels, isa):
    odd = torch.tensor([math.nan, math.inf, -math.inf, 3e38, -3e38, 1e10, -1e10, -1, 1, 0, 1.5, -1.5])
    x, grid = torch.randn(1, channels, 5, 5), torch.cartesian_prod(odd, odd)[None, None]
    x[..., 0, 0], x[..., 4, 4] = math.nan, math.inf
    result, expected = arm._grid_sample(x, grid, *options), torch.grid_sampler(x, grid, *options)
    assert result[expected.isfinite()].isfinite().all()
    is_ordinary = (grid.abs() < 2).all(-1).expand(1, channels, 1, -1)
    torch.testing.assert_close(result[is_ordinary], expected[is_ordinary], equal_nan=True)


def test_depthwise_transposed_may_crop_everything():
    result = arm._depthwise_transposed(
        torch.ones(1, 3, 4, 1), torch.ones(3, 1, 2, 2), None, [2, 2], [1, 1], [0, 0], [1, 1]
    )
    assert result.shape == (1, 3, 6, 0)


@seeded
def test_depthwise_transposed(seed):
    for rng in cases(seed):
        x = in_any_layout(rng, *image_shape(rng, 2))
        kernel, stride, dilation = ([rng.randint(1, most) for _ in range(2)] for most in (6, 4, 2))
        padding = [rng.randint(0, (size - 1) // 2) for size in kernel]
        extra = [rng.randrange(step) for step in stride]
        weight, bias = in_any_layout(rng, x.shape[1], 1, *kernel), rng.choice([None, torch.randn(x.shape[1])])
        doubles = [None if each is None else each.double().contiguous() for each in (x, weight, bias)]
        expected = F.conv_transpose2d(*doubles, stride, padding, extra, x.shape[1], dilation)
        for _ in every_isa():
            assert_close(
                arm._depthwise_transposed(x, weight, bias, stride, padding, extra, dilation), expected, scale=1
            )
