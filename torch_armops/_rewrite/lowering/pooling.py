"""Finds the pooling that arm::_pool2d can do."""

from typing import NamedTuple

import torch
from torch.fx import Graph, Node

from ..._ops.encoding import POOL_MAX, POOL_MEAN, POOL_MEAN_WITH_PADDING, pair
from ..._ops.schema import arm
from ..nodes import arguments, aten, become, calls, find, first_input, guard_or_false, is_float_image, value


class Mean(NamedTuple):
    window: list[int]
    mode: int


_WHOLE_IMAGE = Mean([0] * 6, POOL_MEAN)


def _takes_float_images(node: Node) -> bool:
    return is_float_image(first_input(node)) and len(node.all_input_nodes) == 1


def _window(node: Node) -> list[int] | None:
    call = arguments(node)
    kernel, padding = pair("kernel_size", call["kernel_size"]), pair("padding", call["padding"])
    stride = pair("stride", call["stride"] or kernel)
    return [*kernel, *stride, *padding] if pair("dilation", call.get("dilation", 1)) == [1, 1] else None


def overhangs(node: Node, window: list[int]) -> bool:
    """Whether `ceil_mode` adds a window that passes the padding, which an 8-bit mean cannot take."""
    axes = zip(value(first_input(node)).shape[2:], window[:2], window[2:4], window[4:], strict=True)
    ceil_mode = arguments(node).get("ceil_mode", False)
    return ceil_mode and not all(guard_or_false((n + 2 * p - k) % s == 0) for n, k, s, p in axes)


def lower_max_pools(graph: Graph) -> None:
    """torch's own also finds every maximum's index, which makes it several times slower."""
    for node in find(graph, aten.max_pool2d.default):
        if _takes_float_images(node) and (window := _window(node)):
            ceil_mode = arguments(node)["ceil_mode"]
            become(node, arm._pool2d.default, first_input(node), window, POOL_MAX, [], [0, 0], False, ceil_mode)


def is_max_pool(node: Node) -> bool:
    return calls(node, arm._pool2d.default) and arguments(node)["mode"] == POOL_MAX


def mean_of(node: Node) -> Mean | None:
    """The average pooling that `node` does, if it has an 8-bit form. The same at every size, as sites must be."""
    if not calls(node, aten.avg_pool2d.default, aten.adaptive_avg_pool2d.default, aten.mean.dim):
        return None
    if not _takes_float_images(node) or value(node).dtype != torch.float32:
        return None
    call = arguments(node)
    if calls(node, aten.avg_pool2d.default):
        window = None if call["divisor_override"] else _window(node)
        return Mean(window, POOL_MEAN_WITH_PADDING if call["count_include_pad"] else POOL_MEAN) if window else None
    if calls(node, aten.mean.dim):
        return _WHOLE_IMAGE if sorted(dim % 4 for dim in call["dim"] or ()) == [2, 3] else None
    return _WHOLE_IMAGE if pair("output_size", call["output_size"]) == [1, 1] else None
