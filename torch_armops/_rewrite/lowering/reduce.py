"""Sums, means, maxima and minima over whole dimensions."""

from collections.abc import Iterable

import torch
from torch.fx import Graph, Node

from ..._ops.encoding import FLOAT_TYPES
from ..._ops.fake import shaped_by
from ..._ops.schema import Arguments, arm
from ..nodes import arguments, aten, become, find, first_input, is_constant, note, value
from .coverage import why_not

SUM, MEAN, MAXIMUM, MINIMUM = range(4)  # As in csrc/ops/reduce/kernels.h.

_REDUCTIONS: dict[object, int] = {
    aten.sum.default: SUM,
    aten.sum.dim_IntList: SUM,
    aten.mean.default: MEAN,
    aten.mean.dim: MEAN,
    aten.amax.default: MAXIMUM,
    aten.amin.default: MINIMUM,
}


@shaped_by(arm._reduce.default)
def _shape(call: Arguments) -> tuple[list[int], torch.dtype]:
    input, dims = call["input"], call["dims"]
    sizes = [1 if dim in dims else size for dim, size in enumerate(input.shape) if call["keepdim"] or dim not in dims]
    return sizes, input.dtype


def become_reduction(node: Node, input: Node, dims: Iterable[int], keepdim: bool, reduction: int) -> None:
    rank = value(input).dim()
    become(node, arm._reduce.default, input, sorted(dim % rank for dim in dims), keepdim, reduction)


def lower(graph: Graph) -> None:
    for node in find(graph, *_REDUCTIONS):
        if is_constant(node):
            continue
        call, input = arguments(node), first_input(node)
        rank = value(input).dim()
        note(node).reason = why_not(node, *node.all_input_nodes, types=FLOAT_TYPES)
        if not note(node).reason and rank == 0:
            note(node).reason = "its input has no dimensions"
        if not note(node).reason:
            reduction = _REDUCTIONS[node.target]
            note(node).kind = ("sum", "mean", "amax", "amin")[reduction]
            become_reduction(node, input, call.get("dim") or range(rank), call.get("keepdim", False), reduction)
