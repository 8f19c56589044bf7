"""Softmax and its logarithm, over any dimension."""

import torch
from torch.fx import Graph

from ..._ops.fake import shaped_by
from ..._ops.schema import Arguments, arm
from ..nodes import arguments, aten, become, find, is_constant, note, value
from .coverage import why_not

# As in csrc/ops/softmax/kernels.h.
PLAIN, LOG, SAFE = range(3)
_MODES: dict[object, int] = {
    aten.softmax.int: PLAIN,
    aten._softmax.default: PLAIN,
    aten.special_softmax.default: PLAIN,
    aten.log_softmax.int: LOG,
    aten._log_softmax.default: LOG,
    aten.special_log_softmax.default: LOG,
    aten._safe_softmax.default: SAFE,
}


@shaped_by(arm._softmax.default)
def _shape(call: Arguments) -> tuple[list[int], torch.dtype]:
    return list(call["input"].shape), call["input"].dtype


def lower(graph: Graph) -> None:
    for node in find(graph, *_MODES):
        if is_constant(node):
            continue
        call, rank, mode = arguments(node), value(node).dim(), _MODES[node.target]
        note(node).reason = why_not(node, call["self"]) or ("" if rank else "its input has no dimensions")
        if not note(node).reason:
            note(node).kind = "log_softmax" if mode == LOG else "softmax"
            become(node, arm._softmax.default, call["self"], call["dim"] % rank, mode)
