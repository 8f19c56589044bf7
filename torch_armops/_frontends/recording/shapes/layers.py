"""Convolutions, matrix products, attention and recurrent layers."""

import math
from typing import Any

import torch
from torch import Tensor

from .... import _torch
from ...._ops.fake import RULES as FAKES
from ...._ops.planning import native_plan
from ...._ops.schema import PUBLIC, Arguments, Operator
from ...._ops.strides import contiguous_strides, strides_in_format, strides_in_order
from .rules import (
    INDEX_LIMITS,
    LAYERS,
    RULES,
    STARTS,
    Layout,
    aten,
    broadcast,
    contiguous,
    for_each_axis,
    like,
    listed,
    meta_twin,
    need,
    need_floats,
    need_shape,
    operators,
)

_TRANSPOSED = "conv_transpose1d conv_transpose2d.input conv_transpose3d.input"
_CONVOLUTIONS = f"conv1d conv2d conv3d conv1d.padding conv2d.padding conv3d.padding {_TRANSPOSED}"
_PRODUCTS = "matmul mm bmm addmm baddbmm"
_GATES = {"rnn_tanh": 1, "rnn_relu": 1, "gru": 3, "lstm": 4}
_RECURRENT = " ".join(f"{name}.input {name}.data" for name in _GATES)
_CELLS = " ".join(f"{name}_cell" for name in _GATES)


