"""Guards as JSON, such as ["ge", ["size", 0, 2], 3]."""

import math
from collections.abc import Sequence
from typing import Any

from ..._program.guards import OPERATIONS, Apply, Expression, Size
from .errors import MalformedError, expect, integer


def write(expression: Expression) -> Any:
    if isinstance(expression, Size):
        return ["size", *expression]
    if isinstance(expression, Apply):
        return [expression.operation, *map(write, expression.operands)]
    return expression


def read(stored: Any, ranks: Sequence[int]) -> Expression:
    """`ranks` has each input tensor's number of dimensions."""
    if isinstance(stored, (bool, int, float)) and math.isfinite(stored):
        return stored
    name, *operands = expect(stored, list, "a guard")
    if name == "size" and len(operands) == 2:
        input = integer(operands[0], "a guard's input", 0, len(ranks) - 1)
        return Size(input, integer(operands[1], "a guard's dimension", 0, ranks[input] - 1))
    operation = OPERATIONS.get(expect(name, str, "a guard's operation"))
    if operation is None or not operation.fewest <= len(operands) <= operation.most:
        raise MalformedError(f"a guard applies {name!r} to {len(operands)} operands, which is not a known operation")
    return Apply(name, tuple(read(operand, ranks) for operand in operands))
