"""Gives the steps of a lowered graph 16-bit weights. The runtime chooses the arithmetic, and the types between."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.fx import Graph, Node

from ..._ops.convolution import Convolution
from ..._ops.encoding import BLOCK_FORMS, DTYPE_CODES
from ..._ops.schema import arm
from ..lineage import LINEAGE, OPERAND, Lineage, Operand, detached
from ..lowering.experts import prepared_experts
from ..lowering.layers import Target, prepared_2d, prepared_matrix
from ..lowering.recurrent import prepared_in_16_bits
from ..nodes import arguments, calls, emit, first_input, note, retype, set_arguments, value
from ..passes.weight_math import UnfaithfulFoldError
from .steps import exposed_channels, reducible, weight_of
from .weights import why_not_weights


def rounded(weight: Tensor, bias: Tensor | None, channel_dim: int | None, dtype: torch.dtype) -> Tensor:
    """A graph from Dynamo is lowered before its weights are known, and again if this refuses them."""
    if dtype == torch.float16 and why_not_weights(weight, bias, channel_dim):
        raise UnfaithfulFoldError
    return weight.to(dtype)


def lower_precision(graph: Graph, target: Target, why_float32: Callable[[Node], str] | None) -> None:
    """`why_float32` gives a step's reason to stay so, if it has one. bfloat16 has float32's range, and needs none."""
    precision = target.settings.precision
    if precision is None or precision in BLOCK_FORMS:
        return
    for node in reducible(graph):
        if precision == torch.float16 and why_float32 and (reason := why_float32(node)):
            note(node).reason = reason
        else:
            _reduce(node, precision, target)
    graph.eliminate_dead_code()


def _reduce(node: Node, dtype: torch.dtype, target: Target) -> None:
    whole, bias = weight_of(node)
    if whole is None:
        set_arguments(node, precision=DTYPE_CODES[dtype])
        return
    judged = (bias, exposed_channels(node)) if dtype == torch.float16 else (None, None)
    weight = retype(emit(node, rounded, whole, *judged, dtype, like=whole), dtype)
    input, call = first_input(node), arguments(node)
    if calls(node, arm._embedding.default):
        # As an operand, it is kept only in 16 bits.
        node.meta[LINEAGE] = Lineage("embedding", detached(whole), None, {})
        weight.meta[OPERAND] = Operand(node.meta[LINEAGE], "weight")
        set_arguments(node, weight=weight, float_output=True)
    elif calls(node, arm._convolution.default):
        set_arguments(node, prepared=prepared_2d(node, input, weight, Convolution.of(call), target))
    else:
        operand = [DTYPE_CODES[dtype], *value(weight).shape]
        if calls(node, arm._recurrence.default):
            prepared = prepared_in_16_bits(node, weight, target)
        elif calls(node, arm._experts.default):
            prepared = prepared_experts(node, weight, True)
        else:
            prepared = prepared_matrix(node, input, weight, True, target)
        set_arguments(node, prepared=prepared, operand=operand, fast_math=True)
    node.meta[LINEAGE].arithmetic = str(dtype).removeprefix("torch.")
