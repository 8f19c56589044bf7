"""What `explain` says about an accelerated model. It adds no hooks, which would have the model captured again."""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from torch import Tensor, nn

from ..._runtime.steps import Body
from ...nn._stand_ins import stand_ins_of
from .entries import Entry
from .graphs import Call, observer


class Uncaptured(NamedTuple):
    name: str
    reason: str
    seconds: float = 0.0


# Runs a body with its buffers and inputs, and returns its rows and its results.
RunBody = Callable[[Body, dict[str, Tensor], Sequence[Any]], tuple[list[Any], list[Any]]]


def is_accelerated(model: nn.Module) -> bool:
    return any(map(stand_ins_of, model.modules()))


def run_accelerated(model: nn.Module, args: Any, kwargs: Any, run_body: RunBody) -> list[Any]:
    """The rows of each graph that one call runs, and an `Uncaptured` for what it leaves to Python."""
    paths = {weight.data_ptr(): path.rpartition(".")[0] for path, weight in reversed(list(model.named_parameters()))}
    rows: list[Any] = []
    in_graphs = 0.0

    def run(call: Call) -> list[Any]:
        nonlocal in_graphs
        start = time.perf_counter()
        graph_rows, results = run_body(_named(call, paths), call.buffers, call.inputs)
        rows.extend(graph_rows)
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


def _named(call: Call, paths: dict[int, str]) -> Body:
    """A capture serves many modules, so only this call's weights tell which layers it runs."""
    steps = []
    for index, step in enumerate(call.body.steps):
        weight = call.layer_weights.get(index)
        name = "" if weight is None else paths.get(weight.data_ptr(), "")
        steps.append(step._replace(note=step.note._replace(name=name)))
    return call.body._replace(steps=steps)


def _refusals(model: nn.Module) -> Iterator[Uncaptured]:
    for path, module in model.named_modules():
        for name, entry in stand_ins_of(module).items():
            if isinstance(entry, Entry) and entry.site is not None:
                for reason in dict.fromkeys(refusal.reason for refusal in entry.site.refusals.values()):
                    yield Uncaptured(f"{path}.{name}".lstrip("."), f"not captured: {reason}")
