"""Max, average and adaptive pooling in 1 to 3 dimensions."""

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Graph, Node

from ..._ops.encoding import FLOAT_TYPES, POOL_MAX, POOL_MEAN, POOL_MEAN_WITH_PADDING
from ..._ops.pool import Windows
from ..._ops.schema import arm, bind
from ..nodes import (
    arguments,
    aten,
    become,
    calls,
    emit,
    find,
    first_input,
    is_constant,
    note,
    statically_known_true,
    value,
)
from . import reduce
from .coverage import why_not

# Each with the number of its windows' dimensions.
_POOLS: dict[Any, int] = {
    getattr(aten, name.format(rank)).default: rank
    for name, ranks in {
        "max_pool{}d": (1, 2, 3),
        "max_pool{}d_with_indices": (1, 2, 3),
        "avg_pool{}d": (1, 2, 3),
        "adaptive_max_pool{}d": (1, 2, 3),
        "adaptive_avg_pool{}d": (1, 2, 3),
        "_adaptive_avg_pool{}d": (2, 3),
    }.items()
    for rank in ranks
}


def lower(graph: Graph) -> None:
    for node in find(graph, *_POOLS):
        if is_constant(node):
            continue
        result = _values_of(node)
        if result is None:
            note(node).reason = "its indices are used"
        elif reason := why_not(result, first_input(node), types=FLOAT_TYPES):
            note(node).reason = reason
        else:
            _lower_pool(node, result)


def _values_of(node: Node) -> Node | None:
    if isinstance(value(node), torch.Tensor):
        return node
    picks = [user for user in node.users if user.users]
    return picks[0] if len(picks) == 1 and calls(picks[0], operator.getitem) and picks[0].args[1] == 0 else None


def _for_each_axis(given: Any, rank: int) -> list[Any]:
    values = list(given) if isinstance(given, Sequence) else [given]
    return values * rank if len(values) == 1 else values


def sliding_windows(node: Node) -> Windows:
    call, rank = arguments(node), _POOLS[node.target]
    return Windows(
        kernel=_for_each_axis(call["kernel_size"], rank),
        stride=_for_each_axis(call["stride"] or call["kernel_size"], rank),
        padding=_for_each_axis(call["padding"], rank),
        dilation=_for_each_axis(call.get("dilation", 1), rank),
    )


def pool_arguments(input: Node, mode: int, windows: Windows, **options: Any) -> list[Any]:
    """All of arm::_pool's, in their order."""
    return list(bind(arm._pool.default, (input, mode), windows._asdict() | options).values())


def _covers_image(node: Node) -> bool:
    """Whether it has one window, of the whole image. Older models spell that as `avg_pool2d(x, x.shape[2:])`."""
    call, rank = arguments(node), _POOLS[node.target]
    if "output_size" in call:
        return _for_each_axis(call["output_size"], rank) == [1] * rank
    if call.get("divisor_override") or any(_for_each_axis(call["padding"], rank)):
        return False
    kernel = torch.fx.map_arg(_for_each_axis(call["kernel_size"], rank), value)
    sizes = value(first_input(node)).shape[-rank:]
    is_dense = _for_each_axis(call.get("dilation", 1), rank) == [1] * rank
    return is_dense and all(statically_known_true(a == b) for a, b in zip(kernel, sizes, strict=True))


def _lower_pool(node: Node, result: Node) -> None:
    call, input, rank = arguments(node), first_input(node), _POOLS[node.target]
    is_max = "max" in str(node.target)
    if _covers_image(node):
        note(result).kind = "amax" if is_max else "mean"
        reduce.become_reduction(result, input, range(-rank, 0), True, reduce.MAXIMUM if is_max else reduce.MEAN)
        return
    mode = POOL_MAX if is_max else POOL_MEAN_WITH_PADDING if call.get("count_include_pad") else POOL_MEAN
    if "output_size" in call:
        windows = Windows.adaptive(_for_each_axis(call["output_size"], rank))
    elif len(node.all_input_nodes) > 1:
        note(node).reason = "its window depends on the input's size"
        return
    else:
        windows = sliding_windows(node)
    options = {"ceil_mode": call.get("ceil_mode", False), "divisor": call.get("divisor_override") or 0}
    pooled = result
    if value(input).dim() == rank + 2:
        become(result, arm._pool.default, *pool_arguments(input, mode, windows, **options))
    else:
        batch = emit(result, aten.unsqueeze.default, input, 0)
        pooled = emit(result, arm._pool.default, *pool_arguments(batch, mode, windows, **options))
        become(result, aten.squeeze.dim, pooled, 0)
    note(pooled).kind = "max_pool" if is_max else "average_pool"
