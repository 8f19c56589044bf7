"""The fake results that we work out ourselves have the sizes and strides of the real ones, at any size."""

import itertools

import pytest
import sympy
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils import _pytree as pytree

from torch_armops import _torch
from torch_armops._frontends.export.answers import quick_answer

aten = torch.ops.aten
EXAMPLE, OTHER = (2, 6, 4, 5), (3, 6, 8, 7)
# From a tensor with 6 channels, an operator and its arguments.
CALLS = {
    "relu": lambda x: (aten.relu.default, x),
    "add": lambda x: (aten.add.Tensor, x, x),
    "cat": lambda x: (aten.cat.default, [x, x], -2),
    "permute": lambda x: (aten.permute.default, x, [0, -1, 1, 2]),
    "transpose": lambda x: (aten.transpose.int, x, -1, 1),
    "merge": lambda x: (aten.view.default, x, [x.shape[0], 6, -1]),
    "split": lambda x: (aten.view.default, x, [x.shape[0], 2, 1, 3, *x.shape[2:]]),
    "layer_norm": lambda x: (aten.native_layer_norm.default, x, x.shape[2:], None, None, 1e-5),
    "instance_norm": lambda x: (aten._native_batch_norm_legit.no_stats, x, None, None, True, 0.1, 1e-5),
    "convolution": lambda x: (
        aten.convolution.default,
        *(x, x.new_ones(4, 6, 3, 3), None, [2, 1], [1, 0], [1, 1], False, [0, 0], 1),
    ),
}


def geometry(results, number=int):
    """Without the strides of dimensions of one element, which mean nothing."""
    return [
        [(number(size), number(stride) * (number(size) > 1)) for size, stride in zip(y.shape, y.stride(), strict=True)]
        for y in pytree.tree_leaves(results)
    ]


def quickly(call, example):
    """Its geometry at the example's size and at the other, if it has a quick answer."""
    found = []

    def function(x):
        torch._check(x.shape[1] == 6)
        op, *args = call(x)
        with _torch.outside_tracing():
            results = quick_answer(op, args, {})
        for sizes in (EXAMPLE, OTHER) if results is not None else ():
            symbols = {sympy.sympify(str(size)): n for size, n in zip(x.shape, sizes, strict=True)}

            def number(size, symbols=symbols):
                return int(sympy.sympify(str(size)).subs(symbols))

            found.append(geometry(results, number))
        return x + 1

    make_fx(function, tracing_mode="symbolic")(example)
    return found


@pytest.mark.parametrize("name", CALLS)
def test_a_quick_answer_is_the_real_one(name):
    answered = 0
    for order in itertools.permutations(range(4)):
        inputs = [torch.empty_permuted(sizes, order).normal_() for sizes in (EXAMPLE, OTHER)]
        if found := quickly(CALLS[name], inputs[0]):
            assert found == [geometry(op(*args)) for op, *args in map(CALLS[name], inputs)], order
            answered += 1
    assert answered
