"""Rotary position embeddings, which models write out with slices, products and a concatenation."""

from typing import Any, NamedTuple

import torch
from torch.fx import Graph, Node

from ..._ops.fake import shaped_by
from ..._ops.schema import Arguments, arm
from ..nodes import arguments, aten, become, calls, emit, find, first_input, is_constant, note, only_reader, value
from ..patterns import Match, apply_first, require, require_none, rule, tensor
from .casts import dtype_argument, output_type, take_in_rounding, unwidened
from .coverage import why_not_floats
from .neighbours import same_sizes, source_of

_JOINS = (aten.cat.default, aten.concat.default, aten.concatenate.default)
_RESHAPES = (aten.reshape.default, aten.flatten.using_ints)


@shaped_by(arm._rotate.default)
def _shape(given: Arguments) -> tuple[list[int], torch.dtype]:
    return list(given["input"].shape), output_type(given, given["input"].dtype)


def lower(graph: Graph) -> None:
    for node in find(graph, aten.add.Tensor, *_JOINS, *_RESHAPES):
        if is_constant(node):
            continue
        if calls(node, aten.add.Tensor):
            apply_first([_by_elements], node, node, node)
        elif pairs := _pairs_in(node):
            _take_in_the_rest(node, pairs)
            for match in _SECOND.matches(pairs.y):
                if node.target is not arm._rotate.default:
                    apply_first([_by_pairs], pairs.x, (node, pairs), node, **match.names)
    for node in find(graph, arm._rotate.default):
        take_in_rounding(node)
    graph.eliminate_dead_code()


class _Columns(NamedTuple):
    """Some places along the last dimension of a tensor."""

    base: Node
    places: range

    def __call__(self, *bounds: int | None) -> "_Columns":
        return _Columns(self.base, self.places[slice(*bounds)])

    def halves(self, interleaved: bool) -> tuple["_Columns", "_Columns"]:
        middle = len(self.places) // 2
        return (self(0, None, 2), self(1, None, 2)) if interleaved else (self(middle), self(middle, None))


def _is_last(node: Node, dim: Any) -> bool:
    return dim in (-1, value(node).dim() - 1)


def _width(node: Node) -> int:
    """Zero unless it is a fixed number."""
    shape = value(node).shape
    return shape[-1] if shape and isinstance(shape[-1], int) else 0


def _columns(node: Node) -> _Columns:
    node = unwidened(node)
    if calls(node, aten.slice.Tensor) and len(node.all_input_nodes) == 1 and _width(first_input(node)):
        given = arguments(node)
        if _is_last(node, given["dim"]):
            return _columns(first_input(node))(given["start"], given["end"], given["step"])
    return _Columns(node, range(_width(node)))


class _Pairs(NamedTuple):
    x: Node
    y: Node
    interleaved: bool


def _two_joined_last(node: Node, *operators: object) -> list[Node]:
    given = arguments(node) if calls(node, *operators) else {"tensors": []}
    return given["tensors"] if len(given["tensors"]) == 2 and _is_last(node, given["dim"]) else []


