"""The steps of a program.

An argument is a list of arguments, one of the references below, or a literal: None, a number, a string, a tensor, a
device, or one of torch's types, layouts and memory formats.
"""

import dataclasses
import functools
import importlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch

from .. import _torch


@dataclasses.dataclass(frozen=True)
class Value:
    """A body's inputs are numbered first, then the results of its steps."""

    index: int


@dataclasses.dataclass(frozen=True)
class Buffer:
    """One of the module's constant tensors."""

    name: str


@dataclasses.dataclass(frozen=True)
class Callee:
    """An operator that a higher-order one is given."""

    name: str


class Note(NamedTuple):
    """What `explain` says about a step."""

    name: str = ""
    kind: str = ""
    fused: tuple[str, ...] = ()
    reason: str = ""
    not_fused: tuple[str, ...] = ()  # Each names a fusion whose formula matched, and says why it was refused.


class Step(NamedTuple):
    operator: str
    args: list[Any]
    kwargs: dict[str, Any]
    note: Note = Note()
    tuned_for: tuple[int, ...] = ()  # The input shape that its weights' form was chosen for. Loading chooses again.
    stand_in: Callable[..., Any] | None = None  # What a loaded module calls in place of the operator, to check it.

    def reads(self) -> list[int]:
        return list(values_in([self.args, list(self.kwargs.values())]))


class Body(NamedTuple):
    """Also an argument: a branch, or the body of a loop."""

    inputs: int
    steps: list[Step]
    results: list[Any]


def values_in(argument: Any) -> Iterator[int]:
    if isinstance(argument, Value):
        yield argument.index
    elif isinstance(argument, list):
        for item in argument:
            yield from values_in(item)


def operator_name(target: Any) -> str:
    """Such as "aten.add.Tensor", "higher_order.cond", or for a Python function "operator:floordiv"."""
    if isinstance(target, _torch.Operator):
        return str(target)
    if isinstance(target, _torch.HigherOrderOperator):
        return f"higher_order.{target.name()}"
    return f"{target.__module__.removeprefix('_')}:{target.__name__}"


def find_operator(name: str) -> Any:
    module, _, path = name.rpartition(":")
    if path.startswith("quantized_decomposed."):
        _torch.define_quantized_operators()
    try:
        return functools.reduce(getattr, path.split("."), importlib.import_module(module) if module else torch.ops)
    except AttributeError:
        raise RuntimeError(f"this module calls {name}; import the library that defines it first") from None
