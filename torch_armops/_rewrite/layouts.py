"""Records how the model's tensors lie in memory, so that the rewrite can keep that wherever it shows."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Interpreter, Node

from .. import _torch
from .._ops.schema import Operator
from .._ops.strides import order_of
from .nodes import aten, calls, emit, example_size, find, first_input, is_view, value

REAL_ORDER = "armops_real_order"
_DRAWS_FOR_EACH_ELEMENT = ("_like", "dropout", "bernoulli", "normal", "uniform")
_READS_STRIDES = (
    "as_strided",
    "_scaled_dot_product",
    "view_as_complex",
    "_reshape_alias",
    "sym_stride",
    "sym_storage_offset",
    "sym_is_contiguous",
)


def dense(tensor: Tensor, order: Sequence[int], copy: bool) -> Tensor:
    """Marks a tensor that must be dense, with its dimensions lying in memory in `order`."""
    return torch.empty_permuted(tensor.shape, list(order), dtype=tensor.dtype, device=tensor.device).copy_(tensor)


def viewed_by(reader: Node, tensor: Node) -> tuple[Node, Node]:
    """The first of the views that lead to a reader's operand, or else the reader, and the tensor that it takes."""
    while is_view(tensor):
        reader, tensor = tensor, first_input(tensor)
    return reader, tensor


def pin_traced_layouts(graph: Graph) -> None:
    """For a model that reads strides. It saw the fake ones, and some real kernels, such as roll's, choose others."""
    for reader in find(graph, aten.as_strided.default):
        user, base = viewed_by(reader, first_input(reader))
        if base.op != "placeholder" and not calls(base, dense) and value(base).dim() > 1:
            user.replace_input_with(base, emit(base.next, dense, base, memory_order(value(base)), False, like=base))


def sees_strides(node: Node) -> bool:
    if isinstance(node.target, Operator):
        if node.target.namespace == "aten":
            name = _torch.name_of(node.target)
            # Random values are drawn in the order that they lie in memory.
            draws = torch.Tag.nondeterministic_seeded in node.target.tags and name.endswith(_DRAWS_FOR_EACH_ELEMENT)
            return draws or node.target is aten.view.dtype or name.startswith(_READS_STRIDES)
        return node.target.namespace not in ("arm", "prims", "quantized_decomposed", "torchao")
    return node.op == "output" or isinstance(node.target, _torch.HigherOrderOperator)


def memory_order(tensor: Tensor) -> list[int]:
    """The dimensions from outermost to innermost. Reads the examples of symbolic sizes, and adds no guard."""
    sizes, strides = [[example_size(n) for n in numbers] for numbers in (tensor.shape, tensor.stride())]
    return list(order_of(sizes, strides))


class GraphInterpreter(Interpreter):
    """Runs a graph on real tensors, whose strides may not allow a view that the fake ones did."""

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        is_view = target in (aten.view.default, aten._unsafe_view.default)
        return (aten.reshape.default if is_view else target)(*args, **kwargs)


class OrderRecorder(GraphInterpreter):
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
