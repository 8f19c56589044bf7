"""Runs the operators' own checks and choices on shapes alone."""

import dataclasses
import inspect
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _torch
from .._native import extension
from .convolution import Convolution
from .encoding import DTYPE_CODES
from .functional import TRANSLATIONS
from .schema import bind


class NativePlan(NamedTuple):
    algorithm: str
    isa: str
    form: int  # Which prepared form a convolution wants; arm::_prepare_convolution takes it.
    prepared_bytes: int
    scratch_bytes: int
    channels_last: bool
    memory_order: tuple[int, ...]  # The output's dimensions, from the outermost.
    cycles: float  # Estimated, on one thread.


@dataclasses.dataclass(frozen=True)
class Plan:
    """What a call would do. `scratch_bytes` covers all of torch's current threads."""

    algorithm: str
    prepared_bytes: int
    scratch_bytes: int


class _UnknownSizeError(Exception):
    """A size depends on data, so only the real call can be checked."""


def _concrete(value: Any, unknown: int | None = None) -> Any:
    """Reads a symbolic size's example value, which adds no guard."""
    if isinstance(value, Tensor):
        return DTYPE_CODES.get(value.dtype, -1), _concrete(value.shape, unknown), _concrete(value.stride(), unknown)
    if isinstance(value, (list, tuple)):
        return [_concrete(item, unknown) for item in value]
    if isinstance(value, (torch.SymInt, torch.SymFloat)):
        example = _torch.example_of(value)
        if example is None and unknown is not None and isinstance(value, torch.SymInt):
            expression = _torch.expression_of(value)
            return int(
                expression.subs(
                    {symbol: _torch.example_of_symbol(value, symbol, unknown) for symbol in expression.free_symbols}
                )
            )
        if example is None:
            raise _UnknownSizeError
        return example
    return value


def native_plan(name: str, arguments: Iterable[Any]) -> NativePlan:
    """Plans the operator of that name from all of its arguments, and raises what it would raise."""
    arguments = list(arguments)
    devices = sorted({str(value.device) for value in arguments if isinstance(value, Tensor)})
    if not set(devices) <= {"cpu", "meta"}:
        raise RuntimeError(f"the tensors are on {' and '.join(devices)}; arm::{name} needs them on the CPU")
    return NativePlan(*extension.plan(name, tuple(map(_concrete, arguments)), extension.threads()))


def plan_if_sizes_known(name: str, arguments: Iterable[Any]) -> NativePlan | None:
    try:
        return native_plan(name, arguments)
    except _UnknownSizeError:
        return None


def plan_for_typical_sizes(name: str, arguments: Iterable[Any]) -> NativePlan:
    """With a stand-in for each size that depends on data. That is enough to find the output's layout."""
    large_enough = 256
    return NativePlan(*extension.plan(name, tuple(_concrete(each, large_enough) for each in arguments), 1))


def plan_convolution(
    input: Tensor, weight: Tensor, convolution: Convolution, runner_up: int = 0, byte_price: float = 0.0
) -> NativePlan:
    """Plans a convolution whose weights are prepared once. `weight` is 2-D, and both may be fake or meta tensors.

    csrc/ops/convolution/choose.h says what the last two arguments do.
    """
    return native_plan("best_form", (input, weight, *convolution, runner_up, byte_price))


def plan(function: Callable[..., Tensor], /, *args: Any, **kwargs: Any) -> Plan:
    """What `function(*args, **kwargs)` would do, from shapes and types alone. Meta tensors are allowed.

    `function` is `gemm`, `conv2d`, `winograd_conv2d` or `depthwise_native`. Raises what the call would raise.
    """
    if function not in TRANSLATIONS:
        raise ValueError(f"function is {function!r}; it must be one of {', '.join(f.__name__ for f in TRANSLATIONS)}")
    given = inspect.signature(function).bind(*args, **kwargs)
    given.apply_defaults()
    op, op_args = TRANSLATIONS[function](**given.arguments)
    native = native_plan(_torch.name_of(op), bind(op, op_args).values())
    return Plan(native.algorithm, native.prepared_bytes, native.scratch_bytes)
