"""Records how the model's tensors lie in memory, so that the rewrite can keep that wherever it shows."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Interpreter, Node

from .nodes import (
    emit,
    example_size,
)

REAL_ORDER = "armops_real_order"


def dense(tensor: Tensor, order: Sequence[int], copy: bool) -> Tensor:
    """Marks a tensor that must be dense, with its dimensions lying in memory in `order`."""
    return tensor


def memory_order(tensor: Tensor) -> list[int]:
    """The dimensions from outermost to innermost. Reads the examples of symbolic sizes, and adds no guard."""
    sizes, strides = [[example_size(n) for n in numbers] for numbers in (tensor.shape, tensor.stride())]
    # Of two dimensions with one stride, the outer is the longer.
    return sorted(range(tensor.dim()), key=lambda dim: (-strides[dim], sizes[dim] == 1))


class OrderRecorder(Interpreter):
    """Runs a graph, and leaves each result's memory order on its node for `pin_strides`."""

    def run_node(self, n: Node) -> Any:
        result = super().run_node(n)
        if isinstance(result, Tensor) and result.layout == torch.strided:
            n.meta[REAL_ORDER] = memory_order(result)
        return result


def pin_output(graph: Graph, index: int, result: object, expected: object) -> None:
    """Gives an output, which came out as `result`, the layout that it has in the model."""
    if not (isinstance(result, Tensor) and isinstance(expected, Tensor)) or result.layout != torch.strided:
        return
    order = memory_order(expected)
    if result.stride() != expected.stride() and expected.permute(order).is_contiguous():
        output = graph.output_node()
        nodes: list[Any] = list(output.args[0])  # type: ignore[arg-type]
        nodes[index] = emit(output, dense, nodes[index], order, False, like=nodes[index])
        output.args = (nodes,)
