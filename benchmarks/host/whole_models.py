"""`optimize`, `convert` and `quantize` against other runtimes."""

import copy
import io
from collections.abc import Mapping, Sequence
from functools import partial

import torch
from torch import Tensor, nn

import torch_armops as armops
from torch_armops._cli.bench import MODEL_TOLERANCE
from torch_armops._cli.contenders import OURS, check_torch
from torch_armops._cli.timing import check_all, race, race_runtimes, reference

from .. import exports, models, photographs
from ..results import Figures
from . import runtimes
from .runtimes import Model

# Quantisation moves the logits a little. Below this cosine, the model is broken and its time means nothing.
_BROKEN = 0.8
_TORCHS_OWN = ("eager", "inductor")


def time_contenders(contenders: Mapping[str, Model], input: Tensor, seconds: float) -> Figures:
    """The one named "eager" is the model itself."""
    model = contenders["eager"]
    assert isinstance(model, nn.Module)
    calls = {who: partial(contender, input) for who, contender in contenders.items()}
    expected = reference(model, input)
    check_all({who: calls[who] for who in calls if who not in _TORCHS_OWN}, expected, MODEL_TOLERANCE)
    check_torch({who: calls[who] for who in calls if who in _TORCHS_OWN}, expected, MODEL_TOLERANCE)
    return {who: {"seconds": time} for who, time in race_runtimes(calls, seconds).items()}


def peer_models(export_name: str, model: nn.Module, input: Tensor, peers: Sequence[str]) -> dict[str, Model]:
    builders = {
        "onnxruntime": lambda: runtimes.onnx_runtime(exports.onnx(export_name, model, input)),
        "openvino": lambda: runtimes.open_vino(exports.onnx(export_name, model, input)),
        "inductor": lambda: runtimes.frozen_inductor(model, input),
    }
    return {"eager": model, **{peer: builders[peer]() for peer in peers}}


def time_float(name: str, seconds: float, peers: Sequence[str]) -> Figures:
    model, input = models.load(name)
    contenders: dict[str, Model] = {OURS: armops.optimize(model, (input,)), **peer_models(name, model, input, peers)}
    return time_contenders(contenders, input, seconds)


def time_converted(name: str, seconds: float) -> Figures:
    model, input = models.load(name)
    return time_contenders({OURS: armops.convert(copy.deepcopy(model)), "eager": model}, input, seconds)


def _saved_bytes(model: nn.Module) -> int:
    buffer = io.BytesIO()
    torch.save(model, buffer)
    return buffer.tell()


@torch.inference_mode()
def _held_out_logits(model: Model) -> Tensor:
    return torch.cat([model(*batch) for batch in photographs.batches(photographs.HELD_OUT)])


def _accuracy(who: str, logits: Tensor, expected: Tensor) -> dict[str, float]:
    centred = [each - each.mean(1, keepdim=True) for each in (logits, expected)]
    cosine = float(torch.cosine_similarity(centred[0], centred[1]).mean())
    if not cosine >= _BROKEN:
        raise RuntimeError(f"{who} gives a wrong result: its logits have a cosine of {cosine:.2f} with float64's")
    return {"cosine": cosine}


def time_int8(name: str, seconds: float, peers: Sequence[str]) -> Figures:
    model, input = models.load(name)
    calibration = photographs.batches(photographs.CALIBRATION)
    modules = {OURS: armops.quantize(model, calibration, tolerance=None), "float32": armops.optimize(model, (input,))}
    contenders: dict[str, Model] = {**modules}
    sizes = {who: _saved_bytes(module) for who, module in modules.items()}
    if "onnxruntime" in peers:
        path = runtimes.quantized(exports.onnx(name, model, input), calibration)
        contenders["onnxruntime"], sizes["onnxruntime"] = runtimes.onnx_runtime(path), path.stat().st_size
    expected, stock_size = _held_out_logits(partial(reference, model)), _saved_bytes(model)
    accuracy = {who: _accuracy(who, _held_out_logits(contender), expected) for who, contender in contenders.items()}
    times = race({who: partial(contender, input) for who, contender in contenders.items()}, seconds)
    return {who: {"seconds": times[who], "size": sizes[who] / stock_size, **accuracy[who]} for who in contenders}
