"""Turns float layers into operators on prepared weights."""

import dataclasses
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node

from ..._capture.nodes import become, emit, example_size, find, value
from ..._ops.encoding import DTYPE_CODES, Layer
from ..._ops.planning import plan_layer
from ..._ops.schema import arm
from ..passes import folding
from ..passes.layers import Fused, fused_layer

OPERAND = "armops_operand"  # In Node.meta: a constant made for one layer, whose sources need not be kept.
TUNED_FOR = "armops_tuned_for"  # In Node.meta of prepared weights: the input shape that their form was chosen for.


@dataclasses.dataclass(frozen=True)
class Target:
    """What lowering needs to know beyond the graph."""

    fast_math: bool = False
    # The value that a symbolic size has in the input to tune for.
    size: Callable[[Any], int] = example_size


def operand(before: Node, target: Callable[..., Tensor], *args: Any) -> Node:
    node = emit(before, target, *args)
    node.meta[OPERAND] = True
    return node


def prepared_convolution(node: Node, input: Node, weight: Node, layer: Layer, target: Target) -> Node:
    example = torch.empty([target.size(size) for size in value(input).shape], dtype=value(input).dtype, device="meta")
    form = plan_layer(example, value(weight), layer).form
    prepared = operand(node, arm._prepare_conv2d.default, weight, list(layer), form)
    prepared.meta[TUNED_FOR] = tuple(example.shape)
    return prepared


def lower_layers(graph: Graph, target: Target) -> None:
    for node in find(graph, fused_layer):
        input, weight, bias, residual, geometry, activation = Fused.of(node)
        dtype = value(node).dtype
        bias = bias and operand(node, folding.packed, bias, dtype if geometry is None else torch.float32)
        if value(weight).dtype != dtype:
            weight = emit(node, folding.packed, weight, dtype)
        if geometry is None:
            prepared = operand(node, arm._prepare_gemm.default, emit(node, torch.ops.aten.t.default, weight))
            shape = [DTYPE_CODES[dtype], *reversed(value(weight).shape)]
            become(node, arm._gemm_prepared.default, input, prepared, shape, bias, residual, 1.0, 1.0, *activation)
        else:
            layer = geometry._replace(activation=activation.code, fast_math=geometry.fast_math | target.fast_math)
            prepared = prepared_convolution(node, input, weight, layer, target)
            become(node, arm._conv2d_prepared.default, input, prepared, list(layer), bias, residual, *activation[1:])
