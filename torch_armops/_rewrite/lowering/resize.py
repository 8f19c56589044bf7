"""Nearest and linear upsampling in 1 to 3 dimensions."""

import math
from typing import Any

import torch
from torch.fx import Graph, Node

from ..._ops.encoding import FLOAT_TYPES
from ..._ops.fake import shaped_by
from ..._ops.schema import Arguments, arm
from ..._ops.strides import span_of
from ..layouts import REAL_ORDER, memory_order
from ..nodes import (
    arguments,
    aten,
    become,
    calls,
    example_size,
    find,
    first_input,
    is_constant,
    note,
    only_user,
    set_arguments,
    value,
)
from .coverage import MOVED_TYPES, why_not

NEAREST, NEAREST_EXACT, LINEAR, LINEAR_ALIGNED_CORNERS = range(4)  # As in csrc/ops/resize/taps.h.
WAS_CHANNELS_LAST = "armops_was_channels_last"  # In Node.meta of a nearest upsampling.

_MODES: dict[Any, int] = {
    getattr(getattr(aten, name), overload): mode
    for mode, names in {
        NEAREST: [f"upsample_nearest{rank}d" for rank in (1, 2, 3)],
        NEAREST_EXACT: [f"_upsample_nearest_exact{rank}d" for rank in (1, 2, 3)],
        LINEAR: ["upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d"],
    }.items()
    for name in names
    for overload in ("default", "vec")
}


@shaped_by(arm._resize.default)
def _shape(call: Arguments) -> tuple[list[int], torch.dtype]:
    input = call["input"]
    sizes = list(input.shape[:2])
    for before, size, scale in zip(input.shape[2:], call["size"], call["scales"], strict=True):
        if isinstance(size, int) and size == 0:
            sizes.append(before * int(scale) if scale == int(scale) else torch.sym_int(before * scale))
        else:
            sizes.append(size)
    return sizes, input.dtype


def note_layouts(graph: Graph) -> None:
    """torch's nearest modes pick pixels by their input's layout. This runs while the strides are still eager's."""
    for node in find(graph, *[target for target, mode in _MODES.items() if mode != LINEAR]):
        node.meta[WAS_CHANNELS_LAST] = _is_channels_last(first_input(node))
    for node in find(graph, arm._resize.default):  # The compile backend has put these in already.
        if _is_channels_last(first_input(node)):
            set_arguments(node, was_channels_last=True)


def _is_channels_last(image: Node) -> bool:
    """As `is_contiguous` would say, but without a guard."""
    fake = value(image)
    sizes, strides = [[example_size(n) for n in numbers] for numbers in (fake.shape, fake.stride())]
    is_dense = span_of(sizes, strides) == math.prod(sizes)
    # The real order may be that of a batch of 1, which lies anywhere.
    order = [dim for dim in image.meta.get(REAL_ORDER) or memory_order(fake) if dim > 0 and sizes[dim] > 1]
    is_batch_first = sizes[0] == 1 or strides[0] == math.prod(sizes[1:])
    return is_dense and is_batch_first and order == [dim for dim in (*range(2, fake.dim()), 1) if sizes[dim] > 1]


def lower(graph: Graph) -> None:
    for node in find(graph, *_MODES):
        if is_constant(node):
            continue
        call, input, mode = arguments(node), first_input(node), _MODES[node.target]
        rank = value(input).dim() - 2
        given: list[Any] = call.get("scale_factors") or [call[name] for name in call if name.startswith("scales")]
        note(node).reason = why_not(node, input, types=FLOAT_TYPES if mode == LINEAR else MOVED_TYPES)
        if any(isinstance(scale, Node) for scale in given):
            note(node).reason = "its scale is computed"
        if note(node).reason:
            continue
        scales = [max(float(scale or 0), 0.0) for scale in given or [0] * rank]
        note(node).kind = "upsample_linear" if mode == LINEAR else "upsample_nearest"
        mode = LINEAR_ALIGNED_CORNERS if call.get("align_corners") else mode
        was_channels_last = node.meta.get(WAS_CHANNELS_LAST, False)
        if signed := _signed_result(node):
            note(signed).name, note(signed).kind = note(node).name, note(node).kind
            node, input = signed, first_input(input)
        size = list(call["output_size"] or [0] * rank)
        become(node, arm._resize.default, input, size, scales, mode, was_channels_last)


def _signed_result(node: Node) -> Node | None:
    """The 8-bit passes view signed bytes as unsigned, which are all that torch's operator takes, and then back."""
    input, user = first_input(node), only_user(node)
    if user is None or not calls(input, aten.view.dtype) or not calls(user, aten.view.dtype):
        return None
    types = [value(each).dtype for each in (first_input(input), node, user)]
    return user if types == [torch.int8, torch.uint8, torch.int8] else None
