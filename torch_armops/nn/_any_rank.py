"""The convolutions other than Conv2d, written once over rank and transposition.

They have no public operator, so torch runs any call that is differentiated, transformed, exported or scripted.
"""

import types
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import Parameter

from .. import _torch
from .._ops import cache, live_convolution
from .._ops.autocast import lowered
from .._ops.convolution import why_no_kernel
from .._ops.encoding import algorithm_code
from .._ops.kept_plans import Call, run_if_kept
from .._ops.schema import arm
from . import _route
from ._options import ConvolutionOptions

_TORCH_TRANSPOSED = {1: torch.conv_transpose1d, 2: torch.conv_transpose2d, 3: torch.conv_transpose3d}

Module = Any  # One of the classes below. Helpers are not methods, since `convert` joins these with users' classes.


def why_torch_keeps(module: Module, weight: Tensor) -> str:
    """The reason that torch runs this layer on every input, or else an empty string."""
    return why_no_kernel(weight.shape, module.groups, module.transposed) if weight.numel() else "its weight is empty"


def _per_axis(value: int | Sequence[int], rank: int) -> tuple[int, ...]:
    """Users do edit a layer's stride or dilation in place, and torch takes one value for all axes."""
    values = tuple(value) if isinstance(value, (tuple, list)) else (value,)
    return values * rank if len(values) == 1 else values


