"""Making indices and using them. What is known of their values lets a mixture route its rows without a flush."""

from typing import Any

import torch
from torch import Tensor

from ...._ops.schema import Arguments, Operator
from .pointwise import pointwise
from .rules import (
    DEFINITIONS,
    INDEX_LIMITS,
    LAYERS,
    RANGES,
    RULES,
    STARTS,
    Layout,
    Range,
    RangeOf,
    aten,
    contiguous,
    like,
    listed,
    need,
    need_floats,
    need_shape,
    type_on_tiny_operands,
    wrapped,
)

_GROUPED_ALIGNMENT = 16  # In bytes, of each matrix's rows or columns.


@listed(RULES, "topk")
def _top(op: Operator, call: Arguments) -> tuple[Layout, ...]:
    input, sizes = call["self"], list(call["self"].size())
    dim = wrapped(call["dim"], len(sizes))
    need(0 <= call["k"] <= sizes[dim] and input.dtype != torch.bool)
    sizes[dim] = call["k"]
    return contiguous(sizes, input.dtype), contiguous(sizes, torch.int64)


@listed(RULES, "sort sort.stable")
def _sort(op: Operator, call: Arguments) -> tuple[Layout, ...]:
    input = call["self"]
    wrapped(call["dim"], input.dim())
    need(input.is_contiguous() and call.get("stable", True) is not None)
    return tuple(Layout(tuple(input.size()), input.stride(), 0, dtype) for dtype in (input.dtype, torch.int64))


@listed(RANGES, "topk sort sort.stable")
def _values_and_places(call: Arguments, range_of: RangeOf) -> list[Range | None]:
    return [range_of(call["self"]), (0, call["self"].size(call["dim"]) - 1)]


@listed(RANGES, "clone index.Tensor")
def _some_of_its_values(call: Arguments, range_of: RangeOf) -> list[Range | None]:
    return [range_of(call["self"])]


@listed(RULES, "floor_divide")
def _quotient(op: Operator, call: Arguments) -> Layout:
    need(type(call["other"]) is int and call["other"] > 0 and call["self"].dtype == torch.int64)
    return pointwise(aten.mul.Tensor, call)


@listed(RANGES, "floor_divide")
def _quotients(call: Arguments, range_of: RangeOf) -> list[Range | None]:
    known = range_of(call["self"])
    return [known and (known[0] // call["other"], known[1] // call["other"])]


@listed(RULES, "histc")
def _histogram(op: Operator, call: Arguments) -> Layout:
    need(call["self"].dtype == torch.float32 and call["bins"] > 0)
    need(all(type(call[end]) is int for end in ("min", "max")) and -(2**24) < call["min"] < call["max"] < 2**24)
    return contiguous([call["bins"]], torch.float32)


@listed(DEFINITIONS, "empty_like")
def _blank(indices: Tensor, **options: Any) -> Any:
    return aten.zeros_like.default(indices, **options)


@listed(RULES, "zeros_like")
def _zeros(op: Operator, call: Arguments) -> Layout:
    input, *options = call.values()
    need(input.dtype == torch.int64 and all(each is None or each is False for each in options))
    return like(input)


@listed(RANGES, "zeros_like")
def _zero(call: Arguments, range_of: RangeOf) -> list[Range | None]:
    return [(0, 0)]


@listed(RULES, "index_put")
def _put(op: Operator, call: Arguments) -> Layout:
    """Only as in `inverse[order] = arange(n)`, whose values are places too."""
    target, indices, values = call["self"], call["indices"], call["values"]
    need(len(indices) == 1 and indices[0] is not None and not call["accumulate"] and target.dim() == 1)
    need(target.dtype == values.dtype == torch.int64 and target is not values and target is not indices[0])
    need_shape(indices[0], *target.size())
    need_shape(values, *target.size())
    return like(target)


@listed(INDEX_LIMITS, "index_put")
def _put_limits(call: Arguments) -> list[tuple[Tensor, int, int]]:
    size = call["self"].size(0)
    return [(call["indices"][0], -size, size - 1), (call["values"], 0, size - 1)]


@listed(RANGES, "index_put")
def _put_values(call: Arguments, range_of: RangeOf) -> list[Range | None]:
    known = range_of(call["self"])
    return [known and (min(known[0], 0), max(known[1], call["self"].size(0) - 1))]


def _is_aligned(matrices: Tensor) -> bool:
    """Whether its rows, or its columns, lie as torch's grouped product wants them."""
    (rows, columns), (down, across) = matrices.size()[-2:], matrices.stride()[-2:]
    step = across if down == 1 and across >= rows else down if across == 1 and down >= columns else 1
    return step * matrices.itemsize % _GROUPED_ALIGNMENT == 0


@listed(RULES, "_grouped_mm", LAYERS, STARTS)
def _grouped_product(op: Operator, call: Arguments) -> Layout:
    rows, stack, ends = call["self"], call["mat2"], call["offs"]
    need_floats(rows, stack)
    need(rows.dim() == 2 and stack.dim() == 3 and rows.size(1) == stack.size(1))
    need(ends is not None and ends.dtype == torch.int32 and call["bias"] is None)
    need_shape(ends, stack.size(0))
    need(call["out_dtype"] in (None, rows.dtype) and _is_aligned(rows) and _is_aligned(stack))
    need(stack.size(2) * stack.itemsize % _GROUPED_ALIGNMENT == 0)  # Otherwise the result's rows are padded.
    return contiguous([rows.size(0), stack.size(2)], rows.dtype)


@listed(DEFINITIONS, "where.Scalar")
def _one_of_two_numbers(condition: Tensor, first: float, second: float) -> Any:
    """The default type may be another by the flush, so it is named now."""
    need(type(first) is float and type(second) is float)
    return aten.where.ScalarOther(condition, aten.scalar_tensor.default(first, dtype=torch.get_default_dtype()), second)


@listed(RULES, "scalar_tensor")
def _number(op: Operator, call: Arguments) -> Layout:
    need(call["dtype"] is not None and call["device"] in (None, torch.device("cpu")))
    return contiguous((), type_on_tiny_operands(op, call))
