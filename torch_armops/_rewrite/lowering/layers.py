"""Turns float layers into operators on prepared weights."""

import dataclasses
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node

from ..._ops.convolution import Convolution, weight_as_2d
from ..._ops.encoding import DTYPE_CODES, algorithm_code, matrix_form
from ..._ops.memory import SizedLayer, leaner_forms
from ..._ops.planning import plan_convolution
from ..._ops.schema import arm
from ..._program.settings import Settings
from ..lineage import OPERAND, Operand
from ..nodes import become, emit, find, first_input, is_constant, set_arguments, value
from ..passes import weight_math
from ..passes.layers import FAST_MATH, Fused, fused_layer, lineage_of

TUNED_FOR = "armops_tuned_for"  # In Node.meta of prepared weights: the input shape that their form was chosen for.
CONVOLUTION = "armops_convolution"  # There too: their layer, in two dimensions.


@dataclasses.dataclass(frozen=True)
class Target:
    """What lowering needs to know beyond the graph."""

    settings: Settings
    size: Callable[[Any], int]  # The value that a symbolic size has in the input to tune for.

    @property
    def allows_fast_math(self) -> bool:
        """What that gives up in float32 is far below the rounding of either 16-bit precision."""
        return self.settings.fast_math or self.settings.precision in (torch.float16, torch.bfloat16)

    def example_shape(self, node: Node) -> list[int]:
        return [self.size(size) for size in value(node).shape]


def operand(layer: Node, role: str, target: Callable[..., Tensor], *args: Any, like: Node | None = None) -> Node:
    """A constant that a lowered layer reads. Tracing again finds it by the layer's lineage and its role."""
    node = emit(layer, target, *args, like=like)
    node.meta[OPERAND] = Operand(lineage_of(layer), role)
    return node


def prepared_convolution(node: Node, input: Node, weight: Node, layer: Convolution, target: Target) -> Node:
    if layer.transposed or layer.rank != 2:
        weight = emit(node, weight_as_2d, weight, layer.stride, layer.dilation, layer.transposed)
    return prepared_2d(node, input, weight, layer, target)


def prepared_2d(node: Node, input: Node, weight: Node, layer: Convolution, target: Target) -> Node:
    example = torch.empty(target.example_shape(input), dtype=value(input).dtype, device="meta")
    form = plan_convolution(example, value(weight), layer).form
    prepared = operand(node, "weight", arm._prepare_convolution.default, weight, layer.groups, form)
    prepared.meta[TUNED_FOR] = layer.input_as_2d(example.shape)
    prepared.meta[CONVOLUTION] = layer.as_2d()
    return prepared


def prepared_matrix(node: Node, input: Node, matrix: Node, fast_math: bool, target: Target) -> Node:
    shape = target.example_shape(input)
    form = matrix_form(value(matrix).dtype, shape, fast_math)
    prepared = operand(node, "weight", arm._prepare_gemm.default, matrix, form)
    if value(matrix).dtype != torch.float32:  # That has only one form.
        prepared.meta[TUNED_FOR] = tuple(shape)
    return prepared


def fit_in_memory(graph: Graph) -> None:
    """Changes the forms of a large model's weights, as `load` would."""
    nodes = list(find(graph, arm._prepare_convolution.default))
    layers = []
    for node in nodes:
        weight = value(first_input(node))
        input = torch.empty(node.meta[TUNED_FOR], dtype=weight.dtype, device="meta")
        layers.append(SizedLayer(input, weight, node.meta[CONVOLUTION]))
    matrices = [value(first_input(node)) for node in find(graph, arm._prepare_gemm.default) if is_constant(node)]
    for place, form in leaner_forms(layers, matrices).items():
        set_arguments(nodes[place], form=form)


def lower_layers(graph: Graph, target: Target) -> None:
    for node in find(graph, fused_layer):
        input, weight, bias, residual, geometry, activation, *float_only = Fused.of(node)
        dtype = value(node).dtype
        bias = bias and operand(node, "bias", weight_math.packed, bias, dtype if geometry is None else torch.float32)
        if value(weight).dtype != dtype:
            weight = emit(node, weight_math.packed, weight, dtype)
        if geometry is None:
            fast_math = dtype == torch.float16 and (target.allows_fast_math or node.meta.get(FAST_MATH, False))
            prepared = prepared_matrix(node, input, emit(node, torch.ops.aten.t.default, weight), fast_math, target)
            shape = [DTYPE_CODES[dtype], *reversed(value(weight).shape)]
            become(
                node,
                arm._gemm_prepared.default,
                input,
                prepared,
                shape,
                bias,
                residual,
                1.0,
                1.0,
                *activation,
                fast_math,
            )
        else:
            algorithm = algorithm_code(target.settings.algorithm) or geometry.algorithm
            layer = geometry._replace(algorithm=algorithm, fast_math=geometry.fast_math or target.allows_fast_math)
            operands = input, prepared_convolution(node, input, weight, layer, target), bias, residual
            become(node, arm._convolution.default, *operands, *layer.arguments().values(), *activation, *float_only)
    if target.settings.algorithm:
        for node in find(graph, arm.conv2d.default):  # Its weight is computed from the input.
            set_arguments(node, algorithm=algorithm_code(target.settings.algorithm))
