"""What `optimize` fuses, and what it must leave apart."""

import copy
import math

import pytest
import torch
import torch.nn.functional as F
from graph_helpers import Net, assert_matches, conv, norm, optimized, reloaded, summary
from torch import nn

import torch_armops as armops

IMAGE = (2, 4, 6, 4)  # As wide as it has channels, so that a fusion along the wrong axis would go unrefused.


def frozen_batch_norm(m, x):
    scale = m.scale.reshape(1, -1, 1, 1) * (m.scale.square().reshape(1, -1, 1, 1) + 1e-5).rsqrt()
    return (m.conv(x) * scale + (m.shift.reshape(1, -1, 1, 1) - scale)).relu()


def convnext_block(m, x):
    y = F.layer_norm(m.conv(x).permute(0, 2, 3, 1), (4,))
    return (x + (m.scale * m.linear(F.gelu(m.linear(y)))).permute(0, 3, 1, 2)).mean((2, 3))


def tanh_gelu(x):
    return 0.5 * x * (1.0 + torch.tanh(math.sqrt(2.0 / math.pi) * (x + 0.044715 * torch.pow(x, 3.0))))


def write_through_view(m, x):
    y = m.conv(x)
    y[:, :2].mul_(2)
    return y.relu()


def write_to_residual(m, x):
    skip = x.sin()
    y = m.conv(x)
    alias = skip.view(-1)
    skip += y
    return skip.relu(), alias


def read_before_write(m, x):
    y = m.conv(x)
    before = y.sum(1)
    return y.relu_(), before


CASES = {
    "batch norm": (lambda m, x: m.norm(m.conv(x)).relu_(), ["conv2d+batch_norm+relu"]),
    "pre-activation": (lambda m, x: m.conv(m.norm(x).relu_()) + x, ["scale+batch_norm+relu", "conv2d+add"]),
    "frozen batch norm": (frozen_batch_norm, ["conv2d+scale+shift+relu"]),
    "scalars": (lambda m, x: (m.conv(x / 255) - 1) / 0.3, ["conv2d+scale+shift+scale"]),
    "padding": (lambda m, x: m.conv(F.pad(x, (0, 1, 2, 3))), ["conv2d+pad"]),
    "residual": (lambda m, x: F.relu(x + m.norm(m.conv(x))), ["conv2d+batch_norm+add+relu"]),
    "later residual": (lambda m, x: m.conv(x).add_(x.sin()), ["sin", "conv2d+add"]),
    "swish by hand": (lambda m, x: (y := m.conv(x)) * y.sigmoid(), ["conv2d+silu"]),
    "gelu by hand": (lambda m, x: tanh_gelu(m.linear(x)), ["linear+gelu_tanh"]),
    "exact gelu by hand": (lambda m, x: (y := m.conv(x)) * 0.5 * (1 + (y / math.sqrt(2)).erf()), ["conv2d+gelu"]),
    "hardswish by hand": (lambda m, x: (y := m.conv(x)) * F.relu6(y + 3) / 6, ["conv2d+hardswish"]),
    "hardsigmoid by hand": (lambda m, x: F.relu6(m.conv(x) + 3) / 6, ["conv2d+hardsigmoid"]),
    "image to tokens": (lambda m, x: (m.conv(x).flatten(2).mT * m.scale).relu().sum(1), ["conv2d+scale+relu", "sum"]),
    "flattened rows": (lambda m, x: x + m.linear(x.view(-1, 4)).view(x.shape), ["linear+add"]),
    "unflattened rows": (lambda m, x: x.view(-1, 4) + m.linear(x).view(-1, 4), ["linear+add"]),
    "batch norm of rows": (lambda m, x: m.norm(m.linear(x).view(-1, 4, 1, 1)), ["linear+batch_norm"]),
    "convnext": (convnext_block, ["conv2d", "layer_norm", "linear+gelu", "linear+scale+add", "mean"]),
    "matmul": (lambda m, x: (x @ m.linear.weight + m.shift).tanh(), ["linear+shift+tanh"]),
    "max pool": (lambda m, x: F.max_pool2d(m.conv(x), 3, 2, 1).sum((2, 3)), ["conv2d", "max_pool", "sum"]),
}

