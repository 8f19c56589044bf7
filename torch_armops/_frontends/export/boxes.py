"""Traces torchvision's `nms` as ours, which a saved file may call.

torchvision's own fake also promises that at least two boxes are kept, so a frozen detector would raise on fewer.
"""

from typing import Any

import torch
from torch import Tensor

from ... import _torch
from ..._ops.suppression import TORCHVISIONS, nms


def is_nms_of_ours(function: Any, args: tuple[Any, ...]) -> bool:
    """torchvision has the errors for the others."""
    if not isinstance(function, (_torch.Operator, _torch.OperatorPacket)) or len(args) != 3:
        return False
    if _torch.qualified_name_of(function) != TORCHVISIONS or not isinstance(args[2], (int, float)):
        return False
    boxes, scores, _ = args
    if not all(isinstance(x, Tensor) and x.is_cpu and x.dtype == torch.float32 for x in (boxes, scores)):
        return False
    return bool(scores.dim() == 1 and boxes.dim() == 2 and boxes.shape[1] == 4)


def traced_nms(boxes: Tensor, scores: Tensor, threshold: float) -> Tensor:
    # Their lengths may depend on data. Joining them has each call check that those agree.
    both = torch.cat([boxes, scores.unsqueeze(1)], 1)
    return nms(both[:, :4], both[:, 4], threshold)