@listed(RULES, _CONVOLUTIONS, LAYERS, STARTS)
def _convolution(op: Operator, call: Arguments) -> Layout:
    input, weight, bias, groups = call["input"], call["weight"], call["bias"], call["groups"]
    rank, transposed = int(_torch.name_of(op)[-2]), "output_padding" in call
    need_floats(input, weight, bias)
    need(weight.dim() == rank + 2 and input.dim() == rank + 2 and groups > 0 and weight.size(0) % groups == 0)
    inputs, outputs = weight.size(1) * groups, weight.size(0)
    if transposed:
        inputs, outputs = outputs, inputs
    need(input.size(1) == inputs)
    need_shape(bias, outputs)
    stride, dilation = for_each_axis(call["stride"], rank), for_each_axis(call["dilation"], rank)
    extra = for_each_axis(call.get("output_padding", 0), rank)
    spans = [step * (size - 1) + 1 for step, size in zip(dilation, weight.size()[2:], strict=True)]
    if isinstance(call["padding"], str):
        need(call["padding"] == "valid" or (call["padding"] == "same" and max(stride) == 1))
        totals = [span - 1 if call["padding"] == "same" else 0 for span in spans]
    else:
        totals = [2 * side for side in for_each_axis(call["padding"], rank)]
    need(min(*stride, *dilation) > 0 and min(*totals, *extra) >= 0)
    sizes = [input.size(0), outputs]
    for size, step, span, total, more in zip(input.size()[2:], stride, spans, totals, extra, strict=True):
        need(more < step)
        sizes.append((size - 1) * step + span - total + more if transposed else (size + total - span) // step + 1)
    need(min(sizes) > 0)
    geometry = (stride, [total // 2 for total in totals], dilation, transposed, extra, groups)
    # Their memory is never touched.
    twins = [torch.empty_strided(each.size(), each.stride(), dtype=each.dtype) for each in (input, weight)]
    memory_format = _torch.convolution_format(*twins, *geometry)
    if rank == 1:
        batch, channels, _, length = strides_in_format([*sizes[:2], 1, sizes[2]], memory_format)
        return Layout(tuple(sizes), (batch, channels, length), 0, input.dtype)
    return Layout(tuple(sizes), strides_in_format(sizes, memory_format), 0, input.dtype)


@listed(RULES, PUBLIC, LAYERS, STARTS)
def _ours(op: Operator, call: Arguments) -> Layout:
    need_floats(*[each for each in call.values() if isinstance(each, Tensor)])
    name = _torch.name_of(op)
    twins = {key: meta_twin(each) for key, each in call.items()}
    return Layout.of(FAKES[name](op, twins, native_plan(name, twins.values())))


@listed(RULES, "linear", LAYERS, STARTS)
def _linear(op: Operator, call: Arguments) -> Layout:
    input, weight = call["input"], call["weight"]
    need_floats(input, weight, call["bias"])
    need(weight.dim() == 2 and input.size()[-1:] == weight.size()[1:])
    need_shape(call["bias"], weight.size(0))
    return contiguous([*input.size()[:-1], weight.size(0)], input.dtype)


@listed(RULES, _PRODUCTS, LAYERS, STARTS)
def _product(op: Operator, call: Arguments) -> Layout:
    *addend, a, b = [each for each in call.values() if isinstance(each, Tensor)]
    need_floats(a, b, *addend)
    need(a.dim() and b.dim() and a.size(-1) == b.size(-2 if b.dim() > 1 else 0))
    if op is not aten.matmul.default:
        need(a.dim() == b.dim() == (3 if op in (aten.bmm.default, aten.baddbmm.default) else 2))
        need(a.size()[:-2] == b.size()[:-2])
    columns = b.size()[-1:] if b.dim() > 1 else ()
    sizes = (*broadcast(a.size()[:-2], b.size()[:-2]), *a.size()[-2:-1], *columns)
    need(all(broadcast(each.size(), sizes) == sizes for each in addend))
    need(all(type(call.get(name, 1)) in (int, float) and abs(call.get(name, 1)) < 1e30 for name in ("alpha", "beta")))
    return contiguous(sizes, a.dtype)


@listed(RULES, "scaled_dot_product_attention", LAYERS, STARTS)
def _attention(op: Operator, call: Arguments) -> Layout:
    query, key, value, mask = call["query"], call["key"], call["value"], call["attn_mask"]
    need_floats(query, key, value)
    need(call["dropout_p"] == 0 and 3 <= query.dim() == key.dim() == value.dim())
    need(query.size(-1) == key.size(-1) and key.size()[:-1] == value.size()[:-1])
    need(query.size()[:-3] == key.size()[:-3])
    has_groups = call["enable_gqa"] and query.size(-3) % key.size(-3) == 0
    need(has_groups or key.size(-3) in (1, query.size(-3)))
    scores = (*query.size()[:-1], key.size(-2))
    if mask is not None:
        need(not call["is_causal"] and mask.dtype in (torch.bool, query.dtype))
        need(mask.dim() >= 2 and broadcast(mask.size(), scores) == scores)
    is_fused = (
        query.dim() == 4
        and query.size(-1) == value.size(-1)
        and (has_groups or key.size(1) == query.size(1))
        and query.stride(-1) == key.stride(-1) == value.stride(-1) == 1
        and (mask is None or mask.dim() in (2, 4))
    )
    return like(query) if is_fused else contiguous([*query.size()[:-1], value.size(-1)], query.dtype)


@listed(RULES, "embedding", LAYERS)
def _embedding(op: Operator, call: Arguments) -> Layout:
    need(call["weight"].dim() == 2)
    return contiguous([*call["indices"].size(), call["weight"].size(1)], call["weight"].dtype)


@listed(INDEX_LIMITS, "embedding")
def _embedding_limits(call: Arguments) -> list[tuple[Tensor, int, int]]:
    return [(call["indices"], 0, call["weight"].size(0) - 1)]


def _need_cell(weights: list[Any], gates: int, inputs: int, units: int) -> None:
    for weight, sizes in zip(weights, [(inputs,), (units,), (), ()], strict=False):
        need_shape(weight, gates * units, *sizes)


def _states(call: Arguments, gates: int) -> list[Tensor]:
    states = list(call["hx"]) if gates == _GATES["lstm"] else [call["hx"]]
    need(len(states) == 1 + (gates == _GATES["lstm"]) and all(each.size() == states[0].size() for each in states))
    return states


@listed(RULES, _RECURRENT, LAYERS, STARTS)
def _recurrent(op: Operator, call: Arguments) -> tuple[Layout, ...]:
    batch_sizes = call.get("batch_sizes")
    input, weights, gates = call["input" if batch_sizes is None else "data"], call["params"], _GATES[_torch.name_of(op)]
    states, directions, each = _states(call, gates), 1 + call["bidirectional"], 4 if call["has_biases"] else 2
    need_floats(input, *weights, *states)
    need(not (call["train"] and call["dropout"]))
    if batch_sizes is None:
        need(input.dim() == 3)
        batch = input.size(0 if call["batch_first"] else 1)
    else:  # The step checks their values.
        need(input.dim() == 2 and batch_sizes.dim() == 1 and batch_sizes.dtype == torch.int64)
        batch = states[0].size(1)
    units, cells = states[0].size(-1), call["num_layers"] * directions
    need(len(weights) == cells * each)
    need_shape(states[0], cells, batch, units)
    for cell in range(cells):
        inputs = input.size(-1) if cell < directions else directions * units
        _need_cell(weights[cell * each : (cell + 1) * each], gates, inputs, units)
    sizes = (*input.size()[:-1], directions * units)
    strides = strides_in_order(sizes, (1, 0, 2)) if call.get("batch_first") else contiguous_strides(sizes)
    return Layout(sizes, strides, 0, input.dtype), *[contiguous(state.size(), state.dtype) for state in states]


@listed(RULES, _CELLS, LAYERS, STARTS)
def _cell(op: Operator, call: Arguments) -> Layout | tuple[Layout, ...]:
    input, gates = call["input"], _GATES[_torch.name_of(op).removesuffix("_cell")]
    states, weights = _states(call, gates), [call[name] for name in ("w_ih", "w_hh", "b_ih", "b_hh")]
    need_floats(input, *weights, *states)
    need(input.dim() == 2 and (weights[2] is None) == (weights[3] is None))
    need_shape(states[0], input.size(0), states[0].size(-1))
    need(all(state.is_contiguous() for state in states))  # Otherwise the results may follow their strides.
    _need_cell(weights, gates, input.size(1), states[0].size(1))
    results = tuple(contiguous(state.size(), state.dtype) for state in states)
    return results if len(results) > 1 else results[0]


_TRANSPOSED_OPERATORS = operators(_TRANSPOSED)


def multiply_adds(op: Operator, call: Arguments, result: Layout) -> int:
    """Roughly, for one of `LAYERS`."""
    tensors = [each for each in call.values() if isinstance(each, Tensor)]
    if "hx" in call:
        weights = call.get("params") or [call["w_ih"], call["w_hh"]]
        return math.prod(result.sizes[:-1]) * sum(map(Tensor.numel, weights))
    if op in _TRANSPOSED_OPERATORS:
        return tensors[0].numel() * math.prod(tensors[1].size()[1:])
    if op is aten.embedding.default:
        return 0
    depth: int
    if "offs" in call:
        depth = call["self"].size(-1)
    elif "weight" in call:
        depth = math.prod(call["weight"].size()[1:])
    else:
        depth = 2 * call["key"].size(-2) if "key" in call else call.get("a", tensors[-2]).size(-1)
    return math.prod(result.sizes) * depth