def _operands(
    module: Module, input: Tensor, weight: Tensor, output_padding: int | Sequence[int]
) -> tuple[Tensor, tuple[Any, ...]]:
    """A batch that needs only zeros on both sides alike, and the settings of arm::_convolution_live."""
    rank = weight.dim() - 2
    stride, dilation, padding = _per_axis(module.stride, rank), _per_axis(module.dilation, rank), module.padding
    if input.dim() == rank + 1:
        input = input.unsqueeze(0)
    if module.padding_mode != "zeros":
        input, padding = F.pad(input, _torch.padding_by_side(module), module.padding_mode), 0
    elif padding == "valid":
        padding = 0
    elif padding == "same":
        if max(stride) > 1:
            raise RuntimeError(f"stride is {stride}; with padding='same' it must be 1")
        totals = [step * (size - 1) for step, size in zip(dilation, weight.shape[2:], strict=True)]
        padding = [total // 2 for total in totals]
        if any(total % 2 for total in totals):
            input = F.pad(input, [side for total in reversed(totals) for side in (0, total % 2)])
    extra = _per_axis(output_padding, rank)
    if module.transposed and any(each >= max(limits) for each, *limits in zip(extra, stride, dilation, strict=False)):
        raise RuntimeError(f"output_padding is {extra}; it must be less than stride {stride} or dilation {dilation}")
    geometry = (stride, _per_axis(padding, rank), dilation, module.transposed, extra)
    return input, (*geometry, module.groups, algorithm_code(module.algorithm), bool(module.fast_math))


def _crops_everything(batch: Tensor, weight: Tensor, settings: tuple[Any, ...]) -> bool:
    """Whether a transposed layer's output has a size of 0, which some of torch's kernels allow and others refuse."""
    strides, paddings, dilations, _, extras, *_ = settings
    axes = zip(batch.shape[2:], weight.shape[2:], strides, paddings, dilations, extras, strict=False)
    for size, kernel, stride, padding, dilation, extra in axes:
        if (size - 1) * stride + dilation * (kernel - 1) + 1 + extra == 2 * padding:
            return True
    return False


def _run(
    module: Module, input: Tensor, weight: Tensor, bias: Tensor | None, output_padding: int | Sequence[int]
) -> Tensor | None:
    """None if torch must run this call."""
    output: Tensor | None
    if not _route.is_compiling() and module.padding_mode == "zeros":
        # A plan has these settings only if `_operands` leaves them as they are.
        geometry = (module.stride, module.padding, module.dilation, module.transposed, output_padding)
        settings = (*geometry, module.groups, algorithm_code(module.algorithm), module.fast_math)
        output = run_if_kept(weight, settings, input, bias)
        if output is not None:
            return output
    plain = _route.is_plain_inference(input, weight, bias)
    if not plain and (recording := _route.recording_that_would_override(module)):
        with recording.paused(_route.OWN_OPTIONS):
            return _run(module, input, weight, bias, output_padding)
    if not (plain or _route.is_other_inference(input, weight, bias)) or why_torch_keeps(module, weight):
        return None
    batch, settings = _operands(module, input, weight, output_padding)
    if module.transposed and _crops_everything(batch, weight, settings):
        return None
    if not plain and torch.is_autocast_enabled("cpu"):
        batch, bias = lowered(batch), lowered(bias)
    if not plain and torch.compiler.is_dynamo_compiling():
        output = arm._convolution_live(batch, weight.detach(), bias, *settings)
    else:
        # A computed weight, such as a parametrisation's, is new on every call.
        forms = cache.forms_of(weight) if type(weight) is Parameter else cache.Forms()
        output = live_convolution.convolve(forms, batch, weight, bias, settings)
    return output if input.dim() == weight.dim() else output.squeeze(0)


def prepared_call(module: Module, input: Tensor, weight: Tensor) -> tuple[Tensor, Call]:
    """The input that arm::_convolution is given, and the rest of that call."""
    batch, settings = _operands(module, input, weight, module.output_padding)
    return batch, live_convolution.prepared_call(cache.forms_of(weight), batch, weight, settings)


def _run_transposed(module: Module, input: Tensor, output_size: list[int] | None) -> Tensor:
    if module.padding_mode != "zeros":
        raise ValueError(f"padding_mode is {module.padding_mode!r}; for a transposed layer it must be 'zeros'")
    # Read once: a parametrisation such as the spectral norm changes its state on each reading.
    weight, bias, extra = module.weight, module.bias, _torch.output_padding_for(module, input, output_size)
    output = _run(module, input, weight, bias, tuple(extra) if isinstance(extra, list) else extra)
    if output is None:
        output = _TORCH_TRANSPOSED[len(module.kernel_size)](
            input, weight, bias, module.stride, module.padding, extra, module.groups, module.dilation
        )
    return output


def named_stock(method: Any) -> Callable[..., Tensor]:
    """TorchScript knows a method by its function's name, so torch's own would clash with our override."""
    renamed = types.FunctionType(method.__code__, method.__globals__, "_stock", method.__defaults__)
    renamed.__annotations__ = method.__annotations__
    return renamed


class AnyRank(ConvolutionOptions):
    """What the five classes below are.

    TorchScript parses their methods, and compiles only the branch that calls `_stock`, which is torch's method.
    """

    _stock: Callable[..., Tensor]


class _Ordinary(AnyRank):
    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if not torch.jit.is_scripting():
            output = _run(self, input, weight, bias, self.output_padding)  # type: ignore[arg-type]
            if output is not None:
                return output
        return self._stock(input, weight, bias)


class _Transposed(AnyRank):
    def forward(self, input: Tensor, output_size: list[int] | None = None) -> Tensor:
        if not torch.jit.is_scripting():
            return _run_transposed(self, input, output_size)
        return self._stock(input, output_size)


class Conv1d(_Ordinary, torch.nn.Conv1d):
    """`torch.nn.Conv1d` on our kernels, with the same arguments and state_dict, and the options of `Conv2d`."""

    _stock = named_stock(_torch.convolving_method(torch.nn.Conv1d))


class Conv3d(_Ordinary, torch.nn.Conv3d):
    """`torch.nn.Conv3d` on our kernels, with the same arguments and state_dict, and the options of `Conv2d`."""

    _stock = named_stock(_torch.convolving_method(torch.nn.Conv3d))


class ConvTranspose1d(_Transposed, torch.nn.ConvTranspose1d):
    """`torch.nn.ConvTranspose1d` on our kernels, with the same arguments and state_dict."""

    _stock = named_stock(torch.nn.ConvTranspose1d.forward)


class ConvTranspose2d(_Transposed, torch.nn.ConvTranspose2d):
    """`torch.nn.ConvTranspose2d` on our kernels, with the same arguments and state_dict."""

    _stock = named_stock(torch.nn.ConvTranspose2d.forward)


class ConvTranspose3d(_Transposed, torch.nn.ConvTranspose3d):
    """`torch.nn.ConvTranspose3d` on our kernels, with the same arguments and state_dict."""

    _stock = named_stock(torch.nn.ConvTranspose3d.forward)
