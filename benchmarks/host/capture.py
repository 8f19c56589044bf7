"""How long `optimize` and `quantize` take, beside a `torch.export` of the example's size."""

import functools
import gc
import time
from collections.abc import Callable

import torch
from torch import Tensor, nn

import torch_armops as armops
from torch_armops._cli.contenders import OURS

from .. import families
from ..results import Figures

_ROUNDS = 2


def _contenders(model: nn.Module, input: Tensor) -> dict[str, Callable[[], object]]:
    return {
        "export": lambda: torch.export.export(model, (input,), strict=False),
        "optimize": lambda: armops.optimize(model, (input,)),
        "fixed": lambda: armops.optimize(model, (input,), fixed_size=True),
        "quantize": lambda: armops.quantize(model, [(input,)], tolerance=None),  # Random networks amplify rounding.
    }


@functools.cache
def _import_everything() -> None:
    for call in _contenders(nn.Conv2d(3, 4, 3).eval(), torch.randn(1, 3, 8, 8)).values():
        call()


def _seconds(call: Callable[[], object]) -> float:
    gc.collect()
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def time_capture(name: str) -> Figures:
    """Export's best round counts, and our first, since SymPy remembers the sizes that it has met."""
    _import_everything()
    calls = _contenders(*families.load(name))
    times = {who: _seconds(call) for who, call in calls.items()}
    export = min(times.pop("export"), *[_seconds(calls["export"]) for _ in range(_ROUNDS)])
    return {OURS: times, "export": {"seconds": export}}
