"""Finds the pooling that has an 8-bit form."""

from typing import NamedTuple

import torch
from torch.fx import Graph, Node

from ..._ops.encoding import POOL_MAX, POOL_MEAN, POOL_MEAN_WITH_PADDING, pair
from ..._ops.pool import Windows
from ..._ops.schema import arm
from ..lowering.pool import pool_arguments, sliding_windows
from ..nodes import arguments, aten, become, calls, find, first_input, guard_or_false, is_float_image, value


class Mean(NamedTuple):
    mode: int
    windows: Windows


_WHOLE_IMAGE = Mean(POOL_MEAN, Windows.adaptive([1, 1]))


def _takes_float_images(node: Node) -> bool:
    return is_float_image(first_input(node)) and len(node.all_input_nodes) == 1


def overhangs(node: Node, windows: Windows) -> bool:
    """Whether `ceil_mode` adds a window that passes the padding, which an 8-bit mean cannot take."""
    axes = zip(value(first_input(node)).shape[2:], windows.kernel, windows.stride, windows.padding, strict=True)
    ceil_mode = arguments(node).get("ceil_mode", False)
    return ceil_mode and not all(guard_or_false((n + 2 * p - k) % s == 0) for n, k, s, p in axes)


def lower_max_pools(graph: Graph) -> None:
    """Before the other pools, since 8-bit images pass through these as they are."""
    for node in find(graph, aten.max_pool2d.default):
        if _takes_float_images(node) and (windows := sliding_windows(node)).dilation == [1, 1]:
            options = {"ceil_mode": arguments(node)["ceil_mode"], "channels_last": True}
            become(node, arm._pool.default, *pool_arguments(first_input(node), POOL_MAX, windows, **options))


def is_max_pool(node: Node) -> bool:
    return calls(node, arm._pool.default) and arguments(node)["mode"] == POOL_MAX


def mean_of(node: Node) -> Mean | None:
    """The average pooling that `node` does, if it has an 8-bit form. The same at every size, as sites must be."""
    if not calls(node, aten.avg_pool2d.default, aten.adaptive_avg_pool2d.default, aten.mean.dim):
        return None
    if not _takes_float_images(node) or value(node).dtype != torch.float32:
        return None
    call = arguments(node)
    if calls(node, aten.avg_pool2d.default):
        mode = POOL_MEAN_WITH_PADDING if call["count_include_pad"] else POOL_MEAN
        return None if call["divisor_override"] else Mean(mode, sliding_windows(node))
    if calls(node, aten.mean.dim):
        return _WHOLE_IMAGE if sorted(dim % 4 for dim in call["dim"] or ()) == [2, 3] else None
    return _WHOLE_IMAGE if pair("output_size", call["output_size"]) == [1, 1] else None
