"""Guards as trees of named operations, such as ["ge", ["size", 0, 2], 3], in place of Python source.

Source is rebuilt from the tables here and from checked numbers, so no text of a file's is ever compiled.
"""

import ast
import math
from typing import Any

from ... import _torch
from .errors import MalformedError, expect, integer, look_up

_INFIX: dict[type, tuple[str, str]] = {
    ast.Add: ("add", "+"),
    ast.Sub: ("sub", "-"),
    ast.Mult: ("mul", "*"),
    ast.Div: ("div", "/"),
    ast.FloorDiv: ("floor_div", "//"),
    ast.Mod: ("mod", "%"),
    ast.BitAnd: ("bit_and", "&"),
    ast.BitOr: ("bit_or", "|"),
    ast.BitXor: ("bit_xor", "^"),
    ast.Eq: ("eq", "=="),
    ast.NotEq: ("ne", "!="),
    ast.Lt: ("lt", "<"),
    ast.LtE: ("le", "<="),
    ast.Gt: ("gt", ">"),
    ast.GtE: ("ge", ">="),
    ast.And: ("and", "and"),
    ast.Or: ("or", "or"),
}
_PREFIX: dict[type, tuple[str, str]] = {ast.USub: ("neg", "-"), ast.Not: ("not", "not")}
_MATH = ["floor", "ceil", "trunc", "sqrt", "log2", "pow"]
_MATH += ["sin", "cos", "tan", "sinh", "cosh", "tanh", "asin", "acos", "atan"]
_FUNCTIONS = {
    **{name: name for name in ("max", "min", "abs", "round")},
    **{name: f"math.{name}" for name in _MATH},
    "float": "torch.sym_float",
}
_CONSTANTS = {"infinity": "math.inf", "nan": "math.nan"}
_NAMES = {source: name for name, source in (_FUNCTIONS | _CONSTANTS).items()}
_NAMES |= {"float": "float", _torch.PRINTED_SQRT: "sqrt"}
_INFIX_SIGNS, _PREFIX_SIGNS = dict(_INFIX.values()), dict(_PREFIX.values())


def to_tree(source: str) -> Any:
    try:
        return _tree(ast.parse(source, mode="eval").body)
    except KeyError:
        raise ValueError(f"the module relies on the condition {source}, which a file cannot hold") from None


def _tree(node: ast.expr) -> Any:
    match node:
        case ast.Constant(int() | float() as number):
            return number
        case ast.Subscript(ast.Subscript(ast.Name("shapes"), ast.Constant(input)), ast.Constant(dim)):
            return ["size", input, dim]
        case ast.BinOp(left, ast.Pow(), right):  # As floats, which overflow where integers would fill the memory.
            return ["pow", _tree(left), _tree(right)]
        case ast.BinOp(left, sign, right) | ast.Compare(left, [sign], [right]):
            return [_INFIX[type(sign)][0], _tree(left), _tree(right)]
        case ast.BoolOp(word, operands):
            return [_INFIX[type(word)][0], *map(_tree, operands)]
        case ast.UnaryOp(prefix, operand):
            return [_PREFIX[type(prefix)][0], _tree(operand)]
        case ast.IfExp(condition, then, otherwise):
            return ["if", _tree(condition), _tree(then), _tree(otherwise)]
        case ast.Call(function, operands, []):
            return [_NAMES[ast.unparse(function)], *map(_tree, operands)]
    return [_NAMES[ast.unparse(node)]]


def to_source(tree: Any, ranks: list[int]) -> str:
    """`ranks` has each input tensor's number of dimensions."""
    if type(tree) in (bool, int, float) and math.isfinite(tree):
        return repr(tree)
    name, *operands = expect(tree, list, "a guard")
    if name == "size" and len(operands) == 2:
        input = integer(operands[0], "a guard's input", 0, len(ranks) - 1)
        dim = integer(operands[1], "a guard's dimension", 0, ranks[input] - 1)
        return f"shapes[{input}][{dim}]"
    parts = [to_source(operand, ranks) for operand in operands]
    if not parts:
        return look_up(_CONSTANTS, name, "a guard's constant")
    if name in _INFIX_SIGNS and len(parts) > 1:
        return "(" + f" {_INFIX_SIGNS[name]} ".join(parts) + ")"
    if name in _PREFIX_SIGNS and len(parts) == 1:
        return f"({_PREFIX_SIGNS[name]} {parts[0]})"
    if name == "if" and len(parts) == 3:
        return f"({parts[1]} if {parts[0]} else {parts[2]})"
    if name in _FUNCTIONS:
        return f"{_FUNCTIONS[name]}({', '.join(parts)})"
    raise MalformedError(f"a guard applies {name!r} to {len(parts)} operands, which is not a known operation")
