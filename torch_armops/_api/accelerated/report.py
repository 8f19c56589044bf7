"""What `explain` says about an accelerated model. It adds no hooks, which would have the model captured again."""

import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from torch import nn

from ..._runtime.timing import TimedStep, time_steps
from ...nn._stand_ins import stand_ins_of
from ..dynamo.graphs import Call, observer
from .entries import Entry


class Uncaptured(NamedTuple):
    name: str
    reason: str
    seconds: float = 0.0


def is_accelerated(model: nn.Module) -> bool:
    return any(map(stand_ins_of, model.modules()))


def run_accelerated(model: nn.Module, args: Any, kwargs: Any) -> list[TimedStep | Uncaptured]:
    """The steps of each graph that one call runs, and an `Uncaptured` for what it leaves to Python."""
    paths = {weight.data_ptr(): path.rpartition(".")[0] for path, weight in reversed(list(model.named_parameters()))}
    rows: list[TimedStep | Uncaptured] = []
    in_graphs = 0.0

    def run(call: Call) -> list[Any]:
        nonlocal in_graphs
        start = time.perf_counter()
        results, steps = time_steps(call.runner, call.bound, call.inputs)
        rows.extend(_named(steps, call, paths))
        if call.graph_break:
            rows.append(Uncaptured("(graph break)", call.graph_break))
        in_graphs += time.perf_counter() - start
        return results

    start, observer.run = time.perf_counter(), run
    try:
        model(*args, **kwargs)
    finally:
        observer.run = None
    rest = max(time.perf_counter() - start - in_graphs, 0.0)
    refusals = list(_refusals(model))
    is_whole = rows and not refusals and not any(isinstance(row, Uncaptured) for row in rows)
    reason = "checking guards and weights" if is_whole else "guards, and the Python and converted layers not captured"
    return [*rows, *refusals, Uncaptured("(outside graphs)", reason, rest)]


def _named(steps: list[TimedStep], call: Call, paths: dict[int, str]) -> list[TimedStep]:
    """A capture serves many modules, so only this call's weights tell which layers it runs."""
    originals = call.runner.original.steps
    names = {id(originals[index]): paths.get(weight.data_ptr(), "") for index, weight in call.layer_weights.items()}
    for timed in steps:
        timed.step = timed.step._replace(note=timed.step.note._replace(name=names.get(id(timed.step), "")))
    return steps


def _refusals(model: nn.Module) -> Iterator[Uncaptured]:
    for path, module in model.named_modules():
        for name, entry in stand_ins_of(module).items():
            if isinstance(entry, Entry) and entry.site is not None:
                for reason in dict.fromkeys(refusal.reason for refusal in entry.site.refusals.values()):
                    yield Uncaptured(f"{path}.{name}".lstrip("."), f"not captured: {reason}")
