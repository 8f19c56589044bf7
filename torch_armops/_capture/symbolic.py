"""Keeps symbolic sizes cheap: quick answers for the commonest operators, and a limit on how far sizes may grow.

torch works out a fake result by running the operator's definition in Python. For a clamp that is a dozen operators,
each of which compares symbolic strides, and in a MobileNet they take four fifths of the trace.
"""

import functools
import itertools
import math
import time
from collections.abc import Callable, Sequence
from typing import Any

import sympy
import torch
from torch import Tensor

from .. import _torch
from .._ops.schema import Operator
from .layouts import memory_order
from .nodes import aten, example_size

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
        _torch.answer_first(_torch.fake_mode_of(tensors), _answer)
        _torch.wrap_reasoning(_torch.fake_mode_of(tensors), budget.timed)


def require_simple(sizes: Any) -> None:
    for size in sizes:
        if isinstance(size, (torch.SymInt, torch.SymFloat)) and _is_complex(_torch.symbol_of(size)):
            raise SizesTooComplexError


@functools.lru_cache(maxsize=1024)
def _is_complex(expression: Any) -> bool:
    return next(itertools.islice(sympy.preorder_traversal(expression), MAX_TERMS, None), None) is not None


def _overloads(names: str, overloads: Sequence[str] = ("default",)) -> set[Operator]:
    return {getattr(getattr(aten, name), overload) for name in names.split() for overload in overloads}


_ACTIVATIONS = "relu hardtanh hardswish hardsigmoid silu gelu sigmoid tanh leaky_relu elu mish clamp"
_UNARY = _overloads(_ACTIVATIONS) | _overloads("softplus")
_UNARY_IN_PLACE = _overloads(" ".join(f"{name}_" for name in _ACTIVATIONS.split()))
_BINARY = _overloads("add sub mul div", ["Tensor"])
_BINARY_IN_PLACE = _overloads("add_ sub_ mul_ div_", ["Tensor"])


def _answer(op: Operator, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """The operator's result where that is beyond doubt, and otherwise None."""
    if op in _UNARY or op in _UNARY_IN_PLACE:
        if _is_plain(args[0]):
            return _like(args[0]) if op in _UNARY else args[0]
    elif op in _BINARY or op in _BINARY_IN_PLACE:
        if _is_plain(args[0]) and _fits_into(args[1], args[0]):
            return _like(args[0]) if op in _BINARY else args[0]
    elif op is aten._native_batch_norm_legit_no_training.default:
        return _batch_norm(*args[:5])
    elif op is aten.convolution.default:
        return _convolution(*args)
    return None


def _is_plain(tensor: Any) -> bool:
    """A dense float tensor whose strides allow one reading. Results computed from it then have the same strides."""
    if not isinstance(tensor, _torch.FakeTensor) or not tensor.is_floating_point():
        return False
    if tensor.layout != torch.strided or (tensor.requires_grad and torch.is_grad_enabled()):
        return False
    if any(isinstance(size, torch.SymInt) and _torch.example_of(size) is None for size in tensor.shape):
        return False
    sizes, order, extent = list(map(example_size, tensor.shape)), memory_order(tensor), 1
    for dim in reversed(order):
        if example_size(tensor.stride(dim)) != extent:
            return False
        extent *= sizes[dim]
    return extent > 0 and (1 not in sizes or order == sorted(order))


def _spelt(size: int | torch.SymInt) -> Any:
    return _torch.expression_of(size) if isinstance(size, torch.SymInt) else size


def _fits_into(other: Any, tensor: Tensor) -> bool:
    """Whether `other` broadcasts to `tensor` at every size, and leaves its type alone."""
    if not isinstance(other, Tensor):
        return type(other) in (int, float)
    if type(other) is not type(tensor) or (other.dtype, other.layout) != (tensor.dtype, tensor.layout):
        return False
    if other.dim() > tensor.dim() or (1 in map(example_size, tensor.shape) and not _is_contiguous(other)):
        return False
    pairs = zip(reversed(other.shape), reversed(tensor.shape), strict=False)
    return all(_spelt(a) in (1, _spelt(b)) for a, b in pairs)


def _is_contiguous(tensor: Tensor) -> bool:
    return memory_order(tensor) == list(range(tensor.dim()))


def _like(tensor: Tensor) -> Tensor:
    return _dense(tensor, tensor.shape)


def _dense(like: Tensor, sizes: Sequence[Any]) -> Tensor:
    """The strides are worked out afresh: a slice can be dense at the example's size, and at no other."""
    strides: list[Any] = [1] * len(sizes)
    for inner, outer in itertools.pairwise(reversed(memory_order(like))):
        strides[outer] = strides[inner] * sizes[inner]
    return _torch.fake_tensor(like, sizes, strides)


def _batch_norm(image: Tensor, *per_channel: Tensor | None) -> Any:
    if not _is_plain(image) or image.dim() < 2 or not _has_a_format(image):
        return None
    if any(
        x is not None and (x.dtype != image.dtype or [*map(_spelt, x.shape)] != [_spelt(image.shape[1])])
        for x in per_channel
    ):
        return None
    return _like(image), _torch.fake_tensor(image, [0], [1]), _torch.fake_tensor(image, [0], [1])


def _has_a_format(image: Tensor) -> bool:
    return _is_contiguous(image) or memory_order(image) == [0, 2, 3, 1]


def _convolution(
    image: Tensor,
    weight: Tensor,
    bias: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    transposed: bool,
    _: Any,
    groups: int,
) -> Tensor | None:
    if transposed or image.dim() != 4 or not (_is_plain(image) and _has_a_format(image) and _is_plain(weight)):
        return None
    numbers = [*weight.shape, *stride, *padding, *dilation, groups]
    if not all(type(n) is int for n in numbers) or len(numbers) != 11 or not _is_contiguous(weight):
        return None
    if weight.dtype != image.dtype or _spelt(image.shape[1]) != weight.shape[1] * groups:
        return None
    sizes = [image.shape[0], weight.shape[0]]
    for size, kernel, step, pad, gap in zip(image.shape[2:], weight.shape[2:], stride, padding, dilation, strict=True):
        sizes.append((size + (2 * pad - gap * (kernel - 1) - 1)) // step + 1)
    # These comparisons become guards. Strides are ambiguous at a size of 1, so torch is left to choose them.
    if not all(size > 1 for size in sizes[1:]):
        return None
    return _dense(image, sizes)
