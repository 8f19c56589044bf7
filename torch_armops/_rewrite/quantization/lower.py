"""Turns the layers, sums and pools that sit between `dequantize` and `quantize` nodes into 8-bit operators."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import Graph, Node

from ..._ops import activations
from ..._ops.activations import Activation
from ..._ops.convolution import Convolution
from ..._ops.encoding import DTYPE_CODES
from ..._ops.schema import arm
from ..lowering.layers import Target, operand, prepared_convolution
from ..lowering.pool import pool_arguments
from ..lowering.resize import WAS_CHANNELS_LAST
from ..nodes import (
    arguments,
    aten,
    become,
    calls,
    emit,
    find,
    first_input,
    is_view,
    note,
    only_user,
    replace,
    retype,
    same_shape_and_type,
    set_arguments,
    value,
)
from ..passes import weight_math
from ..passes.activations import activation_of, bounds_of, is_clamp
from ..passes.folds import for_each_channel, per_channel
from ..passes.layers import ACTIVATION_CALL, Fused, fused_layer, lineage_of, reshaped_to_rows
from .arithmetic import NO_8BIT_KERNEL, can_be_dynamic, has_8bit_kernel, room_for_bias
from .gates import LARGEST_RATIO
from .pools import mean_of, overhangs
from .qparams import (
    ACTIVATION_INPUTS,
    DYNAMIC,
    EIGHT_BIT,
    GATES,
    NEAREST_UPSAMPLING,
    QUANTIZE_WEIGHT,
    ROUNDS_ONCE,
    QParams,
    before_moves,
    dequantize,
    dynamically_quantized,
    is_quantized_weight,
    merge_duplicates,
    moves_values,
    quantize,
    stored_weight,
)
from .tables import Table, table_for

_FLOAT = QParams(1.0, 0, dtype=torch.float32)
_MOVED = "armops_moved"  # In Node.meta of a `moves_values` node: its 8-bit twin, once that is made.
_LARGEST_WINDOW = (2**31 - 1) // 512  # An 8-bit mean sums in 32 bits.


class _Values(NamedTuple):
    """An activation as it is stored, and what its values stand for."""

    node: Node
    qparams: QParams


class _Weight(NamedTuple):
    values: Node  # int8
    scales: Node  # One for each output channel.
    zero_point: int


def lower_8bit(graph: Graph, target: Target, read: Callable[[Node], Tensor]) -> None:
    """`read` evaluates a constant."""
    while any([_quantize_earlier(node) for node in reversed(find(graph, quantize))]):  # noqa: C419
        merge_duplicates(graph)
        graph.eliminate_dead_code()
    for node in find(graph, fused_layer):
        _lower_layer(node, target, read)
    for node in list(graph.nodes):
        _lower_mean(node, target)
    for node in find(graph, quantize):
        if not _lower_gate(node):
            _lower_quantize(node)
    for node in find(graph, dequantize):
        _rescale(node, _stored(node), None, _FLOAT, Activation())
    graph.eliminate_dead_code()


def _move(before: Node, mover: Node, inputs: Any, dtype: torch.dtype) -> Node:
    """Repeats a `moves_values` node on 8-bit inputs."""
    # torch upsamples bytes only when they are unsigned.
    as_unsigned = calls(mover, *NEAREST_UPSAMPLING) and dtype != torch.uint8
    if as_unsigned:
        inputs = retype(emit(before, aten.view.dtype, inputs, torch.uint8, like=inputs), torch.uint8)
    moved = emit(before, mover.target, inputs, *mover.args[1:], like=mover)  # type: ignore[arg-type]
    moved.kwargs = mover.kwargs
    moved.meta[WAS_CHANNELS_LAST] = mover.meta.get(WAS_CHANNELS_LAST, False)
    note(moved).name = note(mover).name
    if as_unsigned:
        moved = emit(before, aten.view.dtype, retype(moved, torch.uint8), dtype, like=mover)
    return retype(moved, dtype)


def _quantize_earlier(node: Node) -> bool:
    """Moves a `quantize` node one step towards the layer that can write 8 bits itself."""
    source, qparams = first_input(node), QParams.of(node)
    if calls(source, dequantize) and QParams.of(source) == qparams:
        stored = first_input(source)
        if not qparams.is_narrow or (calls(stored, quantize) and QParams.of(stored) == qparams):
            replace(node, stored)
            return True
    origin = before_moves(source)
    if calls(origin, dequantize) and QParams.of(origin) == qparams and not qparams.is_narrow:
        replace(node, _stored(source).node)
        return True
    if not moves_values(source) or only_user(source) is not node:
        return False
    operands: Any = source.args[0]
    if any(value(x).dtype != torch.float32 for x in (operands if isinstance(operands, list) else [operands])):
        return False
    inputs = torch.fx.map_arg(operands, lambda x: retype(emit(node, quantize, x, *qparams, like=x), qparams.dtype))
    replace(node, _move(node, source, inputs, qparams.dtype))
    return True


def _stored(node: Node) -> _Values:
    """The 8-bit tensor behind a float one, if there is one; otherwise the float one."""
    if calls(node, dequantize):
        return _Values(first_input(node), QParams.of(node))
    if not calls(before_moves(node), dequantize):
        return _Values(node, _FLOAT)
    if _MOVED not in node.meta or not node.meta[_MOVED].node.users:
        source, qparams = _stored(first_input(node))
        node.meta[_MOVED] = _Values(_move(node, node, source, qparams.dtype), qparams)
    moved: _Values = node.meta[_MOVED]
    return moved


def _within(clamp: Activation, qparams: QParams) -> Activation:
    """The clamp that also keeps to a range that is narrower than its type's."""
    bounds = bounds_of(clamp)
    if bounds is None or not qparams.is_narrow:
        return clamp
    low, high = [(q - qparams.zero_point) * qparams.scale for q in (qparams.low, qparams.high)]
    return activations.parse(("hardtanh", *[min(max(bound, low), high) for bound in bounds]))


