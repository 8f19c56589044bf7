"""torch's attention operators, and a product, a softmax and a product whose weights nothing else uses.

It runs after those of `products` and `softmax`, so that each of the three has one spelling.
"""

import dataclasses
import math
from typing import Any

import torch
from torch.fx import Graph, Node

from ..._ops.encoding import DTYPE_CODES, FLOAT_TYPES
from ..._ops.fake import shaped_by
from ..._ops.schema import Arguments, arm
from ..layouts import dense, sees_strides
from ..nodes import (
    arguments,
    aten,
    become,
    calls,
    emit,
    find,
    first_input,
    is_constant,
    is_view,
    note,
    only_reader,
    replace,
    value,
)
from ..patterns import Match, anything, apply_first, call, require, require_none, rule, tensor, through
from . import softmax
from .casts import is_cast, unwidened
from .coverage import why_not, why_not_floats
from .neighbours import changes_nothing, first_result, is_like, same_sizes, source_of, transposed

_OPERATORS = (aten.scaled_dot_product_attention.default, aten._scaled_dot_product_flash_attention_for_cpu.default)
_MULTIPLY, _DIVIDE = (aten.mul.Tensor, aten.mul.Scalar), (aten.div.Tensor, aten.div.Scalar)
# A factor outside this range may be what keeps a product finite, so it stays where it is.
_LEAST_FACTOR, _GREATEST_FACTOR = 1e-4, 1e4


@shaped_by(arm._attention.default)
def _shape(given: Arguments) -> tuple[list[int], torch.dtype]:
    query, key, values = (given[name].shape for name in ("query", "key", "value"))
    batch = torch.broadcast_shapes(query[:-3], key[:-3], values[:-3])
    heads = next((shape[-3] for shape in (query, key, values) if shape[-3] != 1), 1)
    return [*batch, heads, query[-2], values[-1]], given["query"].dtype


@dataclasses.dataclass
class _Attention:
    """The arguments of arm::_attention."""

    query: Node
    key: Node
    value: Node
    mask: Node | None = None
    scale: float = 1.0
    fill: float = -math.inf
    causal: bool = False
    true_hides: bool = False
    zeroes_masked_rows: bool = True
    scales_by_depth: bool = False
    precision: int = DTYPE_CODES[torch.float32]


def lower(graph: Graph) -> None:
    pins: set[Node | None] = set()
    for node in find(graph, *_OPERATORS):
        if not is_constant(node):
            pins |= set(map(_pin_behind, node.all_input_nodes)) if sees_strides(node) else set()
            note(node).reason = _lower_operator(node, arguments(node))
    for node in find(graph, arm._matmul.default):
        apply_first([_decomposed_attention], node, node, node)
    graph.eliminate_dead_code()
    # torch's kernel needed eager's strides, and ours does not.
    pins -= {_pin_behind(operand) for node in filter(sees_strides, graph.nodes) for operand in node.all_input_nodes}
    for pin in find(graph, dense):
        if pin in pins:
            replace(pin, first_input(pin))


def _pin_behind(node: Node) -> Node | None:
    while is_view(node):
        node = first_input(node)
    return node if calls(node, dense) else None


def _lower_operator(node: Node, given: Arguments) -> str:
    """Returns the reason that the node was left alone, if it was."""
    query, mask, scale, output = given["query"], given["attn_mask"], given["scale"], first_result(node)
    if output is None:
        return "its statistics are used too"
    if reason := why_not(output, query, given["key"], given["value"], types=FLOAT_TYPES):
        return reason
    if mask is not None and (reason := why_not(mask, types=(*FLOAT_TYPES, torch.bool))):
        return reason
    if given["dropout_p"] != 0:
        return "it has dropout"
    if isinstance(scale, Node) or isinstance(given["is_causal"], Node) or not math.isfinite(scale or 0):
        return "its scale, or whether it is causal, depends on the input"
    attention = _Attention(query, given["key"], given["value"], mask, causal=given["is_causal"])
    attention.scale, attention.scales_by_depth = (1.0, True) if scale is None else (float(scale), False)
    _replace(output, attention)
    return ""


def _replace(output: Node, attention: _Attention) -> None:
    rank = max(value(output).dim(), 3)
    operands = []
    for operand in (attention.query, attention.key, attention.value):
        while value(operand).dim() < rank:
            operand = emit(output, aten.unsqueeze.default, operand, 0)
        operands.append(source_of(operand))
    query, key, values = operands
    attention.query, attention.key, attention.value = query, _unrepeated(key, query), _unrepeated(values, query)
    if value(output).dtype == torch.bfloat16:  # torch's own products are in bfloat16 then.
        attention.precision = DTYPE_CODES[torch.bfloat16]
    node = output
    args = [getattr(attention, field.name) for field in dataclasses.fields(attention)]
    if value(output).dim() < rank:
        node = emit(output, arm._attention.default, *args, like=output)
        node.meta["val"] = value(output).unsqueeze(0)
        become(output, aten.select.int, node, 0, 0)
    else:
        become(output, arm._attention.default, *args)
    note(node).kind = "attention"
    note(node).fused = [name for name, given in (("mask", attention.mask), ("causal", attention.causal)) if given]


