"""A tensor that the model fills a slice at a time, as in `batch[i] = image`, becomes a stack. One of which it
writes a range, as in `boxes[..., :2] = centres`, becomes a concatenation.

In a functional graph each such write copies the whole tensor, so the time would grow with the square of its length.
"""

import sys
from typing import Any

from torch.fx import Graph, Node

from ..nodes import arguments, aten, become, calls, emit, find, first_input, is_constant, value
from .coverage import MOVED_TYPES, why_not
from .neighbours import is_like

_SCATTER = aten.select_scatter.default


def lower(graph: Graph) -> None:
    for node in find(graph, aten.select.int):
        while (place := _place(node)) and (written := _place_written(first_input(node))):
            if written[0] != place[0] or written[1] == place[1]:
                break
            node.update_arg(0, first_input(first_input(node)))
    for node in find(graph, _SCATTER):
        if not is_constant(node) and (slices := _slices(node)):
            become(node, aten.stack.default, slices, node.args[2])
    for node in find(graph, aten.slice_scatter.default):
        if not is_constant(node) and not why_not(node, *node.all_input_nodes, types=MOVED_TYPES):
            _concatenate_around(node)
    for node in find(graph, aten.copy.default):  # It writes all of its target.
        source = _copied(node)
        if source is not node and not is_constant(node) and not why_not(node, types=MOVED_TYPES) and value(node).dim():
            become(node, aten.cat.default, [source], 0)
    graph.eliminate_dead_code()


def _concatenate_around(node: Node) -> None:
    call = arguments(node)
    whole, dim, start, end = call["self"], call["dim"], call["start"], call["end"]
    size = value(whole).shape[dim]
    if call["step"] != 1:
        return
    before, after = [], []
    if isinstance(size, int):
        start, end, _ = slice(start, end).indices(size)
        before = [emit(node, aten.slice.Tensor, whole, dim, 0, start)] if start > 0 else []
        after = [emit(node, aten.slice.Tensor, whole, dim, max(start, end), size)] if max(start, end) < size else []
    elif start or end not in (None, sys.maxsize):  # Slicing a size that varies could add a guard.
        return
    become(node, aten.cat.default, [*before, _copied(call["src"]), *after], dim)


def _place(node: Node) -> tuple[int, int] | None:
    """The dimension and the index of a select or a scatter, both from 0, if they are fixed."""
    shape: Any = value(first_input(node)).shape
    dim, index = node.args[-2:]
    # A vector's strides are not pinned, so nothing would keep an output that views it apart from an input.
    if len(shape) < 2 or not (isinstance(dim, int) and isinstance(index, int) and isinstance(shape[dim], int)):
        return None
    return dim % len(shape), index % shape[dim]


def _place_written(node: Node) -> tuple[int, int] | None:
    return _place(node) if calls(node, _SCATTER) else None


def _slices(last: Node) -> list[Node] | None:
    """If this scatter and those before it leave nothing of what the tensor first held."""
    dim, _ = _place(last) or (0, 0)
    slices: dict[int, Any] = {}
    node = last
    while (place := _place_written(node)) and place[0] == dim:
        slices.setdefault(place[1], node.args[1])
        node = first_input(node)
    if not slices or len(slices) != value(last).shape[dim]:
        return None
    if len({(value(each).dtype, value(each).device) for each in (last, *slices.values())}) > 1:
        return None
    return [_copied(slices[index]) for index in sorted(slices)]


def _copied(node: Node) -> Any:
    return node.args[1] if calls(node, aten.copy.default) and is_like(node.args[1], node) else node
