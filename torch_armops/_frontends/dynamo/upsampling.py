"""Puts our upsampling into Dynamo's graph. Up to torch 2.14 at least, AOTAutograd would take it apart into gathers."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.fx import Graph

from ..._ops.encoding import FLOAT_TYPES
from ..._ops.schema import arm
from ..._ops.strides import suggest_memory_format
from ..._rewrite.lowering import resize
from ..._rewrite.nodes import find

_MODES = {"nearest": resize.NEAREST, "nearest-exact": resize.NEAREST_EXACT} | dict.fromkeys(
    ("linear", "bilinear", "trilinear"), resize.LINEAR
)


def keep_upsampling_whole(graph: Graph) -> None:
    for node in find(graph, F.interpolate):
        node.target = _interpolate


def _interpolate(
    input: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Dynamo has already had torch check these arguments."""
    rank = input.dim() - 2
    given = scale_factor if size is None else size
    numbers = list(given) if isinstance(given, Sequence) else [given] * rank
    is_plain = all(isinstance(each, (int, float) if size is None else (int, torch.SymInt)) for each in numbers)
    is_covered = mode in _MODES and not antialias and input.dtype in FLOAT_TYPES and not input.requires_grad
    if not (is_plain and is_covered):
        return F.interpolate(input, size, scale_factor, mode, align_corners, recompute_scale_factor, antialias)
    sizes, scales = ([0] * rank, [float(each) for each in numbers]) if size is None else (numbers, [0.0] * rank)
    if recompute_scale_factor:
        sizes, scales = [torch.sym_int(n * s) for n, s in zip(input.shape[2:], scales, strict=True)], [0.0] * rank
    output: Tensor = arm._resize(input, sizes, scales, resize.LINEAR_ALIGNED_CORNERS if align_corners else _MODES[mode])
    return output.contiguous(memory_format=suggest_memory_format(input))