def _unrepeated(heads: Node, query: Node) -> Node:
    """Grouped-query models repeat each head of the keys and values, which our operator can share."""
    shape = value(heads).shape
    if not same_sizes(shape[-3:-2], value(query).shape[-3:-2]):
        return heads
    source: Any = None
    if calls(heads, aten.repeat_interleave.self_int) and arguments(heads)["dim"] in (-3, len(shape) - 3):
        source = first_input(heads)
    elif calls(heads, aten.reshape.default) and calls(expanded := first_input(heads), aten.expand.default):
        single = first_input(expanded)
        while calls(single, aten.slice.Tensor) and arguments(single)["step"] == 1 and is_like(single.args[0], single):
            single = first_input(single)
        if calls(single, aten.unsqueeze.default) and single.args[1] in (-3, len(shape) - 2):
            sizes = list(value(expanded).shape)
            if same_sizes(sizes[:-3] + sizes[-2:], value(first_input(single)).shape):
                source = first_input(single)
    if source is None:
        return heads
    own = value(source).shape
    return source if same_sizes([*own[:-3], *own[-2:]], [*shape[:-3], *shape[-2:]]) else heads


def _scales(node: Node) -> bool:
    """Whether it multiplies or divides its first operand by a plain number."""
    is_scaling = calls(node, *_MULTIPLY, *_DIVIDE) and isinstance(node.args[1], (int, float))
    return is_scaling and is_like(node.args[0], node)


def _factor(scaling: Node) -> float | None:
    """None if it must stay where it is."""
    number: Any = scaling.args[1]
    if not _LEAST_FACTOR <= abs(number) <= _GREATEST_FACTOR:
        return None
    return float(number if calls(scaling, *_MULTIPLY) else 1 / number)


def _unscaled(node: Node) -> tuple[Node, float]:
    factor = _factor(node) if _scales(node) else None
    return (source_of(first_input(node)), factor) if factor else (node, 1.0)


def _keeps_values(node: Node) -> bool:
    """But for rounding. A 16-bit model takes its softmax in float32."""
    return changes_nothing(node) or is_cast(node)


_PRODUCT = call(arm._matmul.default, tensor("query"), tensor("key"), ...).named("product")
_SCORES = through(lambda node: _keeps_values(node) or _scales(node), _PRODUCT, "scalings").named("scores")
_MASK, _FILL = tensor("mask"), anything("fill")
_MASKED_SCORES = (
    (_SCORES + _MASK)
    | call(aten.masked_fill.Scalar, _SCORES, _MASK, _FILL)
    | call(aten.where.ScalarOther, _MASK, _SCORES, _FILL)
    | _SCORES
).named("masked")
_WEIGHTS = call(arm._softmax.default, through(_keeps_values, _MASKED_SCORES, "before"), ...).named("softmax")
_ATTENTION = call(arm._matmul.default, through(_keeps_values, _WEIGHTS, "after"), tensor("value"), ...)


@rule("attention", _ATTENTION)
def _decomposed_attention(match: Match, output: Node) -> None:
    first, weights, last = arguments(match("product")), arguments(match("softmax")), arguments(output)
    is_private = all(map(only_reader, match.nodes[1:])) and not {match("mask"), match("value")} & set(match.nodes)
    require(is_private, "its scores or weights are used elsewhere too")
    require(all(value(match(name)).dim() >= 2 for name in ("query", "key", "value")), "an operand is a vector")
    require(weights["dim"] == value(match("softmax")).dim() - 1, "its softmax is not over the keys")
    require(weights["mode"] != softmax.LOG, "its softmax is a logarithm")
    require(last["c"] is None and last["alpha"] == 1, "its last product is scaled or added to")
    require(not first["activation"] and not last["activation"], "an activation follows one of its products")
    require(
        same_sizes(*(value(match(name)).shape for name in ("scores", "masked"))), "its mask changes the scores' shape"
    )
    dtype = value(output).dtype
    require({value(node).dtype for node in match.nodes} <= {dtype, torch.float32}, "it rounds its scores or weights")
    factors = [_factor(node) for node in match("scalings") if _scales(node)]
    require(None not in factors and math.isfinite(first["alpha"]), "its scale is too large or too small to move")
    scale, masking = math.prod(filter(None, factors)), _masking(match)
    if first["c"] is not None and first["beta"] != 0:
        require(not masking and first["beta"] == 1 and scale == 1, "it has two masks, or scales its mask")
        masking = {"mask": first["c"]}
    (query, query_scale), (key, key_scale) = _unscaled(match("query")), _unscaled(match("key"))
    query, key = [each if value(each).dtype == dtype else unwidened(each) for each in (query, key)]
    require(value(query).dtype == value(key).dtype == dtype, "its queries, keys and values differ in type")
    attention = _Attention(query, transposed(output, key), match("value"), **masking)
    attention.scale = float(scale * (first["alpha"] * query_scale * key_scale))
    attention.zeroes_masked_rows = weights["mode"] == softmax.SAFE
    _replace(output, attention)


def _masking(match: Match) -> dict[str, Any]:
    """The arguments that say how the scores are masked."""
    mask, fill = match("mask"), match("fill")
    if mask is None:
        return {}
    if fill is None:
        require_none(why_not_floats(mask))
        return {"mask": mask}
    require(isinstance(fill, (int, float)) and not math.isnan(fill), "its masked scores are computed, or NaN")
    require_none(why_not(mask, types=(torch.bool,)))
    return {"mask": mask, "fill": float(fill), "true_hides": calls(match("masked"), aten.masked_fill.Scalar)}
