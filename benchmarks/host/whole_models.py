"""`optimize` and `quantize` against other runtimes."""

import io
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn

import torch_armops as armops
from torch_armops._cli.contenders import OURS
from torch_armops._cli.timing import checked_race, race

from .. import models, photographs
from ..results import Figures
from . import runtimes
from .runtimes import Model

# Quantisation moves the logits a little. Below this cosine, the model is broken and its time means nothing.
_BROKEN = 0.8


def time_float(name: str, seconds: float, peers: Sequence[str]) -> Figures:
    model, input = models.load(name)
    builders = {
        "onnxruntime": lambda: runtimes.onnx_runtime(runtimes.exported(name, model, input)),
        "openvino": lambda: runtimes.open_vino(runtimes.exported(name, model, input)),
        "inductor": lambda: runtimes.frozen_inductor(model, input),
    }
    contenders: dict[str, Model] = {OURS: armops.optimize(model, (input,)), "eager": model}
    contenders |= {peer: builders[peer]() for peer in peers}
    calls = {who: partial(contender, input) for who, contender in contenders.items()}
    return {who: {"seconds": time} for who, time in checked_race(calls, model(input).detach(), 1e-3, seconds).items()}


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
        raise RuntimeError(f"{who} gives a wrong result: its logits have a cosine of {cosine:.2f} with float32's")
    return {"cosine": cosine, "same_answer": int((logits.argmax(1) == expected.argmax(1)).sum()), "images": len(logits)}


def time_int8(name: str, seconds: float, peers: Sequence[str]) -> Figures:
    model, input = models.load(name)
    calibration = photographs.batches(photographs.CALIBRATION)
    modules = {OURS: armops.quantize(model, calibration), "float32": armops.optimize(model, (input,))}
    contenders: dict[str, Model] = {**modules}
    sizes = {who: _saved_bytes(module) for who, module in modules.items()}
    if "onnxruntime" in peers:
        path = runtimes.quantized(runtimes.exported(name, model, input), calibration)
        contenders["onnxruntime"], sizes["onnxruntime"] = runtimes.onnx_runtime(path), path.stat().st_size
    expected, stock_size = _held_out_logits(model), _saved_bytes(model)
    accuracy = {who: _accuracy(who, _held_out_logits(contender), expected) for who, contender in contenders.items()}
    times = race({who: partial(contender, input) for who, contender in contenders.items()}, seconds)
    return {who: {"seconds": times[who], "size": sizes[who] / stock_size, **accuracy[who]} for who in contenders}