def _weight(node: Node, read: Callable[[Node], Tensor]) -> _Weight | None:
    weight = Fused.of(node).weight
    if not is_quantized_weight(weight):
        if not node.meta.get(QUANTIZE_WEIGHT):
            return None
        scales = for_each_channel(emit(node, weight_math.symmetric_scales, weight, like=weight))
        return _Weight(retype(emit(node, weight_math.to_int8, weight, scales, like=weight), torch.int8), scales, 0)
    call = arguments(stored_weight(weight))
    values, zero_point = call["input"], call.get("zero_points", call.get("zero_point")) or 0
    if value(values).dtype not in EIGHT_BIT or call.get("axis", 0) != 0 or "group_size" in call:
        note(node).reason = "float: its weight is not 8-bit with a scale for each output channel or for all"
        return None
    if isinstance(zero_point, Node):
        zero_point, highest = map(int, read(emit(node, weight_math.extremes, zero_point)).tolist())
        if zero_point != highest:
            note(node).reason = "float: its weight's zero points differ between channels"
            return None
    if value(values).dtype == torch.uint8:
        values, zero_point = emit(node, weight_math.signed, values), zero_point - 128
    values = emit(node, aten.reshape.default, values, list(value(weight).shape))
    return _Weight(values, per_channel(node, call.get("scales", call.get("scale")), values), zero_point)


def _lower_layer(node: Node, target: Target, read: Callable[[Node], Tensor]) -> None:
    fused = Fused.of(node)
    if not has_8bit_kernel(node):
        note(node).reason = note(node).reason or (NO_8BIT_KERNEL if is_quantized_weight(fused.weight) else "")
        return
    weight = _weight(node, read) if value(node).dtype == torch.float32 else None
    if weight is None:
        return
    unrounded = fused.input if node.meta.get(DYNAMIC) else dynamically_quantized(fused.input)
    if unrounded is not None and can_be_dynamic(node) and weight.zero_point == 0:
        lineage_of(node).arithmetic = "dynamic"
        prepared = operand(node, "weight", arm._prepare_gemm.default, emit(node, aten.t.default, weight.values))
        scales = operand(node, "scales", weight_math.packed, weight.scales, torch.float32)
        bias = fused.bias and operand(node, "bias", weight_math.packed, fused.bias, torch.float32)
        become(node, arm._linear_dynamic.default, unrounded, prepared, scales, bias, fused.residual, *fused.activation)
        return
    input, residual = _stored(fused.input), _stored(fused.residual) if fused.residual else None
    if input.qparams is _FLOAT:
        note(node).reason = "float: its input is not quantised to a fixed 8-bit scale"
    elif not room_for_bias(node, weight.zero_point):
        note(node).reason = "float: too wide for 32-bit sums"
    elif residual is None or residual.qparams.dtype == input.qparams.dtype:
        user = only_user(node)
        qparams = QParams.of(user) if user and calls(user, quantize) else _FLOAT
        table = _table(node, qparams)
        if user and qparams.dtype == input.qparams.dtype and (table or is_clamp(fused.activation)):
            replace(
                user, _layer(node, input, weight, residual, _within(fused.activation, qparams), qparams, target, table)
            )
        else:
            replace(node, _layer(node, input, weight, residual, fused.activation, _FLOAT, target))
    else:
        _lower_with_separate_sum(node, input, weight, residual, target)


