"""Keeps the symbolic sizes of a capture cheap, and stops it when they grow too complex."""

import contextlib
import threading
from collections.abc import Iterator, Sequence
from typing import Any

from torch import Tensor

from ... import _torch
from ..._capture.symbolic import _answer as quick_answer
from ..._capture.symbolic import require_simple


class _Capture(threading.local):
    watched: list[Any] | None = None  # The fake modes of this thread's capture. None in one of the user's own.


_capture = _Capture()


@contextlib.contextmanager
def watching_sizes() -> Iterator[None]:
    """Surrounds a capture, which may then raise SizesTooComplexError."""
    outer, _capture.watched = _capture.watched, []
    try:
        yield
    finally:
        _capture.watched = outer


@_torch.run_while_tracing
def watch_sizes() -> None:
    """Dynamo makes its fake mode itself, with no hook. But it runs a function like this one in mid-trace."""
    if _capture.watched is not None and (fake_mode := _torch.fake_mode_of()) not in _capture.watched:
        _capture.watched.append(fake_mode)
        _torch.answer_first(fake_mode, _answer)


def _answer(op: _torch.Operator, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if args and isinstance(args[0], Tensor) and not args[0].is_nested:
        require_simple(args[0].shape)
    return quick_answer(op, args, kwargs)
