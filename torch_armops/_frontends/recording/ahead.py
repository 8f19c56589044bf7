"""Starts a program on other threads while the model's Python is still recording it.

A method usually records what it did last time. Each stage starts only once the recording has matched that up to the
stage's end, so what it computes is right. If the rest then differs, the work is dropped, and the flush starts afresh.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ... import _torch
from ..._native import extension
from ..._runtime.runner import Runner
from ..._runtime.straight_line import compile_body, quickest
from .caches import Rooms
from .linking import Binding
from .operations import Work
from .stages import BoundStages, Run
from .structures import Expected


class _StretchFailedError(Exception):
    """Running it again by itself either succeeds, with a step moved to float32, or raises the real error."""


class Ahead:
    """For one recording, up to its flush."""

    def __init__(self, expected: Expected) -> None:
        self._expected = expected
        self._run: Run | None = None
        self._numbers_checked = 0

    def advance(self, work: Work) -> int:
        """Starts the next stage. Returns the calls that the one after it needs, or 0 if there will be none."""
        if self._run is None and self._numbers_checked:  # It was dropped, so this is another recording.
            return 0
        bound = self._expected.find(work, self._numbers_checked)
        self._numbers_checked = len(work.numbers)
        if self._run is None and bound is not None and extension.threads() > 1 and extension.open_lane():
            self._run = Run(bound, Rooms())
        run = self._run
        if run is None or run.bound is not bound:
            self.drop()
            return 0
        try:
            run.step(work, _start)
        except Exception:  # The flush meets it again, if it is the user's to see.
            self.drop()
            return 0
        except BaseException:
            self.drop()
            raise
        return bound.stages[run.done].calls if run.done < len(bound.stages) else 0

    def finish(self, bound: BoundStages | None, work: Work) -> tuple[list[Tensor], Rooms] | None:
        """The results, if it has run that program."""
        run = self._run
        if run is None or run.bound is not bound or run.done < len(run.bound.stages) or not extension.wait_for_lane():
            self.drop()
            return None
        self._run = None
        extension.close_lane()
        return run.finish(work, _start), run.rooms

    def drop(self) -> None:
        run, self._run = self._run, None
        if run is not None:
            extension.close_lane()
            run.rooms.release()


def _start(binding: Binding, given: list[Tensor], numbers: bytes) -> list[Tensor]:
    linked = binding.linked
    if linked.deferring is None:
        linked.deferring = _compile_deferring(linked.runner)
    results: list[Tensor] = linked.deferring(binding.bound.names, *binding.arguments(given, numbers))
    return results


def _compile_deferring(runner: Runner) -> Callable[..., Any]:
    """Its stretches only start. Any of torch's steps first waits for them, since it may read what they make."""

    def wrap(function: Any, place: int) -> Any:
        quick = quickest(function, place)
        if place in runner.stretches:
            return functools.partial(_defer, quick)
        is_pythons = not isinstance(function, _torch.Operator) and function.__module__ == operator.add.__module__
        reads_no_values = is_pythons or function is torch.ops.aten.sym_size.int
        return quick if reads_no_values else functools.partial(_after_waiting, quick)

    return compile_body(runner.body, wrap)


def _defer(function: Callable[..., Any], *args: Any) -> Any:
    try:
        extension.defer_next_stretch(True)
        return function(*args)
    finally:
        extension.defer_next_stretch(False)


def _after_waiting(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if not extension.wait_for_lane():
        raise _StretchFailedError
    return function(*args, **kwargs)