def _table(layer: Node, output: QParams) -> Table | None:
    if ACTIVATION_INPUTS not in layer.meta or output.dtype != torch.int8 or output.is_narrow:
        return None
    table = table_for(Fused.of(layer).activation, layer.meta[ACTIVATION_INPUTS], output)
    if table is None:
        note(layer).reason = "writes float32: a table cannot follow its activation over this range"
    return table


def _lower_with_separate_sum(node: Node, input: _Values, weight: _Weight, residual: _Values, target: Target) -> None:
    """The epilogue adds only a residual of the input's type, and a sum takes in only a clamp."""
    activation, fusions = Fused.of(node).activation, note(node).fused
    split = fusions.index("add")
    note(node).fused = fusions[:split]
    product = _Values(_layer(node, input, weight, None, Activation(), _FLOAT, target), _FLOAT)
    if is_clamp(activation):
        note(node).fused = fusions[split + 1 :]
        _rescale(node, product, residual, _FLOAT, activation)
        return
    total = emit(node, aten.add.Tensor, product.node, residual.node, like=node)
    _rescale(total, product, residual, _FLOAT, Activation())
    function, args, kwargs = node.meta[ACTIVATION_CALL]
    note(node).kind, note(node).fused = "", []
    become(node, function, total, *args)
    node.kwargs = kwargs


def _layer(
    node: Node,
    input: _Values,
    weight: _Weight,
    residual: _Values | None,
    activation: Activation,
    output: QParams,
    target: Target,
    table: Table | None = None,
) -> Node:
    values, scales, zero_point = weight
    bias, geometry = Fused.of(node).bias, Fused.of(node).geometry
    room, lineage = room_for_bias(node, zero_point), lineage_of(node)
    lineage.arithmetic, lineage.input_scale = "int8", input.qparams.scale
    if bias is not None:
        bias = emit(node, weight_math.finite, bias, like=bias)
        coarser = emit(node, weight_math.scales_that_fit, scales, bias, input.qparams.scale, room, like=scales)
        values, scales = emit(node, weight_math.requantized, values, zero_point, scales, coarser, like=values), coarser
    scales = operand(node, "scales", weight_math.packed, scales, torch.float32, like=scales)
    if bias is not None:
        bias = operand(node, "bias", weight_math.int32_bias, bias, scales, input.qparams.scale, room, like=bias)
        bias = retype(bias, torch.int32)
    image, added = input.node, residual and residual.node
    if geometry is None:  # Each row of a linear layer's input is an image of one pixel.
        columns, depth = value(values).shape
        values = emit(node, aten.reshape.default, values, [columns, depth, 1, 1])
        image = emit(node, aten.reshape.default, image, [-1, depth, 1, 1])
        added = added and emit(node, aten.reshape.default, added, [-1, columns, 1, 1])
    layer = (geometry or Convolution.pointwise(*value(values).shape[:2]))._replace(algorithm=0, fast_math=False)
    all_qparams = (input.qparams, QParams(1.0, zero_point), output, residual.qparams if residual else _FLOAT)
    operands = image, prepared_convolution(node, image, values, layer, target), bias, added
    result = emit(node, arm._convolution.default, *operands, *layer.arguments().values(), *activation, like=node)
    set_arguments(
        result,
        scales=[each.scale for each in all_qparams],
        zero_points=[each.zero_point for each in all_qparams],
        channel_scales=scales,
        float_output=output is _FLOAT,
        rounds_once=node.meta.get(ROUNDS_ONCE, False) and input.qparams.dtype == torch.int8,
        **(table._asdict() if table else {}),
    )
    note(result).kind, note(result).fused = note(node).kind, list(note(node).fused)
    note(result).reason, note(result).refusals = note(node).reason, note(node).refusals
    if geometry is None:
        result = reshaped_to_rows(node, retype(result, output.dtype), input.node, like=node)
    return retype(result, output.dtype)


