"""Layers whose weights may change between calls, prepared once for each state of the weights.

Eager modules call the functions. Compiled graphs reach them through operators that hide the cache from the tracer.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from .cache import Forms, forms_of
from .encoding import CHANNELS_LAST, DTYPE_CODES, LIKE_INPUT, Layer, matrix_form
from .planning import plan_layer
from .schema import arm, library
from .strides import suggest_memory_format

_conv2d_prepared = arm._conv2d_prepared.default
_gemm_prepared = arm._gemm_prepared.default


def _with_weight_layout(layer: Layer, weight: Tensor) -> Layer:
    """A channels-last weight makes the output channels-last, which its prepared form no longer shows."""
    if layer.layout == LIKE_INPUT and suggest_memory_format(weight) == torch.channels_last:
        return layer._replace(layout=CHANNELS_LAST)
    return layer


def prepared_conv2d(forms: Forms, input: Tensor, weight: Tensor, layer: Layer) -> tuple[Tensor, list[int]]:
    """The `prepared` and `layer` arguments of arm::_conv2d_prepared. Weights take the input's type, for autocast."""
    form = plan_layer(input, weight.to("meta", input.dtype), layer).form
    prepared = forms.get(
        (form, input.dtype, layer.groups), lambda: arm._prepare_conv2d(weight.detach().to(input.dtype), layer, form)
    )
    return prepared, list(_with_weight_layout(layer, weight))


def prepared_linear(
    forms: Forms, dtype: torch.dtype, weight: Tensor, input_shape: torch.Size | None, fast_math: bool
) -> tuple[Tensor, list[int]]:
    """The `prepared` and `operand` arguments of arm::_gemm_prepared."""
    call = dtype if dtype is torch.float32 else (dtype, matrix_form(dtype, input_shape, fast_math))
    arguments: tuple[Tensor, list[int]] | None = forms.calls.get(call)
    if arguments is None:
        form = matrix_form(dtype, input_shape, fast_math)
        prepared = forms.get(call, lambda: arm._prepare_gemm(weight.detach().to(dtype).t(), form))
        arguments = prepared, [DTYPE_CODES.get(dtype, -1), *reversed(weight.shape)]
        forms.remember(call, arguments)
    return arguments


def _conv2d_live(input: Tensor, weight: Tensor, layer: Sequence[int], bias: Tensor | None = None) -> Tensor:
    forms, call = forms_of(weight), (input.shape, input.dtype, *layer)
    arguments = forms.calls.get(call)
    if arguments is None:
        arguments = prepared_conv2d(forms, input, weight, _checked_layer(layer))
        forms.remember(call, arguments)
    output: Tensor = _conv2d_prepared(input, *arguments, bias)
    return output


def linear_live(input: Tensor, weight: Tensor, bias: Tensor | None = None, fast_math: bool = False) -> Tensor:
    operands = input, *prepared_linear(forms_of(weight), input.dtype, weight, input.shape, fast_math), bias
    output: Tensor = _gemm_prepared(*operands, fast_math=True) if fast_math else _gemm_prepared(*operands)
    return output


def _checked_layer(layer: Sequence[int]) -> Layer:
    if len(layer) != len(Layer._fields):
        raise RuntimeError(f"layer has {len(layer)} entries; it must have {len(Layer._fields)}")
    return Layer(*layer)


def _conv2d_live_fake(input: Tensor, weight: Tensor, layer: Sequence[int], bias: Tensor | None = None) -> Tensor:
    unread = weight.new_empty(0, dtype=torch.uint8)
    output: Tensor = _conv2d_prepared(input, unread, _with_weight_layout(_checked_layer(layer), weight), bias)
    return output


def _linear_live_fake(input: Tensor, weight: Tensor, bias: Tensor | None = None, fast_math: bool = False) -> Tensor:
    output: Tensor = arm.gemm(input, weight.to(input.dtype).t(), bias)
    return output


library.define("_conv2d_live(Tensor input, Tensor weight, int[] layer, Tensor? bias=None) -> Tensor")
library.impl("_conv2d_live", _conv2d_live, "CPU")
torch.library.register_fake("arm::_conv2d_live", _conv2d_live_fake, lib=library)

library.define("_linear_live(Tensor input, Tensor weight, Tensor? bias=None, bool fast_math=False) -> Tensor")
library.impl("_linear_live", linear_live, "CPU")
torch.library.register_fake("arm::_linear_live", _linear_live_fake, lib=library)
