"""A convolution of any rank, ordinary or transposed, whose weight may change between calls.

Eager modules call `convolve`. Compiled graphs reach it through an operator that hides the cache from the tracer, and
that takes the arguments of `torch.convolution`, and then our two options.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _torch
from . import kept_plans
from .cache import Forms, forms_of
from .convolution import Convolution, outputs_first, weight_as_2d
from .encoding import CHANNELS_LAST, CONTIGUOUS, LIKE_INPUT
from .kept_plans import OPERAND, Call
from .memory import transient
from .planning import plan_convolution
from .schema import arm, library
from .strides import suggest_memory_format

Describe = Callable[..., Convolution]  # From a weight and a call's settings.


def describe(
    weight: Tensor,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
    algorithm: int = 0,
    fast_math: bool = False,
) -> Convolution:
    """`weight` is arranged as torch's. An ordinary 2-D layer's `padding` may be before and after each dimension."""
    first, second, *kernel = map(int, weight.shape)
    has_both_sides = len(kernel) == 2 and len(padding) == 4 and not transposed
    return Convolution(
        weight_shape=(second * groups, first // groups, *kernel) if transposed else (first, second, *kernel),
        stride=tuple(stride),
        padding=tuple(padding) if has_both_sides else tuple(side for side in padding for _ in ("before", "after")),
        dilation=tuple(dilation),
        groups=groups,
        transposed=transposed,
        output_padding=tuple(output_padding),
        algorithm=algorithm,
        fast_math=fast_math,
    )


def _as_2d(weight: Tensor, layer: Convolution) -> Tensor:
    weight = outputs_first(weight, layer.groups) if layer.transposed else weight
    return weight_as_2d(weight, layer.stride, layer.dilation, layer.transposed)


def _form(input: Tensor, layer: Convolution) -> int:
    # Only the shape matters, so the taps need not be sorted, which would fail on settings that planning refuses.
    unread = torch.empty(layer.weight_shape, dtype=input.dtype, device="meta")
    flat = unread.flatten(2).unsqueeze(2) if layer.transposed else _as_2d(unread, layer)
    return plan_convolution(input, flat, layer).form


def _prepared(forms: Forms, input: Tensor, weight: Tensor, layer: Convolution) -> Tensor:
    """Weights take the input's type, for autocast."""
    saves_memory = forms.state.saves_memory
    form = transient(_form(input, layer)) if saves_memory else _form(input, layer)

    def prepare() -> Tensor:
        flat = _as_2d(weight.detach().to(input.dtype), layer)
        prepared: Tensor = arm._prepare_convolution(flat, layer.groups, form)
        return prepared

    # An autoencoder may tie one weight to an ordinary layer and a transposed one.
    order_of_taps = (layer.stride, layer.dilation) if layer.transposed else None
    # Every form serves every size, so a weight that saves memory keeps the first one for its options.
    choice = (layer.algorithm, layer.fast_math) if saves_memory else form
    return forms.get((choice, input.dtype, layer.groups, order_of_taps), prepare)


def _with_torchs_layout(layer: Convolution, input: Tensor, weight: Tensor) -> Convolution:
    """Call it once our own checks have passed. Some of torch's 3-D kernels ignore channels-last, and others keep it."""
    if layer.rank == 2 and not layer.transposed:
        is_channels_last = suggest_memory_format(weight) == torch.channels_last  # Its prepared form does not show it.
        return layer._replace(layout=CHANNELS_LAST if is_channels_last else LIKE_INPUT)
    geometry = (layer.stride, layer.padding[::2], layer.dilation, layer.transposed, layer.output_padding, layer.groups)
    is_contiguous = _torch.convolution_format(input, weight, *geometry) == torch.contiguous_format
    return layer._replace(layout=CONTIGUOUS if is_contiguous else CHANNELS_LAST)


def prepared_call(
    forms: Forms, input: Tensor, weight: Tensor, settings: tuple[Any, ...], describe: Describe = describe
) -> Call:
    """Its operands are the input and the bias."""
    key: Hashable = (input.shape, input.stride(), input.dtype, torch.get_num_threads(), settings)
    try:
        call: Call | None = forms.calls.get(key)
    except TypeError:  # A module's attribute was set to a list, which cannot be in a key.
        call = key = None
    if call is None:
        layer = describe(weight, *settings)
        prepared = _prepared(forms, input, weight, layer)
        layer = _with_torchs_layout(layer, input, weight)
        call = Call(arm._convolution.default, OPERAND, prepared, OPERAND, None, *layer)
        if key is not None:
            forms.remember(key, call)
    return call


def convolve(
    forms: Forms,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    settings: tuple[Any, ...],
    describe: Describe = describe,
) -> Tensor:
    call = prepared_call(forms, input, weight, settings, describe)
    return kept_plans.run(call, forms, weight, settings, input, bias)


def _convolution_live(input: Tensor, weight: Tensor, bias: Tensor | None, *settings: Any) -> Tensor:
    hashable = tuple([tuple(each) if isinstance(each, list) else each for each in settings])
    return convolve(forms_of(weight), input, weight, bias, hashable)


def _convolution_live_fake(input: Tensor, weight: Tensor, bias: Tensor | None, *settings: Any) -> Tensor:
    unread, layer = weight.new_empty(0, dtype=torch.uint8), describe(weight, *settings)
    arm._convolution(input, unread, bias, None, *layer)  # For its checks.
    output: Tensor = arm._convolution(input, unread, bias, None, *_with_torchs_layout(layer, input, weight))
    return output


library.define(
    "_convolution_live(Tensor input, Tensor weight, Tensor? bias, int[] stride, int[] padding, int[] dilation, "
    "bool transposed, int[] output_padding, int groups, int algorithm, bool fast_math) -> Tensor"
)
library.impl("_convolution_live", _convolution_live, "CPU")
torch.library.register_fake("arm::_convolution_live", _convolution_live_fake, lib=library)
