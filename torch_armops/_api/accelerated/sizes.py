"""Keeps the symbolic sizes of a capture cheap, and stops it when they grow too complex or too slow."""

import contextlib
import threading
from collections.abc import Iterator, Sequence
from typing import Any

from torch import Tensor

from ... import _torch
from ..._capture.answers import quick_answer
from ..._capture.symbolic import Budget, require_simple


class _Watcher:
    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._fake_modes: list[Any] = []

    def watch(self, fake_mode: Any) -> None:
        if fake_mode not in self._fake_modes:
            if all(fake_mode.shape_env is not other.shape_env for other in self._fake_modes):
                _torch.wrap_reasoning(fake_mode, self._budget.timed)
            _torch.answer_first(fake_mode, self._answer)
            self._fake_modes.append(fake_mode)

    def _answer(self, op: _torch.Operator, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if op.namespace == "aten":  # The prims that define an operator would count it many times.
            self._budget.add_operator()
        if args and isinstance(args[0], Tensor) and not args[0].is_nested:
            require_simple(args[0].shape)
        return quick_answer(op, args, kwargs)


class _Capture(threading.local):
    watcher: _Watcher | None = None  # None in a capture of the user's own.


_capture = _Capture()


@contextlib.contextmanager
def watching_sizes() -> Iterator[None]:
    """Surrounds one attempt at a capture, which may then raise SizesTooComplexError."""
    with Budget() as budget:
        outer, _capture.watcher = _capture.watcher, _Watcher(budget)
        try:
            yield
        finally:
            _capture.watcher = outer


@_torch.run_while_tracing
def watch_sizes() -> None:
    """Dynamo makes its fake mode itself, with no hook. But it runs a function like this one in mid-trace."""
    if _capture.watcher is not None:
        _capture.watcher.watch(_torch.fake_mode_of())
