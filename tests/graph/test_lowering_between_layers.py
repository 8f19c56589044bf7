"""What lies between layers runs on our operators, at any size, or stays with torch for a reason."""

import copy
import warnings

import pytest
import torch
import torch.nn.functional as F
from graph_helpers import Net, assert_matches, conv, error, in_torch, optimized, summary
from torch import nn

import torch_armops as armops


def shuffled(x, groups):
    batch, channels, height, width = x.shape
    return x.view(batch, groups, channels // groups, height, width).transpose(1, 2).contiguous().view(x.shape)


# Each takes an image with 8 channels, and gives a tuple of results.
COVERED = {
    "arithmetic": lambda m, x: (
        (2 - x) * m.scale / 3,
        torch.add(x, m.scale, alpha=2),
        torch.sub(x, 1, alpha=3),
        torch.rsub(x, m.scale, alpha=2),
        torch.maximum(-x, m.scale).minimum(x * 2),
        m.scale / (x.exp() + 1),
    ),
    "powers": lambda m, x: tuple((x.abs() + 1) ** p for p in (-2, -1, -0.5, 0.5, 1, 2, 3, 4)),
    "activations": lambda m, x: (
        F.mish(x),
        F.prelu(x, m.scale.flatten()),
        F.gelu(x),
        x * x.tanh(),
        x.relu().exp().rsqrt(),
    ),
    "reductions": lambda m, x: (x.mean((2, 3)), x.sum(1, keepdim=True), x.amax((0, -1)), x.amin(2), x.abs().mean()),
    "pooling": lambda m, x: (
        F.avg_pool2d(x, 3, 2, 1, ceil_mode=True),
        F.avg_pool2d(x, 2, divisor_override=3),
        F.max_pool2d(x, 2, 1, dilation=2),
        F.avg_pool1d(x.flatten(2), 3),
        F.avg_pool3d(x, 2),
    ),
    "adaptive pooling": lambda m, x: (
        F.adaptive_avg_pool2d(x, 1),
        F.adaptive_max_pool2d(x, 1),
        F.adaptive_avg_pool2d(x, (3, 2)),
        F.adaptive_max_pool1d(x.flatten(2), 5),
    ),
    "upsampling": lambda m, x: (
        F.interpolate(x, scale_factor=2.0),
        F.interpolate(x, size=(7, 9), mode="nearest-exact"),
        F.interpolate(x, size=(x.shape[2] * 3, x.shape[3] * 2), mode="bilinear"),
        F.interpolate(x.flatten(2), scale_factor=2, mode="linear", align_corners=True),
        F.interpolate(x[:, :, None], scale_factor=2, mode="trilinear"),
    ),
    "padding": lambda m, x: (
        *(F.pad(x, (2, 1, 1, 3), mode) for mode in ("reflect", "replicate", "circular")),
        *(F.pad(x, (2, -1, 0, 1), mode) for mode in ("reflect", "replicate")),
        F.pad(x, (1, -1, 0, 2, 3, 0), value=-2.0),
    ),
    "shuffles": lambda m, x: (
        F.pixel_shuffle(x, 2),
        F.pixel_unshuffle(F.pixel_shuffle(x, 2) + 1, 2),
        F.channel_shuffle(x, 4),
        shuffled(torch.cat([x, -x], 1), 2),
        shuffled(torch.cat([x, -x], 1), 4),
    ),
}


def after_a_layer(function):
    return Net(lambda m, x: function(m, (y := m.conv(x)) + y.relu()), conv=conv(3, 8), scale=torch.randn(8, 1, 1))


@pytest.mark.parametrize("name", COVERED)
def test_it_runs_on_our_operators_at_any_size(name):
    model, x = after_a_layer(COVERED[name]), torch.randn(2, 3, 10, 12)
    fast = optimized(model, x)
    assert in_torch(fast, x) == {}
    with warnings.catch_warnings():
        warnings.simplefilter("error", armops.RetraceWarning)
        assert_matches(fast, model, torch.randn(3, 3, 14, 18))


@pytest.mark.parametrize(
    "name", [name if name == "pooling" else pytest.param(name, marks=pytest.mark.slow) for name in COVERED]
)
def test_the_compile_backend_agrees(name):
    model = after_a_layer(COVERED[name])
    torch._dynamo.reset()
    compiled = torch.compile(model, backend="armops")
    for shape in [(2, 3, 10, 12), (3, 3, 14, 18)]:
        assert_matches(compiled, model, torch.randn(shape))


@pytest.mark.parametrize("name", COVERED)
@pytest.mark.usefixtures("at_first_sight")
def test_accelerate_agrees(name):
    model = after_a_layer(COVERED[name])
    fast = armops.accelerate(copy.deepcopy(model))
    for shape in [(2, 3, 10, 12), (3, 3, 14, 18)]:
        assert_matches(fast, model, x := torch.randn(shape))
        assert in_torch(fast, x) == {}


def test_a_saved_model_gives_the_same(tmp_path):
    model = after_a_layer(lambda m, x: [COVERED[name](m, x)[0] for name in COVERED] + [x.clamp(min=0.5) * 2])
    x = torch.randn(2, 3, 10, 12)
    armops.save(optimized(model, x), tmp_path / "model.safetensors")
    assert_matches(armops.load(tmp_path / "model.safetensors"), model, x)


def test_a_chain_is_one_step_unless_a_value_is_shared_or_broadcast():
    x, y = torch.randn(4, 6), torch.randn(6)
    assert summary(optimized(Net(lambda m, x, y: F.silu(y * (x + 1)) - y), x, y), x, y)[0] == "add+mul+silu+sub"
    steps = summary(optimized(Net(lambda m, x, y: ((z := x * y.sigmoid()).relu(), z)), x, y), x, y)
    assert [step for step in steps if step in ("sigmoid", "mul", "relu")] == ["sigmoid", "mul", "relu"]


def test_a_concatenation_and_its_shuffle_are_one_step():
    model, x = Net(lambda m, x: m.conv(shuffled(torch.cat([x, x.relu()], 1), 2)), conv=conv(8)), torch.randn(1, 4, 6, 6)
    assert "cat+channel_shuffle" in summary(optimized(model, x), x)


def test_a_window_of_the_whole_image_is_a_mean():
    x = torch.randn(1, 4, 7, 7)
    assert "mean" in summary(optimized(Net(lambda m, x: F.avg_pool2d(x, x.shape[2:])), x), x)


def test_max_pooling_in_one_dimension():
    """torch's export fixes its length."""
    x = torch.randn(2, 4, 20)
    assert "max_pool" in summary(optimized(Net(lambda m, x: F.max_pool1d(x, 3, 2, 1)), x), x)


def test_large_images_are_right_in_bands():
    def forward(m, x):
        y = F.avg_pool2d(m.first(x).relu() * m.scale + m.plane[:1], 3, 1, 1)
        y = F.max_pool2d(shuffled(torch.cat([y, y.sigmoid()], 1), 2), 3, 2, 1, dilation=2)
        return m.last(F.avg_pool2d(y, 3, 2, 1, ceil_mode=True)) + m.plane[:65, :65]

    model = Net(forward, first=conv(3, 32), last=conv(64), scale=torch.randn(32, 1, 1), plane=torch.randn(258, 258))
    x = torch.randn(2, 3, 258, 258)
    assert any(row.in_bands and row.operator == "average_pool" for row in armops.explain(optimized(model, x), (x,)))


def test_8_bit_images_are_upsampled_as_they_are():
    model = nn.Sequential(conv(16, 32), nn.ReLU(), nn.Upsample(scale_factor=2), conv(32, 32)).eval()
    x = torch.randn(1, 16, 8, 8)
    small = armops.quantize(model, [(x,)])
    assert error(small(x), model(x)) < 0.05
    assert in_torch(small, x) == {}
    assert [row.dtype for row in armops.explain(small, (x,)) if row.operator == "upsample_nearest"] == [torch.int8]


def test_what_stays_with_torch_says_why():
    def forward(m, x):
        return (
            x.abs() ** 1.7,
            x.div(2, rounding_mode="floor"),
            x.double().sum(0),
            F.max_pool2d(x, 2, return_indices=True),
        )

    x = torch.randn(1, 2, 4, 4)
    reasons = in_torch(optimized(Net(forward), x), x)
    assert reasons["pow"] == reasons["div"] == "we have no operator for these arguments"
    assert reasons["sum"] == "the type is torch.float64"
    assert reasons["max_pool2d_with_indices"] == "its indices are used"


@pytest.mark.parametrize("indices", [(0, 1, 2), (2, -3, 1, 2), (0, 2)])
@pytest.mark.parametrize("write", ["whole", "part", "sum", "from the last"])
def test_a_tensor_that_is_filled_slice_by_slice_is_one_concatenation(indices, write):
    def function(m, x):
        result = x.new_ones(3, *x.shape)
        for count, index in enumerate(indices):
            if write == "whole":
                result[index] = x + count
            elif write == "part":
                result[index, :, :2].copy_(x[:, :2] + count)
            elif write == "sum":
                result[index].add_(x * count)
            else:
                result[index] = result[index - 1 if index > 0 else 2] + x
        return result

    x = torch.randn(2, 4, 5)
    fast = optimized(Net(function), x)
    assert_matches(fast, Net(function), torch.randn(3, 4, 7))
    if len(indices) == 3 and write != "from the last":
        assert "select_scatter" not in summary(fast, x)
