"""What masks and indices are made with: comparisons, selection, casts and the arithmetic of whole numbers."""

import enum
import math
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node

from ... import _torch
from ..._ops.encoding import DTYPE_CODES, DTYPES
from ..._ops.fake import shaped_by
from ..._ops.schema import Arguments, arm
from ..nodes import arguments, aten, become, calls, emit, find, first_input, is_constant, note, replace, retype, value
from ..patterns import RefusalError, require, require_none
from .casts import CASTS
from .coverage import EXACT_TYPES, why_not_exact
from .neighbours import sizes_of
from .reduce import SUM, become_reduction


class Logic(enum.IntEnum):
    """As in csrc/ops/logic/operations.h."""

    CAST = 0
    IS_INFINITE = 1
    MAGNITUDE = 2
    WHERE = 3
    EQUAL = 4
    UNEQUAL = 5
    LESS = 6
    AT_MOST = 7
    AND = 8
    OR = 9
    XOR = 10
    ADD = 11
    SUBTRACT = 12
    MULTIPLY = 13
    MINIMUM = 14
    MAXIMUM = 15
    FLOOR_DIVIDE = 16
    REMAINDER = 17


def _overloads(names: str, *overloads: str) -> list[Any]:
    return [getattr(getattr(aten, name), overload) for name in names.split() for overload in overloads or ["default"]]


def _table(*rows: tuple[list[Any], Logic]) -> dict[Any, Logic]:
    return {overload: operation for overloads, operation in rows for overload in overloads}


_BOTH = ("Tensor", "Scalar")
_COMPARISONS = _table(
    (_overloads("eq", *_BOTH), Logic.EQUAL),
    (_overloads("ne", *_BOTH), Logic.UNEQUAL),
    (_overloads("lt gt", *_BOTH), Logic.LESS),
    (_overloads("le ge", *_BOTH), Logic.AT_MOST),
)
# These compute in their result's type, which is no float.
_ARITHMETIC = _table(
    (_overloads("__and__ bitwise_and", *_BOTH) + _overloads("logical_and"), Logic.AND),
    (_overloads("__or__ bitwise_or", *_BOTH) + _overloads("logical_or"), Logic.OR),
    (_overloads("__xor__ bitwise_xor", *_BOTH) + _overloads("logical_xor"), Logic.XOR),
    (_overloads("add", *_BOTH), Logic.ADD),
    (_overloads("sub rsub", *_BOTH), Logic.SUBTRACT),
    (_overloads("mul", *_BOTH), Logic.MULTIPLY),
    ([aten.minimum.default, aten.min.other], Logic.MINIMUM),
    ([aten.maximum.default, aten.max.other], Logic.MAXIMUM),
    ([*_overloads("floor_divide", "default", "Scalar"), aten.div.Tensor_mode], Logic.FLOOR_DIVIDE),
    (_overloads("remainder", *_BOTH), Logic.REMAINDER),
)
_SWAPPED = _overloads("gt ge rsub", *_BOTH)
_SELECTIONS = _overloads("where", "self", "ScalarSelf", "ScalarOther", "Scalar") + _overloads("masked_fill", *_BOTH)
_UNARY = _overloads("isinf isnan logical_not bitwise_not neg abs")
_ANY, _ALL = _overloads("any", "default", "dim"), _overloads("all", "default", "dim")
# The value of each factory, unless that is an argument.
_FILLS: dict[Any, int | None] = {
    **dict.fromkeys(_overloads("zeros new_zeros zeros_like"), 0),
    **dict.fromkeys(_overloads("ones new_ones ones_like"), 1),
    **dict.fromkeys(_overloads("full new_full full_like")),
}


@shaped_by(arm._logic.default)
def _shape(call: Arguments) -> tuple[list[int], torch.dtype]:
    return list(torch.broadcast_shapes(*(tensor.shape for tensor in call["tensors"]))), DTYPES[call["dtype"]]


def lower(graph: Graph) -> None:
    for node in find(graph, *_COMPARISONS, *_ARITHMETIC, *_SELECTIONS, *_UNARY, *CASTS, *_ANY, *_ALL):
        is_float_arithmetic = calls(node, *_ARITHMETIC, aten.neg.default, aten.abs.default) and _is_float(node)
        if is_constant(node) or is_float_arithmetic:
            continue
        kind = "cast" if calls(node, *CASTS) else _torch.name_of(node.target).strip("_")  # type: ignore[arg-type]
        try:
            require_none(why_not_exact(node, *node.all_input_nodes))
            _lower_call(node, arguments(node))
        except RefusalError as refusal:
            note(node).reason = str(refusal)
        else:
            note(node).kind, note(node).reason = kind, ""
    for node in find(graph, *_FILLS):
        if not is_constant(node) and all(calls(user, arm._logic.default) for user in node.users):
            _repeat_one_number(node, arguments(node))
    graph.eliminate_dead_code()


def number_as(number: float, dtype: torch.dtype) -> Tensor:
    return torch.full((), number, dtype=dtype, device="cpu")


def cast(before: Node, tensor: Node, dtype: torch.dtype) -> Node:
    if value(tensor).dtype == dtype:
        return tensor
    node = emit(before, arm._logic.default, [tensor], int(Logic.CAST), DTYPE_CODES[dtype], like=tensor)
    note(node).kind = "cast"
    return retype(node, dtype)


