"""Making indices and using them: ranges, running sums, sorting, counting, and reading or writing at them."""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Graph, Node

from ..._ops.encoding import DTYPE_CODES, DTYPES
from ..._ops.fake import shaped_by
from ..._ops.schema import Arguments, arm
from ..nodes import (
    arguments,
    aten,
    become,
    calls,
    emit,
    example_size,
    find,
    first_input,
    is_constant,
    note,
    replace,
    value,
)
from ..patterns import RefusalError, require, require_none
from .casts import CASTS
from .coverage import INDEX_TYPES, why_not, why_not_exact
from .logic import cast, number_as
from .neighbours import is_like, same_sizes

_WHOLE_ROW = -1  # As in csrc/ops/sort/sort.cpp.
_BLANKS = (
    *(aten.empty_like.default, aten.empty.memory_format, aten.new_empty.default),
    *(aten.zeros_like.default, aten.zeros.default, aten.new_zeros.default),
)
# With more bins, torch's float32 arithmetic could put a whole number into the next.
_MAX_BINS = 2048
_LONGEST_WHOLE_SORT = 2**15  # Beyond this torch has a radix sort.


@shaped_by(arm._index.default)
def _indexed_shape(call: Arguments) -> tuple[list[int], torch.dtype]:
    input, indices, dim = call["input"], call["indices"], call["dim"]
    places = list(torch.broadcast_shapes(*(each.shape for each in indices)))
    return places if call["gathers"] else [*input.shape[:dim], *places, *input.shape[dim + len(indices) :]], input.dtype


@shaped_by(arm._place.default)
@shaped_by(arm._running_sum.default)
def _shape_of_input(call: Arguments) -> tuple[list[int], torch.dtype]:
    return list(call["input"].shape), DTYPES[call["dtype"]] if "dtype" in call else call["input"].dtype


@shaped_by(arm._sort.default)
def _sorted_shape(call: Arguments) -> tuple[list[int], torch.dtype]:
    *rows, length = call["input"].shape
    return [*rows, length if same_sizes([call["count"]], [_WHOLE_ROW]) else call["count"]], torch.int64


@shaped_by(arm._histogram.default)
def _histogram_shape(call: Arguments) -> tuple[list[int], torch.dtype]:
    return [call["bins"]], torch.float32


def lower(graph: Graph) -> None:
    for node in find(graph, *_LOWERINGS):
        if is_constant(node):
            continue
        kind = node.target.__name__.partition(".")[0]  # type: ignore[union-attr]
        try:
            _LOWERINGS[node.target](node, arguments(node))
        except RefusalError as refusal:
            note(node).reason = str(refusal)
        else:
            note(node).kind = kind
    graph.eliminate_dead_code()


def _require_indices(*nodes: Node) -> None:
    for node in nodes:
        require_none(why_not(node, types=INDEX_TYPES))


def _require_last(input: Node, dim: int) -> None:
    rank = value(input).dim()
    require(rank and dim in (-1, rank - 1), "it is not along the last dimension")


def _index(node: Node, call: Arguments) -> None:
    dims = [dim for dim, index in enumerate(call["indices"]) if index is not None]
    require(dims and dims[-1] - dims[0] + 1 == len(dims), "its indices are not side by side")
    indices = [call["indices"][dim] for dim in dims]
    require_none(why_not_exact(node, call["self"]))
    _require_indices(*indices)
    become(node, arm._index.default, call["self"], indices, dims[0])


def _place(node: Node, call: Arguments) -> None:
    """Such as `inverse[order] = arange(n)`, on a new tensor."""
    indices, rows = call.get("indices") or [call["index"]], call.get("values") or call["source"]
    is_by_rows = len(indices) == 1 and indices[0] is not None and call.get("dim", 0) == 0
    fills_a_blank = calls(call["self"], *_BLANKS) and is_like(rows, node) and not call.get("accumulate")
    require(is_by_rows and fills_a_blank, "it does not move all rows into a new tensor")
    require_none(why_not_exact(node))
    _require_indices(indices[0])
    require(value(node).dim() and same_sizes(value(indices[0]).shape, value(node).shape[:1]), "it lacks a row's place")
    become(node, arm._place.default, rows, indices[0], "indices" in call)


