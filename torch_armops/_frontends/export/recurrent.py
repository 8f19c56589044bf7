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


def _define_stand_in(layer: Operator) -> Operator:
    name, schema = _torch.name_of(layer), str(_torch.schema_of(layer))
    _library.define(name + schema[schema.index("(") :])
    stand_in: Operator = getattr(torch.ops.armops_tracing, name).default
    _library.impl(name, layer, "CPU")
    torch.library.register_fake(stand_in, _fake, lib=_library)
    return stand_in


def _call(stand_in: Operator, input: Tensor, *args: Any, **kwargs: Any) -> Any:
    # Under autocast, only torch knows the results' types.
    if input.dim() != 3 or not input.is_cpu or torch.is_autocast_enabled("cpu"):
        return NotImplemented
    return stand_in(input, *args, **kwargs)


_LAYERS = {
    _define_stand_in(layer): layer
    for layer in (aten.lstm.input, aten.gru.input, aten.rnn_tanh.input, aten.rnn_relu.input)
}
DEFINITIONS: dict[Operator, Callable[..., Any]] = {
    layer: functools.partial(_call, stand_in) for stand_in, layer in _LAYERS.items()
}


def restore_layers(traced: torch.nn.Module) -> None:
    for module in traced.modules():  # Branches and loops are modules of their own.
        if isinstance(module, torch.fx.GraphModule) and (nodes := find(module.graph, *_LAYERS)):
            for node in nodes:
                node.target = _LAYERS[node.target]  # type: ignore[index]
            module.recompile()
