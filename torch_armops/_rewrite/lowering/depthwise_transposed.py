"""Transposed convolutions in 1 or 2 dimensions that have one input and one output in each group."""

from typing import Any

import torch
from torch.fx import Graph, Node

from ..._ops.fake import shaped_by
from ..._ops.schema import Arguments, arm
from ..nodes import arguments, aten, become, emit, find, is_constant, note, replace, value
from .coverage import why_not

# Each one's value for the axis that a 1-D layer lacks.
_SETTINGS = {"stride": 1, "padding": 0, "output_padding": 0, "dilation": 1}


@shaped_by(arm._depthwise_transposed.default)
def _shape(call: Arguments) -> tuple[list[int], torch.dtype]:
    input = call["input"]
    sizes = list(input.shape[:2])
    for axis in range(2):
        stride, padding, extra, dilation = (call[name][axis] for name in _SETTINGS)
        span = dilation * (call["weight"].shape[2 + axis] - 1) + 1
        sizes.append((input.shape[2 + axis] - 1) * stride - 2 * padding + span + extra)
    return sizes, input.dtype


def lower(graph: Graph) -> None:
    for node in find(graph, aten.conv_transpose1d.default, aten.conv_transpose2d.input, aten.convolution.default):
        call = arguments(node)
        if is_constant(node) or not _is_depthwise_transposed(call):
            continue
        note(node).reason = why_not(node, *node.all_input_nodes)
        if not note(node).reason:
            _lower(node, call)


def _is_depthwise_transposed(call: Arguments) -> bool:
    shape: Any = value(call["weight"]).shape
    if not call.get("transposed", True) or len(shape) > 4 or not all(isinstance(size, int) for size in shape):
        return False
    return tuple(shape[:2]) == (call["groups"], 1) and value(call["input"]).dim() == len(shape)


def _lower(node: Node, call: Arguments) -> None:
    input, weight = call["input"], call["weight"]
    rank = value(weight).dim() - 2
    settings = [[missing, *list(call[name]) * rank][: rank + 1][-2:] for name, missing in _SETTINGS.items()]
    if rank == 2:
        note(node).kind = "conv_transpose2d"
        become(node, arm._depthwise_transposed.default, input, weight, call["bias"], *settings)
        return
    input, weight = (emit(node, aten.unsqueeze.default, each, 2) for each in (input, weight))
    image = emit(node, arm._depthwise_transposed.default, input, weight, call["bias"], *settings, like=node)
    image.meta["val"] = value(node).unsqueeze(2)
    note(image).kind = "conv_transpose1d"
    replace(node, emit(node, aten.squeeze.dim, image, 2, like=node))
