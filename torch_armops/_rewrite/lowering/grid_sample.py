"""Bilinear and nearest sampling of images, at the positions in a grid."""

import torch
from torch.fx import Graph

from ..._ops.fake import shaped_by
from ..._ops.schema import Arguments, arm
from ..nodes import arguments, aten, become, find, is_constant, note, value
from .coverage import why_not

BILINEAR, NEAREST = range(2)  # As in torch, and in csrc/ops/grid_sample/kernels.h.


@shaped_by(arm._grid_sample.default)
def _shape(call: Arguments) -> tuple[list[int], torch.dtype]:
    return [*call["input"].shape[:2], *call["grid"].shape[1:3]], call["input"].dtype


def lower(graph: Graph) -> None:
    for node in find(graph, aten.grid_sampler.default, aten.grid_sampler_2d.default):
        if is_constant(node):
            continue
        call = arguments(node)
        note(node).kind = "grid_sample"
        note(node).reason = why_not(node, *node.all_input_nodes)
        if value(node).dim() != 4 or call["interpolation_mode"] not in (BILINEAR, NEAREST):
            note(node).reason = "it is bicubic, or samples a volume"
        if not note(node).reason:
            become(node, arm._grid_sample.default, *call.values())
