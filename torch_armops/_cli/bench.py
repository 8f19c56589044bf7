"""Wall-clock times of layers and whole models beside torch, needing nothing but torch."""

import copy
import statistics
from collections import defaultdict
from collections.abc import Sequence
from functools import partial

import torch

from . import info, networks
from .contenders import OURS, check_torch, ours, torch_paths
from .markdown import markdown
from .timing import Call, check_all, progress, race, race_runtimes, reference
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


def time_model(name: str, seconds: float = 4) -> dict[str, float]:
    """Seconds a call, for eager torch in both layouts and for `optimize`."""
    from .._api.optimize import optimize  # It imports torch's tracing machinery, which layers do without.

    model, input = networks.load(name)
    channels_last = copy.deepcopy(model).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    mine: dict[str, Call] = {OURS: partial(optimize(model, (input,)), input)}
    theirs: dict[str, Call] = {
        "eager": partial(model, input),
        "channels_last": partial(channels_last, input.contiguous(memory_format=torch.channels_last)),
    }
    expected = reference(model, input)
    check_all(mine, expected, MODEL_TOLERANCE)
    check_torch(theirs, expected, MODEL_TOLERANCE)
    return race_runtimes(mine | theirs, seconds)


def run_models(names: Sequence[str], threads: int) -> None:
    torch.set_num_threads(threads)
    info.show()
    rows = []
    for name in progress(names, str):
        times = time_model(name)
        milliseconds = [f"{times[who] * 1e3:,.1f}" for who in (OURS, "eager", "channels_last")]
        rows.append([name, *milliseconds, f"{min(times['eager'], times['channels_last']) / times[OURS]:.2f}x"])
    header = ["Model", "optimize, ms", "Eager, ms", "Channels-last, ms", "Speed-up over the faster"]
    print("", markdown(header, rows), sep="\n")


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
