"""Builds the jobs of each suite on the host, where references, exports and calibration are cheap."""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import torch_armops as armops
from torch_armops._cli import contenders
from torch_armops._cli.bench import MODEL_TOLERANCE, TOLERANCE
from torch_armops._cli.contenders import OURS
from torch_armops._cli.timing import Call, reference
from torch_armops._cli.workloads import WORKLOADS, Convolution, Gemm

from .. import exports, families, streams
from . import acl_peer, blocks, calls, runtimes
from .calls import Job
from .cases import FEW_ROWS, FEW_ROWS_FEATURES, INT8_KERNELS, KINDS, PI5, V1, default_cores, family_peers

Jobs = dict[str, Job]  # By contender.
# In 16 bits the peers are off by up to 0.4 on these random networks, and a wrong graph by 1 or more.
_HALF_MODEL_TOLERANCE = 0.6


def _float_layer(name: str, peers: bool) -> Jobs:
    workload = WORKLOADS[name]
    layer, input = workload.build()
    expected = reference(layer, input)
    if not peers:
        return {OURS: Job(partial(contenders.ours, layer, input), expected, TOLERANCE)}
    bias = torch.zeros(len(layer.weight)) if layer.bias is None else layer.bias.detach()
    paths = ["linear"] if isinstance(workload, Gemm) else ["eager", "channels_last", "prepacked"]
    return {
        "acl": Job(partial(acl_peer.Layer, workload, input, layer.weight.detach(), bias), expected, 1e-4),
        **{f"torch-{path}": Job(partial(calls.torch_path, path, layer, input), expected, TOLERANCE) for path in paths},
    }


def _bfloat16_mode(name: str, peers: bool) -> Jobs:
    """Stock torch as AWS recommends running it on Graviton 3."""
    if not peers:
        return {}
    layer, input = WORKLOADS[name].build()
    job = Job(
        partial(calls.torch_path, "linear" if isinstance(layer, nn.Linear) else "prepacked", layer, input),
        reference(layer, input),
        2e-2,
        cores=(V1,),
        variables=(("DNNL_DEFAULT_FPMATH_MODE", "BF16"),),
    )
    return {"torch-bf16": job}


def _half_layer(name: str, peers: bool) -> Jobs:
    layer, input = WORKLOADS[name].build()
    expected = reference(layer.half(), input.half())
    return {} if peers else {OURS: Job(partial(contenders.ours, layer.half(), input.half(), True), expected, 2e-2)}


def _int8_gemm(name: str, peers: bool) -> Jobs:
    shape = WORKLOADS[name]
    assert isinstance(shape, Gemm)
    torch.manual_seed(0)
    a, b = (torch.randint(-128, 128, size, dtype=torch.int8) for size in ((shape.m, shape.k), (shape.k, shape.n)))
    expected = a.double() @ b.double()
    if peers:
        return {"torch-int_mm": Job(partial(calls.bound, torch._int_mm, a, b), expected, 0)}
    return {OURS: Job(partial(calls.prepared_gemm, a, b), expected, 0)}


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


def _saved(module: nn.Module, *inputs: Tensor) -> Callable[[], Call]:
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "model.safetensors")
        armops.save(module, path)
        return partial(calls.saved_model, path.read_bytes(), *inputs)


def _frozen(module: nn.Module, input: Tensor, expected: Tensor) -> Jobs:
    return {OURS: Job(_saved(module, input), expected, MODEL_TOLERANCE)}


def _in_16_bits(model: nn.Module, input: Tensor, tolerance: float, on_v1: bool) -> Jobs:
    """By precision. Each is optimized and saved here, and N1 has no bfloat16."""
    expected, jobs = reference(model, input), {}
    for precision in ["float16", *["bfloat16"] * on_v1]:
        prepare = _saved(armops.optimize(model, (input,), precision=precision, fixed_size=True), input)
        jobs[precision] = Job(prepare, expected, tolerance, cores=(V1,) if precision == "bfloat16" else ())
    return jobs


def _gemm_in_16_bits(name: str, peers: bool) -> Jobs:
    layer, input = WORKLOADS[name].build()
    return {} if peers else _in_16_bits(layer.eval(), input, 2e-2, on_v1=True)


def _family_in_16_bits(name: str, peers: bool) -> Jobs:
    if peers:  # The other families' peers are in their float32 suite.
        return _family(name, peers) if name == families.HEADLINE else {}
    return _in_16_bits(*families.load(name), _HALF_MODEL_TOLERANCE, on_v1=V1 in default_cores("families-16", name))


def _family(name: str, peers: bool) -> Jobs:
    model, input = families.load(name)
    expected = reference(model, input)
    if not peers:
        return _frozen(armops.optimize(model, (input,)), input, expected)
    path, jobs = exports.onnx(exports.family_name(name), model, input), {}
    for peer, cores in family_peers(name).items():
        runtime, precision = peer.split("-")
        if runtime == "ncnn":
            prepare = partial(runtimes.ncnn, *exports.ncnn(path), precision, input, expected.shape)
        else:
            prepare = partial(runtimes.onnx_runtime, path, precision, input)
        tolerance = MODEL_TOLERANCE if precision == "float32" else _HALF_MODEL_TOLERANCE
        jobs[peer] = Job(prepare, expected, tolerance, cores, variables=(("ARM_CPUINFO", "1"),))
    return jobs


