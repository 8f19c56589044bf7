"""The voice and camera models beside other runtimes. Some have several inputs and outputs."""

import copy
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

import torch_armops as armops
from torch_armops._cli.bench import MODEL_TOLERANCE
from torch_armops._cli.contenders import OURS
from torch_armops._cli.timing import race, race_runtimes

from .. import streams
from ..results import Figures
from . import footprint, runtimes


def _peers(model: nn.Module, inputs: tuple[Tensor, ...], peers: Sequence[str]) -> dict[str, Callable[[], Any]]:
    arrays = {f"input{number}": input.numpy() for number, input in enumerate(inputs)}
    calls: dict[str, Callable[[], Any]] = {}
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "model.onnx")
        streams.export(model, inputs, path)
        if "onnxruntime" in peers:
            session = runtimes.onnx_session(path)
            calls["onnxruntime"] = lambda: session.run(None, arrays)
        if "openvino" in peers:
            request = runtimes.open_vino_request(path)
            calls["openvino"] = lambda: request.infer(arrays, share_inputs=True, share_outputs=True).to_tuple()
    return calls


def time_stream(name: str, seconds: float, peers: Sequence[str]) -> Figures:
    model, inputs = streams.load(name)
    fast = armops.optimize(model, inputs)
    calls = {OURS: lambda: fast(*inputs), "eager": lambda: model(*inputs)}
    if name in streams.RECURRENT:
        converted = armops.convert(copy.deepcopy(model))
        calls["convert"] = lambda: converted(*inputs)
    calls |= _peers(model, inputs, peers) if peers else {}
    with torch.inference_mode():
        expected = streams.references(model, inputs)
        for who, call in calls.items():
            for result, reference in zip(call(), expected, strict=True):
                streams.check(who, torch.as_tensor(result), reference, MODEL_TOLERANCE)
    return {who: {"seconds": time} for who, time in race_runtimes(calls, seconds).items()}


def time_long_sequence(name: str, seconds: float) -> Figures:
    """One saved model at its usual length and at ten times that. Both have their steps in dimension 1."""
    model, (input,) = streams.load(name)
    inputs = {"1x": input, "10x": torch.randn_like(input.repeat(1, 10, 1))}
    with tempfile.TemporaryDirectory() as directory:
        armops.save(armops.optimize(model, (input,)), path := Path(directory, "model.safetensors"))
        loaded, load = armops.load(path), partial(armops.load, path)
        memory = {length: footprint.measure(load, each).call_peak for length, each in inputs.items()}
    streams.check(OURS, loaded(inputs["10x"])[0], streams.references(model, (inputs["10x"],))[0], MODEL_TOLERANCE)
    times = race({length: partial(loaded, each) for length, each in inputs.items()}, seconds)
    return {length: {"seconds": times[length], "memory": memory[length]} for length in inputs}
