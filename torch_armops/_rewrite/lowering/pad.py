"""Padding that no convolution took in."""

from typing import Any

import torch
from torch.fx import Graph, Node

from ..._ops.encoding import FLOAT_TYPES
from ..._ops.fake import shaped_by
from ..._ops.schema import Arguments, arm
from ..nodes import arguments, aten, become, find, first_input, is_constant, note
from .coverage import why_not

MODES = ("constant", "reflect", "replicate", "circular")  # As in csrc/ops/pad/pad.cpp.

_PADS: dict[Any, str] = {
    aten.pad.default: "",  # It is told its mode.
    aten.constant_pad_nd.default: "constant",
    **{getattr(aten, f"reflection_pad{rank}d").default: "reflect" for rank in (1, 2, 3)},
    **{getattr(aten, f"replication_pad{rank}d").default: "replicate" for rank in (1, 2, 3)},
}


@shaped_by(arm._pad.default)
def _shape(call: Arguments) -> tuple[list[int], torch.dtype]:
    sizes = list(call["input"].shape)
    for position, amount in enumerate(call["pad"]):
        sizes[-1 - position // 2] += amount
    return sizes, call["input"].dtype


def lower(graph: Graph) -> None:
    for node in find(graph, *_PADS):
        if is_constant(node):
            continue
        call, input = arguments(node), first_input(node)
        amounts, constant = list(call["pad" if "pad" in call else "padding"]), call.get("value") or 0
        note(node).reason = why_not(node, input, types=FLOAT_TYPES)
        if isinstance(constant, Node):
            note(node).reason = "its value is computed"
        if amounts and not note(node).reason:
            note(node).kind = "pad"
            become(
                node, arm._pad.default, input, amounts, MODES.index(_PADS[node.target] or call["mode"]), float(constant)
            )
