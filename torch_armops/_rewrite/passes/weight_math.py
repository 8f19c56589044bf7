"""Arithmetic on weights. Graphs call these on constants, so each runs once and never at inference."""

import torch
from torch import Tensor

_LARGEST_BIAS = 2**30  # Leaves the other half of an int32 for the sum of products.

# CPUs can be tens of times slower on denormals, which start at 2**-126. Products and Winograd's transforms bring
# weights that are somewhat larger there too.
_DEAD = 2.0**-110
_FAINTEST_LAYER = _DEAD * 2.0**30  # Beside this, a dead channel is less than rounding.
_FAINTEST_HALF_CHANNEL = 2.0**-12  # Below this, most of a channel's weights would be float16 denormals.


class UnfaithfulFoldError(ArithmeticError):
    """With these values, the folded layer would not compute what the separate steps do."""


def per_channel(constant: Tensor | float, channels: int) -> Tensor:
    if isinstance(constant, Tensor):
        return constant.float().reshape(-1).expand(channels)
    return torch.tensor(constant, dtype=torch.float64, device="cpu").float().expand(channels)


def batch_norm_scale(gamma: Tensor | None, variance: Tensor, eps: float) -> Tensor:
    scale = (variance.float() + eps).rsqrt()
    return scale if gamma is None else scale * gamma.float()


def identity_filter(per_channel: Tensor) -> Tensor:
    return per_channel.new_ones((per_channel.shape[0], 1, 1, 1), dtype=torch.float32)


def scaled(tensor: Tensor, scale: Tensor) -> Tensor:
    """Scales each output channel. The result stays float32, so that a chain of folds rounds only once."""
    return tensor.float() * scale.reshape(-1, *[1] * (tensor.dim() - 1))


def scaled_weight(weight: Tensor, scale: Tensor, dtype: torch.dtype) -> Tensor:
    """`scaled`, for a weight that will be stored as `dtype`."""
    peaks = weight.flatten(1).abs().amax(1).double() * scale.double().abs()
    live = peaks[peaks != 0]
    if not (live <= torch.finfo(dtype).max).all():  # NaN too.
        raise UnfaithfulFoldError
    if live.numel() and live.max() < _FAINTEST_LAYER:
        raise UnfaithfulFoldError
    if dtype == torch.float16 and (live < _FAINTEST_HALF_CHANNEL).any():
        raise UnfaithfulFoldError
    return scaled(weight, scale)


def _is_whole(tensor: Tensor) -> bool:
    """Whether every value is a whole number of 256ths, so that sums of them are exact."""
    return not (tensor.float() * 256).frac().any()


def still_exact(weight: Tensor, constant: Tensor, scales: bool) -> Tensor:
    """The weight, unless its sums are exact and would round once each output channel is scaled or shifted.

    A count over its total must be exactly 1, and a flat image's edges plus an epsilon must not be 0.
    """
    # The first channel rules out nearly every trained layer.
    is_exact = _is_whole(weight[:1]) and _is_whole(weight) and weight.any()
    if is_exact and not _is_whole(scaled(weight, constant) if scales else constant):
        raise UnfaithfulFoldError
    return weight


def checked_bias(bias: Tensor, dtype: torch.dtype) -> Tensor:
    """A bias that has been folded into, and will be stored as `dtype`."""
    if not bias.to(dtype).isfinite().all():
        raise UnfaithfulFoldError
    return bias


def without_denormals(weight: Tensor) -> Tensor:
    """Zeroes dead channels, and the tiny weights of other channels where they are less than rounding."""
    sizes = weight.abs()
    if sizes.amin() >= _DEAD:
        return weight
    peaks = sizes.amax(list(range(1, weight.dim())), keepdim=True)
    floors = torch.where(peaks < _DEAD, _DEAD, (peaks * 2.0**-30).clamp(max=_DEAD))
    return weight.masked_fill(sizes < floors, 0)


def shifted(bias: Tensor | None, shift: Tensor, sign: float) -> Tensor:
    return sign * shift.float() if bias is None else bias.float() + sign * shift.float()


def packed(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    return tensor.to(dtype).contiguous()


def symmetric_scales(weight: Tensor) -> Tensor:
    """A dead channel gets a scale that is negligible, but far from denormal."""
    scales = weight.flatten(1).abs().amax(1) / 127
    return torch.maximum(scales, (scales.max() * 1e-10).clamp(1e-30, 1e-20))


def to_int8(weight: Tensor, scales: Tensor) -> Tensor:
    return scaled(weight, scales.reciprocal()).round().clamp(-127, 127).to(torch.int8)


def signed(weight: Tensor) -> Tensor:
    """uint8 values as int8, with a zero point that is 128 lower."""
    return (weight.int() - 128).to(torch.int8)


def extremes(tensor: Tensor) -> Tensor:
    return torch.stack([tensor.min(), tensor.max()])


def scales_that_fit(scales: Tensor, bias: Tensor, input_scale: float, room: int) -> Tensor:
    """A channel whose weights are tiny beside its bias needs a coarser scale, or the bias overflows its `room`."""
    return torch.maximum(scales, bias.abs() / (input_scale * min(0.99 * room, _LARGEST_BIAS)))


def finite(bias: Tensor) -> Tensor:
    """A mask of infinities may have been folded in, and an integer cannot stand for those."""
    return bias.float().clamp(-1e30, 1e30)


def requantized(weight: Tensor, zero_point: int, scales: Tensor, coarser: Tensor) -> Tensor:
    if torch.equal(scales, coarser):
        return weight
    return (scaled(weight.int() - zero_point, scales / coarser).round() + zero_point).to(torch.int8)


def int32_bias(bias: Tensor, scales: Tensor, input_scale: float, room: int) -> Tensor:
    steps = (bias.double() / (scales.double() * input_scale)).round()
    if (steps.abs() > room).any():  # Only if the scales were chosen for another bias.
        raise UnfaithfulFoldError("a layer's bias is now too large for its 8-bit weights")
    return steps.to(torch.int32)
