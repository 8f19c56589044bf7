"""8-bit transposed layers, which only quantised models call."""

import random as draws

import pytest
import torch
import torch.nn.functional as F
from checks import assert_close, assert_nearest, identical_on_every_isa
from operands import LAYOUTS, laid_out, random

from torch_armops._ops.convolution import Convolution, outputs_first, weight_as_2d

pytestmark = pytest.mark.emulated
arm = torch.ops.arm


def operands(input, weight, stride, padding, extra, groups, dilation):
    weight = outputs_first(weight, groups)
    sides = tuple(side for side in padding for _ in range(2))
    layer = Convolution(tuple(weight.shape), stride, sides, dilation, groups, True, extra)
    prepared = arm._prepare_convolution(weight_as_2d(weight, stride, dilation, True), layer.groups, 0)
    return {"input": input, "prepared": prepared, "residual": None, **layer.arguments()}


@pytest.mark.parametrize("seed", range(24))
def test_against_torch(seed):
    draw = draws.Random(seed)
    kernel, stride, dilation = [(draw.randint(1, most), draw.randint(1, most)) for most in (5, 3, 2)]
    padding = [draw.randint(0, (k - 1) // 2) for k in kernel]
    extra, groups = tuple(draw.randrange(s) for s in stride), draw.choice([1, 1, 2])
    inputs, outputs = groups * draw.choice([2, 3, 8, 21]), draw.choice([1, 7, 16, 40])
    input = random(draw.randint(1, 2), inputs, draw.randint(1, 7), draw.randint(1, 15), dtype=torch.int8)
    weight = random(inputs, outputs, *kernel, dtype=torch.int8)
    bias = torch.randint(-9000, 9000, (groups * outputs,), dtype=torch.int32)
    geometry = stride, padding, extra, groups, dilation
    sums = F.conv_transpose2d(input.double() + 5, weight.double(), bias.double(), *geometry)
    call = operands(laid_out(input, draw.choice(LAYOUTS[:2])), weight, *geometry)
    call |= {"bias": bias, "scales": [1.0, 1.0, 512.0], "zero_points": [-5, 0, 3], "rounds_once": True}
    assert_close(identical_on_every_isa(arm._convolution, **call, float_output=True), sums)
    assert_nearest(identical_on_every_isa(arm._convolution, **call), (sums / 512 + 3).clamp(-128, 127))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"zero_points": [0, 1, 0]}, "zero point is 1"),
        ({"table": [0, 1], "table_step": 1.0}, "table has 2 values"),
        ({"table": [120] + [0] * 64, "table_step": 1.0}, "first segment"),
        ({"table": [0] * 64 + [128], "table_step": 1.0}, "a rise"),
        ({"table": [0] * 65, "table_step": -1.0}, "table_scale"),
        ({"table": [0] * 65, "table_step": 1.0, "rounds_once": False}, "rounds_once must"),
        ({"input": torch.zeros(1, 4, 3, 3, dtype=torch.uint8)}, "must then be int8"),
    ],
)
def test_bad_arguments(changes, message):
    input, weight = random(1, 4, 3, 3, dtype=torch.int8), random(4, 4, 2, 2, dtype=torch.int8)
    call = operands(input, weight, (2, 2), (0, 0), (0, 0), 1, (1, 1))
    call |= {"bias": None, "scales": [1.0] * 3, "zero_points": [0] * 3, "rounds_once": True}
    with pytest.raises(RuntimeError, match=message):
        arm._convolution(**call | changes)
