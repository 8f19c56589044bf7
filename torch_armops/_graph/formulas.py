"""Recognises activations that a model spells out in arithmetic, so that they can be fused like torch's own."""

import math
from typing import Any

from torch.fx import Graph, Node

from .nodes import aten, become, calls, find, only_user, same_shape_and_type

# A pattern is _X for the activation's input, a number, or (operator, *patterns).
_X = object()
_ADD, _MUL, _DIV = aten.add.Tensor, aten.mul.Tensor, aten.div.Tensor
_CUBIC = (_ADD, _X, (_MUL, (aten.pow.Tensor_Scalar, _X, 3), 0.044715))
_TANH_GATE = (_ADD, (aten.tanh.default, (_MUL, _CUBIC, math.sqrt(2 / math.pi))), 1)
_ERF_GATE = (_ADD, (aten.erf.default, (_DIV, _X, math.sqrt(2))), 1)
_RELU6_GATE = (aten.relu6.default, (_ADD, _X, 3))

_FORMULAS: list[tuple[Any, Any, dict[str, Any]]] = [
    ((_MUL, _X, (aten.sigmoid.default, _X)), aten.silu.default, {}),
    ((_MUL, (_MUL, _X, 0.5), _TANH_GATE), aten.gelu.default, {"approximate": "tanh"}),
    ((_MUL, (_MUL, _X, 0.5), _ERF_GATE), aten.gelu.default, {}),
    ((_DIV, (_MUL, _X, _RELU6_GATE), 6), aten.hardswish.default, {}),
    ((_MUL, _X, (_DIV, _RELU6_GATE, 6)), aten.hardswish.default, {}),
    ((_DIV, _RELU6_GATE, 6), aten.hardsigmoid.default, {}),
]


def recognise_formulas(graph: Graph) -> None:
    for pattern, target, kwargs in _FORMULAS:
        for node in find(graph, pattern[0]):
            inputs = _inputs(node, pattern, is_root=True)
            if inputs and same_shape_and_type(input := inputs.pop(), node):
                become(node, target, input)
                node.kwargs = kwargs


def _inputs(argument: Any, pattern: Any, is_root: bool = False) -> set[Node] | None:
    """What stands for _X, as a set of one or none, if `argument` matches."""
    if pattern is _X:
        return {argument} if isinstance(argument, Node) else None
    if not isinstance(pattern, tuple):
        return set() if isinstance(argument, (int, float)) and math.isclose(argument, pattern, rel_tol=1e-7) else None
    target, *operands = pattern
    if not calls(argument, target) or argument.kwargs or len(argument.args) != len(operands):
        return None
    if not is_root and not only_user(argument):
        return None
    for args in (argument.args, argument.args[::-1]) if target in (_ADD, _MUL) else (argument.args,):
        found = [inputs for pair in zip(args, operands, strict=True) if (inputs := _inputs(*pair)) is not None]
        if len(found) == len(operands) and len(inputs := set().union(*found)) <= 1:
            return inputs
    return None
