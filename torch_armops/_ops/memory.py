"""Chooses the forms of a whole model's convolutions, so that a large model does not take many times its size.

Winograd's weights are up to four times the plain ones, which are kept too.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from . import changes
from .convolution import Convolution
from .planning import NativePlan, plan_convolution

# A model is large from 100 MB. Its layers are taken to be at least three quarters of that.
_LARGE_MODEL_BYTES, _SHARE_OF_LAYERS = 100e6, 0.75
_GROWTH = 1.2  # Preparing may add this many times a large model's weights.
# A model that keeps its own weights holds them twice over before Winograd adds anything, so it may add only this.
_LIVE_GROWTH, _WINOGRAD_GROWTH = 0.15, 4
_KIND_BITS, _WINOGRAD, _TRANSIENT = 3, 2, 1 << 17  # In a form's code, as in csrc/ops/convolution/form.h.
# The prices that are searched, in cycles for a byte, and the number of halvings.
_LOWEST_PRICE, _HIGHEST_PRICE, _SEARCH_STEPS = 1e-4, 1e6, 16


class SizedLayer(NamedTuple):
    """A 2-D convolution and the input to choose its form for. Only the tensors' sizes and types are read."""

    input: Tensor
    weight: Tensor
    convolution: Convolution

    def plan(self, byte_price: float = 0.0) -> NativePlan:
        return plan_convolution(self.input, self.weight, self.convolution, byte_price=byte_price)


def _bytes(weight: Tensor) -> int:
    return int(weight.numel()) * weight.dtype.itemsize


def _total(plans: Sequence[NativePlan]) -> int:
    return sum(plan.prepared_bytes for plan in plans)


def limit_live_forms(weights: Iterable[Tensor]) -> None:
    """For all the weights of a model that keeps them. Its input sizes are not known, and may change.

    If it is large, only its smallest filters store Winograd's weights. Those gain the most from each byte.
    """
    plain = [x for x in weights if type(x) in (Tensor, nn.Parameter) and x.is_cpu and x.layout == torch.strided]
    total = sum(map(_bytes, plain))
    if total < _LARGE_MODEL_BYTES:
        return
    filters = [x for x in plain if x.dim() > 2 and x.shape[1] > 1 and x.shape[2:].numel() > 1]
    room = _LIVE_GROWTH * total
    for weight in sorted(filters, key=_bytes):
        room -= _WINOGRAD_GROWTH * _bytes(weight)
        if room < 0:
            changes.save_memory(weight)


def transient(form: int) -> int:
    """The same form, but if it is Winograd's, making its own weights on each call."""
    return form | _TRANSIENT if form & _KIND_BITS == _WINOGRAD else form


def leaner_forms(layers: Sequence[SizedLayer], matrices: Sequence[Tensor]) -> dict[int, int]:
    """By their places, the forms of those layers that must give up their fastest one. They lose the least time.

    `matrices` are the weights of the model's linear layers, whose share they may use.
    """
    filter_bytes, matrix_bytes = sum(_bytes(layer.weight) for layer in layers), sum(map(_bytes, matrices))
    if filter_bytes + matrix_bytes < _SHARE_OF_LAYERS * _LARGE_MODEL_BYTES:
        return {}
    widened = sum(_bytes(matrix) for matrix in matrices if matrix.dtype.itemsize == 2)  # They may become float32.
    allowed = filter_bytes + _GROWTH * max(filter_bytes + matrix_bytes, _LARGE_MODEL_BYTES) - widened
    fastest = [layer.plan() for layer in layers]
    if _total(fastest) <= allowed:
        return {}

    # Find the least price of memory at which all fit.
    low, high = _LOWEST_PRICE, _HIGHEST_PRICE
    too_large, fitting = fastest, [layer.plan(high) for layer in layers]
    for _ in range(_SEARCH_STEPS):
        price = (low * high) ** 0.5
        plans = [layer.plan(price) for layer in layers]
        if _total(plans) <= allowed:
            high, fitting = price, plans
        else:
            low, too_large = price, plans

    # Layers of one shape all give way at one price, though only some of them need to.
    room = allowed - _total(fitting)
    for place, faster in enumerate(too_large):
        if (growth := faster.prepared_bytes - fitting[place].prepared_bytes) <= room:
            fitting[place], room = faster, room - growth
    return {place: plan.form for place, plan in enumerate(fitting) if plan.form != fastest[place].form}
