"""What a front end tells the rewrite besides the graph."""

import abc
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from torch import Tensor
from torch.fx import Graph, Node

from .._program.program import Interface
from .nodes import example_size
from .precision.weights import judge_weights
from .quantization.scheme import Scheme
from .records import Records


class Boundary(NamedTuple):
    """Where a lowered graph gets its tensors from."""

    inputs: Sequence[Node]  # The placeholders that each call passes.
    constants: Mapping[Node, Any]  # A `Buffer` or a tensor, for each constant that a step reads.
    interface: Interface = Interface()


class Context(abc.ABC):
    # Computes a constant. Without it every fold is made, and one that proves unfaithful raises when it is evaluated.
    evaluate: Callable[[Node], Tensor] | None = None
    # The same, for a constant that becomes a literal, as a scale does. Without it no layer becomes 8-bit.
    read: Callable[[Node], Tensor] | None = None
    # These two say what an earlier trace did to the weights that it has left prepared.
    records: Records | None = None
    scheme: Scheme = Scheme()

    def example_size(self, size: Any) -> int:
        """What a symbolic size is in the input to choose algorithms for."""
        return example_size(size)

    def before_lowering(self, graph: Graph) -> None:  # noqa: B027 (It is optional.)
        """Sees the graph while its 8-bit tensors are still marked by nodes."""

    def float16_judge(self, graph: Graph) -> Callable[[Node], str] | None:
        """What gives each step of the lowered graph its reason to stay float32, or an empty one."""
        return self.evaluate and judge_weights(self.evaluate)

    @abc.abstractmethod
    def finish(self, graph: Graph) -> Boundary:
        """Takes the lowered graph, to which it may still add."""
