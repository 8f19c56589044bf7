"""Spells each of torch's views as one that a stretch knows: slices, permutations and reshapes."""

import operator
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node

from ..nodes import arguments, aten, become, calls, find, first_input, is_constant, value

_SPLITS = (aten.split.Tensor, aten.split.sizes, aten.split_with_sizes.default, aten.chunk.default, aten.unbind.int)
_PERMUTATIONS = (
    *(aten.t.default, aten.mT.default, aten.numpy_T.default, aten.transpose.int),
    *(aten.swapaxes.default, aten.swapdims.default),
    *(aten.movedim.int, aten.movedim.intlist, aten.moveaxis.int, aten.moveaxis.intlist),
)


def lower_splits(graph: Graph) -> None:
    for node in find(graph, *_SPLITS):
        if not is_constant(node) and all(calls(user, operator.getitem) for user in node.users):
            _split_to_slices(node)
            if not node.users:
                graph.erase_node(node)


def lower(graph: Graph) -> None:
    lower_splits(graph)
    for node in find(graph, *_PERMUTATIONS):
        if not is_constant(node) and len(node.all_input_nodes) == 1 and value(node).layout == torch.strided:
            _to_permute(node)
    for node in find(graph, aten.narrow.default):
        call = arguments(node)
        if isinstance(call["start"], int) and isinstance(call["length"], int) and call["start"] >= 0:
            become(node, aten.slice.Tensor, call["self"], call["dim"], call["start"], call["start"] + call["length"])
    for node in find(graph, aten.squeeze.default):
        become(node, aten.squeeze.dims, first_input(node), list(range(value(first_input(node)).dim())))
    for node in find(graph, aten.expand_as.default):
        sizes = list(value(node).shape)
        if all(isinstance(size, int) for size in sizes):
            become(node, aten.expand.default, first_input(node), sizes)


def _split_to_slices(node: Node) -> None:
    source, dim = first_input(node), arguments(node)["dim"]
    parts: list[Tensor] = value(node)
    lengths = [] if calls(node, aten.unbind.int) else [part.shape[dim] for part in parts]
    if not all(isinstance(length, int) for length in lengths):
        return
    for user in list(node.users):
        position: Any = user.args[1]
        if calls(node, aten.unbind.int):
            become(user, aten.select.int, source, dim, position)
        else:
            start = sum(lengths[:position])
            become(user, aten.slice.Tensor, source, dim, start, start + lengths[position])


def _to_permute(node: Node) -> None:
    """The view itself tells the order, on a tensor whose sizes number its dimensions."""
    source = first_input(node)
    numbered = torch.empty(list(range(value(source).dim())), device="meta")
    order = list(node.target(numbered, *node.args[1:], **node.kwargs).shape)  # type: ignore[operator]
    become(node, aten.permute.default, source, order)