def _merges_last_two(node: Node) -> bool:
    if not calls(node, *_RESHAPES):
        return False
    before, after = value(first_input(node)).shape, value(node).shape
    return len(before) == len(after) + 1 > 1 and same_sizes(before, [*after[:-1], _width(node) // 2, 2])


def _unsqueezes_last(node: Node) -> bool:
    return calls(node, aten.unsqueeze.default) and _is_last(node, node.args[1])


def _pairs_in(node: Node) -> _Pairs | None:
    """The two tensors whose columns it lays side by side, or in turns."""
    if not _merges_last_two(node):
        parts = _two_joined_last(node, *_JOINS)
        return _Pairs(parts[0], parts[1], False) if parts else None
    stacked = first_input(node)
    parts = _two_joined_last(stacked, *_JOINS)
    parts = [first_input(part) for part in parts if _unsqueezes_last(part)]
    parts = parts or _two_joined_last(stacked, aten.stack.default)
    return _Pairs(parts[0], parts[1], True) if len(parts) == 2 else None


def _before_doubling(table: Node) -> Node | None:
    """What it was before `repeat_interleave` gave each pair's angle to both of its elements."""
    if calls(table, aten.repeat_interleave.self_int) and arguments(table)["repeats"] == 2:
        return first_input(table) if _is_last(table, arguments(table)["dim"]) else None
    if not _merges_last_two(table) or not calls(expanded := source_of(first_input(table)), aten.expand.default):
        return None
    single = first_input(expanded)
    keeps_others = same_sizes(value(single).shape[:-1], value(expanded).shape[:-1])
    return first_input(single) if _unsqueezes_last(single) and keeps_others else None


def _become_rotation(output: Node, input: Node, tables: list[Node], pairs: int, interleaved: bool) -> None:
    input, cos, sin = map(unwidened, (input, *tables))
    become(output, arm._rotate.default, input, cos, sin, pairs, interleaved, dtype_argument(output, input))
    note(output).kind = "rotate"


def _require_tables(match: Match, output: Node, width: int) -> list[Node]:
    tables = [match("cos"), match("sin")]
    require_none(why_not_floats(output, match("x"), *tables))
    require(all(_width(table) == width for table in tables), "its angles are broadcast along a row")
    require(same_sizes(value(match("x")).shape[:-1], value(output).shape[:-1]), "its angles have more rows than it")
    return tables


def _is_turned(node: object) -> bool:
    pairs = _pairs_in(node) if isinstance(node, Node) else None
    return pairs is not None and calls(pairs.x, aten.neg.default)


_X, _Y, _COS, _SIN = map(tensor, ("x", "y", "cos", "sin"))
_TURNED = tensor("turned").where(_is_turned)


@rule("rotate", _X * _COS + _TURNED * _SIN)
def _by_elements(match: Match, output: Node) -> None:
    """With (-y, x) in the place of each pair (x, y)."""
    turned, width = _pairs_in(match("turned")), _width(match("x"))
    assert turned is not None
    halves = _columns(turned.y), _columns(first_input(turned.x))
    are_its_own = width > 0 and width % 2 == 0 and halves == _columns(match("x")).halves(turned.interleaved)
    require(are_its_own, "it does not turn the pairs of one tensor")
    tables = _require_tables(match, output, width)
    singles = [single for table in tables if turned.interleaved and (single := _before_doubling(table))]
    _become_rotation(output, match("x"), singles if len(singles) == 2 else tables, width // 2, turned.interleaved)


_SECOND = _Y * _COS + _X * _SIN


@rule("rotate", _X * _COS - _Y * _SIN)
def _by_pairs(match: Match, joined: tuple[Node, _Pairs]) -> None:
    (output, pairs), x, count = joined, _columns(match("x")), _width(match("x"))
    start = x.places.start
    both = _columns(x.base)(start, start + 2 * count)
    are_its_own = count > 0 and (x, _columns(match("y"))) == both.halves(pairs.interleaved)
    require(are_its_own and len(both.places) == 2 * count, "it does not turn the pairs of one tensor")
    tables, input = _require_tables(match, output, count), x.base
    if 2 * count < _width(input):
        input = emit(output, aten.slice.Tensor, input, -1, start, start + 2 * count)
    _become_rotation(output, input, tables, count, pairs.interleaved)


def _take_in_the_rest(joined: Node, parts: _Pairs) -> None:
    """A model may turn only the start of each row."""
    if parts.interleaved or not calls(parts.x, arm._rotate.default) or only_reader(parts.x) is not joined:
        return
    given = arguments(parts.x)
    turned, width = _columns(given["input"]), _width(parts.x)
    whole = _columns(turned.base)
    if (turned, _columns(parts.y)) == (whole(width), whole(width, None)):
        _become_rotation(joined, whole.base, [given["cos"], given["sin"]], given["pairs"], given["interleaved"])
