"""Fused activations: how users name them, how operators encode them, and their derivatives."""

import math
import numbers
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

ActivationLike = str | tuple[Any, ...] | nn.Module | None


class Activation(NamedTuple):
    """The three operator arguments that describe an activation."""

    code: int = 0
    a: float = 0.0
    b: float = 0.0


class _Kind(NamedTuple):
    defaults: tuple[float, ...]
    derivative: Callable[[Tensor, float, float], Tensor | float]


def _gelu_derivative(x: Tensor, approximate: str) -> Tensor:
    derivative: Tensor = torch.ops.aten.gelu_backward(torch.ones_like(x), x, approximate=approximate)
    return derivative


# A kind's position is its code in csrc/core/activation.h and in saved programs: only append.
_KINDS = {
    "identity": _Kind((), lambda x, a, b: 1.0),
    "relu": _Kind((), lambda x, a, b: x > 0),
    "hardtanh": _Kind((-1.0, 1.0), lambda x, a, b: (x > a) & (x < b)),
    "leaky_relu": _Kind((0.01,), lambda x, a, b: torch.where(x > 0, 1.0, torch.full_like(x, a))),
    "elu": _Kind((1.0,), lambda x, a, b: torch.where(x > 0, 1.0, a * x.clamp(max=0).exp())),
    "softplus": _Kind((1.0, 20.0), lambda x, a, b: torch.where(a * x > b, 1.0, (a * x).sigmoid())),
    "sigmoid": _Kind((), lambda x, a, b: x.sigmoid() * (-x).sigmoid()),
    "tanh": _Kind((1.0, 1.0), lambda x, a, b: a * b * (1 - (b * x).tanh().square())),
    "hardsigmoid": _Kind((), lambda x, a, b: (x.abs() < 3).to(x.dtype) / 6),
    "hardswish": _Kind((), lambda x, a, b: torch.where(x.abs() < 3, x / 3 + 0.5, (x > 0).to(x.dtype))),
    "silu": _Kind((), lambda x, a, b: x.sigmoid() * (1 + x * (-x).sigmoid())),
    "gelu": _Kind((), lambda x, a, b: _gelu_derivative(x, "none")),
    "gelu_tanh": _Kind((), lambda x, a, b: _gelu_derivative(x, "tanh")),
    "abs": _Kind((), lambda x, a, b: x.sign()),
    "square": _Kind((), lambda x, a, b: 2 * x),
    "sqrt": _Kind((), lambda x, a, b: 0.5 * x.rsqrt()),
    "linear": _Kind((1.0, 0.0), lambda x, a, b: a),
}
NAMES = list(_KINDS)
_NUMBERS = (int, float, numbers.Real)  # The last admits NumPy's.

_MODULES: dict[type, Callable[[Any], tuple[Any, ...]]] = {
    nn.Identity: lambda module: ("identity",),
    nn.ReLU: lambda module: ("relu",),
    nn.ReLU6: lambda module: ("hardtanh", module.min_val, module.max_val),
    nn.Hardtanh: lambda module: ("hardtanh", module.min_val, module.max_val),
    nn.LeakyReLU: lambda module: ("leaky_relu", module.negative_slope),
    nn.ELU: lambda module: ("elu", module.alpha),
    nn.Softplus: lambda module: ("softplus", module.beta, module.threshold),
    nn.Sigmoid: lambda module: ("sigmoid",),
    nn.Tanh: lambda module: ("tanh",),
    nn.Hardsigmoid: lambda module: ("hardsigmoid",),
    nn.Hardswish: lambda module: ("hardswish",),
    nn.SiLU: lambda module: ("silu",),
    nn.GELU: lambda module: ({"none": "gelu", "tanh": "gelu_tanh"}.get(module.approximate),),
}


def parse(activation: ActivationLike) -> Activation:
    """Encodes a name, a `(name, *parameters)` tuple or a torch module."""
    if activation is None:
        return Activation()
    if isinstance(activation, str):
        spec = ("hardtanh", 0.0, 6.0) if activation == "relu6" else (activation,)
    elif type(activation) in _MODULES:
        spec = _MODULES[type(activation)](activation)
    else:
        spec = activation if isinstance(activation, tuple) else ()
    if not spec or spec[0] not in NAMES:
        raise ValueError(
            f"activation is {activation!r}; it must be one of {', '.join(NAMES)} or relu6, "
            "a tuple of such a name and its parameters, or the matching torch.nn module"
        )
    name, given = spec[0], spec[1:]
    defaults = _KINDS[name].defaults
    if len(given) > len(defaults) or not all(isinstance(p, _NUMBERS) and not math.isnan(p) for p in given):
        takes = ("no parameters", "one number", "up to two numbers")[len(defaults)]
        raise ValueError(f"activation is {activation!r}; {name} takes {takes}")
    return Activation(NAMES.index(name), *[float(p) for p in (*given, *defaults[len(given) :])])


def derivative(activation: Activation, x: Tensor) -> Tensor | float:
    return _KINDS[NAMES[activation.code]].derivative(x, activation.a, activation.b)
