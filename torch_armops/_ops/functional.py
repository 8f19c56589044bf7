"""The functional API. Each function translates its arguments into one operator call."""

import dataclasses
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from .. import _torch
from . import activations
from .activations import ActivationLike
from .encoding import DTYPE_CODES, Padding, Pair, algorithm_code, four_paddings, matrix_form, pair
from .schema import Operator, arm

Call = tuple[Operator, tuple[Any, ...]]


@dataclasses.dataclass(frozen=True)
class Quantization:
    """What the 8-bit values of a convolution stand for: `scale * (value - zero_point)`.

    `weight_scale` is a float, or a tensor with one scale for each output channel.
    """

    input_scale: float
    input_zero_point: int
    weight_scale: float | Tensor
    weight_zero_point: int
    output_scale: float
    output_zero_point: int


@dataclasses.dataclass(frozen=True)
class PreparedMatrix:
    """What `prepare_gemm` returns. Pickles hold this class's name and fields."""

    _data: Tensor = dataclasses.field(repr=False)
    shape: tuple[int, ...]
    dtype: torch.dtype


def _require_tensors(**tensors: object) -> None:
    for name, tensor in tensors.items():
        if not isinstance(tensor, Tensor):
            raise TypeError(f"{name} is a {type(tensor).__name__}; it must be a tensor")


def _require_optional_tensor(name: str, tensor: object) -> None:
    if tensor is not None and not isinstance(tensor, Tensor):
        raise TypeError(f"{name} is a {type(tensor).__name__}; it must be a tensor or None")


def _quantization_arguments(q: Quantization | None, weight: Tensor) -> tuple[Any, ...]:
    if q is None:
        return ()
    if not isinstance(q, Quantization):
        raise TypeError(f"quantization is a {type(q).__name__}; it must be a torch_armops.Quantization")
    zero_points = [q.input_zero_point, q.weight_zero_point, q.output_zero_point]
    if not all(hasattr(zero_point, "__index__") for zero_point in zero_points):
        raise TypeError(f"quantization has the zero points {zero_points}; they must be ints")
    if isinstance(q.weight_scale, Tensor):
        channel_scales = q.weight_scale.float() if q.weight_scale.is_floating_point() else q.weight_scale
        if channel_scales.dim() == 0:
            channel_scales = channel_scales.expand(weight.shape[:1])
        return [float(q.input_scale), 1.0, float(q.output_scale)], zero_points, channel_scales
    return [float(q.input_scale), float(q.weight_scale), float(q.output_scale)], zero_points


def _run(call: Call) -> Tensor:
    op, args = call
    # Custom operators drop tangents without a word.
    if _torch.takes_tangents() and any(
        isinstance(arg, Tensor) and forward_ad.unpack_dual(arg).tangent is not None for arg in args
    ):
        raise NotImplementedError(f"{op} has no forward-mode derivative; use reverse mode, or torch's own operator")
    result: Tensor = op(*args)
    return result


def _gemm_call(
    a: Tensor,
    b: Tensor | PreparedMatrix,
    c: Tensor | None,
    alpha: float,
    beta: float,
    activation: ActivationLike,
    fast_math: bool,
) -> Call:
    _require_optional_tensor("c", c)
    epilogue = (alpha, beta, *activations.parse(activation), fast_math)
    if isinstance(b, PreparedMatrix):
        _require_tensors(a=a)
        if torch.is_grad_enabled() and (a.requires_grad or (c is not None and c.requires_grad)):
            raise RuntimeError("b is prepared, which gives no gradient; pass the tensor, or use torch.no_grad()")
        return arm._gemm_prepared.default, (a, b._data, [DTYPE_CODES[b.dtype], *b.shape], c, None, *epilogue)
    _require_tensors(a=a, b=b)
    return arm.gemm.default, (a, b, c, *epilogue)


def gemm(
    a: Tensor,
    b: Tensor | PreparedMatrix,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    activation: ActivationLike = None,
    fast_math: bool = False,
) -> Tensor:
    """`activation(alpha * a @ b + beta * c)`, broadcast as in `torch.matmul` and `torch.addmm`.

    8-bit operands give exact 32-bit sums, and take no alpha, beta or activation.
    `fast_math` allows half-precision arithmetic on float16 operands.
    """
    return _run(_gemm_call(a, b, c, alpha, beta, activation, fast_math))


