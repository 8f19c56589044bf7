"""What asking for more threads costs where they cannot all have a core. `python -m` runs the measured side."""

import contextlib
import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import torch
from torch import nn

import torch_armops as armops
from torch_armops._cli import networks
from torch_armops._cli.contenders import OURS
from torch_armops._cli.timing import Call

from ..results import Figures, Results
from ..scorecard import Scorecard

_ROUNDS = 3


class Crowd(NamedTuple):
    cpus: int
    threads: int
    busy_processes: int
    goal: float  # The most time, over one thread's in the same place.


CROWDS = {"8-threads-on-1-core": Crowd(1, 8, 0, 1.2), "2-threads-beside-2-busy": Crowd(2, 2, 2, 1.5)}


def _calls() -> dict[str, Call]:
    """One native call of long steps, one of very short steps, and a launch for every layer."""
    network, image = networks.load("mobilenetv2")
    stack, token = nn.Sequential(*(nn.Linear(512, 512) for _ in range(30))).eval(), torch.randn(1, 512)
    layers, patch = nn.Sequential(*(nn.Conv2d(32, 32, 3, padding=1) for _ in range(10))), torch.randn(1, 32, 40, 40)
    return {
        "mobilenetv2": partial(armops.optimize(network, (image,), fixed_size=True), image),
        "one-row-layers": partial(armops.optimize(stack, (token,), fixed_size=True), token),
        "converted-layers": partial(armops.convert(layers), patch),
    }


@contextlib.contextmanager
def _busy_processes(count: int) -> Iterator[None]:
    """Each ends by itself if this process is killed."""
    spin = f"import os\nwhile os.getppid() == {os.getpid()}: sum(range(10000))"
    processes = [subprocess.Popen([sys.executable, "-c", spin]) for _ in range(count)]
    try:
        yield
    finally:
        for process in processes:
            process.kill()
            process.wait()


def _mean_seconds(call: Call, threads: int, seconds: float) -> float:
    """The best time would hide the waits that are the subject here."""
    torch.set_num_threads(threads)
    call()
    calls, start = 0, time.perf_counter()
    while not calls or time.perf_counter() - start < seconds:
        call()
        calls += 1
    return (time.perf_counter() - start) / calls


def _measure(crowd: Crowd, seconds: float) -> Figures:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: crowd.cpus])
    torch.set_num_threads(1)
    calls = _calls()
    sides = {"one thread": 1, OURS: crowd.threads}
    figures: Figures = {who: dict.fromkeys(calls, 0.0) for who in sides}
    turn = seconds / (_ROUNDS * len(calls) * len(sides))
    with _busy_processes(crowd.busy_processes), torch.inference_mode():
        for name, call in calls.items():
            for who in _ROUNDS * list(sides):
                figures[who][name] += _mean_seconds(call, sides[who], turn) / _ROUNDS
    return figures


def time_in_a_crowd(case: str, seconds: float) -> Figures:
    """In a new process, since threads that have already started keep their affinity."""
    figures: Figures = json.loads(subprocess.check_output([sys.executable, "-m", __name__, case, str(seconds)]))
    return figures


def scorecard(results: Results, setting: str) -> Scorecard:
    header = ["Case", "Model", "One thread, ms", "More threads, ms", "Over one thread's time"]
    card = Scorecard(f"Threads that lack cores, mean times: {setting.partition(',')[0]}", header)
    for case, figures in results.cases("crowded", setting).items():
        one, more = figures["one thread"], figures[OURS]
        ratios = {name: more[name] / one[name] for name in one}
        card.rows += [[case, n, f"{one[n] * 1e3:.2f}", f"{more[n] * 1e3:.2f}", f"{ratios[n]:.2f}x"] for n in one]
        card.target_worst(f"`{case}`, slowest", ratios, CROWDS[case].goal, at_most=True)
    return card


if __name__ == "__main__":
    print(json.dumps(_measure(CROWDS[sys.argv[1]], float(sys.argv[2]))))
