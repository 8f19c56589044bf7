"""Evaluates the nodes that depend on weights alone."""

import hashlib
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node

from .lineage import OPERAND, paths_of, sources_of
from .nodes import SOURCE, is_constant, value


def recipe(node: Node, known: dict[Node, str]) -> str:
    """A digest of how `node` is computed. `known` may rename placeholders, and collects the digests on the way."""
    if node.op == "placeholder":
        return known.get(node) or str(node.meta[SOURCE])
    if node not in known:
        inputs = torch.fx.map_arg((node.args, node.kwargs), lambda input: recipe(input, known))
        name = getattr(node.target, "__name__", node.target)
        known[node] = hashlib.sha256(f"{name}{inputs}".encode()).hexdigest()[:16]
    return known[node]


def buffer_name(node: Node, digest: str) -> str:
    sources = sources_of([node])
    stem = sources[0].meta[SOURCE] if sources else "constant"
    return "".join(letter if letter.isalnum() else "_" for letter in f"c_{stem}_{digest}")


def evaluate(node: Node, look_up: Callable[[Node], Tensor | None]) -> Any:
    """Computes a constant from the nearest nodes that `look_up` has values for."""
    values: dict[Node, Any] = {}

    def visit(node: Node) -> Any:
        if node not in values:
            values[node] = look_up(node)
            if values[node] is None:
                args, kwargs = torch.fx.map_arg((node.args, node.kwargs), visit)
                values[node] = node.target(*args, **kwargs)  # type: ignore[operator]
        return values[node]

    with torch.no_grad(), torch.autocast("cpu", enabled=False):
        try:
            return visit(node)
        finally:
            values.clear()  # `visit` refers to itself, so they would wait for the garbage collector.


def needed_constants(graph: Graph) -> list[Node]:
    """The constant tensors that the rest of the graph reads."""
    return [
        node
        for node in graph.nodes
        if is_constant(node) and isinstance(value(node), Tensor) and not all(map(is_constant, node.users))
    ]


class MissingWeightError(Exception):
    """A graph wants a weight that only survives in prepared form."""


class Constants:
    """The values of one graph's constants, from the model's weights or from what an earlier graph left."""

    def __init__(self, available: Mapping[str, Tensor]) -> None:
        self._available = available
        self._recipes: dict[Node, str] = {}
        self._read: dict[str, Tensor] = {}
        self.operand_names: dict[Node, str] = {}  # From the records.

    def name(self, node: Node) -> str:
        """Allowed as a buffer's name. A constant that is not a layer's operand is named by how it is computed.

        That only lets graphs share it: its sources are kept unprepared, so it can always be computed again.
        """
        if node in self.operand_names:
            return self.operand_names[node]
        digest = recipe(node, self._recipes)
        if node.op == "placeholder":
            digest = hashlib.sha256(digest.encode()).hexdigest()[:16]
        return buffer_name(node, digest)

    def _look_up(self, node: Node) -> Tensor | None:
        found = self._available.get(self.name(node))
        if found is None and node.op == "placeholder":
            found = self._available.get(node.meta[SOURCE])
            if found is None:
                raise MissingWeightError(node.meta[SOURCE])
        return found

    def value(self, node: Node) -> Tensor:
        tensor: Tensor = evaluate(node, self._look_up)
        # A slice would keep all of its base alive, and in saved files.
        is_slice = tensor.layout == torch.strided and tensor.untyped_storage().nbytes() > tensor.nbytes
        return tensor.clone() if is_slice else tensor

    def read(self, node: Node) -> Tensor:
        """A value that the rewrite itself needs, and so will need again."""
        tensor = self._read[self.name(node)] = self.value(node)
        return tensor

    def unprepared(self, graph: Graph) -> dict[str, Tensor]:
        """What another trace may need besides this graph's constants: all but the weights that layers have prepared.

        Vectors are small, and with them a layer's bias can be made again when other constants are added to it.
        """
        needed = needed_constants(graph)
        weights = sources_of(node.meta[OPERAND].lineage.weight for node in needed if OPERAND in node.meta)
        spent = {node.meta[SOURCE] for node in weights if value(node).dim() > 1}
        spent -= set(paths_of(node for node in needed if OPERAND not in node.meta))
        unspent = {name: tensor for name, tensor in self._available.items() if name not in spent}
        return unspent | self._read
