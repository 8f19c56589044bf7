"""Layers at the extremes of size: so small that the call is the cost, or large enough to share, or past the caches."""

import dataclasses
import math
from functools import partial

import torch

from torch_armops._cli.bench import TOLERANCE
from torch_armops._cli.contenders import OURS, check_torch, ours, torch_paths
from torch_armops._cli.timing import Call, check_all, race, reference
from torch_armops._cli.workloads import TINY, WORKLOADS, Convolution, Gemm, Workload

from ..results import Figures

# Models of 3x3 weights alone, which Winograd enlarges most: their layers, channels and the side of their image.
LARGE_STACKS = {"3x3-120mb": (51, 256, 28), "3x3-400mb": (42, 512, 14)}
SMALL_LAYERS = {layer.name: layer for layer in (TINY, Gemm("linear-8", 8, 8, 8), Convolution("image-2x2", 144, 144, 2))}
LARGE_LAYERS = [name for name, layer in WORKLOADS.items() if layer.macs >= 250_000_000]


def _ten_times(name: str) -> dict[str, Workload]:
    layer = WORKLOADS[name]
    if isinstance(layer, Gemm):
        return {"as listed": layer, "10x rows": dataclasses.replace(layer, m=10 * layer.m)}
    return {
        "as listed": layer,
        "10x batch": dataclasses.replace(layer, batch=10 * layer.batch),
        "10x area": dataclasses.replace(layer, size=round(math.sqrt(10) * layer.size)),
    }


# The first size of each is the one that the others are compared with.
GROWTH: dict[str, dict[str, Workload]] = {
    **{name: _ten_times(name) for name in ("resnet-56", "resnet-28", "mobilenet-56", "pointwise-56")},
    "batch-cliff": {f"batch {n}": Convolution("batch-cliff", 64, 64, 40, batch=n) for n in (1, 15, 16, 32)},
}


def time_small_layer(name: str, seconds: float) -> Figures:
    """Module against module, as a model calls them."""
    layer, input = SMALL_LAYERS[name].build()
    mine, theirs = {OURS: ours(layer, input)}, {"torch": partial(layer, input)}
    expected = reference(layer, input)
    check_all(mine, expected, TOLERANCE)
    check_torch(theirs, expected, TOLERANCE)
    return {who: {"seconds": time} for who, time in race(mine | theirs, seconds).items()}


def time_growth(name: str, seconds: float) -> Figures:
    """Seconds for each multiply-add, by size. torch's figures show what the memory system costs anyone."""
    sizes = GROWTH[name]
    calls: dict[str, Call] = {}
    for size, workload in sizes.items():
        layer, input = workload.build()
        calls[f"{OURS}/{size}"], calls[f"torch/{size}"] = ours(layer, input), partial(layer, input)
        check_all({f"{name}, {size}": calls[f"{OURS}/{size}"]}, reference(layer, input), TOLERANCE)
    times = race(calls, 2 * seconds)
    return {who: {size: times[f"{who}/{size}"] / sizes[size].macs for size in sizes} for who in (OURS, "torch")}


def _on_threads(threads: int, call: Call) -> torch.Tensor:
    torch.set_num_threads(threads)
    return call()


def _on_one_and_two(calls: dict[str, Call]) -> dict[str, Call]:
    return {f"{who}/{threads}": partial(_on_threads, threads, calls[who]) for who in calls for threads in (1, 2)}


def time_scaling(name: str, seconds: float) -> Figures:
    """One thread and two take turns, since a virtual machine's two cores are not always two real ones."""
    layer, input = WORKLOADS[name].build()
    mine, theirs, expected = {OURS: ours(layer, input)}, torch_paths(layer, input), reference(layer, input)
    check_all(_on_one_and_two(mine), expected, TOLERANCE)
    check_torch(_on_one_and_two(theirs), expected, TOLERANCE)
    times = race(_on_one_and_two(mine | theirs), 6 * seconds)
    return {who: {"one": times[f"{who}/1"], "two": times[f"{who}/2"]} for who in mine | theirs}
