"""Checks contenders' results, and times them in turn so that a busy moment costs them all alike."""

import math
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeVar

import torch
from torch import Tensor

Call = Callable[[], Tensor]
Item = TypeVar("Item")

_SAMPLE_SECONDS = 0.003
_MIN_ROUNDS = 5


def relative_error(result: Tensor, expected: Tensor) -> float:
    if result.shape != expected.shape:
        return math.inf
    return float((result.double() - expected.double()).abs().max() / expected.double().abs().max())


def check(name: str, result: Tensor, expected: Tensor, tolerance: float) -> None:
    error = relative_error(result, expected)
    if not error <= tolerance:
        raise RuntimeError(f"{name} gives a wrong result: its error is {error:.1e}, and the limit is {tolerance:.0e}")


def _sample(call: Call, repeats: int) -> float:
    if repeats > 1:
        call()  # Refills the caches that the last contender emptied.
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    return (time.perf_counter() - start) / repeats


@torch.inference_mode()
def race(calls: Mapping[str, Call], seconds: float) -> dict[str, float]:
    """Each call's time in its fastest sample, since interference only ever adds time. Takes about `seconds` in all."""
    repeats = {
        name: math.ceil(_SAMPLE_SECONDS / min(_sample(call, 1) for _ in range(2))) for name, call in calls.items()
    }
    best = dict.fromkeys(calls, math.inf)
    rounds, end = 0, time.perf_counter() + seconds
    while rounds < _MIN_ROUNDS or time.perf_counter() < end:
        for name, call in calls.items():
            best[name] = min(best[name], _sample(call, repeats[name]))
        rounds += 1
    return best


@torch.inference_mode()
def checked_race(calls: Mapping[str, Call], expected: Tensor, tolerance: float, seconds: float) -> dict[str, float]:
    for name, call in calls.items():
        check(name, call(), expected, tolerance)
    return race(calls, seconds)


def progress(items: Sequence[Item], label: Callable[[Item], str]) -> Iterator[Item]:
    """Names each item on stderr as its turn comes: in place on a terminal, else a line each."""
    clear, end = ("\r\033[K", "") if sys.stderr.isatty() else ("", "\n")
    for number, item in enumerate(items, 1):
        print(f"{clear}[{number}/{len(items)}] {label(item)}", end=end, file=sys.stderr, flush=True)
        yield item
    print(clear, end="", file=sys.stderr, flush=True)
