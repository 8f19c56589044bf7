"""torchvision's `nms` inside an accelerated call, where it can take longer than the network does."""

from typing import Any

import torch
from torch import Tensor

SECONDS_A_PAIR = 1e-9  # Of torchvision's kernel, for each pair of boxes.


def is_ours(args: tuple[Any, ...]) -> bool:
    """torchvision has the errors for the others."""
    if len(args) != 3 or not isinstance(args[2], (int, float)):
        return False
    boxes, scores, _ = args
    if not all(type(x) is Tensor and x.is_cpu and x.dtype == torch.float32 for x in (boxes, scores)):
        return False
    return bool(scores.dim() == 1 and boxes.shape == (len(scores), 4))
