"""Rolling along any dimensions, as one copy."""

from typing import Any

import torch
from torch.fx import Graph

from ..._ops.fake import shaped_by
from ..._ops.schema import Arguments, arm
from ..nodes import arguments, aten, become, emit, find, first_input, is_constant, note, value
from .coverage import MOVED_TYPES, why_not


@shaped_by(arm._roll.default)
def _shape(call: Arguments) -> tuple[list[int], torch.dtype]:
    return list(call["input"].shape), call["input"].dtype


def lower(graph: Graph) -> None:
    for node in find(graph, aten.roll.default):
        if is_constant(node):
            continue
        call, input = arguments(node), first_input(node)
        rank = value(input).dim()
        note(node).reason = why_not(node, input, types=MOVED_TYPES) or ("" if rank else "its input has no dimensions")
        if note(node).reason:
            continue
        if not call["dims"]:  # torch rolls the flattened tensor.
            flat = emit(node, aten.reshape.default, input, [-1])
            rolled = emit(node, arm._roll.default, flat, list(call["shifts"]), like=flat)
            note(rolled).kind = "roll"
            become(node, aten.view_as.default, rolled, input)
            continue
        shifts: dict[int, Any] = {dim % rank: shift for dim, shift in zip(call["dims"], call["shifts"], strict=True)}
        if len(shifts) < len(call["dims"]):
            note(node).reason = "it names a dimension twice"
            continue
        note(node).kind = "roll"
        become(node, arm._roll.default, input, [shifts.get(dim, 0) for dim in range(rank)])
