"""Recognises the activations that a layer can take in: torch's operators, and those spelt out in arithmetic."""

import math
from collections.abc import Callable
from typing import Any

from torch.fx import Graph, Node

from ..._ops import activations
from ..._ops.activations import Activation
from ..._ops.schema import Arguments
from ..nodes import arguments, aten, become, calls, find, only_user, same_shape_and_type


def _clamp(low: float | None, high: float | None) -> tuple[Any, ...]:
    return "hardtanh", -math.inf if low is None else low, math.inf if high is None else high


# How each operator is spelt in activations.py. An empty tuple means that these arguments cannot be fused.
_ACTIVATIONS: dict[Any, Callable[[Arguments], tuple[Any, ...]]] = {
    aten.relu.default: lambda call: ("relu",),
    aten.relu6.default: lambda call: _clamp(0, 6),
    aten.hardtanh.default: lambda call: _clamp(call["min_val"], call["max_val"]),
    aten.clamp.default: lambda call: _clamp(call["min"], call["max"]),
    aten.clip.default: lambda call: _clamp(call["min"], call["max"]),
    aten.clamp_min.default: lambda call: _clamp(call["min"], None),
    aten.clamp_max.default: lambda call: _clamp(None, call["max"]),
    aten.leaky_relu.default: lambda call: ("leaky_relu", call["negative_slope"]),
    aten.elu.default: lambda call: ("elu", call["alpha"]) if call["scale"] == call["input_scale"] == 1 else (),
    aten.softplus.default: lambda call: ("softplus", call["beta"], call["threshold"]) if call["beta"] > 0 else (),
    aten.sigmoid.default: lambda call: ("sigmoid",),
    aten.tanh.default: lambda call: ("tanh",),
    aten.hardsigmoid.default: lambda call: ("hardsigmoid",),
    aten.hardswish.default: lambda call: ("hardswish",),
    aten.silu.default: lambda call: ("silu",),
    aten.gelu.default: lambda call: ("gelu_tanh" if call["approximate"] == "tanh" else "gelu",),
    aten.abs.default: lambda call: ("abs",),
    aten.square.default: lambda call: ("square",),
    aten.sqrt.default: lambda call: ("sqrt",),
}
ACTIVATION_OPERATORS = tuple(_ACTIVATIONS)


def activation_of(node: Node) -> Activation | None:
    if not calls(node, *_ACTIVATIONS) or any(isinstance(arg, Node) for arg in (*node.args[1:], *node.kwargs.values())):
        return None
    spec = _ACTIVATIONS[node.target](arguments(node))
    if not spec or any(map(math.isnan, spec[1:])) or (spec[0] == "hardtanh" and spec[1] > spec[2]):
        return None
    return activations.parse(spec)


def bounds_of(activation: Activation) -> tuple[float, float] | None:
    """The range of an activation that is a clamp."""
    clamps = {"identity": (-math.inf, math.inf), "relu": (0.0, math.inf), "hardtanh": (activation.a, activation.b)}
    return clamps.get(activations.NAMES[activation.code])


def is_clamp(activation: Activation) -> bool:
    return bounds_of(activation) is not None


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
