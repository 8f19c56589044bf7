"""What a graph folds and prepares from its weights, computed again only when those have changed."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor
from torch.fx import Graph, Node

from .. import _torch
from .._ops import cache
from .._ops.memory import transient
from .._ops.schema import arm
from .._program.steps import Buffer
from .constants import Constants, evaluate, needed_constants, recipe
from .context import Boundary, Context
from .lineage import sources_of
from .lowering.layers import CONVOLUTION
from .nodes import SOURCE, arguments, calls, first_input, set_arguments
from .passes.weight_math import UnfaithfulFoldError


class Constant:
    """A node that depends on weights alone. `positions` are those weights' places among the graph's arguments."""

    def __init__(self, node: Node, placeholders: Sequence[Node]) -> None:
        sources = sources_of([node])
        self.positions = [placeholders.index(source) for source in sources]
        # Sources are named by their order, so that a recompiled graph finds what this one prepared.
        self._recipe = _recipe_for_any_size(node, {source: str(i) for i, source in enumerate(sources)})
        self._graph, copies = Graph(), {}

        def copy(node: Node) -> Node:
            if node not in copies:
                copies[node] = self._graph.node_copy(node, copy)
                copies[node].meta = {}
            return copies[node]

        self._sources, self._node = [*map(copy, sources)], copy(node)
        self._lean_node = self._node  # For a weight that saves memory.
        if calls(node, arm._prepare_convolution.default):
            self._lean_node = self._graph.node_copy(self._node)
            set_arguments(self._lean_node, form=transient(arguments(node)["form"]))

    def current(self, args: Sequence[Any] | Mapping[int, Tensor], is_provisional: bool = False) -> Tensor:
        tensors = [args[position] for position in self.positions]
        forms = [*map(cache.forms_of, tensors)]

        def compute() -> Any:
            values = {node: tensor.detach() for node, tensor in zip(self._sources, tensors, strict=True)}
            try:
                saves_memory = any(each.state.saves_memory for each in forms)
                result = evaluate(self._lean_node if saves_memory else self._node, values.get)
            except UnfaithfulFoldError:
                return None  # Remembered too, until the weights change.
            # A bias that needed no folding would alias its source, and keep it alive.
            return result.clone() if any(_torch.shares_memory(result, tensor) for tensor in tensors) else result

        tensor: Tensor | None = (
            forms[0].folded(self._recipe, forms[1:], compute, is_provisional) if forms else compute()
        )
        if tensor is None:
            raise UnfaithfulFoldError
        return tensor


class LiveContext(Context):
    """For a graph that keeps no weights: each call brings them, and they may have changed."""

    def __init__(self, weights: Mapping[str, Tensor] | None = None) -> None:
        """Every fold is made, unless `weights` are given to judge them by."""
        self.evaluate = None if weights is None else Constants(weights).value
        self.inputs: list[Node] = []
        self.constants: dict[str, Constant] = {}  # By the names of the program's buffers.

    def is_input(self, placeholder: Node) -> bool:
        return SOURCE not in placeholder.meta and bool(placeholder.users)

    def finish(self, graph: Graph) -> Boundary:
        placeholders, needed = graph.find_nodes(op="placeholder"), needed_constants(graph)
        computed = [node for node in needed if node.op != "placeholder"]
        # A weight that a step reads as it is stays an input, so that nothing here keeps it alive.
        as_they_are = set(needed) - set(computed)
        self.inputs = [node for node in placeholders if node in as_they_are or self.is_input(node)]
        self.constants = {node.name: Constant(node, placeholders) for node in computed}
        return Boundary(self.inputs, {node: Buffer(node.name) for node in computed})


def _recipe_for_any_size(node: Node, names: dict[Node, str]) -> str:
    """Every prepared form serves every size, so the programs of a layer share the one that was made first."""
    if not calls(node, arm._prepare_convolution.default):
        return recipe(node, names)
    return f"{recipe(first_input(node), names)} {node.meta[CONVOLUTION]._replace(padding=())}"