def _is_float(node: Node) -> bool:
    return not isinstance(value(node), Tensor) or value(node).is_floating_point()


def _holds(dtype: torch.dtype, number: object) -> bool:
    """Otherwise torch's operators variously raise, wrap around or widen."""
    if not isinstance(number, (int, float)):
        return False
    if dtype.is_floating_point:
        return not math.isfinite(number) or abs(number) <= torch.finfo(dtype).max
    is_whole = isinstance(number, int)
    return is_whole and (dtype == torch.bool or torch.iinfo(dtype).min <= number <= torch.iinfo(dtype).max)


def _in_type(before: Node, operands: list[Any], dtype: torch.dtype) -> list[Node]:
    """As torch converts them before it computes. Our operator reads them as float32 or int64 by itself."""
    numbers = [each for each in operands if not isinstance(each, Node)]
    require(all(_holds(dtype, each) for each in numbers), f"a number does not fit {dtype}")
    tensors = [each if isinstance(each, Node) else emit(before, number_as, each, dtype) for each in operands]
    is_read_so = dtype == torch.float32 or (dtype == torch.int64 and not any(map(_is_float, tensors)))
    return tensors if is_read_so else [cast(before, each, dtype) for each in tensors]


def _become(node: Node, operation: Logic, tensors: list[Node]) -> None:
    become(node, arm._logic.default, tensors, int(operation), DTYPE_CODES[value(node).dtype])


def _common_type(operands: list[Any]) -> torch.dtype:
    def stand_in(operand: Any) -> Any:
        if not isinstance(operand, Node):
            return operand
        return torch.empty([1] * value(operand).dim(), dtype=value(operand).dtype, device="meta")

    with _torch.outside_tracing():
        return torch.result_type(*map(stand_in, operands))


def _lower_call(node: Node, call: Arguments) -> None:
    x, dtype = call["self"], value(node).dtype
    pair = [call.get("other"), x] if calls(node, *_SWAPPED) else [x, call.get("other")]
    if calls(node, *CASTS):
        _become(node, Logic.CAST, [x])
    elif calls(node, *_COMPARISONS):
        common = _common_type(pair)
        require(common in EXACT_TYPES, f"the type is {common}")
        _become(node, _COMPARISONS[node.target], _in_type(node, pair, common))
    elif calls(node, *_ARITHMETIC):
        operation, divisor = _ARITHMETIC[node.target], pair[1]
        has_options = call.get("alpha", 1) != 1 or call.get("rounding_mode", "floor") != "floor"
        require(not has_options, "we have no operator for these arguments")
        require(operation < Logic.FLOOR_DIVIDE or (isinstance(divisor, int) and divisor), "its divisor may be zero")
        _become(node, operation, _in_type(node, pair, dtype))
    elif calls(node, *_SELECTIONS):
        condition, choices = (call["mask"], [call["value"], x]) if "mask" in call else (call["condition"], pair)
        require(value(condition).dtype == torch.bool, "its condition is not boolean")
        _become(node, Logic.WHERE, [condition, *_in_type(node, choices, dtype)])
    elif calls(node, *_UNARY):
        operation, operands = _unary(node, x)
        _become(node, operation, _in_type(node, operands, value(x).dtype))
    else:
        _count_flags(node, call)


def _unary(node: Node, x: Node) -> tuple[Logic, list[Any]]:
    operations: dict[Any, tuple[Logic, list[Any]]] = {
        aten.isinf.default: (Logic.IS_INFINITE, [x]),
        aten.isnan.default: (Logic.UNEQUAL, [x, x]),
        aten.logical_not.default: (Logic.EQUAL, [x, 0]),
        aten.bitwise_not.default: (Logic.XOR, [x, 255 if value(x).dtype == torch.uint8 else -1]),
        aten.neg.default: (Logic.SUBTRACT, [0, x]),
        aten.abs.default: (Logic.MAGNITUDE, [x]),
    }
    return operations[node.target]


def _count_flags(node: Node, call: Arguments) -> None:
    """`any` has a true flag, and `all` has no false one. However a sum of ones rounds, it is not zero."""
    flags, rank, is_any = call["self"], value(call["self"]).dim(), calls(node, *_ANY)
    require(value(flags).dtype == torch.bool and rank, "its input is not boolean, or has no dimensions")
    tensors = [flags, *_in_type(node, [int(is_any), int(not is_any)], torch.float32)]
    ones = emit(node, arm._logic.default, tensors, int(Logic.WHERE), DTYPE_CODES[torch.float32], like=flags)
    count = retype(emit(node, arm._reduce.default, ones, like=node), torch.float32)
    dims = [call["dim"]] if "dim" in call else range(rank)
    become_reduction(count, retype(ones, torch.float32), dims, call.get("keepdim", False), SUM)
    note(ones).kind, note(count).kind = "cast", "sum"
    _become(node, Logic.UNEQUAL if is_any else Logic.EQUAL, _in_type(node, [count, 0], torch.float32))


def _repeat_one_number(factory: Node, call: Arguments) -> None:
    number, made = call.get("fill_value", _FILLS[factory.target]), value(factory)
    if why_not_exact(factory) or not _holds(made.dtype, number):
        return
    single = emit(factory, number_as, number, made.dtype)
    if made.dim() == 0:
        replace(factory, single)
    else:
        become(factory, aten.expand.default, single, call.get("size") or sizes_of(factory, first_input(factory)))
