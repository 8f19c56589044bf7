"""What `accelerate` costs beside `optimize` once it is warm, and beside stock where it cannot gain."""

import copy
import ctypes
import itertools
import random
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn

import torch_armops as armops
from torch_armops._cli.bench import MODEL_TOLERANCE
from torch_armops._cli.contenders import OURS
from torch_armops._cli.timing import check_all, race, reference

from ..results import Figures
from .model_families import optimized

_WARMING_CALLS = 30
_ACTIVATIONS = (torch.relu, torch.tanh, torch.sigmoid, torch.abs)


@torch.inference_mode()
def time_warm(name: str, seconds: float) -> Figures:
    with torch.inference_mode(False):
        model, frozen, input = optimized(name)
        fast = armops.accelerate(copy.deepcopy(model))
    for _ in range(_WARMING_CALLS):
        fast(input)
    calls = {OURS: partial(fast, input), "optimize": partial(frozen, input), "eager": partial(model, input)}
    check_all(calls, reference(model, input), MODEL_TOLERANCE)
    return {who: {"seconds": time} for who, time in race(calls, seconds).items()}


class _Wandering(nn.Module):
    """The seed of a call chooses its layers and their activations."""

    def __init__(self, width: int, depth: int) -> None:
        super().__init__()
        self.layers, self.depth = nn.ModuleList(nn.Linear(width, width) for _ in range(4)), depth

    def forward(self, x: Tensor, seed: int) -> Tensor:
        draws = random.Random(seed)
        for _ in range(self.depth):
            x = draws.choice(_ACTIVATIONS)(draws.choice(list(self.layers))(x))
        return x


def time_thankless(name: str, seconds: float) -> Figures:
    """Batches of calls, so that the calls on which it tries recording again count."""
    torch.manual_seed(0)
    is_tiny = name == "tiny"
    mlp = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 2))
    model, input = (mlp, torch.randn(1, 8)) if is_tiny else (_Wandering(128, 16), torch.randn(16, 128))

    def run(model: nn.Module, seeds: "itertools.count[int]") -> Tensor:
        for seed in itertools.islice(seeds, 2000 if is_tiny else 300):
            output: Tensor = model(input) if is_tiny else model(input, seed)
        return output

    models = {OURS: armops.accelerate(copy.deepcopy(model.eval())), "eager": model}
    calls = {who: partial(run, each, itertools.count()) for who, each in models.items()}
    return {who: {"seconds": time} for who, time in race(calls, seconds).items()}


def _resident_bytes() -> int:
    ctypes.CDLL(None).malloc_trim(0)  # Tensors of changing sizes leave free pages scattered through the heap.
    return 1024 * int(next(line for line in Path("/proc/self/status").open() if line.startswith("VmRSS")).split()[1])


@torch.inference_mode()
def memory_over_changing_calls(calls: int = 10_000) -> Figures:
    """Each has new sizes. Most have one of a few structures, so that recording goes on, and the rest a new one."""
    draws, model = random.Random(0), armops.accelerate(_Wandering(128, 6).eval())
    resident = {}
    for call in range(1, calls + 1):
        model(torch.randn(draws.randint(2, 20), draws.randint(20, 50), 128), call if call % 4 == 0 else call % 5)
        if call in (calls // 2, calls):
            resident["halfway" if call < calls else "end"] = float(_resident_bytes())
    return {OURS: resident}
