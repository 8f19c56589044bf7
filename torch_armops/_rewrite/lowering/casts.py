"""Casts between float types, which the operators that compute in float32 take in.

Reading a tensor from before it was widened changes nothing. A cast that rounds may be what the model is after, so it
becomes the output type of the step before it.
"""

import torch
from torch.fx import Node

from ..._ops.encoding import DTYPE_CODES, DTYPES
from ..._ops.schema import Arguments
from ..nodes import aten, calls, first_input, is_constant, only_reader, replace, set_arguments, value
from .coverage import why_not_floats

CASTS = (aten._to_copy.default, aten.to.dtype, aten.to.dtype_layout, aten.to.device, aten.type_as.default)
TYPE_OF_INPUT = -1  # As in csrc/ops/float_types.h.


def is_cast(node: object) -> bool:
    return isinstance(node, Node) and calls(node, *CASTS) and not why_not_floats(node, first_input(node))


def widens(node: Node) -> bool:
    """Whether it is a cast that keeps every value."""
    return is_cast(node) and value(node).dtype in (torch.float32, value(first_input(node)).dtype)


def rounds(node: Node) -> bool:
    return is_cast(node) and not widens(node)


def unwidened(node: Node) -> Node:
    """A constant is better widened once."""
    while widens(node) and not is_constant(node):
        node = first_input(node)
    return node


def dtype_argument(output: Node, *inputs: Node) -> int:
    dtype = value(output).dtype
    return TYPE_OF_INPUT if all(value(each).dtype == dtype for each in inputs) else DTYPE_CODES[dtype]


def output_type(call: Arguments, input: torch.dtype) -> torch.dtype:
    """For the fake of an operator with a `dtype` argument."""
    return DTYPES.get(call["dtype"], input)


def take_in_rounding(node: Node) -> None:
    """For a call of such an operator."""
    cast = only_reader(node)
    if cast is not None and rounds(cast) and first_input(cast) is node and value(node).dtype == torch.float32:
        set_arguments(node, dtype=DTYPE_CODES[value(cast).dtype])
        node.meta["val"] = value(cast)
        replace(cast, node)
