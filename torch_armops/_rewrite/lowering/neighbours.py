"""Questions about a node's neighbours, none of which adds a guard."""

import operator
from collections.abc import Sequence
from typing import Any

from torch import Tensor
from torch.fx import Node

from ..nodes import arguments, aten, calls, emit, first_input, replace, statically_known_true, value

_KEEP_VALUES = (aten.reshape.default, aten.expand.default, aten.contiguous.default, aten.clone.default)


def same_sizes(a: Sequence[Any], b: Sequence[Any]) -> bool:
    return len(a) == len(b) and all(statically_known_true(i == j) for i, j in zip(a, b, strict=True))


def is_like(a: object, b: Node) -> bool:
    """Whether `a` is a tensor that always has the shape and type of `b`."""
    if not isinstance(a, Node) or not isinstance(value(a), Tensor):
        return False
    x, y = value(a), value(b)
    return (x.dtype, x.device, x.layout) == (y.dtype, y.device, y.layout) and same_sizes(x.shape, y.shape)


def changes_nothing(node: Node) -> bool:
    """Whether it has the values and the shape of its first argument."""
    if calls(node, aten.dropout.default):
        call = arguments(node)
        return not call["train"] or call["p"] == 0
    return calls(node, *_KEEP_VALUES) and is_like(first_input(node), node)


def source_of(node: Node) -> Node:
    while changes_nothing(node):
        node = first_input(node)
    return node


def first_result(node: Node) -> Node | None:
    """The node itself if it gives one tensor. If it gives several, the first, unless the others are used."""
    if isinstance(value(node), Tensor):
        return node
    used = [user for user in node.users if user.users]
    return used[0] if len(used) == 1 and calls(used[0], operator.getitem) and used[0].args[1] == 0 else None


def sizes_of(before: Node, tensor: Node) -> list[Any]:
    """As arguments: each is a number, or a node that reads it."""
    shape = value(tensor).shape
    return [n if isinstance(n, int) else emit(before, aten.sym_size.int, tensor, dim) for dim, n in enumerate(shape)]


def permuted(before: Node, tensor: Node, order: list[int]) -> Node:
    if calls(tensor, aten.permute.default):
        earlier: Any = tensor.args[1]
        tensor, order = first_input(tensor), [earlier[dim] % len(order) for dim in order]
    return tensor if order == sorted(order) else emit(before, aten.permute.default, tensor, order)


def transposed(before: Node, tensor: Node) -> Node:
    *batch, rows, columns = range(value(tensor).dim())
    return permuted(before, tensor, [*batch, columns, rows])


def skip_reshapes_back(flat: Node, whole: Node) -> None:
    """`flat` is a reshape of `whole`. Users that would undo it read `whole` instead."""
    for user in list(flat.users):
        if calls(user, aten.reshape.default) and is_like(user, whole):
            replace(user, whole)
