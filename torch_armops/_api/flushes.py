"""What `explain` says about an accelerated model: the steps of each program, and where and why its work was flushed."""

import sys
import time
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

from torch import Tensor, nn

from .._frontends.recording.functions import name_of
from .._frontends.recording.linking import Binding
from .._frontends.recording.recording import END_OF_THE_CALL, observer
from .._native import extension
from .._runtime.timing import TimedStep, time_steps
from ..nn._stand_ins import stand_ins_of
from .entries import Entry


class Remark(NamedTuple):
    name: str
    reason: str
    seconds: float = 0.0


def is_accelerated(model: nn.Module) -> bool:
    return any(map(stand_ins_of, model.modules()))


def run_accelerated(model: nn.Module, args: Any, kwargs: Any) -> list[TimedStep | Remark]:
    """One call, with each recording rewritten at once."""
    rows: list[TimedStep | Remark] = []
    in_programs = 0.0

    def run(cause: Any, binding: Binding, given: list[Tensor], numbers: bytes) -> list[Tensor]:
        nonlocal in_programs
        start = time.perf_counter()
        results, steps = time_steps(binding.linked.runner, binding.bound, binding.arguments(given, numbers))
        rows.extend(_named(steps, binding, given, model))
        if cause is not None and cause is not END_OF_THE_CALL:
            rows.append(Remark("(flush)", f"{_place_in_the_model()}: {_describe(cause)}"))
        in_programs += time.perf_counter() - start
        return results

    start, observer.run = time.perf_counter(), run
    try:
        model(*args, **kwargs)
    finally:
        observer.run = None
    rest = max(time.perf_counter() - start - in_programs, 0.0)
    return [*rows, *_unrecorded(model), Remark("(Python)", "the model's own code, and the calls not deferred", rest)]


def _named(steps: list[TimedStep], binding: Binding, given: list[Tensor], model: nn.Module) -> list[TimedStep]:
    """A program serves many modules, so only this call's weights tell which layers it runs."""
    weights = [each for each in (*model.named_parameters(), *model.named_buffers()) if _has_address(each[1])]
    paths = {extension.storage_address(weight): path.rpartition(".")[0] for path, weight in reversed(weights)}
    for timed in steps:
        place = binding.linked.weight_of(timed.step)
        name = "" if place is None else paths.get(extension.storage_address(given[place]), "")
        timed.step = timed.step._replace(note=timed.step.note._replace(name=name))
    return steps


def _has_address(weight: Tensor) -> bool:
    return type(weight) in (Tensor, nn.Parameter) and weight.is_cpu and not (weight.is_sparse or weight.is_nested)


def _describe(cause: Any) -> str:
    if cause is Ellipsis:
        return "the recording is full"
    return cause if isinstance(cause, str) else f"{name_of(cause)} is not deferred, or needs values"


def _place_in_the_model() -> str:
    """The innermost line that is neither ours nor torch's."""
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in ("torch", "torch_armops", "contextlib"):
        frame = frame.f_back
    return f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}" if frame else "torch"


def _unrecorded(model: nn.Module) -> list[Remark]:
    remarks = []
    for path, module in model.named_modules():
        for name, entry in stand_ins_of(module).items():
            if isinstance(entry, Entry) and entry.pacing.rest:
                when = "never recorded" if entry.pacing.is_refused else "recorded only for this table"
                remarks.append(Remark(f"{path}.{name}".lstrip("."), f"{when}, since {entry.pacing.reason}"))
    return remarks
