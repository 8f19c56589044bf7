"""Keeps the length of a sequence free while tracing.

Up to 2.14 at least, torch finds a recurrent layer's fake results by running every step, which is slow and fixes their
number. So a trace records a stand-in, whose results follow from the shapes, and the layer then takes its place again.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ... import _torch
from ..._ops.schema import Operator
from ..._rewrite.nodes import aten, find

_library = torch.library.Library("armops_tracing", "DEF")
_STOOD_IN_FOR: dict[Any, Operator] = {}


def _fake(
    input: Tensor,
    hx: Tensor | Sequence[Tensor],
    params: Sequence[Tensor],
    has_biases: bool,
    num_layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
) -> tuple[Tensor, ...]:
    states = [hx] if isinstance(hx, Tensor) else hx
    steps, batch = input.shape[int(batch_first)], input.shape[int(not batch_first)]
    output = input.new_empty(steps, batch, (1 + bidirectional) * params[1].shape[1])
    return output.transpose(0, 1) if batch_first else output, *[input.new_empty(state.shape) for state in states]


def _fake_packed(
    data: Tensor, batch_sizes: Tensor, hx: Tensor | Sequence[Tensor], params: Sequence[Tensor], *settings: Any
) -> tuple[Tensor, ...]:
    states, bidirectional = [hx] if isinstance(hx, Tensor) else hx, settings[-1]
    output = data.new_empty(data.shape[0], (1 + bidirectional) * params[1].shape[1])
    return output, *[data.new_empty(state.shape) for state in states]


def define_stand_in(
    op: Operator, fake: Callable[..., Any], schema: str | None = None, real: Callable[..., Any] | None = None
) -> Operator:
    """With its own `schema` and `real` function, it may have further arguments after the operator's."""
    name, own_schema = op.__name__.replace(".", "_"), str(_torch.schema_of(op))
    _library.define(name + (schema or own_schema[own_schema.index("(") :]))
    stand_in: Operator = getattr(torch.ops.armops_tracing, name).default
    _library.impl(name, real or op, "CPU")
    torch.library.register_fake(stand_in, fake, lib=_library)
    _STOOD_IN_FOR[stand_in] = op
    return stand_in


def _call(stand_in: Operator, rank: int, input: Tensor, *args: Any, **kwargs: Any) -> Any:
    # Under autocast, only torch knows the results' types.
    if input.dim() != rank or not input.is_cpu or torch.is_autocast_enabled("cpu"):
        return NotImplemented
    return stand_in(input, *args, **kwargs)


_KINDS = (aten.lstm, aten.gru, aten.rnn_tanh, aten.rnn_relu)
LAYERS = [kind.input for kind in _KINDS]
DEFINITIONS: dict[Operator, Callable[..., Any]] = {
    **{layer: functools.partial(_call, define_stand_in(layer, _fake), 3) for layer in LAYERS},
    **{kind.data: functools.partial(_call, define_stand_in(kind.data, _fake_packed), 2) for kind in _KINDS},
}


def restore_layers(traced: torch.nn.Module) -> None:
    for module in traced.modules():  # Branches and loops are modules of their own.
        if isinstance(module, torch.fx.GraphModule) and (nodes := find(module.graph, *_STOOD_IN_FOR)):
            for node in nodes:
                node.target = op = _STOOD_IN_FOR[node.target]
                node.args = node.args[: len(_torch.schema_of(op).arguments)]
            module.recompile()
