"""What runs inside the lane. Each function prepares its weights there, and returns the call to be priced."""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

import torch_armops as armops
from torch_armops._cli import workloads
from torch_armops._cli.contenders import torch_paths
from torch_armops._cli.timing import Call
from torch_armops._ops.convolution import Convolution
from torch_armops._ops.planning import plan_convolution

from . import acl_peer


class Job(NamedTuple):
    """Pickled on the host. `prepare` returns the call."""

    prepare: Callable[[], Callable[[], Any]]
    expected: Tensor
    tolerance: float
    cores: tuple[str, ...] = ()  # The only cores that it is modelled on, if any are named.
    variables: tuple[tuple[str, str], ...] = ()  # For the emulator's environment.


class Int8Layer(NamedTuple):
    """uint8 activations and symmetric int8 weights. Every channel has one scale, so each 8-bit scheme can run it."""

    workload: workloads.Convolution
    input: Tensor
    weight: Tensor
    bias: Tensor
    output_scale: float
    zero_point: int = 128


def bound(function: Callable[..., Tensor], *arguments: Any) -> Call:
    return partial(function, *arguments)


def saved_model(contents: bytes, *inputs: Tensor) -> Call:
    """Loading chooses the algorithms, so they are those of the emulated core."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "model.safetensors")
        path.write_bytes(contents)
        return partial(armops.load(path), *inputs)


def torch_path(path: str, layer: nn.Conv2d | nn.Linear, input: Tensor) -> Call:
    return torch_paths(layer, input)[path]


def prepared_gemm(a: Tensor, b: Tensor) -> Call:
    return partial(armops.gemm, a, armops.prepare_gemm(b))


def int8_convolution(case: Int8Layer) -> Call:
    """The call that a quantised model makes."""
    shape = case.workload
    layer = Convolution.of_conv2d(case.weight.shape, shape.stride, shape.padding, shape.dilation, shape.groups)
    form = plan_convolution(case.input, case.weight, layer).form
    prepared = torch.ops.arm._prepare_convolution(case.weight, shape.groups, form)
    return partial(
        torch.ops.arm._convolution.default,
        *(case.input, prepared, case.bias, None, *layer),
        scales=[1.0, 1.0, case.output_scale, 1.0],
        zero_points=[case.zero_point, 0, case.zero_point, 0],
        channel_scales=torch.ones(shape.cout),
    )


def acl_int8(case: Int8Layer, per_channel: bool) -> acl_peer.Layer:
    weight = case.weight if per_channel else (case.weight.int() + 128).to(torch.uint8)
    of_weight = ([1.0] * len(weight), 0) if per_channel else ([1.0], 128)
    quantization = [([1.0], case.zero_point), of_weight, ([], 0), ([case.output_scale], case.zero_point)]
    return acl_peer.Layer(case.workload, case.input, weight, case.bias, quantization)
