"""Sources of numbers that differ from call to call: torch's generator, Python's and NumPy's, and the clock."""

import contextlib
import os
import queue
import random
import sys
import threading
import types
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch

from ... import _torch
from .code import Reach, is_trusted
from .spies import Surveillance, call_spied

_CLOCKS = [f"{name}{unit}" for name in ("time", "monotonic", "perf_counter") for unit in ("", "_ns")]
_SETTERS = ("manual_seed", "seed", "set_state")


class _Unsettable:
    """torch's global generator, as `torch.manual_seed`, `set_rng_state` and `fork_rng` see it."""

    def __init__(self, attempts: list[str]) -> None:
        self._thread, self._attempts = threading.get_ident(), attempts

    def __getattr__(self, name: str) -> Any:
        if name not in _SETTERS or threading.get_ident() != self._thread:
            return getattr(torch.default_generator, name)
        frame: Any = sys._getframe(1)
        while frame.f_globals.get("__name__") in ("torch.random", "contextlib", *_torch.DISABLING_MODULES):
            frame = frame.f_back
        if not str(frame.f_globals.get("__name__")).startswith("torch."):
            self._attempts.append(name)
        return torch.default_generator.initial_seed if name == "seed" else lambda state: torch.default_generator


@contextlib.contextmanager
def never_rewinding() -> Iterator[list[str]]:
    """Ignores this thread's attempts to set torch's global generator, and lists those that are not torch's own.

    Up to 2.14 at least, torch's tracers put it back as they found it, so other threads would repeat their draws.
    """
    attempts: list[str] = []
    with mock.patch.object(torch.random, "default_generator", _Unsettable(attempts)):
        yield attempts


def source_in(thing: Any) -> str | None:
    """What kind of source it is, or is a method of."""
    if isinstance(thing, types.BuiltinFunctionType) and thing.__module__ == "time":
        return "the clock" if thing.__name__ in _CLOCKS else None
    if type(thing).__name__ in ("method", "builtin_function_or_method", "method-wrapper"):
        thing = thing.__self__
    if isinstance(thing, random.Random):
        return "Python's random numbers"
    if isinstance(thing, (queue.Queue, queue.SimpleQueue)):
        return "what a queue holds"
    if str(type(thing).__module__).startswith("numpy.random"):
        return "NumPy's random numbers"
    is_iterator = hasattr(type(thing), "__next__") and type(thing).__module__ in ("builtins", "itertools")
    return "an iterator's next item" if is_iterator else None


class _Watched:
    """A module's function, whose results are spies for the model's own code and for no other."""

    def __init__(self, function: Callable[..., Any], source: str, reach: Reach, surveillance: Surveillance) -> None:
        self._function, self._source, self._codes, self._surveillance = function, source, reach.codes, surveillance

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if sys._getframe(1).f_code not in self._codes:
            return self._function(*args, **kwargs)
        return call_spied(self._function, self._source, self._surveillance, args, kwargs)


@contextlib.contextmanager
def watching_sources(reach: Reach, surveillance: Surveillance) -> Iterator[None]:
    """Covers the generators that modules keep, and new ones that are given no seed."""

    def note_entropy() -> None:
        frame: Any = sys._getframe(2)
        while frame and is_trusted(name := str(frame.f_globals.get("__name__"))):
            if not name.startswith(("random", "secrets", "numpy.random")):
                return
            frame = frame.f_back
        if frame and frame.f_code in reach.codes:
            surveillance.use("a generator without a seed")

    def seed(self: random.Random, a: Any = None, version: int = 2, stock: Any = random.Random.seed) -> None:
        if a is None:
            note_entropy()
        stock(self, a, version)

    def urandom(size: int, stock: Any = os.urandom) -> Any:
        note_entropy()
        return stock(size)

    with contextlib.ExitStack() as stack:
        if {"random", "secrets", "Random", "SystemRandom", "RandomState", "default_rng"} & reach.names:
            stack.enter_context(mock.patch.object(random.Random, "seed", seed))
            stack.enter_context(mock.patch.object(random, "_urandom", urandom))
        for module in filter(None, map(sys.modules.get, ("random", "numpy.random", "time", "os"))):
            for name in reach.names & vars(module).keys():
                function = vars(module)[name]
                source = "the system's random numbers" if name == "urandom" else source_in(function)
                if source and callable(function):
                    watched = _Watched(function, source, reach, surveillance)
                    stack.enter_context(mock.patch.object(module, name, watched))
        yield
