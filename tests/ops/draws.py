"""Hypothesis strategies for the operators' arguments. Values come from torch's generator, with a drawn seed."""

import os

import hypothesis
import reference
import torch
from hypothesis import strategies as st
from operands import FLOATS, LAYOUTS, laid_out

CASES = int(os.environ.get("ARMOPS_TEST_CASES", "100"))
SEED = int(os.environ.get("ARMOPS_TEST_SEED", "0"))


def random_cases(test):
    """Runs `test(draw)` on CASES cases."""

    @hypothesis.seed(SEED)
    @hypothesis.settings(
        max_examples=CASES, deadline=None, database=None, suppress_health_check=list(hypothesis.HealthCheck)
    )
    @hypothesis.given(st.data())
    def run(data):
        torch.manual_seed(data.draw(st.integers(0, 2**31), label="seed"))
        torch.set_num_threads(data.draw(st.sampled_from([1] * 7 + [3]), label="threads"))
        test(data.draw)

    return run


def sizes(usual, largest):
    return st.integers(1, usual) | st.integers(1, largest)


def pairs(each):
    return st.tuples(each, each)


floats = st.sampled_from(FLOATS)
activations = st.sampled_from(list(reference.ACTIVATIONS))
clamps = st.sampled_from(reference.CLAMPS)
layouts = st.sampled_from(LAYOUTS)
paddings = st.integers(0, 2).map(lambda side: (side,) * 4) | st.tuples(*[st.integers(0, 5)] * 4)
kernels = st.sampled_from([(3, 3), (1, 1), (5, 5), (7, 7)]) | pairs(st.integers(1, 6))
steps = st.sampled_from([(1, 1), (2, 2)]) | pairs(st.integers(1, 4))
dilations = st.just((1, 1)) | steps


def in_any_layout(draw, *tensors):
    return [None if tensor is None else laid_out(tensor, draw(layouts)) for tensor in tensors]


def optional(draw, tensor):
    return tensor if draw(st.booleans()) else None


def image_shape(draw, channels, kernel, padding, dilation=(1, 1)):
    """A shape that the kernel fits in, batched or not."""
    batch = draw(st.sampled_from([(1,), (2,), (), (3,)]))
    reaches = [dilation[0] * (kernel[0] - 1) - sum(padding[2:]), dilation[1] * (kernel[1] - 1) - sum(padding[:2])]
    return (*batch, channels, *[max(reach, 0) + draw(sizes(6, 20)) for reach in reaches])


def convolution_shapes(draw, depthwise=False):
    """The arguments of operands.convolution, and the geometry as keyword arguments."""
    if depthwise or draw(st.integers(0, 5)) == 5:
        groups, inputs, outputs = draw(sizes(20, 70)), 1, draw(st.just(1) | sizes(4, 18))
    else:
        groups = draw(st.just(1) | st.integers(1, 4))
        inputs, outputs = draw(sizes(8, 70 // groups)), draw(sizes(17, 80 // groups))
    kernel, geometry = draw(kernels), {"stride": draw(steps), "padding": draw(paddings), "dilation": draw(dilations)}
    shape = image_shape(draw, groups * inputs, kernel, geometry["padding"], geometry["dilation"])
    return (shape, groups * outputs, kernel, groups), geometry


def matrix_shapes(draw):
    """The shapes of a and b, which broadcast."""
    m, k, n = draw(sizes(8, 60)), draw(sizes(20, 300)), draw(sizes(20, 140))
    batch = draw(st.lists(st.integers(1, 3), max_size=2))
    a, b = [[draw(st.sampled_from([size, 1])) for size in batch[draw(st.integers(0, 2)) :]] for _ in range(2)]
    vector = draw(st.sampled_from(["neither"] * 6 + ["a", "b"]))
    return [k] if vector == "a" else [*a, m, k], [k] if vector == "b" else [*b, k, n]
