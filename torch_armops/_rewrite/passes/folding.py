"""Arithmetic on weights. Graphs call these on constants, so each runs once and never at inference.

A saved module finds its constants by these functions' names when it traces again: rename none.
"""

import torch
from torch import Tensor

_LARGEST_BIAS = 2.0**30  # Leaves the other half of an int32 for the sum of products.


def per_channel(constant: Tensor | float, weight: Tensor) -> Tensor:
    """One float32 value for each output channel of `weight`."""
    if isinstance(constant, Tensor):
        return constant.float().reshape(-1).expand(weight.shape[0])
    return weight.new_full(weight.shape[:1], float(constant), dtype=torch.float32)


def batch_norm_scale(gamma: Tensor | None, variance: Tensor, eps: float) -> Tensor:
    scale = (variance.float() + eps).rsqrt()
    return scale if gamma is None else scale * gamma.float()


def identity_filter(per_channel: Tensor) -> Tensor:
    return per_channel.new_ones((per_channel.shape[0], 1, 1, 1), dtype=torch.float32)


def scaled(tensor: Tensor, scale: Tensor) -> Tensor:
    """Scales each output channel. The result stays float32, so that a chain of folds rounds only once."""
    return tensor.float() * scale.reshape(-1, *[1] * (tensor.dim() - 1))


def shifted(bias: Tensor | None, shift: Tensor, sign: float) -> Tensor:
    return sign * shift.float() if bias is None else bias.float() + sign * shift.float()


def packed(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    return tensor.to(dtype).contiguous()


def symmetric_scales(weight: Tensor) -> Tensor:
    return (weight.flatten(1).abs().amax(1) / 127).clamp(min=1e-20)


def to_int8(weight: Tensor, scales: Tensor) -> Tensor:
    return scaled(weight, scales.reciprocal()).round().clamp(-127, 127).to(torch.int8)


def signed(weight: Tensor) -> Tensor:
    """uint8 values as int8, with a zero point that is 128 lower."""
    return (weight.int() - 128).to(torch.int8)


def extremes(tensor: Tensor) -> Tensor:
    return torch.stack([tensor.min(), tensor.max()])


def scales_that_fit(scales: Tensor, bias: Tensor, input_scale: float) -> Tensor:
    """A channel whose weights are tiny beside its bias needs a coarser scale, or the bias overflows."""
    return torch.maximum(scales, bias.abs() / (input_scale * _LARGEST_BIAS))


def finite(bias: Tensor) -> Tensor:
    """A mask of infinities may have been folded in, and an integer cannot stand for those."""
    return bias.float().clamp(-1e30, 1e30)


def requantized(weight: Tensor, zero_point: int, scales: Tensor, coarser: Tensor) -> Tensor:
    return (scaled(weight.int() - zero_point, scales / coarser).round() + zero_point).to(torch.int8)


def int32_bias(bias: Tensor, scales: Tensor, input_scale: float) -> Tensor:
    return (bias.double() / (scales.double() * input_scale)).round().to(torch.int32)