def prepare_gemm(b: Tensor, *, fast_math: bool = False) -> PreparedMatrix:
    """A snapshot of `b` in the kernels' layout, which `gemm` takes in its place.

    `gemm` can use its `fast_math` only on a snapshot that was made with it too.
    """
    _require_tensors(b=b)
    form = matrix_form(b.dtype, None, fast_math)
    return PreparedMatrix(arm._prepare_gemm.default(b.detach(), form), tuple(b.shape), b.dtype)


def _conv2d_call(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Pair,
    padding: Padding,
    dilation: Pair,
    groups: int,
    activation: ActivationLike,
    fast_math: bool,
    algorithm: str | None,
    quantization: Quantization | None,
) -> Call:
    _require_tensors(input=input, weight=weight)
    _require_optional_tensor("bias", bias)
    paddings = four_paddings(padding, weight.shape, stride, dilation)
    geometry = (pair("stride", stride), paddings, pair("dilation", dilation), groups)
    options = (*activations.parse(activation), fast_math, algorithm_code(algorithm))
    scales = _quantization_arguments(quantization, weight)
    return arm.conv2d.default, (input, weight, bias, *geometry, *options, *scales)


def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Pair = 1,
    padding: Padding = 0,
    dilation: Pair = 1,
    groups: int = 1,
    *,
    activation: ActivationLike = None,
    fast_math: bool = False,
    algorithm: str | None = None,
    quantization: Quantization | None = None,
) -> Tensor:
    """`F.conv2d` with a fused activation, by the algorithm of least estimated cost.

    `algorithm="direct"` rules Winograd out. 8-bit tensors need `quantization`.
    """
    options = (activation, fast_math, algorithm, quantization)
    return _run(_conv2d_call(input, weight, bias, stride, padding, dilation, groups, *options))


def _winograd_call(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    padding: Padding,
    activation: ActivationLike,
    fast_math: bool,
    tile: int | None,
) -> Call:
    _require_tensors(input=input, weight=weight)
    _require_optional_tensor("bias", bias)
    if tile is not None and (not hasattr(tile, "__index__") or tile < 1):
        raise ValueError(f"tile is {tile!r}; it must be None or the tile's output size, such as 4 for F(4,3)")
    options = (*activations.parse(activation), fast_math, tile or 0)
    return arm.winograd_conv2d.default, (input, weight, bias, four_paddings(padding, weight.shape), *options)


def winograd_conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    padding: Padding = 0,
    *,
    activation: ActivationLike = None,
    fast_math: bool = False,
    tile: int | None = None,
) -> Tensor:
    """A stride-1 convolution by Winograd's algorithm, for 3x3, 5x5, and 1xN or Nx1 with N of 3, 5 or 7.

    `tile` is the m of F(m, r). The largest tiles need `fast_math`.
    """
    return _run(_winograd_call(input, weight, bias, padding, activation, fast_math, tile))


def _depthwise_call(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Pair,
    padding: Padding,
    dilation: Pair,
    activation: ActivationLike,
    ceil_mode: bool,
    quantization: Quantization | None,
) -> Call:
    _require_tensors(input=input, weight=weight)
    _require_optional_tensor("bias", bias)
    paddings = four_paddings(padding, weight.shape, stride, dilation)
    geometry = (pair("stride", stride), paddings, pair("dilation", dilation))
    options = (*activations.parse(activation), ceil_mode, *_quantization_arguments(quantization, weight))
    return arm.depthwise_native.default, (input, weight, bias, *geometry, *options)


def depthwise_native(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Pair = 1,
    padding: Padding = 0,
    dilation: Pair = 1,
    *,
    activation: ActivationLike = None,
    ceil_mode: bool = False,
    quantization: Quantization | None = None,
) -> Tensor:
    """A depthwise convolution with a `[channels * multiplier, 1, KH, KW]` weight.

    `ceil_mode` rounds the output size up, and keeps a last window that starts in the padding.
    """
    return _run(_depthwise_call(input, weight, bias, stride, padding, dilation, activation, ceil_mode, quantization))


TRANSLATIONS: dict[Callable[..., Tensor], Callable[..., Call]] = {
    gemm: _gemm_call,
    conv2d: _conv2d_call,
    winograd_conv2d: _winograd_call,
    depthwise_native: _depthwise_call,
}
