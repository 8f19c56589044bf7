"""Corrects a layer's bias for the mean error that rounding its weights causes.

Rounding errors do not cancel in a filter's few weights, and inputs after a ReLU are far from zero on average. So each
channel gets a steady offset, which the bias can take back for nothing.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx import Node

from ..nodes import emit
from ..passes import weight_math
from ..passes.layers import Fused, fused_layer, lineage_of, update

OFFSETS = "armops_offsets"  # In Node.meta of a layer that has been calibrated.
_NEGLIGIBLE = 1e-4  # As a share of the bias. Such a bias may decide its channel's scale, which must not move.


class OffsetMeter(nn.Module):
    """Is called with a layer's arguments. The layer is linear, so its mean input gives its mean error."""

    def __init__(self) -> None:
        super().__init__()
        self._pending: Any = None  # The latest call, with the sum of all inputs of its size as one sample.
        self._total: Any = 0  # Of the errors in each channel.
        self._outputs = 0.0
        self._samples = 0

    def forward(self, *args: Any) -> None:
        call: Any = Fused(*args)
        samples = call.input if call.geometry else call.input.reshape(-1, call.input.shape[-1])
        summed = samples.sum(0, keepdim=True)
        if self._pending is not None and self._pending.input.shape == summed.shape:
            summed += self._pending.input
        else:
            self._settle()
        self._pending = call._replace(input=summed, residual=None)
        self._samples += len(samples)

    def _settle(self) -> None:
        if self._pending is None:
            return
        input, weight, geometry = self._pending.input, self._pending.weight, self._pending.geometry
        scales = weight_math.symmetric_scales(weight)
        rounding: Any = weight_math.scaled(weight_math.to_int8(weight, scales), scales) - weight
        errors = fused_layer(*Fused(input, rounding, geometry=geometry).args()).transpose(0, 1).flatten(1)
        self._total = self._total + errors.double().sum(1)
        self._outputs += self._samples * errors.shape[1]
        self._samples = 0

    def offsets(self) -> Tensor | None:
        """The mean error in each output channel. Read it once, after the last batch."""
        self._settle()
        if not self._outputs:
            return None
        offsets: Tensor = (self._total / self._outputs).float().nan_to_num(0, 0, 0)
        return offsets.masked_fill(offsets.abs() < _NEGLIGIBLE * self._pending.bias.abs(), 0)


def corrected(bias: Tensor, offsets: Sequence[float]) -> Tensor:
    return bias - torch.tensor(offsets, dtype=bias.dtype, device=bias.device)


def correct_bias(layer: Node) -> None:
    """A later trace has no offsets, and needs none: the records give it the corrected bias."""
    bias, offsets = Fused.of(layer).bias, layer.meta.get(OFFSETS)
    if offsets is None:
        return
    lineage_of(layer).offsets = offsets
    update(layer, bias=emit(layer, corrected, bias, offsets.tolist(), like=bias))
