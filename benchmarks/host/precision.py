"""`precision` beside our own float32, and the size of its files."""

import tempfile
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn

import torch_armops as armops
from torch_armops._cli.timing import check, race, reference

from .. import families
from ..results import Figures
from .model_families import weight_bytes

# Random networks amplify rounding, and a wrong graph is off by 1 or more.
_TOLERANCE = 0.6


def _load(name: str) -> tuple[nn.Module, Tensor]:
    """A decoder's layers, on so few rows that they wait for their weights, or a family."""
    if not name.startswith("decoder-"):
        return families.load(name)
    blocks = [nn.Sequential(nn.Linear(2048, 8192), nn.GELU(), nn.Linear(8192, 2048)) for _ in range(2)]
    return nn.Sequential(*blocks).eval(), torch.randn(int(name.removeprefix("decoder-")), 2048)


def time_precisions(name: str, seconds: float) -> Figures:
    model, input = _load(name)
    expected, calls, sizes = reference(model, input), {}, {}
    for precision in (None, "float16", "bfloat16"):
        who, fast = precision or "float32", armops.optimize(model, (input,), precision=precision, fixed_size=True)
        calls[who] = partial(fast, input)
        check(who, fast(input), expected, _TOLERANCE)
        with tempfile.TemporaryDirectory() as directory:
            armops.save(fast, path := Path(directory, "model.safetensors"))
            sizes[who] = path.stat().st_size / weight_bytes(model)
    return {who: {"seconds": time, "size": sizes[who]} for who, time in race(calls, seconds).items()}
