"""How a graph says that a tensor is 8-bit, and how torchao's PT2E operators are read into that form."""

import operator
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import Graph, Node

from ... import _torch
from ..._ops.schema import Operator
from ..nodes import arguments, aten, become, calls, first_input, is_constant, is_view, replace, value
from .pools import is_max_pool

EIGHT_BIT = (torch.int8, torch.uint8)

# Keys of a layer's Node.meta.
QUANTIZE_WEIGHT = "armops_quantize_weight"  # Its float weight is to be rounded to 8 bits.
DYNAMIC = "armops_dynamic"  # Its input is quantised on each call, to a scale of its own.
ROUNDS_ONCE = "armops_rounds_once"  # It may take the cheaper requantisation.
ACTIVATION_INPUTS = "armops_activation_inputs"  # The QParams that cover what its activation is given.
GATES = "armops_gates"  # Of a product instead: the position of its image, which stays in 8 bits.

NEAREST_UPSAMPLING = (aten.upsample_nearest2d.vec, aten.upsample_nearest2d.default)


class QParams(NamedTuple):
    """The values that an 8-bit tensor can stand for: scale * (q - zero_point), for q from low to high."""

    scale: float
    zero_point: int
    low: int = -128
    high: int = 127
    dtype: torch.dtype = torch.int8

    @classmethod
    def of(cls, node: Node) -> "QParams":
        """Those of a `quantize` or `dequantize` node."""
        fields: Any = node.args[1:]
        return cls(*fields)

    @classmethod
    def covering(cls, others: Collection["QParams"]) -> "QParams":
        """Those for int8 whose range holds all of the others'."""
        if len(others) == 1:
            return next(iter(others))
        low = min(each.scale * (each.low - each.zero_point) for each in others)
        high = max(each.scale * (each.high - each.zero_point) for each in others)
        scale = (high - low) / 255
        return cls(scale, -128 - round(low / scale))

    @property
    def is_narrow(self) -> bool:
        return self.high - self.low < 255


def quantize(tensor: Tensor, scale: float, zero_point: int, low: int, high: int, dtype: torch.dtype) -> Tensor:
    return ((tensor / scale).round() + zero_point).clamp(low, high).to(dtype)


def dequantize(tensor: Tensor, scale: float, zero_point: int, low: int, high: int, dtype: torch.dtype) -> Tensor:
    return (tensor.float() - zero_point) * scale


def pt2e_name(node: object) -> str:
    """Read by name, because the operators exist only once something has imported them."""
    target = getattr(node, "target", None)
    return _torch.name_of(target) if isinstance(target, Operator) and target.namespace == "quantized_decomposed" else ""


def is_quantized_weight(weight: Node) -> bool:
    return pt2e_name(stored_weight(weight)).startswith("dequantize_per")


def stored_weight(weight: Node) -> Node:
    """Looks through the height that a 1-D layer's weight was given."""
    return first_input(weight) if calls(weight, aten.unsqueeze.default) and weight.args[1] == 2 else weight


def moves_values(node: Node) -> bool:
    """Whether it only selects among its inputs' values, so that quantising before it or after gives the same."""
    if is_view(node):
        return isinstance(value(node), Tensor) and not calls(
            node, operator.getitem, aten.view.dtype, aten.as_strided.default, aten.view_as_complex.default
        )
    return is_max_pool(node) or calls(node, aten.cat.default, *NEAREST_UPSAMPLING)


def before_moves(node: Node) -> Node:
    """The one tensor that all of its values come from."""
    while moves_values(node) and isinstance(node.args[0], Node):
        node = first_input(node)
    return node


def read_pt2e(graph: Graph, read: Callable[[Node], Tensor]) -> None:
    """Turns the operators on 8-bit activations into `quantize` and `dequantize`. `read` evaluates a constant."""
    targets = {"quantize_per_tensor": quantize, "dequantize_per_tensor": dequantize}
    for node in list(graph.nodes):
        if pt2e_name(node) not in targets or is_constant(node):
            continue
        call = arguments(node)
        fields = [call[name] for name in ("scale", "zero_point", "quant_min", "quant_max", "dtype")]
        types = {value(node).dtype, value(call["input"]).dtype}
        if call["dtype"] in EIGHT_BIT and types == {call["dtype"], torch.float32} and all(map(is_constant, fields)):
            qparams = [read(field).item() if isinstance(field, Node) else field for field in fields]
            become(node, targets[pt2e_name(node)], call["input"], *qparams)
    merge_duplicates(graph)


def merge_duplicates(graph: Graph) -> None:
    seen: dict[Any, Node] = {}
    for node in list(graph.nodes):
        if calls(node, quantize, dequantize) and seen.setdefault((node.target, node.args), node) is not node:
            replace(node, seen[node.target, node.args])


def dynamically_quantized(node: Node) -> Node | None:
    """The float tensor that `node` is, after a round trip through a scale that was chosen from its own values."""
    if pt2e_name(node) != "dequantize_per_tensor" or pt2e_name(node.args[0]) != "quantize_per_tensor":
        return None
    call = arguments(first_input(node))
    chosen = calls(call["scale"], operator.getitem) and pt2e_name(call["scale"].args[0]).startswith("choose_qparams")
    return call["input"] if chosen and call["dtype"] in EIGHT_BIT else None
