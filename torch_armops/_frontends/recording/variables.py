"""Which of a structure's numbers vary between calls, and how the rewrite sees those."""

import operator
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]
FIXED = -1


class Pattern:
    """Each number is either fixed, or equal to the first of its class."""

    def __init__(self, example: Integers, firsts: Integers | None = None) -> None:
        self.example = example
        self.firsts = np.full(len(example), FIXED) if firsts is None else firsts
        self._is_fixed = self.firsts == FIXED

    def admits(self, numbers: Integers) -> bool:
        return bool((numbers == np.where(self._is_fixed, self.example, numbers[self.firsts])).all())

    def admits_so_far(self, numbers: Integers, first: int) -> bool:
        """For a recording that goes on, and whose numbers before `first` were admitted."""
        new = slice(first, len(numbers))
        return bool((numbers[new] == np.where(self._is_fixed[new], self.example[new], numbers[self.firsts[new]])).all())

    def widened(self, numbers: Integers) -> "Pattern":
        """The narrowest that admits these too. Numbers share a class for as long as they have always been equal."""
        if self.admits(numbers):
            return Pattern(numbers, self.firsts)
        varying = np.flatnonzero(~self._is_fixed | (numbers != self.example))
        histories = np.stack([self.firsts[varying], self.example[varying], numbers[varying]], axis=1)
        _, first, inverse = np.unique(histories, axis=0, return_index=True, return_inverse=True)
        firsts = np.full(len(numbers), FIXED)
        firsts[varying] = varying[first][inverse.reshape(-1)]
        return Pattern(numbers, firsts)

    def with_fixed(self, classes: list[int]) -> "Pattern":
        return Pattern(self.example, np.where(np.isin(self.firsts, classes), FIXED, self.firsts))


def _arithmetic(function: Callable[[Any, Any], Any], neutral: int | None, is_reflected: bool = False) -> Any:
    def method(self: "Variable", other: Any) -> Any:
        if not isinstance(other, Variable) and other == neutral:
            return self
        operands = (other, self) if is_reflected else (self, other)
        example = function(*[getattr(each, "example", each) for each in operands])
        return derived(example, (function, *[getattr(each, "key", each) for each in operands]), operands)

    return method


def _fixing(function: Callable[..., Any]) -> Any:
    def method(*operands: Any) -> Any:
        return function(*[each.fix() if isinstance(each, Variable) else each for each in operands])

    return method


class Variable:
    """A size or a scalar that varies, in place of torch's SymInt, which needs SymPy.

    The rewrite treats what is not an `int` as unknown. It equals only what it always has, and arithmetic gives another
    variable. Any other use reads its example, and fixes it: the program then serves only that value.
    """

    def __init__(self, example: float, key: Hashable, classes: frozenset[int], fixed: set[int]) -> None:
        self.example, self.key, self.classes, self.fixed = example, key, classes, fixed

    def fix(self) -> Any:
        self.fixed.update(self.classes)
        return self.example

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Variable) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def __repr__(self) -> str:
        return f"Variable({self.key})"

    __add__, __radd__ = _arithmetic(operator.add, 0), _arithmetic(operator.add, 0, True)
    __sub__, __rsub__ = _arithmetic(operator.sub, 0), _arithmetic(operator.sub, None, True)
    __mul__, __rmul__ = _arithmetic(operator.mul, 1), _arithmetic(operator.mul, 1, True)
    __floordiv__, __mod__ = _arithmetic(operator.floordiv, 1), _arithmetic(operator.mod, None)
    __index__, __float__, __bool__ = _fixing(operator.index), _fixing(float), _fixing(bool)
    __lt__, __le__, __gt__, __ge__ = map(_fixing, (operator.lt, operator.le, operator.gt, operator.ge))


def derived(example: float, key: Hashable, sources: Any) -> Any:
    """A variable that depends on those among `sources`, or if there are none the example itself."""
    variables = [each for each in sources if isinstance(each, Variable)]
    if not variables:
        return example
    return Variable(example, key, frozenset().union(*[each.classes for each in variables]), variables[0].fixed)
