"""Decides which path a module's call takes."""

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.autograd import forward_ad
from torch.nn import Parameter

from .._ops.encoding import FLOAT_TYPES

_transforms_active = torch._C._are_functorch_transforms_active
_dispatch_modes = torch._C._len_torch_dispatch_stack
_tracing = torch._C._is_tracing
_is_compiling = torch.compiler.is_dynamo_compiling


def _wants_gradient(input: Tensor, weight: Tensor, bias: Tensor | None) -> bool:
    return torch.is_grad_enabled() and (
        weight.requires_grad or input.requires_grad or (bias is not None and bias.requires_grad)
    )


def is_plain_inference(input: Tensor, weight: Tensor, bias: Tensor | None) -> bool:
    """The common eager call, with as few checks as can tell: small layers cost less than Python does."""
    return (
        not _is_compiling()
        and type(input) is Tensor
        and type(weight) is Parameter
        and input.dtype is weight.dtype
        and input.dtype in FLOAT_TYPES
        and input.is_cpu
        and weight.is_cpu
        and input.layout is weight.layout is torch.strided
        and forward_ad._current_level < 0
        and not (
            input.is_nested
            or _wants_gradient(input, weight, bias)
            or torch._C._is_any_autocast_enabled()
            or _transforms_active()
            or _dispatch_modes()
            or _tracing()
        )
    )


def can_reuse_prepared(input: Tensor, weight: Tensor, bias: Tensor | None) -> bool:
    """Whether the live operators serve. A computed weight, such as a parametrisation's, is new on every call."""
    return (
        type(weight) is Parameter
        and (input.dtype == weight.dtype or torch.is_autocast_enabled("cpu"))
        and not _wants_gradient(input, weight, bias)
        and not _transforms_active()
    )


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
        if not _is_compiling() and _has_own_kernels(tensor):
            return f"{type(tensor).__name__} has its own kernels"
    if forward_ad._current_level >= 0:
        return "forward-mode derivatives are being taken"
    if _transforms_active() and (_is_compiling() or not _only_vmap()):
        return "a torch.func transform other than vmap is active"
    return None


def _has_own_kernels(tensor: Tensor) -> bool:
    has_dispatch = type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__
    return has_dispatch and not isinstance(tensor, (FakeTensor, FunctionalTensor))


def _only_vmap() -> bool:
    functorch = torch._C._functorch
    return all(level.key() == functorch.TransformType.Vmap for level in functorch.get_interpreter_stack())
