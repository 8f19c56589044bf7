"""Wall-clock times of layers beside torch, needing nothing but torch."""

import statistics
from collections import defaultdict
from collections.abc import Sequence

import torch

from . import info
from .contenders import OURS, check_torch, ours, torch_paths
from .markdown import markdown
from .timing import check_all, progress, race, reference
from .workloads import TINY, Workload

# Of the largest output, against float64.
TOLERANCE = 1e-5
MODEL_TOLERANCE = 1e-3  # Random networks amplify rounding.


def time_layer(workload: Workload, seconds: float = 1.5) -> dict[str, float]:
    """Seconds a call, for us and for each of torch's paths."""
    layer, input = workload.build()
    mine, theirs, expected = {OURS: ours(layer, input)}, torch_paths(layer, input), reference(layer, input)
    check_all(mine, expected, TOLERANCE)
    check_torch(theirs, expected, TOLERANCE)
    return race(mine | theirs, seconds)


def run_layers(workloads: Sequence[Workload], threads: int) -> None:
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
