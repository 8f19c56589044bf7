"""Keeps symbolic sizes cheap: it sets a trace up to skip needless work, and limits how far sizes may grow."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import sympy
import torch
from torch import Tensor

from ... import _torch
from ..._torch import workarounds
from .answers import quick_answer

# Terms in one size. Convolutions leave under 10 and a U-Net's crops under 100. TensorFlow-style padding multiplies them
# by five at each stride, and SymPy's time grows faster still.
MAX_TERMS = 150
# The terms in all the distinct expressions that a trace may reason about. A term takes a server about 0.5 ms.
# A CNN needs under 7 for each operator, MobileViT 38, and Swin over 300.
_BASE_TERMS = 4000
_TERMS_FOR_AN_OPERATOR = 35


class SizesTooComplexError(BaseException):
    """Not an Exception, so that neither torch nor the model swallows it."""


class Budget:
    """As a context, stops a trace that reasons too much about sizes, as Swin's windows make it do.

    It counts work and not time, so that the same call gives the same module on any machine.
    """

    def __init__(self) -> None:
        self._left: float = _BASE_TERMS
        self._asked: set[tuple[Any, Any]] = set()
        self._is_reasoning = False

    def __enter__(self) -> "Budget":
        return self

    def __exit__(self, *error: object) -> None:
        self._left = math.inf  # The rewrite goes on using the same sizes.

    def add_operator(self) -> None:
        self._left += _TERMS_FOR_AN_OPERATOR

    def counted(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """`function` takes an expression, and remembers its answers. What it asks in turn is part of its own cost."""

        def call(expression: Any, *args: Any, **kwargs: Any) -> Any:
            if self._is_reasoning:
                return function(expression, *args, **kwargs)
            if (function, expression) not in self._asked:
                self._asked.add((function, expression))
                self._left -= sum(1 for _ in sympy.preorder_traversal(expression))
            if self._left < 0:
                raise SizesTooComplexError
            self._is_reasoning = True
            try:
                return function(expression, *args, **kwargs)
            finally:
                self._is_reasoning = False

        return call


def speed_up(tensors: Sequence[Tensor], budget: Budget) -> None:
    """Takes the fake inputs of a trace that has just begun. It lasts as long as their fake mode does."""
    if any(isinstance(size, torch.SymInt) for tensor in tensors for size in tensor.shape):
        workarounds.answer_first(_torch.fake_mode_of(tensors), quick_answer)
        workarounds.wrap_reasoning(_torch.fake_mode_of(tensors), budget.counted)


def require_simple(sizes: Any) -> None:
    for size in sizes:
        if isinstance(size, (torch.SymInt, torch.SymFloat)) and _is_complex(_torch.symbol_of(size)):
            raise SizesTooComplexError


@functools.lru_cache(maxsize=1024)
def _is_complex(expression: Any) -> bool:
    return next(itertools.islice(sympy.preorder_traversal(expression), MAX_TERMS, None), None) is not None
