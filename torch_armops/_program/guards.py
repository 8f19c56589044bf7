"""Guards: the conditions on input sizes under which a program's steps are the model."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import torch


class Size(NamedTuple):
    input: int
    dim: int


class Apply(NamedTuple):
    operation: str  # A key of OPERATIONS.
    operands: tuple["Expression", ...]


Expression: TypeAlias = bool | int | float | Size | Apply
Guard: TypeAlias = Expression  # One that is true or false.


class Operation(NamedTuple):
    function: Callable[..., Any] | None  # None if it evaluates only some of its operands.
    fewest: int  # Operands.
    most: float


def _from_the_left(function: Callable[[Any, Any], Any]) -> Operation:
    return Operation(lambda *operands: functools.reduce(function, operands), 2, math.inf)


MATH_FUNCTIONS = (
    "floor",
    "ceil",
    "trunc",
    "sqrt",
    "log2",
    "sin",
    "cos",
    "tan",
    "sinh",
    "cosh",
    "tanh",
    "asin",
    "acos",
    "atan",
)

# Files hold these names. The sizes are symbolic while a frozen module is itself traced.
OPERATIONS: dict[str, Operation] = {
    "add": _from_the_left(operator.add),
    "sub": _from_the_left(operator.sub),
    "mul": _from_the_left(operator.mul),
    "div": _from_the_left(operator.truediv),
    "floor_div": _from_the_left(operator.floordiv),
    "mod": _from_the_left(operator.mod),
    "bit_and": _from_the_left(operator.and_),
    "bit_or": _from_the_left(operator.or_),
    "bit_xor": _from_the_left(operator.xor),
    # The built-in max and min would add guards of their own to that trace.
    "max": _from_the_left(torch.sym_max),
    "min": _from_the_left(torch.sym_min),
    **{name: Operation(getattr(operator, name), 2, 2) for name in ("eq", "ne", "lt", "le", "gt", "ge")},
    **{name: Operation(getattr(math, name), 1, 1) for name in MATH_FUNCTIONS},
    # In floats, which overflow where integers would fill the memory.
    "pow": Operation(lambda base, exponent: torch.sym_float(base) ** exponent, 2, 2),
    "neg": Operation(operator.neg, 1, 1),
    "abs": Operation(abs, 1, 1),
    "round": Operation(round, 1, 2),
    "float": Operation(torch.sym_float, 1, 1),
    "not": Operation(operator.not_, 1, 1),
    "infinity": Operation(lambda: math.inf, 0, 0),
    "nan": Operation(lambda: math.nan, 0, 0),
    "and": Operation(None, 2, math.inf),
    "or": Operation(None, 2, math.inf),
    "if": Operation(None, 3, 3),
}


def apply(operation: str, *operands: Expression) -> Apply:
    return Apply(operation, operands)


def all_hold(guards: Sequence[Guard], shapes: Sequence[Sequence[int]]) -> bool:
    """In order, since one guard may rule out a size by which the next divides."""
    for guard in guards:  # noqa: SIM110 (Dynamo traces this, and would evaluate all of a generator.)
        if not evaluate(guard, shapes):
            return False
    return True


def evaluate(expression: Expression, shapes: Sequence[Sequence[int]]) -> Any:
    if isinstance(expression, Size):
        return shapes[expression.input][expression.dim]
    if not isinstance(expression, Apply):
        return expression
    operation, operands = expression
    function = OPERATIONS[operation].function
    if function is not None:
        return function(*[evaluate(operand, shapes) for operand in operands])
    if operation == "if":
        condition, then, otherwise = operands
        return evaluate(then if evaluate(condition, shapes) else otherwise, shapes)
    if operation == "and":
        return all_hold(operands, shapes)
    return not all_hold([apply("not", operand) for operand in operands], shapes)
