"""A wall-clock table of our layers against torch's fastest path, needing nothing but torch."""

import statistics
from collections import defaultdict
from collections.abc import Sequence

import torch

from . import info
from .contenders import OURS, ours, torch_paths
from .table import markdown
from .timing import checked_race, progress
from .workloads import TINY, Workload

# The reference is torch's float32 result, so this allows for its error as well as for our 1e-5.
TOLERANCE = 2e-5


def time_layer(workload: Workload, seconds: float = 1.5) -> dict[str, float]:
    """Seconds a call, for us and for each of torch's paths."""
    layer, input = workload.build()
    return checked_race(
        {OURS: ours(layer, input), **torch_paths(layer, input)}, layer(input).detach(), TOLERANCE, seconds
    )


def run(workloads: Sequence[Workload], threads: int) -> None:
    torch.set_num_threads(threads)
    info.show()
    rows, speedups = [], defaultdict(list)
    for workload in progress(workloads, lambda workload: workload.name):
        times = time_layer(workload)
        mine = times.pop(OURS)
        theirs, path = min((seconds, path) for path, seconds in times.items())
        rows.append(
            [workload.name, workload.kind, f"{mine * 1e6:,.1f}", f"{theirs * 1e6:,.1f}", path, f"{theirs / mine:.2f}x"]
        )
        if workload is not TINY:
            speedups[workload.kind].append(theirs / mine)
    rows += [
        ["geometric mean", kind, "", "", "", f"{statistics.geometric_mean(each):.2f}x"]
        for kind, each in speedups.items()
    ]
    print("", markdown(["Layer", "Kind", "Ours, us", "torch, us", "torch's fastest", "Speed-up"], rows), sep="\n")
