"""A guard means the same as SymPy's formula, as version 1's source, and after a file has held it."""

import json
import math

import pytest
import sympy
import torch
from torch.utils._sympy import functions

from torch_armops._compat.version1_guards import parse_guard
from torch_armops._frontends.export.guards import expression_from
from torch_armops._program.guards import Size, all_hold, apply, evaluate
from torch_armops._runtime.saving import guards

SHAPES = [[(a, b), (c,)] for a in range(1, 6) for b in range(1, 9) for c in range(1, 5)]
A, B, C = sympy.symbols("a b c", integer=True, positive=True)
PLACES = {A: (0, 0), B: (0, 1), C: (1, 0)}
HALF_OF_B = functions.IntTrueDiv(B, 2)


def reloaded(guard):
    return guards.read(json.loads(json.dumps(guards.write(guard))), [2, 1])


@pytest.mark.parametrize(
    "formula",
    [
        2 * functions.FloorDiv(B - 7, 3) + A**3 - C,
        functions.PythonMod(A - B, C + 1) + functions.Mod(B, 3),
        functions.ModularIndexing(A * B, 2, 3),
        functions.Max(A, B, 3) - functions.Min(A, C, 2) + sympy.Abs(A - B),
        functions.CeilToInt(HALF_OF_B) + functions.FloorToInt(HALF_OF_B) * functions.RoundToInt(HALF_OF_B),
        functions.TruncToInt(functions.ToFloat(A) * 1.5) + functions.PowByNatural(2, C),
        functions.TruncToInt(functions.OpaqueUnaryFn_sqrt(functions.ToFloat(B))),
        sympy.floor(B / 2) + sympy.ceiling(A / 2) + functions.BitwiseFn_bitwise_and(A, B),
        sympy.Piecewise((A, B > 4), (B, sympy.Eq(C, 2)), (C, True)),
        sympy.Or(sympy.And(A < B, sympy.Ne(C, 2)), sympy.Not(sympy.And(A >= 2, B <= 6))),
    ],
    ids=str,
)
def test_formula_of_a_trace(formula):
    expression = reloaded(expression_from(formula, PLACES))
    for shapes in SHAPES[::7]:
        expected = formula.xreplace({symbol: sympy.Integer(shapes[i][dim]) for symbol, (i, dim) in PLACES.items()})
        assert evaluate(expression, shapes) == (int(expected) if expected.is_number else bool(expected))


def test_unknown_formula_is_refused():
    with pytest.raises(NotImplementedError, match="cannot check"):
        expression_from(sympy.gamma(A), PLACES)


@pytest.mark.parametrize(
    "source",
    [
        "(shapes[0][0] == 1) == (shapes[1][0] == 1)",
        "not (shapes[0][1] % 2 != 0) or (-1) + shapes[1][0]*3 // 2 >= 5 and shapes[0][0] < 4",
        "math.trunc(torch.sym_float(shapes[0][1])*1.5) <= max(2, min(shapes[0][0], 5), abs(-shapes[1][0]))",
        "2 ** shapes[0][0] > math.ceil(shapes[0][1] / 3) - (1 if shapes[1][0] & 1 else math.inf)",
        "round(torch._sym_sqrt(shapes[0][1])) == shapes[1][0]",
    ],
)
def test_source_of_version_1(source):
    guard = reloaded(parse_guard(source))
    expected = [eval(source, {"math": math, "torch": torch, "shapes": shapes}) for shapes in SHAPES]
    assert [all_hold([guard], shapes) for shapes in SHAPES] == expected and set(expected) == {True, False}


def test_a_guard_protects_those_after_it():
    is_zero, divides = apply("eq", Size(0, 0), 0), apply("eq", apply("mod", 6, Size(0, 0)), 0)
    assert not all_hold([apply("not", is_zero), divides], [(0,)])
    assert all_hold([apply("or", is_zero, divides), apply("if", is_zero, True, divides)], [(0,)])
