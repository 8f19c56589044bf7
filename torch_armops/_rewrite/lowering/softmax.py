"""Softmax and its logarithm, over any dimension."""

import torch
from torch.fx import Graph

from ..._ops.fake import shaped_by
from ..._ops.schema import Arguments, arm
from ..nodes import arguments, aten, become, find, is_constant, note, value
from .casts import dtype_argument, output_type, take_in_rounding, unwidened
from .coverage import why_not_floats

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
    return list(call["input"].shape), output_type(call, call["input"].dtype)


def lower(graph: Graph) -> None:
    for node in find(graph, *_MODES):
        if is_constant(node):
            continue
        call, rank, mode = arguments(node), value(node).dim(), _MODES[node.target]
        input = call["self"]
        note(node).reason = why_not_floats(node, input) or ("" if rank else "its input has no dimensions")
        if not note(node).reason and value(node).dtype not in (torch.float32, value(input).dtype):
            note(node).reason = "it rounds its input first"
        if not note(node).reason:
            note(node).kind = "log_softmax" if mode == LOG else "softmax"
            input = unwidened(input)
            become(node, arm._softmax.default, input, call["dim"] % rank, mode, dtype_argument(node, input))
            take_in_rounding(node)
