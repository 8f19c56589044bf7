"""What a layer's operands are made of, in the model's own terms: paths of weights, kinds of folds, and literals."""

import dataclasses
import hashlib
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch.fx import Graph, Node

from .nodes import SOURCE, aten, calls, first_input, value

LINEAGE = "armops_lineage"  # In Node.meta of a layer.
OPERAND = "armops_operand"  # In Node.meta of a constant that was made for one layer.

_LONGEST_DESCRIPTION = 160
_RESHAPES = (aten.reshape.default, aten.unsqueeze.default, aten.squeeze.dim, aten.contiguous.default)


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


def paths_of(nodes: Iterable[Node]) -> list[str]:
    return list(dict.fromkeys(source.meta[SOURCE] for source in sources_of(nodes)))


def detached(constant: Any) -> Any:
    """A copy of a constant in a graph of its own, which later passes can neither change nor erase."""
    graph = Graph()
    copies: dict[Node, Node] = {}

    def copy(node: Node) -> Node:
        if node not in copies:
            copies[node] = graph.node_copy(node, copy)
        return copies[node]

    return copy(constant) if isinstance(constant, Node) else constant


def describe(constant: Any) -> str:
    """A weight's path, a literal, or an expression of those. It says which values are meant, but not their shape."""
    texts: dict[Node, str] = {}

    def text_of(node: Node) -> str:
        if node not in texts:
            if SOURCE in node.meta:
                return str(node.meta[SOURCE])
            args, kwargs = torch.fx.map_arg((node.args, node.kwargs), text_of)
            name = getattr(node.target, "__name__", "").removesuffix(".default")
            text = f"{name}({', '.join([*map(str, args), *[f'{key}={each}' for key, each in kwargs.items()]])})"
            texts[node] = text if len(text) <= _LONGEST_DESCRIPTION else hashlib.sha256(text.encode()).hexdigest()
        return texts[node]

    while calls(constant, *_RESHAPES):
        constant = first_input(constant)
    return text_of(constant) if isinstance(constant, Node) else repr(constant)


class Fold(NamedTuple):
    """Arithmetic on constants that a layer has taken into its weight or its bias.

    Saved modules hold `kind` and the order of `operands`, so a released kind never changes its meaning.
    """

    kind: str
    operands: tuple[Any, ...]  # Constant nodes, literals or None.
    changes_weight: bool

    def description(self) -> list[str]:
        return [self.kind, *map(describe, self.operands)]


@dataclasses.dataclass
class Lineage:
    """A layer's own weight and bias, and the folds that it has taken in since. Its nodes are `detached`."""

    kind: str
    weight: Node
    bias: Node | None
    settings: dict[str, Any]  # What the model asks of the layer, where one prepared weight could not serve both ways.
    folds: list[Fold] = dataclasses.field(default_factory=list)
    refused: list[str] | None = None  # The paths in a fold that would have changed its values.
    offsets: torch.Tensor | None = None  # What was taken from the bias to make up for rounding the weight.
    # Lowering sets these. The arithmetic may also be "float16", "bfloat16", "int8 blocks", "int4 blocks", "int8", or
    # "dynamic" for 8 bits with a scale for each row.
    arithmetic: str = "float"
    input_scale: float | None = None
    shares_scale: bool = False  # Its input's scale also covers other tensors.

    def identity(self) -> dict[str, Any]:
        """What is the same wherever the model calls this layer, at any size."""
        return {
            "kind": self.kind,
            "weight": describe(self.weight),
            "shape": list(value(self.weight).shape),
            "settings": self.settings,
        }

    def paths(self) -> list[str]:
        parts = [self.weight, self.bias, *[operand for fold in self.folds for operand in fold.operands]]
        return paths_of(part for part in parts if isinstance(part, Node))


class Operand(NamedTuple):
    lineage: Lineage
    role: str  # "weight", "bias", or for the weight's scale in each channel "scales".