def _sort(node: Node, call: Arguments) -> None:
    input = call["self"]
    require_none(why_not_exact(input))
    _require_last(input, call["dim"])
    is_long = not value(input).is_floating_point() and example_size(value(input).shape[-1]) > _LONGEST_WHOLE_SORT
    require("k" in call or not is_long, "torch is faster on so many whole numbers")
    order = call.get("k", _WHOLE_ROW), call.get("descending", call.get("largest")), call.get("sorted", True)
    if calls(node, aten.argsort.default, aten.argsort.stable):
        become(node, arm._sort.default, input, *order)
        return
    require(all(calls(user, operator.getitem) for user in node.users), "its results are used as a tuple")
    results = list(node.users)
    become(node, arm._sort.default, input, *order)
    node.meta["val"] = value(node)[1]
    for result in results:
        if result.args[1] == 0:
            become(result, arm._index.default, input, [node], value(input).dim() - 1, True)
            note(result).kind = "gather"
        else:
            replace(result, node)


def _running_sum(node: Node, call: Arguments) -> None:
    input, dtype = call["self"], value(node).dtype
    _require_indices(node)
    require_none(why_not_exact(input))
    _require_last(input, call["dim"])
    input = cast(node, input, dtype) if value(input).is_floating_point() else input
    become(node, arm._running_sum.default, input, False, DTYPE_CODES[dtype])


def _range(node: Node, call: Arguments) -> None:
    _require_indices(node)
    end = call["end"]
    require(isinstance(end, Node) and isinstance(value(end), torch.SymInt), "its end is not a size")
    ones = emit(node, aten.expand.default, emit(node, number_as, 1, value(node).dtype), [end], like=node)
    become(node, arm._running_sum.default, ones, True, DTYPE_CODES[value(node).dtype])


def _histogram(node: Node, call: Arguments) -> None:
    input, bins = call["self"], call["bins"]
    require_none(why_not(node))
    has_unit_bins = isinstance(bins, int) and 1 < bins <= _MAX_BINS and (call["min"], call["max"]) == (0, bins - 1)
    require(calls(input, *CASTS) and has_unit_bins, "it does not count whole numbers from zero")
    _require_indices(first_input(input))
    become(node, arm._histogram.default, first_input(input), bins)


def _repeat(node: Node, call: Arguments) -> None:
    input, counts = call["self"], call["repeats"]
    require_none(why_not_exact(node))
    sizes = [1] * (len(counts) - value(input).dim()) + list(value(input).shape)
    is_single = [same_sizes([size], [1]) for size in sizes]
    pairs = list(zip(counts, is_single, strict=True))
    require(all(single or count == 1 for count, single in pairs), "it repeats more than one element")
    expanded = emit(node, aten.expand.default, input, [count if single else -1 for count, single in pairs], like=node)
    become(node, aten.clone.default, expanded)
    node.kwargs = {"memory_format": torch.contiguous_format}


def _difference(node: Node, call: Arguments) -> None:
    _require_indices(node)
    parts, dim = [call[name] for name in ("prepend", "self", "append") if call[name] is not None], call["dim"]
    require_none(why_not(node, *parts, types=INDEX_TYPES))
    require(call["n"] == 1, "it is not a first difference")
    joined = parts[0] if len(parts) == 1 else emit(node, aten.cat.default, parts, dim)
    later, earlier = (emit(node, aten.slice.Tensor, joined, dim, *ends, like=node) for ends in ((1, None), (0, -1)))
    become(node, aten.sub.Tensor, later, earlier)


_SORTS = (aten.sort.default, aten.sort.stable, aten.argsort.default, aten.argsort.stable, aten.topk.default)
_LOWERINGS: dict[Any, Callable[[Node, Arguments], None]] = {
    aten.index.Tensor: _index,
    aten.index_put.default: _place,
    aten.index_copy.default: _place,
    **dict.fromkeys(_SORTS, _sort),
    aten.cumsum.default: _running_sum,
    aten.arange.default: _range,
    aten.histc.default: _histogram,
    aten.repeat.default: _repeat,
    aten.diff.default: _difference,
}
