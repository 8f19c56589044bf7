"""Concatenation, which a stretch has the operands' producers do by writing into its pieces."""

import collections

import torch
from torch.fx import Graph, Node

from ..._ops.fake import shaped_by
from ..._ops.schema import Arguments, arm
from ..nodes import arguments, aten, become, emit, find, is_constant, note, statically_known_true, value
from .coverage import EXACT_TYPES, why_not


@shaped_by(arm._concatenate.default)
def _shape(call: Arguments) -> tuple[list[int], torch.dtype]:
    tensors, dim = call["tensors"], call["dim"]
    sizes = list(tensors[0].shape)
    sizes[dim] = sum(tensor.shape[dim] for tensor in tensors)
    return sizes, tensors[0].dtype


def _from_earlier(tensors: list[Node], earlier: dict[tuple[Node, ...], Node]) -> list[Node]:
    """DenseNet joins ever longer lists of the same tensors. Each result can lie within the next, with no copy."""
    for count in reversed(range(2, len(tensors))):
        if start := earlier.get(tuple(tensors[:count])):
            return [start, *tensors[count:]]
    return tensors


def lower(graph: Graph) -> None:
    joined: dict[int, dict[tuple[Node, ...], Node]] = collections.defaultdict(dict)  # By dimension.
    for node in find(graph, aten.cat.default, aten.concat.default, aten.concatenate.default, aten.stack.default):
        if is_constant(node):
            continue
        call, rank = arguments(node), value(node).dim()
        # torch ignores an empty vector, whatever the rank of the others.
        tensors = [
            x for x in call["tensors"] if value(x).dim() != 1 or not statically_known_true(value(x).shape[0] == 0)
        ]
        note(node).reason = why_not(node, *tensors, types=EXACT_TYPES)
        if note(node).reason or not tensors:
            continue
        dim = call["dim"] % rank
        if node.target is aten.stack.default:
            tensors = [emit(node, aten.unsqueeze.default, tensor, dim) for tensor in tensors]
        note(node).kind = "cat"
        become(node, arm._concatenate.default, _from_earlier(tensors, joined[dim]), dim)
        joined[dim][tuple(tensors)] = node
