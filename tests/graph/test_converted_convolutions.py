"""A converted Conv1d, Conv3d or transposed convolution under each way of capturing a model."""

import copy

import pytest
import torch
from torch import nn

import torch_armops as armops


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.volume, self.grow = nn.Conv3d(2, 4, (1, 2, 3), padding="same"), nn.ConvTranspose2d(8, 4, 3, 2, groups=2)
        self.signal = nn.Conv1d(4, 5, 3, padding=1, padding_mode="reflect")

    def forward(self, x):
        image = self.volume(x).relu().flatten(1, 2)
        return self.signal(self.grow(image, [2 * size + 2 for size in image.shape[2:]]).flatten(2)).relu()


@pytest.fixture
def models():
    torch.compiler.reset()
    stock = Mixed().eval()
    with torch.no_grad():
        yield armops.convert(copy.deepcopy(stock)), stock


pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")


def operators_of(model, input):
    with torch.autograd.profiler.profile() as profile:
        model(input)
    return [event.name for event in profile.function_events]


@pytest.mark.parametrize("dynamic", [False, True])
def test_compiled_layers_stay_ours_and_follow_their_weights(models, dynamic):
    converted, stock = models
    compiled = torch.compile(converted, backend="aot_eager", fullgraph=True, dynamic=dynamic)
    for input in (torch.randn(2, 2, 2, 5, 6), torch.randn(3, 2, 2, 7, 4))[: 1 + dynamic]:
        for _ in range(2):
            torch.testing.assert_close(compiled(input), stock(input))
            stock.grow.weight.mul_(2), converted.grow.weight.mul_(2)
        assert operators_of(compiled, input).count("arm::_convolution_live") == 3


@pytest.mark.parametrize("strict", [False, True])
def test_export_writes_torchs_operators(models, strict):
    (converted, stock), input = models, torch.randn(2, 2, 2, 5, 6)
    program = torch.export.export(converted, (input,), strict=strict)
    assert "arm" not in {getattr(node.target, "namespace", "") for node in program.graph.nodes}
    torch.testing.assert_close(program.module()(input), stock(input))


@pytest.mark.parametrize("way", ["optimize", "accelerate", pytest.param("backend", marks=pytest.mark.slow)])
def test_the_rewrite_sees_through_them(models, way):
    (converted, stock), input = models, torch.randn(2, 2, 2, 5, 6)
    if way == "optimize":
        fast = armops.optimize(converted, (input,), fixed_size=True)
    else:
        fast = armops.accelerate(converted) if way == "accelerate" else torch.compile(converted, backend="armops")
    torch.testing.assert_close(fast(input), stock(input))
    assert "arm::_convolution_live" not in operators_of(fast, input)
    if way != "backend":
        assert [row.fused for row in armops.explain(fast, input) if row.name == "signal" and row.fused] == [("relu",)]
