"""The recurrent models beside other runtimes. They have several inputs and outputs."""

import copy
import tempfile
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

import torch_armops as armops
from torch_armops._cli.bench import MODEL_TOLERANCE
from torch_armops._cli.contenders import OURS
from torch_armops._cli.timing import check, race_runtimes

from .. import recurrent
from ..results import Figures
from . import runtimes


def _peers(model: nn.Module, inputs: tuple[Tensor, ...], peers: Sequence[str]) -> dict[str, Callable[[], Any]]:
    arrays = {f"input{number}": input.numpy() for number, input in enumerate(inputs)}
    calls: dict[str, Callable[[], Any]] = {}
    with tempfile.TemporaryDirectory() as directory, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        path = Path(directory, "model.onnx")
        # The older exporter keeps each layer as one operator, which is the peers' fastest form.
        torch.onnx.export(model, inputs, path, input_names=list(arrays), dynamo=False)
        if "onnxruntime" in peers:
            session = runtimes.onnx_session(path)
            calls["onnxruntime"] = lambda: session.run(None, arrays)
        if "openvino" in peers:
            request = runtimes.open_vino_request(path)
            calls["openvino"] = lambda: request.infer(arrays, share_inputs=True, share_outputs=True).to_tuple()
    return calls


def time_recurrent(name: str, seconds: float, peers: Sequence[str]) -> Figures:
    model, inputs = recurrent.load(name)
    fast, converted = armops.optimize(model, inputs), armops.convert(copy.deepcopy(model))
    calls = {OURS: lambda: fast(*inputs), "convert": lambda: converted(*inputs), "eager": lambda: model(*inputs)}
    calls |= _peers(model, inputs, peers) if peers else {}
    with torch.inference_mode():
        expected = copy.deepcopy(model).double()(*[input.double() for input in inputs])
        for who, call in calls.items():
            for result, reference in zip(call(), expected, strict=True):
                check(who, torch.as_tensor(result), reference, MODEL_TOLERANCE)
    return {who: {"seconds": time} for who, time in race_runtimes(calls, seconds).items()}
