"""Looking rows up in an embedding."""

import torch
from torch.fx import Graph

from ..._ops.encoding import DTYPES, FLOAT_TYPES
from ..._ops.fake import shaped_by
from ..._ops.schema import Arguments, arm
from ..nodes import arguments, aten, become, find, is_constant, note
from .coverage import why_not


@shaped_by(arm._embedding.default)
def _shape(call: Arguments) -> tuple[list[int], torch.dtype]:
    weight = call["weight"]
    return [*call["indices"].shape, weight.shape[1]], torch.float32 if call["float_output"] else weight.dtype


@shaped_by(arm._embedding_prepared.default)
def _prepared_shape(call: Arguments) -> tuple[list[int], torch.dtype]:
    code, width, _ = call["operand"]
    return [*call["indices"].shape, width], torch.float32 if call["float_output"] else DTYPES[code]


def lower(graph: Graph) -> None:
    for node in find(graph, aten.embedding.default):
        if is_constant(node):
            continue
        call = arguments(node)
        weight, indices = call["weight"], call["indices"]
        reason = why_not(node, weight, types=FLOAT_TYPES) or why_not(indices, types=(torch.int64, torch.int32))
        note(node).reason = reason
        if not reason:
            note(node).kind = "embedding"
            become(node, arm._embedding.default, weight, indices)
