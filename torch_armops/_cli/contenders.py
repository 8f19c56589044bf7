"""The ways to run one layer: ours, and each that stock torch offers. Weights are prepared outside the call."""

import copy
from collections.abc import Mapping
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..nn._convert import convert
from .info import torch_math_mode
from .timing import Call, check_all

OURS = "armops"


def ours(layer: nn.Module, input: Tensor, fast_math: bool = False) -> Call:
    return partial(convert(copy.deepcopy(layer), fast_math), input)


def _convolution_paths(layer: nn.Conv2d, input: Tensor) -> dict[str, Call]:
    weight, bias = layer.weight.detach(), None if layer.bias is None else layer.bias.detach()
    geometry = (layer.stride, layer.padding, layer.dilation, layer.groups)
    paths: dict[str, Call] = {"eager": partial(F.conv2d, input.contiguous(), weight, bias, *geometry)}
    if input.is_contiguous():  # The other paths would answer in another layout.
        return paths
    weight_last = weight.contiguous(memory_format=torch.channels_last)
    paths["channels_last"] = partial(F.conv2d, input, weight_last, bias, *geometry)
    if torch.backends.mkldnn.is_available():
        padding_first = (layer.padding, layer.stride, layer.dilation, layer.groups)
        packed = torch.ops.mkldnn._reorder_convolution_weight(weight, *padding_first, input.shape)
        run = torch.ops.mkldnn._convolution_pointwise.default
        paths["prepacked"] = partial(run, input, packed, bias, *padding_first, "none", [], "")
    return paths


def _linear_paths(layer: nn.Linear, input: Tensor) -> dict[str, Call]:
    weight, rows = layer.weight.detach(), len(input)
    paths: dict[str, Call] = {
        "linear": partial(F.linear, input, weight),
        "mm": partial(torch.mm, input, weight.t().contiguous()),
    }
    if torch.backends.mkldnn.is_available():
        packed = torch.ops.mkldnn._reorder_linear_weight(weight, rows)
        paths["prepacked"] = partial(torch.ops.mkldnn._linear_pointwise.default, input, packed, None, "none", [], "")
        if torch.backends.mkl.is_available():
            packed = torch.ops.mkl._mkl_reorder_linear_weight(weight, rows)
            paths["mkl_packed"] = partial(torch.ops.mkl._mkl_linear.default, input, packed, weight, None, rows)
    return paths


def torch_paths(layer: nn.Conv2d | nn.Linear, input: Tensor) -> dict[str, Call]:
    """Operator calls, without a module's overhead. The prepacked ones are those that frozen Inductor emits."""
    return _convolution_paths(layer, input) if isinstance(layer, nn.Conv2d) else _linear_paths(layer, input)


def check_torch(calls: Mapping[str, Call], expected: Tensor, tolerance: float) -> None:
    """Checks contenders that run on torch's kernels, unless the user has traded their accuracy for speed."""
    if torch_math_mode() == "strict":
        check_all(calls, expected, tolerance)
