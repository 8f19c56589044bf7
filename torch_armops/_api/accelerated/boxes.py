"""torchvision's `nms` inside an accelerated call, where it can take longer than the network does.

Code that filters boxes stays Python, so no graph holds the call. It is met in torch's dispatcher instead, before
torchvision's kernel, which every call from anywhere else still reaches.
"""

import functools
import sys
import threading
from typing import Any

import torch
from torch import Tensor

from ... import _torch
from ..._ops.schema import arm


class _Call(threading.local):
    is_accelerated = False


call = _Call()


def nms(boxes: Tensor, scores: Tensor, threshold: float) -> Tensor:
    order = scores.sort(stable=True, descending=True).indices
    return order.masked_select(arm._suppress.default(boxes.index_select(0, order), threshold).view(torch.bool))


def _is_ours(boxes: Tensor, scores: Tensor) -> bool:
    """torchvision has the errors for the others."""
    if not call.is_accelerated or scores.dim() != 1 or boxes.shape != (len(scores), 4):
        return False
    return all(type(x) is Tensor and x.is_cpu and x.dtype == torch.float32 for x in (boxes, scores))


def serve_torchvision() -> None:
    if "torchvision" in sys.modules and hasattr(torch.ops.torchvision, "nms"):
        _intercept()


@functools.cache
def _intercept() -> Any:
    """The cache keeps the registration alive."""

    def choose(go_on: Any, boxes: Tensor, scores: Tensor, threshold: float) -> Any:
        return (nms if _is_ours(boxes, scores) else go_on)(boxes, scores, threshold)

    return _torch.intercept(torch.ops.torchvision.nms.default, choose)
