"""Evaluates the nodes that depend on weights alone, and names each by how it is computed."""

import hashlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node

from .._capture.nodes import SOURCE, calls, is_constant, value
from .._ops.encoding import Layer
from .._ops.schema import arm
from .lowering.layers import OPERAND


def sources_of(nodes: Iterable[Node]) -> list[Node]:
    """The placeholders that the nodes are computed from, first arguments first."""
    found: dict[Node, None] = {}

    def visit(node: Node) -> None:
        if node not in found:
            found[node] = None
            for input in node.all_input_nodes:
                visit(input)

    for node in nodes:
        visit(node)
    return [node for node in found if node.op == "placeholder"]


def recipe(node: Node, known: dict[Node, str], any_form: bool = False) -> str:
    """A digest of how `node` is computed. `known` names the placeholders, and collects the digests on the way.

    With `any_form` it ignores what a convolution's input size decides: any prepared form serves every size.
    """
    if node not in known:
        args: Any = node.args
        if any_form and calls(node, arm._prepare_conv2d.default):
            args = args[0], list(Layer(*args[1])._replace(left=0, right=0, top=0, bottom=0, activation=0))
        inputs = torch.fx.map_arg((args, node.kwargs), lambda input: recipe(input, known, any_form))
        name = getattr(node.target, "__name__", node.target)
        known[node] = hashlib.sha256(f"{name}{inputs}".encode()).hexdigest()[:16]
    return known[node]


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
        return visit(node)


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

    def __init__(self, graph: Graph, available: Mapping[str, Tensor]) -> None:
        self._available = available
        self._recipes = {node: node.meta[SOURCE] for node in graph.nodes if SOURCE in node.meta}
        self._read: dict[str, Tensor] = {}

    def name(self, node: Node) -> str:
        """The same for a constant of any trace of the model, and allowed as a buffer's name."""
        digest = recipe(node, self._recipes, any_form=True)
        sources = sources_of([node])
        if node.op == "placeholder":
            digest = hashlib.sha256(digest.encode()).hexdigest()[:16]
        stem = sources[0].meta[SOURCE] if sources else "constant"
        return "".join(letter if letter.isalnum() else "_" for letter in f"c_{stem}_{digest}")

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

    def spares(self, graph: Graph) -> dict[str, Tensor]:
        """What another trace may need besides this graph's constants: all but the weights that went into layers."""
        needed = needed_constants(graph)
        spent = set(sources_of(node for node in needed if OPERAND in node.meta))
        spent -= set(sources_of(node for node in needed if OPERAND not in node.meta))
        spent_names = {node.meta[SOURCE] for node in spent}
        unspent = {name: tensor for name, tensor in self._available.items() if name not in spent_names}
        return unspent | self._read
