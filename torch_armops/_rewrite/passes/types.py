"""Frees calls such as `x.new_ones(3)` and `grid.type_as(x)` from x, of which they read only the type.

They may then be constants, as a detector's anchors are, and x need not leave its stretch for their sake.
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node

from ..nodes import aten, emit, find, value

# The position of the argument that gives the type.
_EXAMPLES: dict[Any, int] = {
    aten.type_as.default: 1,
    aten.new_zeros.default: 0,
    aten.new_ones.default: 0,
    aten.new_full.default: 0,
}
# A larger tensor of one value is not worth its room among the constants, and in saved files.
_MAX_FILLED = 1 << 16


def forget_type_examples(graph: Graph) -> None:
    for node in find(graph, *_EXAMPLES):
        position = _EXAMPLES[node.target]
        example = node.args[position]
        if not isinstance(example, Node) or not _is_plain(value(example)) or (position == 0 and _is_large(node)):
            continue
        stand_in = emit(node, aten.scalar_tensor.default, 0, like=example)
        stand_in.kwargs = {"dtype": value(example).dtype, "device": torch.device("cpu")}
        stand_in.meta["val"] = value(example).new_empty(())
        node.update_arg(position, stand_in)


def _is_plain(tensor: Tensor) -> bool:
    return tensor.device.type == "cpu" and tensor.layout == torch.strided and not tensor.is_quantized


def _is_large(node: Node) -> bool:
    shape = value(node).shape
    return all(isinstance(size, int) for size in shape) and math.prod(shape) > _MAX_FILLED
