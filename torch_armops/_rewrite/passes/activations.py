"""Recognises the activations that a layer can take in: torch's operators, and those written out in arithmetic."""

import math
from collections.abc import Callable
from typing import Any

from torch.fx import Graph, Node

from ..._ops import activations
from ..._ops.activations import Activation
from ..._ops.schema import Arguments, Operator
from ..nodes import arguments, aten, become, calls, find, only_user, same_shape_and_type
from ..patterns import Match, Pattern, Rule, apply_first, call, require, tensor


def _clamp(low: float | None, high: float | None) -> tuple[Any, ...]:
    return "hardtanh", -math.inf if low is None else low, math.inf if high is None else high


# How each operator is written in activations.py. An empty tuple means that these arguments cannot be fused.
_ACTIVATIONS: dict[Any, Callable[[Arguments], tuple[Any, ...]]] = {
    aten.relu.default: lambda given: ("relu",),
    aten.relu6.default: lambda given: _clamp(0, 6),
    aten.hardtanh.default: lambda given: _clamp(given["min_val"], given["max_val"]),
    aten.clamp.default: lambda given: _clamp(given["min"], given["max"]),
    aten.clip.default: lambda given: _clamp(given["min"], given["max"]),
    aten.clamp_min.default: lambda given: _clamp(given["min"], None),
    aten.clamp_max.default: lambda given: _clamp(None, given["max"]),
    aten.leaky_relu.default: lambda given: ("leaky_relu", given["negative_slope"]),
    aten.elu.default: lambda given: ("elu", given["alpha"]) if given["scale"] == given["input_scale"] == 1 else (),
    aten.softplus.default: lambda given: ("softplus", given["beta"], given["threshold"]) if given["beta"] > 0 else (),
    aten.sigmoid.default: lambda given: ("sigmoid",),
    aten.tanh.default: lambda given: ("tanh",),
    aten.hardsigmoid.default: lambda given: ("hardsigmoid",),
    aten.hardswish.default: lambda given: ("hardswish",),
    aten.silu.default: lambda given: ("silu",),
    aten.gelu.default: lambda given: ("gelu_tanh" if given["approximate"] == "tanh" else "gelu",),
    aten.abs.default: lambda given: ("abs",),
    aten.square.default: lambda given: ("square",),
    aten.sqrt.default: lambda given: ("sqrt",),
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


def _formula(name: str, pattern: Pattern, target: Operator, **kwargs: Any) -> Rule[Node]:
    def rewrite(match: Match, output: Node) -> None:
        require(all(map(only_user, match.nodes[1:])), "a part of it is used elsewhere too")
        require(same_shape_and_type(match("x"), output), "it changes its input's type")
        become(output, target, match("x"))
        output.kwargs = kwargs

    return Rule(name, pattern, rewrite)


_X = tensor("x")
_TANH_GATE = call(aten.tanh.default, (_X + _X**3 * 0.044715) * math.sqrt(2 / math.pi)) + 1
_ERF_GATE = call(aten.erf.default, _X / math.sqrt(2)) + 1
_RELU6_GATE = call(aten.relu6.default, _X + 3)

_FORMULAS = (
    _formula("silu", _X * call(aten.sigmoid.default, _X), aten.silu.default),
    _formula("gelu_tanh", _X * 0.5 * _TANH_GATE, aten.gelu.default, approximate="tanh"),
    _formula("gelu", _X * 0.5 * _ERF_GATE, aten.gelu.default),
    _formula("hardswish", (_X * _RELU6_GATE / 6) | (_X * (_RELU6_GATE / 6)), aten.hardswish.default),
    _formula("hardsigmoid", _RELU6_GATE / 6, aten.hardsigmoid.default),
)


def recognise_formulas(graph: Graph) -> None:
    # From the last node back, since one formula may be a part of another.
    for node in reversed(find(graph, aten.mul.Tensor, aten.div.Tensor)):
        apply_first(_FORMULAS, node, node, node)
