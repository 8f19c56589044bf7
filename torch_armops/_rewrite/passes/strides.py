"""Gives eager's strides back wherever they can be seen: at the outputs, and by operators that read strides."""

from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node

from ..._ops.encoding import CONTIGUOUS
from ..._ops.schema import arm
from ..layouts import REAL_ORDER, dense, memory_order, sees_strides, viewed_by
from ..lowering.coverage import MOVED_TYPES, why_not
from ..nodes import (
    PINNED,
    aten,
    become,
    calls,
    emit,
    find,
    is_constant,
    mark_constants,
    mark_variable,
    note,
    only_user,
    replace,
    set_arguments,
    value,
)


def pin_strides(graph: Graph) -> None:
    """Runs first, while the graph's strides are still eager's."""
    mark_constants(graph)
    pins: dict[Node, Node] = {}
    for reader in [node for node in graph.nodes if sees_strides(node) and PINNED not in node.meta]:
        for tensor in reader.all_input_nodes:
            # Pinning what a view is taken from gets gaps and offsets right too.
            user, base = viewed_by(reader, tensor)
            fake = value(base)
            if not isinstance(fake, Tensor) or fake.layout != torch.strided or calls(base, dense):
                continue
            # A caller may write to an output, so it must not be an input that the model copied, or a constant.
            copy = reader.op == "output" and (
                is_constant(base) or calls(base, aten.clone.default, aten._to_copy.default)
            )
            if copy or (base.op != "placeholder" and fake.dim() > 1):
                if base not in pins:
                    order = base.meta.get(REAL_ORDER) or memory_order(fake)
                    place = graph.find_nodes(op="placeholder")[-1] if base.op == "placeholder" else base
                    pins[base] = emit(place.next, dense, base, order, copy, like=base)
                if copy:
                    pins[base].update_arg(2, True)
                user.replace_input_with(base, pins[base])
    mark_constants(graph)  # A pinned constant, and every view of it, is now computed on each call.


def restore_strides(graph: Graph) -> None:
    """Runs last, and turns the marks into operators."""
    for node in find(graph, dense):
        args: Any = node.args
        source, order, copy = args[0], list(args[1]), args[2]
        in_order = order == sorted(order)
        if in_order and not copy and _make_contiguous(source):
            replace(node, source)
            continue
        ordered = source if in_order else _rearranged(node, aten.permute.default, source, order)
        if copy and _is_input_of_ours(source):
            # Views alone would be left to torch, a call each. This copy starts a stretch, which merges the two.
            ordered = emit(node, arm._concatenate.default, [ordered], 0, like=ordered)
            note(ordered).kind = "clone"
        packed = _rearranged(node, aten.clone.default if copy else aten.contiguous.default, ordered)
        if copy:
            packed.kwargs = {"memory_format": torch.contiguous_format}
            mark_variable(packed)
        # A dimension of size 1 keeps whatever stride it had, until the tensor is flattened.
        flat = _rearranged(node, aten.reshape.default, packed, [-1])
        if in_order:
            become(node, aten.view_as.default, flat, packed)
        else:
            shaped = emit(node, aten.view_as.default, flat, packed, like=packed)
            become(node, aten.permute.default, shaped, [order.index(dim) for dim in range(len(order))])


def _rearranged(before: Node, target: Any, tensor: Node, *args: Any) -> Node:
    """Only a variable may borrow its fake. A constant may become an input of Inductor's, which relies on the fake."""
    return emit(before, target, tensor, *args, like=None if is_constant(tensor) else tensor)


def _is_input_of_ours(node: Node) -> bool:
    is_input = node.op == "placeholder" and not is_constant(node)
    return is_input and value(node).dim() > 0 and not why_not(node, types=MOVED_TYPES)


def _make_contiguous(node: Node) -> bool:
    """Has a layer write a contiguous output itself, if it can."""
    if calls(node, arm._convolution.default) and only_user(node):
        set_arguments(node, layout=CONTIGUOUS)
        return True
    return calls(node, arm._gemm_prepared.default, arm._linear_dynamic.default)
