"""Makes a graph of a piece, and takes it through the rewrite."""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import Graph, Node

from ... import _torch
from ..._program.settings import Settings
from ..._program.steps import Body
from ..._rewrite import pipeline
from ..._rewrite.context import Boundary
from ..._rewrite.layouts import dense
from ..._rewrite.live_constants import Constant, LiveContext
from ..._rewrite.nodes import PINNED, SOURCE, aten, find, value
from ..._runtime.writes import WRITES
from .hollow import HollowGraph, HollowMode, hollow, of_layout
from .operations import Number, Operation
from .pieces import Piece, View
from .variables import FIXED, Variable

_COPIES = (aten.clone.default, aten._to_copy.default)


class Rewritten(NamedTuple):
    """A piece's program, for any weights. Its body takes some of the piece's arguments, and then some variables."""

    body: Body
    arguments: list[int]
    variables: list[Number]  # Each index is one of the view's own classes.
    constants: dict[str, Constant]  # Their positions are among the piece's arguments.
    fixed: dict[int, int]  # The classes that it has taken to be what they were in the example, and those numbers.


def rewrite(piece: Piece, view: View, settings: Settings, weights: Sequence[Tensor | None] = ()) -> Rewritten:
    """Every fold is made, unless the piece's `weights` are given to judge them by."""
    with torch.inference_mode(), _torch.dispatching_to(HollowMode()):
        builder = _Builder(piece, view)
        context = _Context(builder, weights)
        program = pipeline.rewrite(builder.graph, settings, context)
    inputs = set(context.inputs)
    arguments = [index for index, node in enumerate(builder.arguments) if node in inputs]
    numbers = {node: number for number, node in builder.variables.items()}
    variables = [numbers[node] for node in context.inputs if node in numbers]
    fixed = {each: int(view.example[view.own_classes == each][0]) for each in builder.fixed}
    return Rewritten(program.body, arguments, variables, context.constants, fixed)


class _Context(LiveContext):
    def __init__(self, builder: "_Builder", weights: Sequence[Tensor | None]) -> None:
        given = zip(builder.arguments, weights, strict=bool(weights))
        known = {node.meta[SOURCE]: weight.detach() for node, weight in given if weight is not None}
        super().__init__(known if weights else None)
        self._builder = builder

    def finish(self, graph: Graph) -> Boundary:
        self._builder.read_sizes_from_variables()
        return super().finish(graph)


class _Builder:
    def __init__(self, piece: Piece, view: View) -> None:
        self.graph = HollowGraph()
        self.fixed: set[int] = set()
        self.variables: dict[Number, Node] = {}
        self._recorded, self._pinned = piece.recorded, piece.pinned
        numbers = zip(view.example.tolist(), view.own_classes.tolist(), strict=True)
        self._numbers = dict(zip(piece.places.tolist(), numbers, strict=True))
        self._nodes: dict[int, Node] = {}
        for index, argument in enumerate(piece.arguments):
            node = self._nodes[argument] = self.graph.placeholder(f"argument_{index}")
            node.meta["val"] = self._hollow(argument)
            if self._recorded.values[argument].sketch.weight:
                node.meta[SOURCE] = str(index)
        self.arguments = list(self._nodes.values())
        for operation in piece.operations:
            self._add(operation)
        self.graph.output([self._output(each) for each in piece.outputs]).meta[PINNED] = True

    def _number(self, place: int, is_float: bool = False) -> Any:
        bits, own_class = self._numbers[place]
        example = Number(own_class, is_float).decode(bits)
        return example if own_class == FIXED else Variable(example, own_class, frozenset([own_class]), self.fixed)

    def _hollow(self, index: int) -> Tensor:
        described = self._recorded.values[index]
        dtype, order, _, weight = described.sketch
        return of_layout(weight) if weight else hollow([*map(self._number, described.sizes)], order, dtype)

    def _as_argument(self, number: Any) -> Any:
        if not isinstance(number, Variable):
            return number
        assert isinstance(number.key, int)
        key = Number(number.key, isinstance(number.example, float))
        if key not in self.variables:
            with self.graph.inserting_after(self.arguments[-1]):
                self.variables[key] = self.graph.placeholder(f"variable_{len(self.variables)}")
            self.variables[key].meta["val"] = number
        return self.variables[key]

    def _call(self, target: Any, result: Any, *args: Any, **kwargs: Any) -> Node:
        node = self.graph.call_function(target, args, kwargs)
        node.meta["val"] = result
        return node

    def _add(self, operation: Operation) -> None:
        template = operation.template
        args, kwargs = template.fill(
            [self._nodes[operand] for operand in operation.operands],
            lambda number: self._as_argument(self._number(operation.first_number + number.index, number.is_float)),
        )
        results = tuple(map(self._hollow, operation.results))
        node = self._call(template.operator, results if template.gives_tuple else results[0], *args, **kwargs)
        for position, (index, result) in enumerate(zip(operation.results, results, strict=True)):
            self._nodes[index] = self._call(operator.getitem, result, node, position) if template.gives_tuple else node

    def _output(self, index: int) -> Node:
        """The program sees stock's layout, and memory of its own. The next piece takes whatever suits this one."""
        node, order = self._nodes[index], self._recorded.values[index].sketch.order
        is_copy = index in self._recorded.constants or node.target in _COPIES
        if index not in self._pinned or node.target in WRITES or not (is_copy or len(order) > 1):
            return node
        return self._call(dense, value(node), node, list(order), is_copy)

    def read_sizes_from_variables(self) -> None:
        """So that no stretch has to end for a size to be read."""
        for node in find(self.graph, aten.sym_size.int):
            if isinstance(value(node), Variable) and isinstance(value(node).key, int):
                node.replace_all_uses_with(self._as_argument(value(node)))
        self.graph.eliminate_dead_code()
