"""The conditions on input sizes under which an exported graph is the model, read from its symbols."""

from collections.abc import Mapping, Sequence
from typing import Any

import sympy
import torch
from torch import Tensor

from ... import _torch
from ..._program.guards import MATH_FUNCTIONS, Expression, Guard, Size, apply

# By the name of a class of SymPy's or torch's, the operation that takes the same operands.
_OPERATIONS = {
    "Add": "add",
    "Mul": "mul",
    "FloorDiv": "floor_div",
    "CleanDiv": "floor_div",
    "IntTrueDiv": "div",
    "FloatTrueDiv": "div",
    "Mod": "mod",
    "PythonMod": "mod",
    "FloatPow": "pow",
    "PowByNatural": "pow",
    "Equality": "eq",
    "Unequality": "ne",
    "StrictLessThan": "lt",
    "LessThan": "le",
    "StrictGreaterThan": "gt",
    "GreaterThan": "ge",
    "And": "and",
    "Or": "or",
    "Not": "not",
    "ITE": "if",
    "Max": "max",
    "Min": "min",
    "Abs": "abs",
    "ToFloat": "float",
    "floor": "floor",
    "FloorToInt": "floor",
    "ceiling": "ceil",
    "CeilToInt": "ceil",
    "TruncToInt": "trunc",
    "RoundToInt": "round",
    "RoundDecimal": "round",
    "BitwiseFn_bitwise_and": "bit_and",
    "BitwiseFn_bitwise_or": "bit_or",
    "BitwiseFn_bitwise_xor": "bit_xor",
    "Infinity": "infinity",
    "IntInfinity": "infinity",
    "NaN": "nan",
    **{f"OpaqueUnaryFn_{name}": name for name in MATH_FUNCTIONS},
}


def expression_from(formula: Any, places: Mapping[Any, tuple[int, int]]) -> Expression:
    """`formula` is SymPy's, and `places` is from `size_symbols`."""
    kind = type(formula).__name__
    if kind in ("BooleanTrue", "BooleanFalse"):
        return bool(formula)
    if formula.is_Symbol:
        return Size(*places[formula])
    if formula.is_Integer:
        return int(formula)
    if formula.is_Float:
        return float(formula)
    if formula.is_Rational:
        return apply("div", formula.p, formula.q)
    if kind == "Piecewise":
        *cases, (otherwise, _) = [[expression_from(part, places) for part in case.args] for case in formula.args]
        for then, condition in reversed(cases):
            otherwise = apply("if", condition, then, otherwise)
        return otherwise
    operands = [expression_from(operand, places) for operand in formula.args]
    match kind, operands:
        case "Identity", [operand]:
            return operand
        case "Pow", [base, int(exponent)] if exponent > 1:  # Exact, where "pow" would round.
            return apply("mul", *[base] * exponent)
        case "Pow", _:
            return apply("pow", *operands)
        case "ModularIndexing", [index, divisor, modulus]:
            return apply("mod", apply("floor_div", index, divisor), modulus)
        case "TruncToFloat", [operand]:
            return apply("float", apply("trunc", operand))
        case "NegativeInfinity" | "NegativeIntInfinity", _:
            return apply("neg", apply("infinity"))
    if kind not in _OPERATIONS:
        raise NotImplementedError(f"the graph relies on {formula}, which a frozen module cannot check")
    return apply(_OPERATIONS[kind], *operands)


def size_symbols(inputs: Sequence[Tensor]) -> dict[Any, tuple[int, int]]:
    """For each symbol, the input and the dimension whose size it is."""
    places: dict[Any, tuple[int, int]] = {}
    for i, tensor in enumerate(inputs):
        for dim, size in enumerate(tensor.shape):
            if isinstance(size, torch.SymInt) and _torch.symbol_of(size).is_Symbol:
                places.setdefault(_torch.symbol_of(size), (i, dim))
    return places


def free_batches(inputs: Sequence[Tensor]) -> list[Any]:
    """The symbols of first dimensions, but for those that the model fixes, as it does a recurrent state's."""
    return [
        symbol
        for symbol, (i, dim) in size_symbols(inputs).items()
        if dim == 0 and not _torch.expression_of(inputs[i].shape[0]).is_Integer  # type: ignore[arg-type]
    ]


def size_guards(
    inputs: Sequence[Tensor], batch_may_be_one: bool, batch_is_one: bool, may_be_one: Sequence[Any]
) -> list[Guard]:
    """`inputs` are the graph's fake inputs. Tracing assumes, with no guard, that symbolic sizes exceed 1."""
    places = size_symbols(inputs)
    sizes = {symbol: Size(*place) for symbol, place in places.items()}
    guards: list[Guard] = []
    shape_env = None
    for i, tensor in enumerate(inputs):
        for dim, size in enumerate(tensor.shape):
            shape_env = _torch.shape_env_of(size) if isinstance(size, torch.SymInt) else shape_env
            formula = _torch.expression_of(size) if isinstance(size, torch.SymInt) else sympy.Integer(size)
            if places.get(formula) != (i, dim):
                guards.append(apply("eq", Size(i, dim), expression_from(formula, places)))
    if shape_env is None:
        return guards
    batches = [sizes[symbol] for symbol in free_batches(inputs) if batch_may_be_one]
    for symbol, free_size in sizes.items():
        bounds = shape_env.var_to_range[symbol]
        i, dim = places[symbol]
        formula = _torch.expression_of(inputs[i].shape[dim])  # It may equal another symbol.
        takes_one = (free_size in batches or formula in may_be_one) and bounds.lower == 2
        guards.insert(0, apply("ge", free_size, 1 if takes_one else expression_from(bounds.lower, places)))
        if bounds.upper.is_Integer:
            guards.append(apply("le", free_size, int(bounds.upper)))
    guards += [apply("eq", apply("eq", batch, 1), apply("eq", batches[0], 1)) for batch in batches[1:]]
    if batch_is_one:
        guards += [apply("eq", batch, 1) for batch in batches]
    conditions = [guard.expr for guard in shape_env.guards]
    # Assertions about sizes that depend on data stay in the graph.
    asserted = [check.expr for checks in shape_env.deferred_runtime_asserts.values() for check in checks]
    conditions += [condition for condition in asserted if condition.free_symbols <= places.keys()]
    return list(dict.fromkeys([*guards, *[expression_from(condition, places) for condition in conditions]]))
