"""Which Python frames Dynamo captures for an accelerated model, and what happens when it cannot.

Pickles of accelerated models name `Captures` and give it its arguments: change neither.
"""

import builtins
import collections
import contextlib
import dataclasses
import inspect
import itertools
import os
import types
import warnings
from collections.abc import Callable, Hashable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import nn

from ... import _torch
from ..._capture.generators import never_rewinding
from ..._capture.progress import progress
from ..._capture.quiet import quiet
from ..._capture.symbolic import SizesTooComplexError
from ..._runtime import forks
from ..._runtime.frozen import depth_of_the_call
from ...nn import _route
from . import boxes
from .backend import Backend, graphs_made
from .sizes import watch_sizes, watching_sizes

MAX_CAPTURES = 8  # Of one piece of code, for one kind of module.

_OURS, _TORCH = f"{Path(__file__).parents[2]}{os.sep}", f"{Path(torch.__file__).parent}{os.sep}"
_numbers = itertools.count()


def _call(entry: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    watch_sizes()
    return entry.call_own(*args, **kwargs)


class _Refusal(NamedTuple):
    reason: str
    failed: bool = False
    with_its_calls: bool = True  # They would meet the same limit or failure, each in turn.


_UNCAPTURABLE = _Refusal("Dynamo cannot capture a loop or block in it", with_its_calls=False)


class Site:
    """The captures of one method, for the modules of one class whose weights have the same shapes.

    What it leaves to Python still calls the entries of submodules, which have sites of their own.
    """

    def __init__(self, backend: Backend, warn: Callable[[str], None]) -> None:
        boxes.serve_torchvision()
        self._warn = warn
        self._sizes_may_vary = True
        self.counts: collections.Counter[types.CodeType] = collections.Counter()
        self.refusals: dict[types.CodeType, _Refusal] = {}
        self._unconfirmed: dict[types.CodeType, _Refusal] = {}
        self._without_graphs: set[types.CodeType] = set()
        self._weightless: set[types.CodeType] = set()
        # Dynamo keeps captures on the code, graphs in the globals, and which sizes vary under the name.
        self.code = _call.__code__.replace(co_name=f"accelerated_{next(_numbers)}")
        names = {"__name__": "accelerated", "__builtins__": builtins, "watch_sizes": watch_sizes}
        self._run = _torch.compile_frames(types.FunctionType(self.code, names), backend, self._on_frame)

    def run(self, entry: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        outer, boxes.call.is_accelerated = boxes.call.is_accelerated, True
        try:
            result = self._run(entry, args, kwargs)
        except BaseException:
            self._unconfirmed = {}  # Python fails too, so the call was at fault and not the capture.
            raise
        finally:
            boxes.call.is_accelerated = outer
        if self._unconfirmed:
            confirmed, self._unconfirmed = self._unconfirmed, {}
            self.refusals |= confirmed
            for refusal in confirmed.values():
                if refusal.failed:
                    self._warn(refusal.reason)
        return result

    def _on_frame(self, frame: Any, capture: Callable[[bool], Any]) -> Any:
        """Dynamo calls this for a frame that none of its captures serves."""
        code = frame.f_code
        if code in self._weightless:
            return _torch.skip_frame(and_its_calls=True)
        if code is not self.code:
            if code.co_filename.startswith(_OURS):  # Converted layers, and entries, which call Dynamo themselves.
                return _torch.skip_frame(and_its_calls=code.co_name != "call_own")
            if not _sees_weights(frame):  # Such as code that filters boxes, which is slow to capture for no gain.
                if not code.co_flags & inspect.CO_VARARGS:  # A decorator's code also wraps other functions.
                    self._weightless.add(code)
                return _torch.skip_frame(and_its_calls=True)
            if code.co_filename.startswith(_TORCH):
                return _torch.skip_frame()
        if refusal := self.refusals.get(code) or self._unconfirmed.get(code):
            return _torch.skip_frame(refusal.with_its_calls)
        if self.counts[code] >= MAX_CAPTURES:
            return self._refuse(code, _Refusal(f"it was captured {MAX_CAPTURES} times, for other sizes or values"))
        graphs_before = graphs_made.count
        try:
            captured = self._capture(capture)
        except Exception as error:
            return self._refuse(code, _Refusal(f"capturing it failed with {_summary(error)}", failed=True))
        if captured is None:
            # The frames that only led here would be traced as far as this again, for every new size.
            for caller in self._without_graphs:
                self._refuse(caller, _UNCAPTURABLE)
            return self._refuse(code, _UNCAPTURABLE)
        if graphs_made.count == graphs_before:
            self._without_graphs.add(code)
        self.counts[code] += 1
        return captured

    def _capture(self, capture: Callable[[bool], Any]) -> Any:
        """Dynamo makes a size symbolic once it has seen it change. If that blows up, each size gets a capture."""
        with forks.tracing, progress("capturing the model"), quiet(*_torch.DYNAMO_LOGGERS), _accelerating():
            try:
                with watching_sizes():
                    return capture(self._sizes_may_vary)
            except SizesTooComplexError:
                self._sizes_may_vary = False
            try:
                with watching_sizes():
                    return capture(False)
            except SizesTooComplexError:  # The caller marked a size as dynamic.
                raise RuntimeError("its arithmetic on sizes is too involved") from None

    def _refuse(self, code: types.CodeType, refusal: _Refusal) -> Any:
        self._unconfirmed[code] = refusal
        return _torch.skip_frame(refusal.with_its_calls)


@contextlib.contextmanager
def _accelerating() -> Iterator[None]:
    outer, _route.capture.is_accelerating = _route.capture.is_accelerating, True
    try:
        with never_rewinding():
            yield
    finally:
        _route.capture.is_accelerating = outer


def has_weights(module: object) -> bool:
    return isinstance(module, nn.Module) and any(True for _ in itertools.chain(module.parameters(), module.buffers()))


def _sees_weights(frame: Any) -> bool:
    """A module may also be a decorator's first argument, or in a list of layers."""
    seen = frame.f_locals.values()
    return any(has_weights(each[0] if type(each) in (tuple, list) and each else each) for each in seen)


def _summary(error: BaseException) -> str:
    error = getattr(error, "inner_exception", error)  # Dynamo wraps what a backend raises.
    return ": ".join([type(error).__name__, *str(error).strip().splitlines()[:1]])


class Captures:
    """All that belongs to one accelerated model. A copy has the same settings, and no captures yet."""

    def __init__(self, fast_math: bool, algorithm: str | None, precision: str | None = None) -> None:
        self._backend = Backend(fast_math, algorithm, precision)
        self.sites: dict[Hashable, Site] = {}
        self._has_warned = False

    def site(self, kind: Hashable) -> Site:
        return self.sites.get(kind) or self.sites.setdefault(kind, Site(self._backend, self._warn))

    def _warn(self, reason: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            warnings.warn(
                f"part of an accelerated model runs unfused, on converted layers, because {reason}. "
                "torch_armops.explain shows which part",
                RuntimeWarning,
                stacklevel=depth_of_the_call(),
            )

    def __reduce__(self) -> tuple[Any, ...]:
        return Captures, dataclasses.astuple(self._backend)