def _lower_mean(node: Node, target: Target) -> None:
    mean = mean_of(node)
    input = mean and _stored(first_input(node))
    if mean is None or input is None or input.qparams is _FLOAT or overhangs(node, mean.windows):
        return
    window = target.example_shape(first_input(node))[2:] if mean.windows.is_adaptive else mean.windows.kernel
    if math.prod(window) > _LARGEST_WINDOW:
        return
    result, output, user = node, _FLOAT, only_user(node)
    if (
        user
        and calls(user, quantize)
        and QParams.of(user).dtype == input.qparams.dtype
        and not QParams.of(user).is_narrow
    ):
        result, output = user, QParams.of(user)
    pool = pool_arguments(
        input.node,
        mean.mode,
        mean.windows,
        scales=[input.qparams.scale, output.scale],
        zero_points=[input.qparams.zero_point, output.zero_point],
        float_output=output is _FLOAT,
    )
    pooled = emit(node, arm._pool.default, *pool, like=result)
    if value(node).dim() == 2:
        pooled = emit(node, aten.flatten.using_ints, pooled, 1, like=result)
    replace(result, pooled)


def _lower_gate(node: Node) -> bool:
    """Takes in a gated product that nothing else uses."""
    product, output = first_input(node), QParams.of(node)
    if GATES not in product.meta or not only_user(product) or output.dtype != torch.int8 or output.is_narrow:
        return False
    operands: Any = product.args
    image, gate = _stored(operands[product.meta[GATES]]), operands[1 - product.meta[GATES]]
    if image.qparams.dtype != torch.int8 or image.qparams.scale >= LARGEST_RATIO * output.scale:
        return False
    if calls(gate, aten.expand.default, aten.expand_as.default):
        gate = first_input(gate)
    quantization = [image.qparams.scale, output.scale], [image.qparams.zero_point, output.zero_point]
    become(node, arm._gate.default, image.node, gate, *quantization)
    note(node).name = note(product).name
    return True


def _lower_quantize(node: Node) -> None:
    """Takes in a clamp and a sum that nothing else uses."""
    source, clamp = first_input(node), Activation()
    activation = activation_of(source)
    if activation is not None and is_clamp(activation) and only_user(source):
        source, clamp = first_input(source), activation
        note(node).fused.append(activations.NAMES[clamp.code])
    terms: Any = [source]
    is_sum = calls(source, aten.add.Tensor) and source.kwargs.get("alpha", 1) == 1 and only_user(source)
    if is_sum and all(isinstance(term, Node) and same_shape_and_type(term, source) for term in source.args):
        terms = source.args
    input, other = [*map(_stored, terms), None][:2]
    assert input is not None
    _rescale(node, input, other, QParams.of(node), _within(clamp, QParams.of(node)))


def _rescale(node: Node, input: _Values, other: _Values | None, output: QParams, clamp: Activation) -> None:
    all_qparams = (input.qparams, other.qparams if other else _FLOAT, output)
    quantization = [each.scale for each in all_qparams], [each.zero_point for each in all_qparams]
    options = DTYPE_CODES[output.dtype], _is_image(node), *clamp
    become(node, arm._rescale.default, input.node, other and other.node, *quantization, *options)


def _is_image(node: Node) -> bool:
    """A guess at whether dimension 1 of 4 is the channels. It decides a layout, so a wrong one costs only time."""
    if not isinstance(value(node), Tensor) or value(node).dim() != 4:
        return False
    if any(calls(user, arm._convolution.default) for user in node.users):
        return True
    while isinstance(node.args[0] if node.args else None, Node) and not is_view(node):
        if calls(node, arm._convolution.default) or (calls(node, fused_layer) and Fused.of(node).geometry):
            return True
        node = first_input(node)
    return node.args[1] == [0, 3, 1, 2] if calls(node, aten.permute.default) else not is_view(node)