def _on_four_threads(name: str, peers: bool) -> Jobs:
    model, input = families.load(name)
    if not peers:
        return {OURS: _in_16_bits(model, input, _HALF_MODEL_TOLERANCE, on_v1=False)["float16"]._replace(cores=(PI5,))}
    expected = reference(model, input)
    files = exports.ncnn(exports.onnx(exports.family_name(name), model, input))
    prepare = partial(runtimes.ncnn, *files, "float16", input, expected.shape)
    return {"ncnn-float16": Job(prepare, expected, _HALF_MODEL_TOLERANCE, cores=(PI5,))}


def _stream(name: str, peers: bool) -> Jobs:
    model, inputs = streams.load(name)
    expected = streams.references(model, inputs)[0]
    if not peers:
        return {OURS: Job(_saved(armops.optimize(model, inputs), *inputs), expected, MODEL_TOLERANCE)}
    path = exports.DIRECTORY / "streams" / f"{name}.onnx"
    path.parent.mkdir(parents=True, exist_ok=True)
    streams.export(model, inputs, path)
    prepare = partial(runtimes.onnx_runtime, path, "float32", *inputs)
    return {"onnxruntime-float32": Job(prepare, expected, MODEL_TOLERANCE, variables=(("ARM_CPUINFO", "1"),))}


def _float_model(name: str, peers: bool) -> Jobs:
    from .. import models  # Importing transformers is slow, and layers do without it.

    model, input = models.load(name)
    expected = reference(model, input)
    if peers:
        return {"torch-eager": Job(partial(calls.bound, model, input), expected, MODEL_TOLERANCE)}
    return _frozen(armops.optimize(model, (input,)), input, expected)


def _int8_model(name: str, peers: bool) -> Jobs:
    from .. import models, photographs

    if peers:
        return {}
    small = armops.quantize(models.load(name)[0], photographs.batches(photographs.CALIBRATION), tolerance=None)
    input = photographs.load(photographs.CAT)
    # 8-bit results are the same on every instruction set, so the host's are the reference.
    return _frozen(small, input, small(input).detach())


def _int8_family(name: str, peers: bool) -> Jobs:
    if peers:
        return {}
    model, input = families.load(name)
    small = armops.quantize(model, [(input,)], fixed_size=True, tolerance=None)  # Random networks amplify rounding.
    return _frozen(small, input, small(input).detach())


def _few_rows(name: str, peers: bool) -> Jobs:
    if peers:
        return {}
    form, rows = FEW_ROWS[name]
    torch.manual_seed(0)
    layer, input = nn.Linear(FEW_ROWS_FEATURES, FEW_ROWS_FEATURES).eval(), torch.randn(rows, FEW_ROWS_FEATURES)
    if form == "frozen":
        small = armops.quantize(layer, [(input,)], dynamic=True, fixed_size=True)
        int8 = _frozen(small, input, small(input).detach())[OURS]
        single = _frozen(armops.optimize(layer, (input,), fixed_size=True), input, reference(layer, input))[OURS]
    else:
        a, b = (torch.randint_like(x, -128, 128, dtype=torch.int8) for x in (input, layer.weight))
        int8 = Job(partial(calls.prepared_gemm, a, b), a.double() @ b.double(), 0)
        single = Job(partial(calls.prepared_gemm, a.float(), b.float()), int8.expected, TOLERANCE)
    jobs = {isa: int8._replace(cores=on, variables=(("TORCH_ARMOPS_ISA", isa),)) for isa, on in INT8_KERNELS.items()}
    return {"float32": single, **jobs}


def _in_blocks(name: str, peers: bool) -> Jobs:
    model, input = blocks.load(name)
    jobs = {}
    for precision in () if peers else blocks.PRECISIONS:
        small = armops.optimize(model, (input,), precision=precision, fixed_size=True)
        # Instruction sets round the inputs a little differently.
        jobs[precision] = Job(_saved(small, input), small(input).detach(), 2e-2)
    return jobs


BUILDERS: dict[str, Callable[[str, bool], Jobs]] = {
    **dict.fromkeys(KINDS, _float_layer),
    "float16": _half_layer,
    "int8-gemm": _int8_gemm,
    "int8-depthwise": _int8_depthwise,
    "bfloat16-mode": _bfloat16_mode,
    "gemm-16": _gemm_in_16_bits,
    "families": _family,
    "families-16": _family_in_16_bits,
    "four-threads": _on_four_threads,
    "streams": _stream,
    "models": _float_model,
    "int8": _int8_model,
    "int8-families": _int8_family,
    "int8-rows": _few_rows,
    "blocks": _in_blocks,
}
