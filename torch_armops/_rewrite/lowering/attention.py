"""torch's attention operators, and a product, a softmax and a product whose weights nothing else uses.

It runs after those of `products` and `softmax`, so that each of the three has one spelling.
"""

import dataclasses
import math
from typing import Any

import torch
from torch.fx import Graph, Node

from ..._ops.fake import shaped_by
from ..._ops.schema import Arguments, arm
from ..layouts import dense, sees_strides
from ..nodes import arguments, aten, become, calls, emit, find, first_input, is_constant, is_view, note, replace, value
from . import softmax
from .coverage import why_not
from .matching import changes_nothing, first_result, is_like, only_reader, same_sizes, source_of, transposed

_OPERATORS = (aten.scaled_dot_product_attention.default, aten._scaled_dot_product_flash_attention_for_cpu.default)
_MULTIPLY, _DIVIDE = (aten.mul.Tensor, aten.mul.Scalar), (aten.div.Tensor, aten.div.Scalar)
# A factor outside this range may be what keeps a product finite, so it stays where it is.
_LEAST_FACTOR, _GREATEST_FACTOR = 1e-4, 1e4


@shaped_by(arm._attention.default)
def _shape(call: Arguments) -> tuple[list[int], torch.dtype]:
    query, key, values = (call[name].shape for name in ("query", "key", "value"))
    batch = torch.broadcast_shapes(query[:-3], key[:-3], values[:-3])
    heads = next((shape[-3] for shape in (query, key, values) if shape[-3] != 1), 1)
    return [*batch, heads, query[-2], values[-1]], call["query"].dtype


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


def lower(graph: Graph) -> None:
    pins: set[Node | None] = set()
    for node in find(graph, *_OPERATORS):
        if not is_constant(node):
            pins |= set(map(_pin_behind, node.all_input_nodes)) if sees_strides(node) else set()
            note(node).reason = _lower_operator(node, arguments(node))
    for node in find(graph, arm._matmul.default):
        if attention := _spelt_attention(node):
            _replace(node, attention)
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


def _lower_operator(node: Node, call: Arguments) -> str:
    """Returns the reason that the node was left alone, if it was."""
    query, mask, scale, output = call["query"], call["attn_mask"], call["scale"], first_result(node)
    if output is None:
        return "its statistics are used too"
    if reason := why_not(output, query, call["key"], call["value"]):
        return reason
    if mask is not None and (reason := why_not(mask, types=(torch.float32, torch.bool))):
        return reason
    if call["dropout_p"] != 0:
        return "it has dropout"
    if isinstance(scale, Node) or isinstance(call["is_causal"], Node) or not math.isfinite(scale or 0):
        return "its scale, or whether it is causal, depends on the input"
    attention = _Attention(query, call["key"], call["value"], mask, causal=call["is_causal"])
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


def _private_source(node: Any) -> Node | None:
    """Where its values come from, if nothing else reads them on the way."""
    while isinstance(node, Node) and only_reader(node) is not None:
        if not changes_nothing(node):
            return node
        node = first_input(node)
    return None


def _factor(node: Node | None) -> float | None:
    """If the node multiplies or divides its first operand by a plain number."""
    if node is None or not calls(node, *_MULTIPLY, *_DIVIDE) or not is_like(node.args[0], node):
        return None
    number = node.args[1]
    if not isinstance(number, (int, float)) or not _LEAST_FACTOR <= abs(number) <= _GREATEST_FACTOR:
        return None
    return number if calls(node, *_MULTIPLY) else 1 / number


def _masking(node: Node) -> list[tuple[Any, dict[str, Any]]]:
    """Each way to read the node as some scores and the arguments of a mask."""
    args: Any = node.args
    if calls(node, aten.add.Tensor) and len(args) == 2 and not node.kwargs:
        pairs = [pair for pair in (args, args[::-1]) if isinstance(pair[1], Node) and pair[0] is not pair[1]]
        return [(scores, {"mask": mask}) for scores, mask in pairs if not why_not(mask)]
    if calls(node, aten.masked_fill.Scalar):
        scores, mask, fill, true_hides = args[0], args[1], args[2], True
    elif calls(node, aten.where.ScalarOther):
        scores, mask, fill, true_hides = args[1], args[0], args[2], False
    else:
        return []
    if not isinstance(fill, (int, float)) or math.isnan(fill) or why_not(mask, types=(torch.bool,)):
        return []
    return [(scores, {"mask": mask, "fill": float(fill), "true_hides": true_hides})]


def _spelt_attention(output: Node) -> _Attention | None:
    last = arguments(output)
    weights = _private_source(last["a"])
    if weights is None or not calls(weights, arm._softmax.default) or value(last["b"]).dim() < 2:
        return None
    call, rank = arguments(weights), value(weights).dim()
    if last["c"] or last["alpha"] != 1 or last["activation"] or last["b"] is last["a"]:
        return None
    masked = _private_source(call["input"])
    if masked is None or rank < 2 or call["dim"] != rank - 1 or call["mode"] == softmax.LOG:
        return None
    for unmasked, masking in _masking(masked) or [(masked, {})]:
        scores, scale = _private_source(unmasked) if is_like(unmasked, masked) else None, 1.0
        while scores is not None and (factor := _factor(scores)):
            scores, scale = _private_source(scores.args[0]), scale * factor
        if scores is None or not calls(scores, arm._matmul.default):
            continue
        first = arguments(scores)
        if first["c"] is not None and first["beta"] != 0:
            if masking or first["beta"] != 1 or scale != 1:
                continue
            masking = {"mask": first["c"]}
        if first["activation"] or not math.isfinite(first["alpha"]):
            continue
        if min(value(first["a"]).dim(), value(first["b"]).dim()) < 2:
            continue
        (query, query_scale), (key, key_scale) = _unscaled(first["a"]), _unscaled(first["b"])
        scale *= first["alpha"] * query_scale * key_scale
        is_safe = call["mode"] == softmax.SAFE
        return _Attention(query, transposed(output, key), last["b"], scale=scale, zeroes_masked_rows=is_safe, **masking)
    return None


def _unscaled(node: Node) -> tuple[Node, float]:
    factor = _factor(node)
    return (source_of(first_input(node)), factor) if factor else (node, 1.0)
