"""Version 1 kept each guard as Python source, such as "shapes[0][2] >= 3"."""

import ast

from .. import _torch
from .._program.guards import MATH_FUNCTIONS, Expression, Guard, Size, apply

_SIGNS: dict[type, str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "div",
    ast.FloorDiv: "floor_div",
    ast.Mod: "mod",
    ast.Pow: "pow",
    ast.BitAnd: "bit_and",
    ast.BitOr: "bit_or",
    ast.BitXor: "bit_xor",
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
    ast.And: "and",
    ast.Or: "or",
    ast.USub: "neg",
    ast.Not: "not",
}
_NAMES = {
    **{name: name for name in ("max", "min", "abs", "round", "float")},
    **{f"math.{name}": name for name in (*MATH_FUNCTIONS, "pow", "nan")},
    "math.inf": "infinity",
    "torch.sym_float": "float",
    _torch.PRINTED_SQRT: "sqrt",
}


def parse_guard(source: str) -> Guard:
    try:
        return _expression(ast.parse(source, mode="eval").body)
    except KeyError:
        raise RuntimeError(f"the saved module relies on the condition {source}, which cannot be checked") from None


def _expression(node: ast.expr) -> Expression:
    match node:
        case ast.Constant(int() | float() as number):
            return number
        case ast.Subscript(ast.Subscript(ast.Name("shapes"), ast.Constant(int(input))), ast.Constant(int(dim))):
            return Size(input, dim)
        case ast.BinOp(left, sign, right) | ast.Compare(left, [sign], [right]):
            return apply(_SIGNS[type(sign)], _expression(left), _expression(right))
        case ast.BoolOp(word, operands):
            return apply(_SIGNS[type(word)], *map(_expression, operands))
        case ast.UnaryOp(prefix, operand):
            return apply(_SIGNS[type(prefix)], _expression(operand))
        case ast.IfExp(condition, then, otherwise):
            return apply("if", _expression(condition), _expression(then), _expression(otherwise))
        case ast.Call(function, operands, []):
            return apply(_NAMES[ast.unparse(function)], *map(_expression, operands))
    return apply(_NAMES[ast.unparse(node)])
