"""Builds the jobs of each suite on the host, where references, exports and calibration are cheap."""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F

import torch_armops as armops
from torch_armops._cli import contenders
from torch_armops._cli.bench import TOLERANCE
from torch_armops._cli.contenders import OURS
from torch_armops._cli.workloads import KINDS, WORKLOADS, Convolution, Gemm

from . import acl_peer, calls
from .calls import Job

Jobs = dict[str, Job]  # By contender.


def _float_layer(name: str, peers: bool) -> Jobs:
    workload = WORKLOADS[name]
    layer, input = workload.build()
    expected = layer(input).detach()
    if not peers:
        return {OURS: Job(partial(contenders.ours, layer, input), expected, TOLERANCE)}
    bias = torch.zeros(len(layer.weight)) if layer.bias is None else layer.bias.detach()
    paths = ["linear"] if isinstance(workload, Gemm) else ["eager", "channels_last", "prepacked"]
    return {
        "acl": Job(partial(acl_peer.Layer, workload, input, layer.weight.detach(), bias), expected, 1e-4),
        **{f"torch-{path}": Job(partial(calls.torch_path, path, layer, input), expected, TOLERANCE) for path in paths},
    }


def _half_layer(name: str, peers: bool) -> Jobs:
    layer, input = WORKLOADS[name].build()
    expected = layer.half().float()(input.half().float()).detach()
    return {} if peers else {OURS: Job(partial(contenders.ours, layer.half(), input.half(), True), expected, 2e-2)}


def _int8_gemm(name: str, peers: bool) -> Jobs:
    shape = WORKLOADS[name]
    assert isinstance(shape, Gemm)
    torch.manual_seed(0)
    a, b = (torch.randint(-128, 128, size, dtype=torch.int8) for size in ((shape.m, shape.k), (shape.k, shape.n)))
    expected = a.double() @ b.double()
    if peers:
        return {"torch-int_mm": Job(partial(calls.bound, torch._int_mm, a, b), expected, 0)}
    return {OURS: Job(partial(calls.int8_gemm, a, b), expected, 0)}


def _int8_depthwise(name: str, peers: bool) -> Jobs:
    shape = WORKLOADS[name]
    assert isinstance(shape, Convolution)
    layer, floats = shape.build()
    input = torch.randint_like(floats, 256, dtype=torch.uint8)
    weight = torch.randint_like(layer.weight, -127, 128, dtype=torch.int8)
    bias = torch.randint(-1000, 1000, (shape.cout,), dtype=torch.int32)
    case = calls.Int8Layer(shape, input, weight, bias, output_scale=150.0 * shape.kernel)
    geometry = (shape.stride, shape.padding, shape.dilation, shape.groups)
    sums = F.conv2d(input.double() - case.zero_point, weight.double(), bias.double(), *geometry)
    expected = (sums / case.output_scale + case.zero_point).clamp(0, 255)
    one_step = 1 / 255
    if peers:
        schemes = {"acl-uint8": False, "acl-per-channel": True}
        return {who: Job(partial(calls.acl_int8, case, each), expected, one_step) for who, each in schemes.items()}
    return {OURS: Job(partial(calls.int8_convolution, case), expected, one_step)}


def _float_model(name: str, peers: bool) -> Jobs:
    from .. import models  # Importing transformers is slow, and layers do without it.

    model, input = models.load(name)
    who, contender = ("torch-eager", model) if peers else (OURS, armops.optimize(model, (input,)))
    return {who: Job(partial(calls.bound, contender, input), model(input).detach(), 1e-3)}


def _int8_model(name: str, peers: bool) -> Jobs:
    from .. import models, photographs

    if peers:
        return {}
    small = armops.quantize(models.load(name)[0], photographs.batches(photographs.CALIBRATION))
    input = photographs.load(photographs.CAT)
    # 8-bit results are the same on every instruction set, so the host's are the reference.
    return {OURS: Job(partial(calls.bound, small, input), small(input).detach(), 1e-3)}


BUILDERS: dict[str, Callable[[str, bool], Jobs]] = {
    **dict.fromkeys(KINDS, _float_layer),
    "float16": _half_layer,
    "int8-gemm": _int8_gemm,
    "int8-depthwise": _int8_depthwise,
    "models": _float_model,
    "int8": _int8_model,
}
