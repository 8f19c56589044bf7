"""Checks that each step of a file is given arguments of the types in its operator's schema.

torch converts more than is safe: any integer becomes a dtype or a layout, and None a tensor that has no memory.
"""

import enum
import reprlib
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ... import _torch
from ..._program.steps import Body, Buffer, Step, Value, find_operator
from . import operators
from .errors import MalformedError


class _Computed(enum.Enum):
    """What a step gives. torch does tell tensors from numbers."""

    DATA = "a computed tensor or number"
    SEQUENCE = "a computed list"  # Of data.
    NOTHING = "a result that may be None"

    def __repr__(self) -> str:
        return self.value


_NUMBERS: dict[str, tuple[type, ...]] = {
    "Tensor": (bool, int, float, complex),
    "number": (bool, int, float, complex),
    "float": (bool, int, float),
    "int": (bool, int),
    "bool": (bool, int, type(None)),
}
_LITERALS: dict[str, type] = {
    "str": str,
    "ScalarType": torch.dtype,
    "Layout": torch.layout,
    "MemoryFormat": torch.memory_format,
    "Device": torch.device,
}


def require_types(body: Body) -> None:
    for step in body.steps:
        written = step.args[0] if step.operator == operators.WRITES_AN_INPUT else Value(-1)
        if not (isinstance(written, Value) and written.index < body.inputs):
            raise MalformedError("a step writes to a tensor that is not an input")
    _results(body)


def _results(body: Body) -> list[Any]:
    """Checks the steps on the way. An argument's references are replaced by what they are known to give."""
    values: list[Any] = [_Computed.DATA] * body.inputs

    def resolved(argument: Any) -> Any:
        if isinstance(argument, list):
            return [resolved(item) for item in argument]
        if isinstance(argument, Value):
            return values[argument.index]
        return _Computed.DATA if isinstance(argument, (Buffer, Tensor)) else argument

    for step in body.steps:
        values.append(_result(step, resolved(step.args), {key: resolved(x) for key, x in step.kwargs.items()}))
    results: list[Any] = resolved(body.results)
    if _holds_a_body(results):
        raise MalformedError("a result is a body of steps")
    return results


def _holds_a_body(argument: Any) -> bool:
    return isinstance(argument, Body) or (isinstance(argument, list) and any(map(_holds_a_body, argument)))


def _result(step: Step, args: list[Any], kwargs: dict[str, Any]) -> Any:
    name = operators.stored_name(step.operator) or ""
    operator = find_operator(operators.STANDS_IN_FOR.get(name, step.operator))
    if isinstance(operator, _torch.Operator):
        return _operator_result(operator, args, kwargs)
    match name, args:
        case "control.cond", [condition, Body() as then, Body() as otherwise, operands]:
            _require(name, [condition, operands], ["number", "List[number]"])
            pairs = zip(_branch_results(then), _branch_results(otherwise), strict=True)
            return [_Computed.DATA if _fits([a, b], "List[number]") else _Computed.NOTHING for a, b in pairs]
        case "control.while_loop", [Body() as condition, Body() as loop, carried, others]:
            lists = [_branch_results(condition), _branch_results(loop), carried, others]
            _require(name, lists, ["List[number]"] * 4)
            return _Computed.SEQUENCE
        case "scalar.getitem", [list() as items, int() as index]:
            return items[index] if _fits(items[index], "number") else _Computed.NOTHING
        case "scalar.getitem", [items, _]:
            _require(name, args, ["number" if items is _Computed.DATA else "List[number]", "int"])
        case "size.sum", [list()]:
            _require(name, args, ["List[number]"])
        case "norms.group_norm", _:
            _require(name, args, ["Tensor", "int", "Optional[Tensor]", "Optional[Tensor]", "float"])
        case "norms.vector_norm", _:
            _require(name, args, ["Tensor", "List[int]", "bool"])
        case _ if name.startswith(("scalar.", "size.")):
            _require(name, args, ["number"] * len(args))
        case _:
            raise MalformedError(f"{name} is given {reprlib.repr(args)}, which it does not take")
    return _Computed.DATA


def _branch_results(body: Body) -> list[Any]:
    if any(step.operator == operators.WRITES_AN_INPUT for step in body.steps):
        raise MalformedError("a branch or a loop writes to a tensor")
    return _results(body)


def _require(name: str, args: Sequence[Any], types: Sequence[str]) -> None:
    if len(args) != len(types) or not all(map(_fits, args, types)):
        raise MalformedError(f"{name} is given {reprlib.repr(args)}; it takes ({', '.join(types)})")


def _operator_result(operator: _torch.Operator, args: list[Any], kwargs: dict[str, Any]) -> _Computed:
    schema = _torch.schema_of(operator)
    given = dict(zip([each.name for each in schema.arguments], args, strict=False)) | kwargs
    for parameter in schema.arguments:
        if parameter.name not in given:
            continue
        argument, kind = given[parameter.name], _torch.type_name_of(parameter)
        # A schema spells its default dtype or memory format as an integer.
        is_default = type(argument) is int and parameter.has_default_value() and argument == parameter.default_value
        if not (is_default or _fits(argument, kind)):
            raise MalformedError(
                f"{operator}'s {parameter.name} is {reprlib.repr(argument)}; it must be of type {kind}"
            )
    if not schema.returns:
        return _Computed.NOTHING
    is_single = len(schema.returns) == 1 and not _torch.type_name_of(schema.returns[0]).startswith("List[")
    return _Computed.DATA if is_single else _Computed.SEQUENCE


def _fits(argument: Any, kind: str) -> bool:
    outer, _, inner = kind.removesuffix("]").partition("[")
    if outer == "Optional":
        return argument is None or _fits(argument, inner)
    if outer == "List":
        if isinstance(argument, list):
            return all(_fits(item, inner) for item in argument)
        # One number stands for a list of a fixed length.
        return argument is _Computed.SEQUENCE or (inner in ("int", "float") and _fits(argument, inner))
    if kind in _NUMBERS:
        return argument is _Computed.DATA or type(argument) in _NUMBERS[kind]
    if isinstance(argument, torch.dtype) and str(argument).startswith(("torch.q", "torch.bit")):
        return False  # Tensors of these types need more than memory.
    return type(argument) is _LITERALS.get(kind) or (kind == "Device" and argument == "cpu")
