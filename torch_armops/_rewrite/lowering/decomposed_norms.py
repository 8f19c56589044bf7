"""Layer and RMS norms that a model writes out in arithmetic."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.fx import Graph, Node

from ..._ops.schema import arm
from ..nodes import arguments, aten, emit, find, is_constant, note, only_reader, replace, retype, set_arguments, value
from ..patterns import Match, Pattern, apply_first, call, number, require, require_none, rule, tensor, through
from .casts import dtype_argument, rounds, unwidened, widens
from .coverage import why_not_floats
from .neighbours import permuted, same_sizes

_X = through(widens, tensor("x"), "casts")


def _mean(of: Pattern, name: str) -> Pattern:
    return call(aten.mean.dim, of, ..., keepdim=True, dtype=None).named(name)


def _square(of: Pattern) -> Pattern:
    return (of**2) | call(aten.square.default, of) | (of.named("root") * tensor("root"))


def _normalised(scaled: Pattern, spread: Pattern) -> Pattern:
    scaled, padded = scaled.named("scaled"), spread + number("eps")
    return (scaled * call(aten.rsqrt.default, padded)) | (scaled / call(aten.sqrt.default, padded))


_VARIANCE = call((aten.var.correction, aten.var.dim), _X, ..., keepdim=True).named("variance")
_LAYER_NORM = _normalised(_X - _mean(_X, "mean"), _mean(_square(_X - _mean(_X, "centre")), "spread") | _VARIANCE)
_RMS_NORM = _normalised(_X, _mean(_square(_X), "spread"))
_WEIGHTED, _SHIFTED = tensor("norm") * tensor("operand"), tensor("norm") + tensor("operand")


class _Norm(NamedTuple):
    output: Node
    weight: Node | None = None  # These two broadcast to the input.
    bias: Node | None = None


def lower(graph: Graph) -> None:
    for node in find(graph, aten.mul.Tensor, aten.div.Tensor):
        if not is_constant(node):
            apply_first((_layer_norm, _rms_norm), node, node, node)


@rule("layer_norm", _LAYER_NORM)
def _layer_norm(match: Match, normalised: Node) -> None:
    if match("variance"):
        given = arguments(match("variance"))
        require(given.get("correction", given.get("unbiased")) == 0, "its variance is the unbiased one")
    _replace_with_norm(match, normalised, centres=True)


@rule("rms_norm", _RMS_NORM)
def _rms_norm(match: Match, normalised: Node) -> None:
    _replace_with_norm(match, normalised, centres=False)


def _replace_with_norm(match: Match, normalised: Node, centres: bool) -> None:
    x, eps, shape = match("x"), match("eps"), value(match("x")).shape
    dims, *others = [_dims_of(match(name)) for name in ("mean", "centre", "spread", "variance") if match(name)]
    require(dims, "it names no dimensions")
    require(all(other == dims for other in others), "its mean and its variance are over different dimensions")
    require(same_sizes(shape, value(normalised).shape), "it changes its input's shape")
    require(eps >= 0, "its eps is negative")
    output, weight, bias = _with_affine(_Norm(normalised), dims, value(x).dtype)
    require_none(why_not_floats(normalised, output, x, weight, bias))

    def without_ones(operand: Node) -> Node:
        sizes = _broadcast_sizes(operand, len(shape))
        return emit(output, aten.reshape.default, unwidened(operand), [sizes[dim] for dim in dims])

    order = [dim for dim in range(len(shape)) if dim not in dims] + dims
    input = permuted(output, x, order)
    affine = [operand and without_ones(operand) for operand in (weight, bias)]
    node = emit(output, arm._layer_norm.default, input, len(dims), centres, None, *affine, float(eps), like=input)
    if value(output).dtype != value(x).dtype:
        set_arguments(retype(node, value(output).dtype), dtype=dtype_argument(output, x))
    note(node).kind = "layer_norm" if centres else "rms_norm"
    replace(output, permuted(output, node, [order.index(dim) for dim in range(len(order))]))


def _dims_of(reduction: Node) -> list[int]:
    rank = value(reduction).dim()
    return sorted(dim % rank for dim in arguments(reduction)["dim"] or ()) if rank else []


def _broadcast_sizes(operand: Node, rank: int) -> list[int]:
    return [1] * (rank - value(operand).dim()) + list(value(operand).shape)


def _with_affine(norm: _Norm, dims: list[int], dtype: torch.dtype) -> _Norm:
    """Takes in a weight and a bias that follow, if they vary along just those dimensions.

    A norm that is computed in float32 may go back to its input's `dtype` before them.
    """
    output: Tensor = value(norm.output)
    wanted = [size if dim in dims else 1 for dim, size in enumerate(output.shape)]
    for field, pattern in (("weight", _WEIGHTED), ("bias", _SHIFTED)):
        result, reader = norm.output, only_reader(norm.output)
        if reader is not None and rounds(reader) and value(reader).dtype == dtype:
            result = reader
        match = next(pattern.matches(only_reader(result), norm=result), None)
        if match is None or match("operand") is result:
            continue
        sizes = _broadcast_sizes(match("operand"), output.dim())
        is_fixed = all(isinstance(size, int) for size in sizes)
        if is_fixed and same_sizes(sizes, wanted) and not why_not_floats(match("operand")):
            norm = norm._replace(output=match.nodes[0], **{field: match("operand")})
    return norm
