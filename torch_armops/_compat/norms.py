"""The norms that programs saved by version 1 call by name. Pickles of those name this file too."""

from collections.abc import Sequence

from torch import Tensor


def group_norm(image: Tensor, groups: int, weight: Tensor | None, bias: Tensor | None, eps: float) -> Tensor:
    """torch's subtracts the squared mean from the mean square, and loses three digits where the mean is 30 deviations.

    Its instance norm, which is this with a group for each channel, copies the image to NCHW and is far slower.
    """
    batch, channels = image.shape[:2]

    def group_means(values: Tensor) -> Tensor:
        means = values.mean((2, 3)).reshape(batch, groups, channels // groups)
        return means.mean(2, keepdim=True).expand_as(means).reshape(batch, channels, 1, 1)

    centred = image - group_means(image)
    scale = (group_means(centred * centred) + eps).rsqrt()
    centred *= scale if weight is None else scale * weight[:, None, None]
    return centred if bias is None else centred.add_(bias[:, None, None])


def vector_norm(image: Tensor, dims: Sequence[int], keepdim: bool) -> Tensor:
    """torch's is not vectorised over the pixels of a channels-last image, and takes five times as long."""
    return (image * image).sum(list(dims), keepdim).sqrt()