UNFUSED = {
    "two users": lambda m, x: ((y := m.conv(x)).relu(), y),
    "added to itself": lambda m, x: (y := m.conv(x)) + y,
    "residual is broadcast": lambda m, x: m.conv(x) + x.mean((2, 3), keepdim=True),
    "output is broadcast": lambda m, x: m.conv(x[:, :, :1]) + x,
    "residual has another type": lambda m, x: m.conv(x) + x.double(),
    "alpha": lambda m, x: torch.add(x, m.conv(x), alpha=2),
    "scale along the width": lambda m, x: m.conv(x) * m.scale,
    "scale adds a dimension": lambda m, x: m.conv(x) * m.scale.view(1, 1, 4, 1, 1),
    "constant is the dividend": lambda m, x: m.scale.view(4, 1, 1) / (m.conv(x).abs() + 1),
    "constant is the minuend": lambda m, x: m.scale.view(4, 1, 1) - m.conv(x),
    "batch norm after linear": lambda m, x: m.norm(m.linear(x)),
    "scale after channels are mixed": lambda m, x: m.conv(x).view(x.shape[0], -1, 4) * m.scale,
    "batch norm after channels are mixed": lambda m, x: m.norm(m.conv(x).view(-1, 4, 2, 2)),
    "residual of another shape": lambda m, x: m.conv(x).flatten(2) + x.flatten(2),
    "gate of another tensor": lambda m, x: m.conv(x) * x.sigmoid(),
    "reflection": lambda m, x: m.conv(F.pad(x, (1, 1, 1, 1), "reflect")),
    "padding with ones": lambda m, x: m.conv(F.pad(x, (1, 1, 1, 1), value=1.0)),
    "cropping": lambda m, x: m.conv(F.pad(x, (-1, 1, 1, 1))),
    "padded channels": lambda m, x: m.conv(F.pad(x[:, :3], (0, 0, 0, 0, 0, 1))),
    "write through a view": write_through_view,
    "read before a write": read_before_write,
}


def net(function):
    members = {"conv": conv(), "norm": norm(4), "linear": nn.Linear(4, 4)}
    return Net(function, **members, scale=torch.randn(4), shift=torch.randn(4))


@pytest.mark.parametrize("name", CASES)
def test_fused(name):
    function, expected = CASES[name]
    x = torch.randn(IMAGE)
    assert summary(optimized(net(function), x), x) == expected


@pytest.mark.parametrize("name", UNFUSED)
def test_not_fused(name):
    x = torch.randn(IMAGE)
    rows = armops.explain(optimized(net(UNFUSED[name]), x), (x,))
    layers = [row for row in rows if row.algorithm != "elementwise"]
    assert {fusion for row in layers for fusion in row.fused} <= {"abs"}


@pytest.mark.parametrize(
    "function",
    [
        lambda m, x: m.norm(m.conv(x).relu()),
        lambda m, x: m.norm(m.conv(x) + x),
        lambda m, x: m.conv(x).relu() + x,
        lambda m, x: m.conv(x).relu().sigmoid(),
        lambda m, x: m.norm(m.conv(x)) + m.conv(x) * 2,
        lambda m, x: m.norm(m.conv(x).transpose(1, 3)),
        lambda m, x: F.max_pool2d(m.conv(x), 3, 2, ceil_mode=True) + F.max_pool2d(x, 2, 2, ceil_mode=True),
        lambda m, x: F.max_pool2d(m.conv(x), 2, return_indices=True),
        lambda m, x: m.conv(x).clamp(1, -1),
        write_to_residual,
    ],
)
def test_order_and_sharing_are_respected(function):
    optimized(net(function), torch.randn(IMAGE))


@pytest.mark.parametrize("window", [(3, 2, 0), (2, 2, 1), (1, 3, 0)])
def test_max_pool_in_ceiling_mode(window):
    model, x = nn.MaxPool2d(*window, ceil_mode=True).eval(), torch.randn(2, 4, 8, 9)
    fast = optimized(model, x)
    for size in range(5, 12):
        assert_matches(fast, model, x := torch.randn(2, 4, size, size + 1), tolerance=0)
        assert summary(fast, x)[0] == "max_pool"


def test_float16_weights_are_not_scaled_out_of_range():
    model = Net(lambda m, x: m.linear(x) * 1e-5, linear=nn.Linear(256, 8)).half()
    x = 1000 * torch.randn(8, 256).half()
    assert_matches(armops.optimize(model, (x,)), model, x, tolerance=2e-3)  # Each side rounds twice.


@pytest.mark.parametrize(
    "layer",
    [
        nn.GroupNorm(2, 4),
        pytest.param(nn.InstanceNorm2d(4), marks=pytest.mark.slow),
        nn.InstanceNorm2d(4, affine=True),
        Net(lambda m, x: torch.linalg.vector_norm(x, dim=(2, 3))),
    ],
)
def test_norms_of_an_image_far_from_zero(layer):
    """torch's channels-last group norm is wrong here in the third digit."""
    model = nn.Sequential(conv(kernel=1), layer).eval()
    nn.init.constant_(model[0].bias, 30)
    for parameter in layer.parameters():
        nn.init.uniform_(parameter, 0.5, 1.5)
    fast = optimized(model, torch.randn(1, 4, 64, 64))
    assert_matches(fast, model, x := torch.randn(3, 4, 20, 9))
    assert_matches(torch.export.export(fast, (x,), strict=True).module(), model, x)


