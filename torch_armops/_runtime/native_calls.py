"""Which steps the native runtime can take, and the arguments that it wants for each."""

import dataclasses
import functools
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from .. import _torch
from .._native import extension
from .._ops.schema import Arguments, bind
from .._program.steps import Step, Value, find_operator, operator_name, values_in
from .writes import WRITES


@dataclasses.dataclass(frozen=True)
class Size:
    """A value that is an integer. The runtime plans again when it changes."""

    index: int


class NativeCall(NamedTuple):
    name: str  # Of an operator in csrc/ops/list.h, or in views.cpp or writes.cpp of csrc/runtime/.
    arguments: list[Any]
    is_view: bool


# The public operators and those that prepare may be given weights that change, or types that need packing each time.
_OPERATORS = {
    f"arm.{name}.default": name for name in extension.operators() if name[0] == "_" and not name.startswith("_prepare")
}
_WRITES = {operator_name(write): write.__name__ for write in WRITES}
# A plan precomputes from these arguments of an operator that has prepared weights.
_WEIGHTS = ("prepared", "bias", "channel_scales", "weight_scales", "projection")


def _slice(call: Arguments) -> list[Any]:
    start, end = call["start"], call["end"]
    return [call["self"], call["dim"], start or 0, sys.maxsize if end is None else end, call["step"]]


def _to_contiguous(call: Arguments) -> list[Any] | None:
    return [call["self"]] if call["memory_format"] in (torch.contiguous_format, _CONTIGUOUS_CODE) else None


def _as_given(call: Arguments) -> list[Any]:
    return list(call.values())


_CONTIGUOUS_CODE = 0  # How a schema's default spells it.
_VIEWS: dict[str, tuple[str, Callable[[Arguments], list[Any] | None]]] = {
    "aten.reshape.default": ("reshape", _as_given),
    "aten.view_as.default": ("view_as", _as_given),
    "aten.flatten.using_ints": ("flatten", _as_given),
    "aten.unflatten.int": ("unflatten", _as_given),
    "aten.contiguous.default": ("contiguous", _to_contiguous),
    "aten.clone.default": ("clone", _to_contiguous),
    "aten.permute.default": ("permute", _as_given),
    "aten.unsqueeze.default": ("unsqueeze", _as_given),
    "aten.squeeze.dim": ("squeeze", _as_given),
    "aten.squeeze.dims": ("squeeze", _as_given),
    "aten.select.int": ("select", _as_given),
    "aten.slice.Tensor": ("slice", _slice),
    "aten.expand.default": ("expand", lambda call: [call["self"], call["size"]]),
}


@functools.cache
def _argument_types(operator: str) -> dict[str, str]:
    return {argument.name: str(argument.type) for argument in _torch.schema_of(find_operator(operator)).arguments}


def _with_sizes(argument: Any) -> Any:
    if isinstance(argument, list):
        return [_with_sizes(item) for item in argument]
    return Size(argument.index) if isinstance(argument, Value) else argument


def native_call(step: Step) -> NativeCall | None:
    if step.operator in _WRITES:
        return NativeCall(_WRITES[step.operator], step.args, is_view=False)
    if step.operator not in _OPERATORS and step.operator not in _VIEWS:
        return None
    call = bind(find_operator(step.operator), step.args, step.kwargs)
    for name, kind in _argument_types(step.operator).items():
        is_computed = any(True for _ in values_in(call[name]))
        if is_computed and "int" in kind:
            call[name] = _with_sizes(call[name])
        elif is_computed and ("Tensor" not in kind or ("prepared" in call and name in _WEIGHTS)):
            return None
    if step.operator in _OPERATORS:
        return NativeCall(_OPERATORS[step.operator], _as_given(call), is_view=False)
    name, arguments_of = _VIEWS[step.operator]
    arguments = arguments_of(call)
    return None if arguments is None else NativeCall(name, arguments, is_view=True)
