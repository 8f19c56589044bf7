"""Convolutions of every rank in whole models, and the neighbours that only float ones take in."""

import copy
import io
import pickle
import random

import pytest
import torch
import torch.nn.functional as F
from graph_helpers import Net, assert_matches, conv, layers_run, norm, optimized, summary
from torch import nn

import torch_armops as armops

NORMS = {1: nn.BatchNorm1d, 2: nn.BatchNorm2d, 3: nn.BatchNorm3d}


def random_layer(draw, rank, transposed):
    def each(*choices):
        return [draw.choice(choices) for _ in range(rank)]

    groups, stride = draw.choice([1, 1, 2]), each(1, 2, 3)
    options = {"stride": stride, "padding": each(0, 1, 2), "dilation": each(1, 2), "groups": groups}
    if transposed:
        options["output_padding"] = [draw.randrange(step) for step in stride]
    kind = getattr(nn, f"Conv{'Transpose' * transposed}{rank}d")
    return kind(4, 6, each(1, 2, 3, 4), bias=draw.random() < 0.5, **options)


@pytest.mark.parametrize(("rank", "transposed"), [(1, True), (2, True), (3, True), (3, False)])
def test_folds_and_runs_random_layers_at_any_size(rank, transposed):
    draw = random.Random(rank)
    layers = nn.ModuleList(
        nn.Sequential(random_layer(draw, rank, transposed), norm(6, NORMS[rank]), nn.ReLU()) for _ in range(3)
    )
    model, x = Net(lambda m, x: [layer(x) for layer in m.layers], layers=layers), torch.randn(2, 4, *[7, 8, 9][:rank])
    fast = optimized(model, x)
    assert [row.fused for row in layers_run(fast, x)] == [("batch_norm", "relu")] * 3
    assert_matches(fast, model, torch.randn(3, 4, *[10, 7, 8][:rank]))


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (lambda: nn.Conv3d(2, 4, (2, 3, 4), padding="same", dilation=(1, 2, 1)), (2, 5, 6, 7)),
        (lambda: nn.Sequential(nn.ConstantPad3d((1, 0, 0, 2, 3, 1), 0.0), nn.Conv3d(2, 4, 3)), (1, 2, 5, 6, 7)),
        (lambda: nn.Sequential(nn.ZeroPad2d(1), nn.ConvTranspose2d(2, 4, 3, 2)), (1, 2, 5, 6)),
        (lambda: nn.ConvTranspose1d(2, 4, 8, 4, 2), (2, 9)),
    ],
)
@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_padding_and_inputs_without_a_batch(layer, shape):
    model, x = layer().eval(), torch.randn(shape)
    assert len(layers_run(optimized(model, x), x)) == 1


def test_volumes_and_transposed_layers_survive_saving_and_quantising(tmp_path):
    model = nn.Sequential(nn.Conv3d(16, 16, 3, padding=1), nn.ReLU(), nn.ConvTranspose3d(16, 4, 3, 2, groups=2)).eval()
    x = torch.randn(1, 16, 4, 12, 12)
    fast = optimized(model, x)
    armops.save(fast, tmp_path / "model")
    stream = io.BytesIO(pickle.dumps(fast))
    for again in (armops.load(tmp_path / "model"), pickle.load(stream), copy.deepcopy(fast)):
        assert_matches(again, model, x)
    quantized = armops.quantize(model, [(x,)])
    assert_matches(quantized, model, x)
    assert ["no 8-bit kernel" in row.reason for row in layers_run(quantized, x)] == [True, True]


def excite(m, x):
    return m.squeeze(x.mean((2, 3), keepdim=True)).sigmoid()


def read_twice(m, x):
    gated = x * excite(m, x)
    return m.point(gated), gated


NEIGHBOURS = {
    "prelu": (lambda m, x: m.prelu(m.conv(x)), "conv2d+prelu"),
    "one slope": (lambda m, x: F.prelu(m.conv(x), m.prelu.weight[:1]), "conv2d+prelu"),
    "sum then prelu": (lambda m, x: m.prelu(m.conv(x) + x), "conv2d+add+prelu"),
    "prelu then sum": (lambda m, x: m.prelu(m.conv(x)) + x, "conv2d+prelu+add"),
    "prelu of the width": (lambda m, x: m.prelu(m.conv(x).permute(0, 3, 1, 2)), "conv2d"),
    "sum after": (lambda m, x: x + F.silu(m.conv(x)), "conv2d+silu+add"),
    "two sums": (lambda m, x: (m.conv(x) + x).relu() + x, "conv2d+add+relu"),
    "activation after sum after": (lambda m, x: m.prelu(m.conv(x).tanh() + x), "conv2d+tanh+add"),
    "gate": (lambda m, x: m.point(excite(m, x) * x) + x, "conv2d+gate+add"),
    "expanded gate": (lambda m, x: m.point(x * excite(m, x).expand_as(x)), "conv2d+gate"),
    "gate for all images": (lambda m, x: m.point(x * excite(m, x[:1])), "conv2d"),
    "gate for each pixel": (lambda m, x: m.point(x * x.mean(1, keepdim=True)), "conv2d"),
    "gate before 3x3": (lambda m, x: m.conv(x * excite(m, x)), "conv2d"),
    "gate read twice": (read_twice, "conv2d"),
}


@pytest.mark.parametrize(("function", "expected"), NEIGHBOURS.values(), ids=NEIGHBOURS)
def test_neighbours_of_float_layers(function, expected):
    prelu = nn.PReLU(4)
    nn.init.uniform_(prelu.weight, -2, 2)
    model = Net(function, conv=conv(), point=conv(kernel=1), squeeze=conv(kernel=1), prelu=prelu)
    x = torch.randn(2, 4, 6, 4)
    assert [row for row in summary(optimized(model, x), x) if row.startswith("conv")][-1] == expected
