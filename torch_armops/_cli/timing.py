"""Checks contenders' results, and times them in turn so that a busy moment costs them all alike."""

import copy
import math
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeVar

import torch
from torch import Tensor, nn

Call = Callable[[], Tensor]
Item = TypeVar("Item")

_SAMPLE_SECONDS = 0.003
_MIN_ROUNDS = 5
_TURN_SECONDS = 0.1
_IDLE_SECONDS = 0.01  # Linux may charge another thread's time only at a tick of its clock.
_MAX_IDLE_WAITS = 50  # Under OMP_WAIT_POLICY=active, threads never rest.


@torch.no_grad()
def reference(model: nn.Module, input: Tensor) -> Tensor:
    """The model's output in float64. torch's float32 will not do: on Arm it may be set to multiply in bfloat16."""
    output: Tensor = copy.deepcopy(model).double()(input.double() if input.is_floating_point() else input)
    return output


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


def wait_for_idle_threads() -> None:
    for _ in range(_MAX_IDLE_WAITS):
        before = time.process_time()
        time.sleep(_IDLE_SECONDS)
        if time.process_time() - before < _IDLE_SECONDS / 10:
            return


@torch.inference_mode()
def race_runtimes(calls: Mapping[str, Call], seconds: float) -> dict[str, float]:
    """As `race`, for contenders with thread pools of their own.

    A pool spins for a while after its work. That speeds up its next call and slows anyone else's, so each turn waits
    until all threads rest, and then repeats one call.
    """
    best = dict.fromkeys(calls, math.inf)
    rounds, end = 0, time.perf_counter() + seconds
    while rounds < _MIN_ROUNDS or time.perf_counter() < end:
        for name, call in calls.items():
            wait_for_idle_threads()
            repeats = math.ceil(_TURN_SECONDS / _sample(call, 1))  # This call wakes the pool and fills the caches.
            best[name] = min(best[name], *(_sample(call, 1) for _ in range(repeats)))
        rounds += 1
    return best


@torch.inference_mode()
def check_all(calls: Mapping[str, Call], expected: Tensor, tolerance: float) -> None:
    for name, call in calls.items():
        check(name, call(), expected, tolerance)


def progress(items: Sequence[Item], label: Callable[[Item], str]) -> Iterator[Item]:
    """Names each item on stderr as its turn comes: in place on a terminal, else a line each."""
    clear, end = ("\r\033[K", "") if sys.stderr.isatty() else ("", "\n")
    for number, item in enumerate(items, 1):
        print(f"{clear}[{number}/{len(items)}] {label(item)}", end=end, file=sys.stderr, flush=True)
        yield item
    print(clear, end="", file=sys.stderr, flush=True)
