"""Whether numbers, and above all a layer's weights, come too near the ends of float16's range."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.fx import Node

from .steps import exposed_channels, weight_of

# An eighth of the largest float16, which leaves room for other inputs and for partial sums.
_LARGEST = 2.0**13
# If the largest value is under this, most are so far among the subnormal numbers that they lose digits.
_FAINTEST = 2.0**-11


def peak_of(tensor: Tensor) -> float:
    return float(torch.linalg.vector_norm(tensor, torch.inf)) if tensor.numel() else 0.0


def why_too_large(what: str, peak: float) -> str:
    return "" if peak <= _LARGEST else f"float32: {what} reach {peak:.3g}, too large for float16"


def why_out_of_range(what: str, tensor: Tensor) -> str:
    peak = peak_of(tensor)
    return (
        f"float32: {what} reach only {peak:.3g}, too small for float16"
        if 0 < peak < _FAINTEST
        else why_too_large(what, peak)
    )


def why_not_weights(weight: Tensor, bias: Tensor | None, channel_dim: int | None) -> str:
    """The reason that a layer with them cannot be float16, if any. `channel_dim` is from `exposed_channels`."""
    if reason := why_out_of_range("its weights", weight) or (
        "" if bias is None else why_too_large("its biases", peak_of(bias))
    ):
        return reason
    if channel_dim is None:
        return ""
    peaks = weight.movedim(channel_dim, 0).flatten(1).abs().amax(1)
    return why_out_of_range("one output's weights", peaks[peaks > 0].min()) if peaks.any() else ""


def judge_weights(evaluate: Callable[[Node], Tensor]) -> Callable[[Node], str]:
    """The same for a step."""

    def judge(node: Node) -> str:
        weight, bias = weight_of(node)
        if weight is None:
            return ""
        return why_not_weights(evaluate(weight), None if bias is None else evaluate(bias), exposed_channels(node))

    return judge
