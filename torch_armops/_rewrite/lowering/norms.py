"""Layer, RMS, group and instance norms, with the additions and the activation beside them."""

import math
from typing import Any

import torch
from torch.fx import Graph, Node

from ..._ops.fake import shaped_by
from ..._ops.schema import Arguments, arm
from ..nodes import (
    arguments,
    aten,
    become,
    calls,
    emit,
    example_size,
    find,
    first_input,
    is_constant,
    note,
    only_reader,
    replace,
    set_arguments,
    value,
)
from ..patterns import Match, apply_first, require, rule, tensor
from . import decomposed_norms
from .casts import dtype_argument, output_type, take_in_rounding, unwidened
from .coverage import why_not, why_not_floats
from .epilogues import fuse_activation
from .neighbours import first_result, is_like, same_sizes, skip_reshapes_back

_MANY_PLANES, _TINY_PLANE = 8192, 16
_LAYER_NORMS = (aten.layer_norm.default, aten.native_layer_norm.default, aten.rms_norm.default)
_GROUP_NORMS = (aten.group_norm.default, aten.native_group_norm.default, aten.instance_norm.default)


@shaped_by(arm._layer_norm.default)
def _shape_in_any_type(call: Arguments) -> tuple[list[int], torch.dtype]:
    return list(call["input"].shape), output_type(call, call["input"].dtype)


@shaped_by(arm._group_norm.default)
def _shape(call: Arguments) -> tuple[list[int], torch.dtype]:
    return list(call["input"].shape), call["input"].dtype


def lower(graph: Graph) -> None:
    for node in find(graph, *_LAYER_NORMS, *_GROUP_NORMS, aten._native_batch_norm_legit.no_stats):
        if not is_constant(node):
            note(node).reason = _lower_operator(node, arguments(node))
    decomposed_norms.lower(graph)
    for node in find(graph, aten.linalg_vector_norm.default):
        _decompose_vector_norm(node)
    graph.eliminate_dead_code()
    for node in find(graph, arm._layer_norm.default, arm._group_norm.default):
        if calls(node, arm._layer_norm.default):
            take_in_rounding(node)
            apply_first([_addend], first_input(node), node, node)
        fuse_activation(node)
        if (user := only_reader(node)) and apply_first([_residual], user, node, node, output=node):
            fuse_activation(node)


def _lower_operator(node: Node, call: Arguments) -> str:
    """Returns the reason that the node was left alone, if it was."""
    input, weight, bias, eps = call["input"], call["weight"], call.get("bias"), call["eps"]
    output = first_result(node)
    if output is None:
        return "its statistics are used too"
    operands = [output, *filter(None, (input, weight, bias))]
    if reason := why_not_floats(*operands) if calls(node, *_LAYER_NORMS) else why_not(*operands):
        return reason
    if eps is None:
        eps = torch.finfo(torch.float32).eps
    if isinstance(eps, Node) or not eps >= 0:
        return "its eps is computed or negative"
    if calls(node, *_LAYER_NORMS):
        centres = not calls(node, aten.rms_norm.default)
        note(output).kind = "layer_norm" if centres else "rms_norm"
        input, dims = unwidened(input), len(call["normalized_shape"])
        become(output, arm._layer_norm.default, input, dims, centres, None, weight, bias, eps)
        set_arguments(output, dtype=dtype_argument(output, input))
    elif calls(node, *_GROUP_NORMS):
        if call.get("running_mean") is not None:
            return "it has running statistics"
        groups = call.get("num_groups", call.get("group", 0))
        if groups and _has_many_tiny_planes(input):
            return "torch is faster on many channels of very few pixels"
        note(output).kind = "instance_norm" if calls(node, aten.instance_norm.default) else "group_norm"
        become(output, arm._group_norm.default, input, groups, weight, bias, eps)
    elif call["training"] and same_sizes(value(input).shape[:1], [1]):
        _lower_batch_of_one(output, input, [weight, bias], eps)
    else:
        return "it takes statistics across the batch"
    return ""


def _has_many_tiny_planes(input: Node) -> bool:
    """We measure each channel by itself, which such planes do not repay. Fewer would not repay leaving the stretch."""
    batch, channels, *pixels = map(example_size, value(input).shape)
    return batch * channels >= _MANY_PLANES and math.prod(pixels) < _TINY_PLANE


def _lower_batch_of_one(output: Node, input: Node, affine: list[Any], eps: float) -> None:
    """AOTAutograd spells an instance norm as a batch norm of one image, which has the channels of them all."""
    images = first_input(input) if calls(input, aten.reshape.default) else input
    shape = value(images).shape

    def is_repeated(operand: Node) -> bool:
        return calls(operand, aten.repeat.default) and same_sizes(value(first_input(operand)).shape, shape[1:2])

    keeps_planes = len(shape) > 2 and same_sizes(shape[2:], value(input).shape[2:])
    if images is input or not keeps_planes or not all(map(is_repeated, filter(None, affine))):
        note(output).kind = "instance_norm"
        become(output, arm._group_norm.default, input, 0, *affine, eps)
        return
    affine = [operand and first_input(operand) for operand in affine]
    norm = emit(output, arm._group_norm.default, images, 0, *affine, eps, like=images)
    note(norm).kind = "instance_norm"
    become(output, aten.reshape.default, norm, input.args[1])
    skip_reshapes_back(output, norm)


def _decompose_vector_norm(node: Node) -> None:
    """Over the pixels of a channels-last image, torch's is not vectorised, and takes five times as long as this."""
    call, input = arguments(node), first_input(node)
    is_over_pixels = value(input).dim() == 4 and len(call["dim"] or ()) == 2
    if call["ord"] != 2 or not is_over_pixels or is_constant(node) or why_not(node, input):
        return
    squares = emit(node, aten.mul.Tensor, input, input, like=input)
    become(node, aten.sqrt.default, emit(node, aten.sum.dim_IntList, squares, call["dim"], call["keepdim"], like=node))


@rule("add before", (tensor("first") + tensor("second")).named("sum"))
def _addend(match: Match, norm: Node) -> None:
    first, second, total = match("first"), match("second"), match("sum")
    require(arguments(norm)["addend"] is None, "the norm has already taken in a sum")
    require(only_reader(total) is norm, "the sum is used elsewhere too")
    require(first is not second, "it adds a tensor to itself")
    require(is_like(first, total) and is_like(second, total), "its operands differ in shape or type")
    set_arguments(norm, input=first, addend=second)
    note(norm).fused.append("add before")


@rule("add", (tensor("output") + tensor("residual")).named("sum"))
def _residual(match: Match, norm: Node) -> None:
    """The norm takes the addition's place, where both of its operands exist."""
    residual, total = match("residual"), match("sum")
    require(arguments(norm)["residual"] is None, "the norm has already taken in a sum")
    require(residual is not norm, "it adds the output to itself")
    require(is_like(residual, norm), "the other operand has another shape or type")
    for size in [user for user in norm.users if user is not total]:
        size.replace_input_with(norm, first_input(norm))
    total.prepend(norm)
    set_arguments(norm, residual=residual, residual_last=bool(arguments(norm)["activation"]))
    note(norm).fused.append("add")
    replace(total, norm)
