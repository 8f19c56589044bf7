"""Recognises layer and RMS norms that are written out in arithmetic."""

from typing import Any, NamedTuple

from torch import Tensor
from torch.fx import Node

from ..nodes import arguments, aten, calls, first_input, value
from .matching import is_like, only_reader, other_operand, same_sizes

_ADD = (aten.add.Tensor, aten.add.Scalar)
ROOTS = (aten.mul.Tensor, aten.div.Tensor)


class SpeltNorm(NamedTuple):
    input: Node
    dims: list[int]  # In order.
    centres: bool
    eps: float
    output: Node
    weight: Node | None = None  # These two broadcast to the input.
    bias: Node | None = None


def spelt_norm(node: Node) -> SpeltNorm | None:
    """If the node is x * rsqrt(spread + eps) or x / sqrt(spread + eps), with the weight and bias that follow it."""
    root = aten.rsqrt.default if calls(node, aten.mul.Tensor) else aten.sqrt.default
    orders: Any = (node.args, node.args[::-1]) if calls(node, aten.mul.Tensor) else (node.args,)
    for scaled, factor in orders:
        if not calls(factor, root) or not is_like(scaled, node):
            continue
        padded = first_input(factor)
        if not calls(padded, *_ADD) or not isinstance(padded.args[0], Node):
            continue
        spread = first_input(padded)
        eps = other_operand(padded, spread)
        if isinstance(eps, (int, float)) and eps >= 0 and (found := _normalised(scaled, spread)):
            return _with_affine(SpeltNorm(*found, float(eps), node))
    return None


def _reduced_dims(node: object, target: object) -> list[int] | None:
    if not isinstance(node, Node) or not calls(node, target):
        return None
    call, rank = arguments(node), value(node).dim()
    if not call["keepdim"] or not call["dim"] or call.get("dtype") is not None or rank == 0:
        return None
    return sorted(dim % rank for dim in call["dim"])


def _centred(node: Node, dims: list[int]) -> Node | None:
    """x, if the node is x - mean(x)."""
    if not calls(node, aten.sub.Tensor) or node.kwargs or len(node.args) != 2:
        return None
    x, mean = node.args
    is_mean = isinstance(mean, Node) and _reduced_dims(mean, aten.mean.dim) == dims and mean.args[0] is x
    return first_input(node) if is_mean else None


def _squared(node: Node) -> Node | None:
    is_power = calls(node, aten.pow.Tensor_Scalar) and node.args[1] == 2
    is_product = calls(node, aten.mul.Tensor) and node.args[0] is node.args[1]
    return first_input(node) if is_power or is_product or calls(node, aten.square.default) else None


def _normalised(scaled: Node, spread: Node) -> tuple[Node, list[int], bool] | None:
    if dims := _reduced_dims(spread, aten.mean.dim):
        squared, input = _squared(first_input(spread)), _centred(scaled, dims)
        if squared is not None and input is not None and _centred(squared, dims) is input:
            return input, dims, True
        return (scaled, dims, False) if squared is scaled else None
    if dims := _reduced_dims(spread, aten.var.correction) or _reduced_dims(spread, aten.var.dim):
        call = arguments(spread)
        if call.get("correction", call.get("unbiased")) == 0 and _centred(scaled, dims) is call["self"]:
            return first_input(spread), dims, True
    return None


def _with_affine(norm: SpeltNorm) -> SpeltNorm:
    shape = value(norm.output).shape
    wanted = [size if dim in norm.dims else 1 for dim, size in enumerate(shape)]
    for field, target in (("weight", aten.mul.Tensor), ("bias", aten.add.Tensor)):
        user = only_reader(norm.output)
        operand = other_operand(user, norm.output) if user is not None and calls(user, target) else None
        if user is None or not isinstance(operand, Node) or not isinstance(value(operand), Tensor):
            continue
        sizes = [1] * (len(shape) - value(operand).dim()) + list(value(operand).shape)
        is_fixed = all(isinstance(size, int) for size in sizes)
        if is_fixed and same_sizes(sizes, wanted) and value(operand).dtype == value(norm.output).dtype:
            norm = norm._replace(output=user, **{field: operand})  # type: ignore[arg-type]
    return norm
