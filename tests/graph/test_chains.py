"""A frozen module runs a depthwise layer and its neighbours as one operator, where nothing else reads between them."""

import pytest
import torch
from torch import nn

import torch_armops as armops


class Block(nn.Module):
    def __init__(self, forward, kernel=3, stride=1, dilation=1):
        super().__init__()
        self.expand, self.project, self.dense = nn.Conv2d(8, 96, 1), nn.Conv2d(96, 8, 1), nn.Conv2d(96, 96, 3)
        self.depthwise = nn.Conv2d(96, 96, kernel, stride, kernel // 2, dilation, groups=96)
        self.run = forward

    def forward(self, x):
        return self.run(self, x)


def inverted(m, x):
    return m.project(nn.functional.silu(m.depthwise(m.expand(x).clamp(0, 6))))


def shared_expansion(m, x):
    wide = m.expand(x)
    return m.project(m.depthwise(wide)), wide


def both_shared(m, x):
    wide = m.expand(x)
    filtered = m.depthwise(wide)
    return m.project(filtered), wide, filtered


def inner_residual(m, x):
    wide = m.expand(x)
    return m.project(m.depthwise(wide) + wide)


# A model, and how many chains and single layers it runs.
MODELS = {
    "residual": (lambda: Block(lambda m, x: inverted(m, x) + x), (1, 0)),
    "strided": (lambda: Block(inverted, kernel=5, stride=2), (1, 0)),
    "dilated": (lambda: Block(inverted, dilation=2), (0, 3)),
    "dense after": (lambda: Block(lambda m, x: m.dense(m.depthwise(m.expand(x)))), (1, 1)),
    "two depthwise": (lambda: Block(lambda m, x: m.project(m.depthwise(m.depthwise(m.expand(x))))), (2, 0)),
    "shared expansion": (lambda: Block(shared_expansion), (1, 1)),
    "both shared": (lambda: Block(both_shared), (0, 3)),
    "inner residual": (lambda: Block(inner_residual), (0, 3)),
}


@pytest.mark.parametrize("name", MODELS)
def test_chains_give_the_models_result(name):
    build, counts = MODELS[name]
    torch.manual_seed(0)
    model, example = build().eval(), torch.randn(1, 8, 12, 12)
    fast = armops.optimize(model, (example,))
    with torch.profiler.profile() as profile:
        fast(example)
    names = [event.name for event in profile.events()]
    assert (names.count("arm::_conv2d_chain"), names.count("arm::_conv2d_prepared")) == counts
    for x in (example, torch.randn(7, 8, 19, 20), torch.randn(2, 8, 67, 90)):
        torch.testing.assert_close(fast(x), model(x), rtol=0, atol=1e-5)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float16, 4e-3), (torch.bfloat16, 3e-2)])
def test_half_precision_chains(dtype, tolerance):
    torch.manual_seed(0)
    model, x = Block(inverted).to(dtype).eval(), torch.randn(1, 8, 67, 90, dtype=dtype)
    result = armops.optimize(model, (x,))(x)
    torch.testing.assert_close(result.double(), model.double()(x.double()), rtol=0, atol=tolerance)
