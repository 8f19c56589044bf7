"""What a frozen model costs apart from its arithmetic: for each step, for each new size, to load and to tune."""

import statistics
import tempfile
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn

import torch_armops as armops
from torch_armops._cli.bench import MODEL_TOLERANCE
from torch_armops._cli.contenders import OURS
from torch_armops._cli.timing import check, check_all, race, reference
from torch_armops._runtime.frozen import FrozenModule
from torch_armops._runtime.tuning import tuned

from ..results import Figures
from . import footprint
from .large_models import live_peaks, stack
from .model_families import optimized, weight_bytes
from .runtimes import Model
from .shapes import LARGE_STACKS
from .whole_models import peer_models, time_contenders

_NEW_SIZES = [(192, 256), (256, 192), (208, 240), (240, 208), (200, 200), (232, 232), (216, 248)]


def time_small_model(name: str, seconds: float, peers: Sequence[str]) -> Figures:
    torch.manual_seed(0)
    model, input = stack(60, 16), torch.randn(1, 16, 4, 4)
    contenders: dict[str, Model] = {OURS: armops.optimize(model, (input,)), **peer_models(name, model, input, peers)}
    return time_contenders(contenders, input, seconds)


@torch.inference_mode()
def _first_call_beyond_later_ones(model: nn.Module, fast: nn.Module, input: Tensor) -> float:
    start = time.perf_counter()
    output = fast(input)
    first = time.perf_counter() - start
    check(f"the size {tuple(input.shape)}", output, reference(model, input), MODEL_TOLERANCE)
    return first - race({OURS: partial(fast, input)}, 0)[OURS]


def time_planning(name: str) -> Figures:
    model, fast, input = optimized(name)
    call = race({OURS: partial(fast, input)}, 1)[OURS]
    extra = [_first_call_beyond_later_ones(model, fast, torch.randn(1, 3, *size)) for size in _NEW_SIZES]
    return {OURS: {"seconds": call, "median": statistics.median(extra), "worst": max(extra)}}


def time_loading(name: str) -> Figures:
    return _loading(*optimized(name))


def large_model_memory(name: str) -> Figures:
    if name in LARGE_STACKS:
        torch.manual_seed(0)
        layers, channels, side = LARGE_STACKS[name]
        model, input = stack(layers, channels), torch.randn(1, channels, side, side)
        fast = armops.optimize(model, (input,))
    else:
        model, fast, input = optimized(name)
    return _loading(model, fast, input) | {who: {"peak": peak} for who, peak in live_peaks(name, input).items()}


def _loading(model: nn.Module, fast: nn.Module, input: Tensor) -> Figures:
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "model.safetensors")
        armops.save(fast, path)
        check_all({"the loaded model": partial(armops.load(path), input)}, reference(model, input), MODEL_TOLERANCE)
        size, used = path.stat().st_size, footprint.measure(partial(armops.load, path), input)
    memory = {"loaded": used.loaded, "peak": used.peak}
    return {OURS: {"weights": weight_bytes(model), "file": size, "seconds": used.seconds, **memory}}


def time_tuning(name: str, seconds: float) -> Figures:
    model, fast, input = optimized(name)
    assert isinstance(fast, FrozenModule)
    start = time.perf_counter()
    faster = tuned(fast)
    tuning = time.perf_counter() - start
    calls = {OURS: partial(faster, input), "estimate": partial(fast, input)}
    check_all(calls, reference(model, input), MODEL_TOLERANCE)
    times = race(calls, seconds)
    rows = zip(armops.explain(fast, (input,)), armops.explain(faster, (input,)), strict=True)
    changes = [before.algorithm != after.algorithm for before, after in rows if after.tuning]
    ours = {"seconds": times[OURS], "tuning": tuning, "timed": len(changes), "changed": sum(changes)}
    return {OURS: ours, "estimate": {"seconds": times["estimate"]}}
