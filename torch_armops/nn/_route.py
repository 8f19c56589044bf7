"""Decides which path a module's call takes."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter

from .. import _torch
from .._native import extension
from .._ops.encoding import FLOAT_TYPES

is_compiling, current_recording = torch.compiler.is_dynamo_compiling, extension.current_recording


@_torch.run_while_tracing
def _is_exporting() -> bool:
    """Dynamo 2.10 takes a direct call to be true, even under `torch.compile`."""
    return torch.compiler.is_exporting()


def is_recorded() -> bool:
    """Whether `accelerate` is recording the call. It records torch's layers, and runs them on our kernels itself."""
    return not is_compiling() and current_recording() is not None


def recording_that_would_override(layer: Any) -> Any:
    """The recording in progress, if the convolution has other options than its model."""
    recording = None if is_compiling() else current_recording()
    return recording if recording is not None and has_own_options(layer, recording) else None


def has_own_options(layer: Any, recording: Any) -> bool:
    settings = recording.recorder.settings
    return bool(layer.algorithm not in (None, settings.algorithm) or settings.fast_math > layer.fast_math)


OWN_OPTIONS = "a layer has options of its own"


def _wants_gradient(input: Tensor, weight: Tensor, bias: Tensor | None) -> bool:
    return torch.is_grad_enabled() and (
        weight.requires_grad or input.requires_grad or (bias is not None and bias.requires_grad)
    )


def is_plain_inference(input: Tensor, weight: Tensor, bias: Tensor | None) -> bool:
    """The common eager call, with as few checks as can tell: small layers cost less than Python does."""
    return (
        not is_compiling()
        and type(input) is Tensor
        and current_recording() is None
        and type(weight) is Parameter
        and input.dtype is weight.dtype
        and input.dtype in FLOAT_TYPES
        and input.is_cpu
        and weight.is_cpu
        and input.layout is weight.layout is torch.strided
        and not _torch.takes_tangents()
        and not (
            input.is_nested
            or _wants_gradient(input, weight, bias)
            or _torch.any_autocast_enabled()
            or _torch.transforms_active()
            or _torch.dispatch_modes()
            or _torch.jit_is_tracing()
        )
    )


def can_reuse_prepared(input: Tensor, weight: Tensor, bias: Tensor | None) -> bool:
    """Whether the live operators serve. A computed weight, such as a parametrisation's, is new on every call."""
    return (
        type(weight) is Parameter
        and (input.dtype == weight.dtype or torch.is_autocast_enabled("cpu"))
        and not _wants_gradient(input, weight, bias)
        and not _torch.transforms_active()
    )


def is_other_inference(input: Tensor, weight: Tensor, bias: Tensor | None) -> bool:
    """Inference that is not plain, but leaves no trace to keep: autocast, a computed weight or `torch.compile`."""
    if is_recorded() or why_torch(input, weight) or _wants_gradient(input, weight, bias) or _torch.transforms_active():
        return False
    if input.dtype != weight.dtype and not torch.is_autocast_enabled("cpu"):
        return False
    if is_compiling():
        return type(weight) is Parameter and not _is_exporting()
    is_traced = _torch.dispatch_modes() or _torch.jit_is_tracing()
    return type(input) is Tensor and type(weight) in (Parameter, Tensor) and not is_traced


def why_torch(input: Tensor, weight: Tensor) -> str | None:
    """The reason that torch must run this call, or None if our operators can."""
    for tensor in (input, weight):
        if not isinstance(tensor, Tensor):
            return f"{type(tensor).__name__} is not a tensor"
        if tensor.device.type != "cpu":
            return f"the device is {tensor.device.type}"
        if tensor.dtype not in FLOAT_TYPES:
            return f"the type is {tensor.dtype}"
        if tensor.layout != torch.strided or tensor.is_nested:
            return "the tensor is sparse, nested or opaque"
        if not is_compiling() and _has_own_kernels(tensor):
            return f"{type(tensor).__name__} has its own kernels"
    if not is_compiling() and (_torch.jit_is_tracing() or _torch.dispatch_modes()) and torch.onnx.is_in_onnx_export():
        return "ONNX has no such operator"
    if not is_compiling() and _torch.dispatch_modes() and _torch.counts_flops():
        return "FlopCounterMode knows only torch's operators"
    if _torch.takes_tangents():
        return "forward-mode derivatives are being taken"
    if _torch.transforms_active() and (is_compiling() or not _torch.only_vmap_active()):
        return "a torch.func transform other than vmap is active"
    return None


def _has_own_kernels(tensor: Tensor) -> bool:
    has_dispatch = type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__
    return has_dispatch and not isinstance(tensor, _torch.TRACING_TENSORS)