def test_every_activation_is_fused():
    kinds = [nn.ReLU(), nn.ReLU6(), nn.Hardtanh(-0.2, 0.3), nn.LeakyReLU(0.2), nn.ELU(0.5), nn.Softplus(2, 1)]
    kinds += [nn.Sigmoid(), nn.Tanh(), nn.Hardsigmoid(), nn.Hardswish(), nn.SiLU(), nn.GELU(), nn.GELU("tanh")]
    kinds += [torch.abs, lambda y: y.clamp(min=0.1), lambda y: y.clamp(max=0.1)]
    model, x = net(lambda m, x: [kind(m.linear(x)) for kind in kinds]), 4 * torch.randn(5, 4)
    assert [len(row.fused) for row in armops.explain(optimized(model, x), (x,))] == [1] * len(kinds)


def test_conv1d():
    def function(m, x):
        return F.relu(m.norm(m.first(F.pad(x, (4, 0)))) + m.second(x)).mean(2)

    first, second = nn.Conv1d(4, 6, 3, dilation=2), nn.Conv1d(4, 6, 3, padding="same", groups=2)
    model, x = Net(function, first=first, second=second, norm=norm(6, nn.BatchNorm1d)), torch.randn(2, 4, 9)
    fast = optimized(model, x)
    assert summary(fast, x) == ["conv1d", "conv1d+pad+batch_norm+add+relu", "mean"]
    assert_matches(fast, model, torch.randn(1, 4, 30))


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (lambda: nn.Conv2d(4, 6, (2, 3), padding="same"), (4, 7, 8)),
        (lambda: nn.Conv1d(4, 6, 3, stride=2, padding=1), (4, 7)),
        (lambda: nn.Conv2d(4, 8, 3, (2, 1), (1, 2), (1, 2), groups=4, padding_mode="circular"), IMAGE),
        (lambda: nn.utils.parametrizations.weight_norm(conv()), IMAGE),
        (lambda: armops.convert(conv()), IMAGE),
        (lambda: armops.convert(nn.Linear(4, 3, bias=False)), (4,)),
    ],
)
def test_layer_kinds(layer, shape):
    x = torch.randn(shape)
    rows = armops.explain(optimized(nn.Sequential(layer(), nn.ReLU()).eval(), x), (x,))
    assert [row.fused for row in rows if row.algorithm not in ("torch", "copy")] == [("relu",)]


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float16, 2e-3), (torch.bfloat16, 1.6e-2)])
def test_half_precision(dtype, tolerance):
    """The tolerance is twice one layer's, since the folded weight is rounded as well as the output."""
    model, x = net(CASES["residual"][0]).to(dtype), torch.randn(IMAGE, dtype=dtype)
    fast = armops.optimize(model, (x,))
    assert summary(fast, x) == CASES["residual"][1]
    assert_matches(fast, lambda x: model.double()(x.double()).to(dtype), x, tolerance=tolerance)


def anchored(m, x):
    y = m.conv(x)
    places = torch.arange(y.shape[-1]).type_as(y) + 0.5
    return m.conv(y) * torch.cat([y.new_full((1,), 8), y.new_zeros(y.shape[-1] - 1)]) + places, y.new_ones(2)


def test_what_reads_only_a_type_is_a_constant(tmp_path):
    model, x = Net(anchored, conv=conv()), torch.randn(IMAGE)
    fast = reloaded(armops.optimize(model, (x,), fixed_size=True), tmp_path / "model.safetensors")
    assert not {"cast", "cat", "new_full", "new_zeros"} & set(summary(fast, x))
    fast(x)[1].add_(1)
    assert_matches(fast, model, x)


@pytest.mark.parametrize("entry", ["optimize", "accelerate", "compile"])
def test_what_reads_only_a_type_follows_sizes_and_types(entry):
    model = Net(anchored, conv=conv())
    if entry == "optimize":
        fast = armops.optimize(model, (torch.randn(IMAGE),))
    else:
        fast = (
            armops.accelerate(copy.deepcopy(model)) if entry == "accelerate" else torch.compile(model, backend="armops")
        )
    for width in (4, 4, 4, 4, 4, 9, 5):
        assert_matches(fast, model, x := torch.randn(2, 4, 6, width))
        with torch.no_grad():
            fast(x)[1].add_(1)
    if entry != "optimize":
        assert_matches(fast.bfloat16(), model.bfloat16(), x.bfloat16(), tolerance=2e-2)
