"""The peak memory of a large model under the entry points that keep its own weights, which count."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

import torch_armops as armops

from . import footprint
from .shapes import LARGE_STACKS

ENTRY_POINTS: dict[str, Callable[[nn.Module], Any]] = {
    "accelerate": armops.accelerate,
    "convert": armops.convert,
    "compile": partial(torch.compile, backend="armops"),
}


def stack(layers: int, channels: int) -> nn.Module:
    model = nn.Sequential()
    for _ in range(layers):
        conv = nn.Conv2d(channels, channels, 3, padding=1)
        nn.init.kaiming_normal_(conv.weight)  # With the default's smaller weights, only the biases reach the output.
        model.extend([conv, nn.ReLU()])
    return model.eval()


def _fused(entry_point: str, make: Callable[[], nn.Module], input: Tensor) -> Any:
    fast = ENTRY_POINTS[entry_point](make())
    if entry_point == "accelerate":  # This has it rewrite at once what it would after some calls.
        fast(input)
        armops.explain(fast, (input,))
    return fast


def live_peaks(name: str, input: Tensor) -> dict[str, int]:
    make = partial(stack, *LARGE_STACKS[name][:2]) if name in LARGE_STACKS else partial(footprint.family_model, name)
    return {
        entry_point: footprint.measure(
            partial(_fused, entry_point, make, input), input, partial(_warm_up, entry_point, make)
        ).peak
        for entry_point in ENTRY_POINTS
    }


def _warm_up(entry_point: str, make: Callable[[], nn.Module]) -> None:
    """Imports the model's code and the entry point's, and starts torch's compiler."""
    make()
    input = torch.randn(1, 16, 8, 8)
    _fused(entry_point, partial(stack, 1, 16), input)(input)
