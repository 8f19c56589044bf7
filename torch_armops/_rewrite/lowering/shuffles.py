"""Channel and pixel shuffles: views whose one copy the stretch makes, or an interleaving of a concatenation."""

import operator
from typing import Any

import torch
from torch.fx import Graph, Node

from ..._ops.fake import shaped_by
from ..._ops.schema import Arguments, arm
from ..nodes import (
    arguments,
    aten,
    become,
    calls,
    emit,
    find,
    first_input,
    is_constant,
    mark_variable,
    note,
    statically_known_true,
    value,
)
from .coverage import MOVED_TYPES, why_not

_CHANNEL_SHUFFLES = (aten.channel_shuffle.default, aten.native_channel_shuffle.default)


@shaped_by(arm._interleave.default)
def _shape(call: Arguments) -> tuple[list[int], torch.dtype]:
    first = call["tensors"][0]
    return [first.shape[0], first.shape[1] * len(call["tensors"]), *first.shape[2:]], first.dtype


def lower(graph: Graph) -> None:
    for node in find(graph, aten.reshape.default, aten.flatten.using_ints, *_CHANNEL_SHUFFLES):
        if not is_constant(node) and (parts := _shuffled_parts(node)):
            note(node).kind, note(node).fused = "cat", ["channel_shuffle"]
            become(node, arm._interleave.default, parts)
    for node in find(graph, *_CHANNEL_SHUFFLES, aten.pixel_shuffle.default, aten.pixel_unshuffle.default):
        if is_constant(node):
            continue
        note(node).reason = why_not(*node.all_input_nodes, types=MOVED_TYPES)
        if not note(node).reason:
            note(node).kind = str(node.target).split(".")[1].removeprefix("native_")
            _to_views(node)


def _size(user: Node, dim: int) -> Any:
    """Of the user's input: a number, or a node."""
    input = first_input(user)
    size = value(input).shape[dim]
    if isinstance(size, int):
        return size
    node = emit(user, aten.sym_size.int, input, dim)
    mark_variable(node)
    return node


def _to_views(node: Node) -> None:
    def computed(function: Any, size: Any, number: int) -> Any:
        return emit(node, function, size, number) if isinstance(size, Node) else function(size, number)

    input, factor = arguments(node).values()
    sizes = [_size(node, dim) for dim in range(value(input).dim())]
    if calls(node, *_CHANNEL_SHUFFLES):
        split = [sizes[0], factor, computed(operator.floordiv, sizes[1], factor), *sizes[2:]]
        order, joined = [0, 2, 1, *range(3, len(split))], sizes
    else:
        *batch, channels, height, width = sizes
        if calls(node, aten.pixel_shuffle.default):
            channels = computed(operator.floordiv, channels, factor**2)
            split, moves = [*batch, channels, factor, factor, height, width], (0, 3, 1, 4, 2)
            joined = [*batch, channels, computed(operator.mul, height, factor), computed(operator.mul, width, factor)]
        else:
            height, width = computed(operator.floordiv, height, factor), computed(operator.floordiv, width, factor)
            split, moves = [*batch, channels, height, factor, width, factor], (0, 2, 4, 1, 3)
            joined = [*batch, computed(operator.mul, channels, factor**2), height, width]
        order = [*range(len(batch)), *(len(batch) + dim for dim in moves)]
    # Working out these views' own fakes could add guards, and only `order` tells their rank.
    parts = emit(node, aten.reshape.default, input, split, like=node)
    moved = emit(node, aten.permute.default, parts, order, like=node)
    if not str(input.target).startswith("arm."):
        # Views alone would be left to torch. This copy starts a stretch, which merges it with the reshape's.
        moved = emit(node, arm._concatenate.default, [moved], 0, like=node)
        note(moved).kind = note(node).kind
    become(node, aten.reshape.default, moved, joined)


def _are_equal(sizes: Any, others: Any) -> bool:
    return len(sizes) == len(others) and all(statically_known_true(a == b) for a, b in zip(sizes, others, strict=True))


def _channel_shuffle(node: Node) -> tuple[Node, Any] | None:
    """The input and the number of groups, if it is the operator or ends the usual split, transposition and merge."""
    if calls(node, *_CHANNEL_SHUFFLES):
        return first_input(node), node.args[1]
    swap = first_input(node)
    while calls(swap, aten.contiguous.default):
        swap = first_input(swap)
    if not calls(swap, aten.permute.default) or not calls(first_input(swap), aten.reshape.default, aten.unflatten.int):
        return None
    split, shape = first_input(swap), value(node).shape
    source, parts = first_input(split), value(split).shape
    if len(shape) < 2 or list(arguments(swap)["dims"]) != [0, 2, 1, *range(3, len(shape) + 1)]:
        return None
    keeps_the_rest = _are_equal([parts[0], *parts[3:]], [shape[0], *shape[2:]])
    return (source, parts[1]) if keeps_the_rest and _are_equal(value(source).shape, shape) else None


def _shuffled_parts(node: Node) -> list[Node] | None:
    """The tensors that it interleaves, if each of its groups is one operand of a concatenation."""
    source, groups = _channel_shuffle(node) or (node, None)
    if not calls(source, aten.cat.default) or not isinstance(groups, int):
        return None
    call = arguments(source)
    parts = list(call["tensors"])
    if len(parts) != groups or call["dim"] % value(source).dim() != 1 or why_not(source, *parts, types=MOVED_TYPES):
        return None
    return parts if all(_are_equal(value(part).shape, value(parts[0]).shape) for part in parts) else None
