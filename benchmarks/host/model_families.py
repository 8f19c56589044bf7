"""The model families: their speed beside other runtimes, how it holds as they grow, and their memory."""

import tempfile
from collections.abc import Sequence
from functools import lru_cache, partial
from pathlib import Path

import torch
from torch import Tensor, nn

import torch_armops as armops
from torch_armops._cli.bench import MODEL_TOLERANCE
from torch_armops._cli.contenders import OURS
from torch_armops._cli.timing import Call, check_all, race, reference

from .. import exports, families
from ..results import Figures
from . import footprint
from .whole_models import peer_models, time_contenders


@lru_cache(maxsize=1)
def optimized(name: str) -> tuple[nn.Module, nn.Module, Tensor]:
    """The family's model, its optimized copy and its input."""
    model, input = families.load(name)
    return model, armops.optimize(model, (input,)), input


def time_family(name: str, seconds: float, peers: Sequence[str]) -> Figures:
    model, fast, input = optimized(name)
    figures = time_contenders(
        {OURS: fast, **peer_models(exports.family_name(name), model, input, peers)}, input, seconds
    )
    figures[OURS]["torch_share"] = sum(row.share for row in armops.explain(fast, (input,)) if row.algorithm == "torch")
    return figures


@torch.no_grad()
def _largest_activation(model: nn.Module, input: Tensor) -> int:
    sizes = [input.numel()]

    def record(module: nn.Module, args: object, output: object) -> None:
        if isinstance(output, Tensor):
            sizes.append(output.numel())

    with nn.modules.module.register_module_forward_hook(record):
        model(input)
    return max(sizes)


def time_growth(name: str, seconds: float) -> Figures:
    """Seconds for each input value, by size. Copying the largest activation shows what memory costs anyone."""
    model, fast, listed = optimized(name)
    inputs = {"as listed": listed, **families.larger_inputs(name, listed)}
    largest = _largest_activation(model, listed)
    calls: dict[str, Call] = {}
    for size, input in inputs.items():
        call = calls[f"{OURS}/{size}"] = partial(fast, input)
        check_all({f"{name}, {size}": call}, reference(model, input), MODEL_TOLERANCE)
        source = torch.ones(largest * input.numel() // listed.numel())
        calls[f"copy/{size}"] = partial(torch.zeros_like(source).copy_, source)
    times = race(calls, seconds)
    return {who: {size: times[f"{who}/{size}"] / inputs[size].numel() for size in inputs} for who in (OURS, "copy")}


def weight_bytes(model: nn.Module) -> int:
    return sum(tensor.nbytes for tensor in model.state_dict().values())


def peak_memory(name: str) -> Figures:
    model, fast, input = optimized(name)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "model.safetensors")
        armops.save(fast, path)
        ours = footprint.measure(partial(armops.load, path), input)
    eager = footprint.measure(partial(footprint.family_model, name), input)
    return {
        OURS: {"call_peak": ours.call_peak, "loaded": ours.loaded},
        "eager": {"call_peak": eager.call_peak, "weights": weight_bytes(model)},
    }
