"""torchvision's `nms` and `roi_align` inside an accelerated call, where they can take longer than the network does."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..._ops.suppression import TORCHVISIONS, nms

_SECONDS_A_STEP = 1e-9  # Of torchvision's kernels: for a pair of boxes, or for a pixel that is read.


class Replacement(NamedTuple):
    # What torchvision would take, or 0 for a call that stays with it. It has the errors for bad ones.
    seconds: Callable[..., float]
    run: Callable[..., Tensor]


def _are_plain(*tensors: Any) -> bool:
    is_plain = all(type(x) is Tensor and x.is_cpu and x.dtype == torch.float32 for x in tensors)
    return is_plain and not any(x.requires_grad for x in tensors)


def _nms_seconds(boxes: Any, scores: Any, threshold: Any) -> float:
    if not (_are_plain(boxes, scores) and isinstance(threshold, (int, float))):
        return 0
    return _SECONDS_A_STEP * len(scores) ** 2 if scores.dim() == 1 and boxes.shape == (len(scores), 4) else 0


def _roi_align_seconds(images: Any, rois: Any, scale: Any, height: Any, width: Any, ratio: Any, aligned: Any) -> float:
    """With no `ratio`, each box has its own number of samples."""
    if not _are_plain(images, rois) or images.dim() != 4 or rois.dim() != 2 or rois.shape[1] != 5:
        return 0
    if not all(type(each) is int and each > 0 for each in (height, width, ratio)) or type(scale) not in (int, float):
        return 0
    reads = 4 * len(rois) * height * width * ratio**2 * images.shape[1]
    is_worth_transposing = reads >= 2 * images.numel() > 0
    if not (is_worth_transposing and (rois * scale).abs().max() < 1e18):
        return 0
    return _SECONDS_A_STEP * reads if rois[:, 0].min() >= 0 and rois[:, 0].max() < len(images) else 0


def _taps(start: Tensor, end: Tensor, bins: int, ratio: int, size: int, aligned: bool) -> tuple[Tensor, Tensor]:
    """Along one axis, the pixels that each bin of each box reads, and their weights: [boxes, bins, 2 * ratio]."""
    step = ((end - start) if aligned else (end - start).clamp(min=1))[:, None, None] / bins
    numbers = torch.arange(max(bins, ratio), dtype=torch.float32, device="cpu")
    places = start[:, None, None] + numbers[:bins, None] * step + (numbers[:ratio] + 0.5) * step / ratio
    is_inside, places = (places >= -1) & (places <= size), places.clamp(0, size - 1)
    low = places.long()
    pixels = torch.cat([low, (low + 1).clamp(max=size - 1)], 2)
    weights = torch.cat([1 - (places - low), places - low], 2)
    return pixels, weights * torch.cat([is_inside, is_inside], 2) / ratio


def _roi_align(
    images: Tensor, rois: Tensor, scale: float, height: int, width: int, ratio: int, aligned: bool
) -> Tensor:
    """Each bin is a weighted sum of pixels, which takes all channels at once if they lie side by side."""
    _, channels, rows, columns = images.shape
    left, top, right, bottom = (rois[:, 1:] * scale - (0.5 if aligned else 0)).unbind(1)
    ys, y_weights = _taps(top, bottom, height, ratio, rows, aligned)
    xs, x_weights = _taps(left, right, width, ratio, columns, aligned)
    row_starts = (rois[:, 0, None, None].long() * rows + ys) * columns
    pixels = row_starts[:, :, None, :, None] + xs[:, None, :, None, :]
    weights = y_weights[:, :, None, :, None] * x_weights[:, None, :, None, :]
    features, taps = images.permute(0, 2, 3, 1).reshape(-1, channels).contiguous(), (2 * ratio) ** 2
    sums = F.embedding_bag(pixels.view(-1, taps), features, mode="sum", per_sample_weights=weights.view(-1, taps))
    return sums.view(-1, height, width, channels).permute(0, 3, 1, 2).clone(memory_format=torch.contiguous_format)


REPLACEMENTS = {
    TORCHVISIONS: Replacement(_nms_seconds, nms),
    "torchvision::roi_align": Replacement(_roi_align_seconds, _roi_align),
}
