"""A mixture's products, in which each row takes one matrix of a constant stack."""

import torch
from torch.fx import Graph, Node

from ..._ops.encoding import DTYPE_CODES, FLOAT_TYPES, matrix_form
from ..._ops.fake import shaped_by
from ..._ops.schema import Arguments, arm
from ..lineage import LINEAGE, Lineage, detached
from ..nodes import arguments, aten, become, calls, emit, find, first_input, is_constant, note, value
from .coverage import INDEX_TYPES, why_not
from .layers import TUNED_FOR, operand
from .neighbours import same_sizes, transposed


@shaped_by(arm._experts.default)
def _shape(call: Arguments) -> tuple[list[int], torch.dtype]:
    return [call["input"].shape[0], call["operand"][-1]], call["input"].dtype


def lower_experts(graph: Graph) -> None:
    for node in find(graph, aten._grouped_mm.default):
        if not is_constant(node):
            note(node).reason = _lower_grouped(node, arguments(node))
    for node in find(graph, aten.bmm.default, aten.matmul.default):
        if not is_constant(node):
            _lower_batched(node, *arguments(node).values())
    graph.eliminate_dead_code()


def _is_stack(weights: Node) -> bool:
    return is_constant(weights) and value(weights).dim() == 3 and value(weights).numel() > 0


def _lower_grouped(node: Node, call: Arguments) -> str:
    """Returns the reason that the node was left alone, if it was."""
    rows, weights, ends = call["self"], call["mat2"], call["offs"]
    if value(rows).dim() != 2 or not _is_stack(weights) or ends is None or call["bias"] is not None:
        return "it does not multiply groups of rows by a stack of weights"
    reason = why_not(node, rows, weights, types=FLOAT_TYPES) or why_not(ends, types=INDEX_TYPES)
    if not reason:
        _become_experts(node, rows, weights, ends, are_ends=True)
    return reason


def _choice_of(matrices: Node) -> Node | None:
    """The indices, if the matrices are `stack[indices]`."""
    if not calls(matrices, aten.index.Tensor) or not _is_stack(first_input(matrices)):
        return None
    indices = arguments(matrices)["indices"]
    is_list = len(indices) == 1 and not why_not(indices[0], types=INDEX_TYPES) and value(indices[0]).dim() == 1
    return indices[0] if is_list else None


def _lower_batched(node: Node, left: Node, right: Node) -> None:
    """A matrix is copied out for each row, and multiplied from either side by that row as a matrix."""
    for matrices, vectors, dim in ((right, left, 1), (left, right, 2)):
        choice, shape = _choice_of(matrices), value(vectors).shape
        if choice is None or len(shape) != 3 or why_not(node, left, right, types=FLOAT_TYPES):
            continue
        if same_sizes([shape[0], shape[dim]], [value(choice).shape[0], 1]):
            weights = first_input(matrices) if dim == 1 else transposed(node, first_input(matrices))
            product = emit(node, aten.select.int, node, dim, 0)
            _become_experts(product, emit(product, aten.select.int, vectors, dim, 0), weights, choice, are_ends=False)
            become(node, aten.unsqueeze.default, product, dim)
            return


def prepared_experts(node: Node, weights: Node, fast_math: bool) -> Node:
    """However many rows there are, each expert has few, so its weights stay as narrow as they are."""
    dtype, one_row = value(weights).dtype, (1, value(weights).shape[1])
    prepared = operand(node, "weight", arm._prepare_gemm.default, weights, matrix_form(dtype, one_row, fast_math))
    if dtype != torch.float32:  # That has only one form.
        prepared.meta[TUNED_FOR] = one_row
    return prepared


def _become_experts(node: Node, rows: Node, weights: Node, experts: Node, are_ends: bool) -> None:
    note(node).kind = "experts"
    node.meta[LINEAGE] = Lineage("experts", detached(weights), None, {})
    described = [DTYPE_CODES[value(weights).dtype], *value(weights).shape]
    become(node, arm._experts.default, rows, prepared_experts(node, weights, False), described, experts, are_ends)
