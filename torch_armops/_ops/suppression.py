"""torchvision's `nms` on our kernel, for float32 boxes."""

import torch
from torch import Tensor

from .schema import arm

TORCHVISIONS = "torchvision::nms"


def nms(boxes: Tensor, scores: Tensor, threshold: float) -> Tensor:
    order = scores.sort(stable=True, descending=True).indices
    return order.masked_select(arm._suppress.default(boxes.index_select(0, order), threshold).view(torch.bool))
