"""Computes sizes from those of the inputs, so that no stretch has to end for a size to be read."""

import functools
import operator
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node

from ... import _torch
from ..nodes import aten, emit, find, first_input, mark_variable, value

# By the names of SymPy's and torch's classes. These give an integer from integers.
_ARITHMETIC: dict[str, Any] = {
    "Add": operator.add,
    "Mul": operator.mul,
    "FloorDiv": operator.floordiv,
    "CleanDiv": operator.floordiv,
    "Mod": operator.mod,
    "PythonMod": operator.mod,
    "Max": torch.sym_max,
    "Min": torch.sym_min,
}


class _Unknown(Exception):
    """A size depends on data, or on arithmetic that is not listed."""


def read_sizes_from_inputs(graph: Graph) -> None:
    symbols: dict[Any, tuple[Node, int | None]] = {}
    for node in graph.find_nodes(op="placeholder"):
        fake = value(node)
        sizes = dict(enumerate(fake.shape)) if isinstance(fake, Tensor) else {None: fake}
        for dim, size in sizes.items():
            if isinstance(size, torch.SymInt):
                symbols.setdefault(_torch.expression_of(size), (node, dim))
    computed: dict[Any, Node] = {}

    def step(before: Node, target: Any, *args: Any) -> Node:
        node = emit(before, target, *args, like=before)  # Nothing reads the fake of a step on the way.
        mark_variable(node)
        return node

    def compute(before: Node, expression: Any) -> Node | int:
        if expression.is_Integer:
            return int(expression)
        if expression in computed:
            return computed[expression]
        name, parts = type(expression).__name__, expression.args
        if name == "Pow" and parts[1].is_Integer and parts[1] > 0:
            name, parts = "Mul", [parts[0]] * int(parts[1])
        if expression in symbols:
            input, dim = symbols[expression]
            computed[expression] = input if dim is None else step(before, aten.sym_size.int, input, dim)
        elif name in _ARITHMETIC:
            operands: list[Any] = [compute(before, part) for part in parts]
            computed[expression] = functools.reduce(functools.partial(step, before, _ARITHMETIC[name]), operands)
        else:
            raise _Unknown
        return computed[expression]

    for node in find(graph, aten.sym_size.int):
        size = value(node)
        if first_input(node).op == "placeholder" or not isinstance(size, torch.SymInt):
            continue
        try:
            result = compute(node, _torch.expression_of(size))
        except _Unknown:
            continue
        for user in list(node.users):
            user.args, user.kwargs = torch.fx.map_arg(
                (user.args, user.kwargs),
                lambda each, node=node, result=result: result if each is node else each,  # type: ignore[misc]
            )
