"""Keeps symbolic sizes cheap: it sets a trace up to skip needless work, and limits how far sizes may grow."""

import functools
import itertools
import math
import time
from collections.abc import Callable, Sequence
from typing import Any

import sympy
import torch
from torch import Tensor

from ... import _torch
from .answers import quick_answer

# Terms in one size. Convolutions leave under 10 and a U-Net's crops under 100. TensorFlow-style padding multiplies them
# by five at each stride, and SymPy's time grows faster still.
MAX_TERMS = 150
# The time for reasoning, in the units of `_unit`. Tracing an operator at a fixed size takes about 5.
_BASE_UNITS = 1500
_UNITS_FOR_AN_OPERATOR = 10


class SizesTooComplexError(BaseException):
    """Not an Exception, so that neither torch nor the model swallows it."""


class Budget:
    """As a context, stops a trace that spends too long reasoning about sizes, as Swin's windows make it do."""

    def __init__(self) -> None:
        self._spent, self._start, self._allowed = 0.0, 0.0, _BASE_UNITS * _unit()
        self._is_timing = False

    def __enter__(self) -> "Budget":
        return self

    def __exit__(self, *error: object) -> None:
        self._allowed = math.inf  # The rewrite goes on using the same sizes.

    def add_operator(self) -> None:
        self._allowed += _UNITS_FOR_AN_OPERATOR * _unit()

    def timed(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            outermost = not self._is_timing
            if outermost:
                self._is_timing, self._start = True, time.thread_time()
            try:
                if self._spent + time.thread_time() - self._start > self._allowed:
                    raise SizesTooComplexError
                return function(*args, **kwargs)
            finally:
                if outermost:
                    self._is_timing, self._spent = False, self._spent + time.thread_time() - self._start

        return call


@functools.cache
def _unit() -> float:
    """The time of a fixed piece of Python, about a millisecond on a server, so that a slow CPU is given longer."""
    rounds, start = 0, time.thread_time()
    while time.thread_time() - start < 0.02:
        rounds += 1
        sorted(str(number) for number in range(10_000))
    return (time.thread_time() - start) / rounds


def speed_up(tensors: Sequence[Tensor], budget: Budget) -> None:
    """Takes the fake inputs of a trace that has just begun. It lasts as long as their fake mode does."""
    if any(isinstance(size, torch.SymInt) for tensor in tensors for size in tensor.shape):
        _torch.answer_first(_torch.fake_mode_of(tensors), quick_answer)
        _torch.wrap_reasoning(_torch.fake_mode_of(tensors), budget.timed)


def require_simple(sizes: Any) -> None:
    for size in sizes:
        if isinstance(size, (torch.SymInt, torch.SymFloat)) and _is_complex(_torch.symbol_of(size)):
            raise SizesTooComplexError


@functools.lru_cache(maxsize=1024)
def _is_complex(expression: Any) -> bool:
    return next(itertools.islice(sympy.preorder_traversal(expression), MAX_TERMS, None), None) is not None
