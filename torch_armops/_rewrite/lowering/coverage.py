"""The reasons, common to all our operators, for which torch keeps a step."""

from collections.abc import Collection, Iterable

import torch
from torch import Tensor
from torch.fx import Node

from ..._ops.encoding import FLOAT_TYPES
from ..nodes import value

MOVED_TYPES = (*FLOAT_TYPES, torch.int8, torch.uint8)
INDEX_TYPES = (torch.int64, torch.int32)
EXACT_TYPES = (*MOVED_TYPES, *INDEX_TYPES, torch.bool)  # Those of csrc/ops/exact/exact.h.
_MAX_RANK = 16


def why_not(*nodes: Node, types: Collection[torch.dtype] = (torch.float32,)) -> str:
    """Empty if they are all dense CPU tensors of one of those types, and of the same one."""
    tensors = [value(node) for node in nodes]
    for tensor in tensors:
        if not isinstance(tensor, Tensor):
            return "an operand is a number that is computed"
        if tensor.device.type != "cpu":
            return f"the device is {tensor.device.type}"
        if tensor.dtype not in types:
            return f"the type is {tensor.dtype}"
        if tensor.layout != torch.strided:
            return "a tensor is sparse"
        if tensor.dim() > _MAX_RANK:
            return f"a tensor has more than {_MAX_RANK} dimensions"
    return "its operands differ in type" if len({tensor.dtype for tensor in tensors}) > 1 else ""


def why_not_each(nodes: Iterable[Node | None], types: Collection[torch.dtype]) -> str:
    """The same, for tensors that may differ in type."""
    return next(filter(None, (why_not(node, types=types) for node in nodes if node is not None)), "")


def why_not_floats(*nodes: Node | None) -> str:
    return why_not_each(nodes, FLOAT_TYPES)


def why_not_exact(*nodes: Node) -> str:
    return why_not_each(nodes, EXACT_TYPES)
