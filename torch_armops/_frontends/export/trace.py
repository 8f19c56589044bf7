"""A model as a functional graph, with the conditions under which the two agree."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node

from ... import _torch
from ..._ops.schema import arm
from ..._program.acceptance import Acceptance
from ..._program.program import ExactLayout, InputType, Interface
from ..._program.structure import Structure, unordered
from ..._rewrite.layouts import GraphInterpreter, memory_order
from ..._rewrite.nodes import SOURCE, arguments, aten, example_size, find, value
from .guards import size_guards, size_symbols
from .objects import Place


@dataclasses.dataclass
class Trace:
    module: torch.fx.GraphModule
    weights: dict[str, Tensor]  # By the names in the placeholders' SOURCE.
    inputs: list[Node]
    call: Structure
    outputs: Structure
    updates: bool  # Whether `outputs` is a pair: the model's, and what it does to its arguments, as in updates.py.
    written: list[int]  # The inputs that the model writes to. Their new values are the graph's first results.
    layouts: list[ExactLayout] | None
    read_weights: dict[str, Tensor]  # Those whose values the model's Python reads, and so will need again.
    example_shapes: list[torch.Size]
    stored_sizes: bool  # Whether the model's Python keeps a number that follows from the inputs.
    stored_values: list[Place]  # Where such a number is state, and no cache.
    keywords: list[str] = dataclasses.field(default_factory=list)  # These two are as in an Interface.
    identities: list[tuple[int, int, bool]] = dataclasses.field(default_factory=list)
    parameters: Sequence[str] = ()  # So are these two.
    defaults: Sequence[tuple[str, Any]] = ()
    batch_may_be_one: bool = False
    batch_is_one: bool = False  # Traced for a larger batch, but given the strides that the model has for 1.
    may_be_one: list[Any] = dataclasses.field(default_factory=list)  # The symbols of other sizes that may.
    sizes_blew_up: bool = False
    copies_differ: bool = False  # A copy of the model does not behave as it does, so none may be traced again.

    @property
    def graph(self) -> Graph:
        return self.module.graph

    def interface(self) -> Interface:
        """Read it last: the rewrite may add guards."""
        fakes = [value(node) for node in self.inputs]
        # An image's layout cannot show in logits, and tracing again for it would be a waste.
        any_layout = self.layouts is None and self.gives_only_matrices() and not self.picks_pixels_by_layout()
        return Interface(
            inputs=unordered(self.call),
            outputs=self.outputs,
            tensors=[
                InputType(x.dtype, x.dim(), None if any_layout and x.dim() > 2 else memory_order(x)) for x in fakes
            ],
            guards=size_guards(fakes, self.batch_may_be_one, self.batch_is_one, self.may_be_one),
            keywords=self.keywords,
            identities=self.identities,
            layouts=self.layouts,
            written=self.written,
            updates=self.updates,
            example=[list(shape) for shape in self.example_shapes],
            parameters=self.parameters,
            defaults=self.defaults,
        )

    def gives_only_matrices(self) -> bool:
        results = [value(node) for node in self.graph.output_node().all_input_nodes]
        return all(result.dim() <= 2 for result in results if isinstance(result, Tensor))

    def picks_pixels_by_layout(self) -> bool:
        """torch's `nearest` does, where a fractional scale leaves a size as it was or doubles it."""
        scales = [scale for node in find(self.graph, arm._resize.default) for scale in arguments(node)["scales"]]
        return any(1 < scale < 1.5 or 2 < scale < 2.5 for scale in scales)

    def accepts(self, tensors: Sequence[Tensor]) -> bool:
        return Acceptance(self.interface()).accepts(self.call, tensors)

    def suits(self, tensors: Sequence[Tensor]) -> bool:
        """Whether it gives the model's strides for them, as well as its values."""
        acceptance = Acceptance(self.interface())
        return acceptance.accepts(self.call, tensors) and acceptance.suits_layout(tensors)

    def example_size(self, size: int | torch.SymInt) -> int:
        """What a size is for the caller's example, whose batch may be narrower than the one that was traced."""
        if isinstance(size, int):
            return size
        places = size_symbols([value(node) for node in self.inputs])
        known = _torch.expression_of(size).subs(
            {symbol: self.example_shapes[i][dim] for symbol, (i, dim) in places.items()}
        )
        return int(known) if known.is_number else example_size(size)

    def run(self, tensors: Sequence[Tensor], interpreter: type[GraphInterpreter] = GraphInterpreter) -> Sequence[Any]:
        given = dict(zip(self.inputs, tensors, strict=True))
        placeholders = self.graph.find_nodes(op="placeholder")
        args = [given[node] if node in given else self.weights[node.meta[SOURCE]] for node in placeholders]
        results: Sequence[Any] = interpreter(self.module).run(*args, enable_io_processing=False)
        return results

    def write_inputs_back(self) -> None:
        output = self.graph.output_node()
        results: Any = output.args[0]
        with self.graph.inserting_before(output):
            for index, result in zip(self.written, results, strict=False):
                self.graph.call_function(aten.copy_.default, (self.inputs[index], result))
        output.args = (results[len(self.written) :],)
