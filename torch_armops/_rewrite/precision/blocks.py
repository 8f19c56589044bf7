"""Gives linear layers, experts, recurrences and embeddings their weights in blocks of 8 or 4 bits."""

import torch
from torch.fx import Graph, Node

from ..._ops.encoding import BLOCK_FORMS, DTYPE_CODES
from ..._ops.schema import arm
from ..._program.settings import Settings
from ..lineage import LINEAGE, OPERAND, Lineage, Operand, detached
from ..nodes import arguments, aten, become, emit, find, first_input, is_constant, value
from .joining import join_layers
from .steps import prepared_layers

_NARROW_OUTPUTS = 512
# A vocabulary has the first many entries, or the second and several times its width. No feed-forward layer has either.
_LARGE_VOCABULARY, _SMALL_VOCABULARY, _VOCABULARY_RATIO = 32_000, 4096, 8


def precision_for(outputs: int, inputs: int, settings: Settings) -> torch.dtype:
    """It goes by the shape alone, so that a layer gets the same weights by itself as in any graph.

    A narrow layer, such as grouped keys' or a router's, loses much in 4 bits and saves little. A vocabulary's layer has
    nothing after it to average its errors.
    """
    is_narrow = outputs < _NARROW_OUTPUTS and 2 * outputs <= inputs
    is_vocabulary = outputs >= _LARGE_VOCABULARY or outputs > max(_SMALL_VOCABULARY, _VOCABULARY_RATIO * inputs)
    if is_narrow or is_vocabulary or (outputs, inputs) in settings.tied_shapes:
        return torch.int8
    assert settings.precision is not None
    return settings.precision


def lower_to_blocks(graph: Graph, settings: Settings) -> None:
    if settings.precision not in BLOCK_FORMS:
        return
    layers = prepared_layers(graph, arm._gemm_prepared.default)
    for node in layers + prepared_layers(graph, arm._recurrence.default, arm._experts.default):
        prepared = arguments(node)["prepared"]
        inputs, outputs = value(first_input(prepared)).shape[-2:]
        packed = _packed(node, first_input(prepared), precision_for(outputs, inputs, settings), node.meta[LINEAGE])
        node.replace_input_with(prepared, packed)
    for node in find(graph, arm._embedding.default):
        table = first_input(node)
        if is_constant(table) and all(isinstance(size, int) and size > 0 for size in value(table).shape):
            pack_embedding(node)
    join_layers(graph, dict.fromkeys(layers))


def pack_embedding(node: Node) -> None:
    """In 8 bits, exactly as a head with the same weight is packed, so that the two share one copy."""
    table, indices = first_input(node), arguments(node)["indices"]
    lineage = node.meta[LINEAGE] = Lineage("embedding", detached(table), None, {})
    matrix = emit(node, aten.t.default, table)
    operand = [DTYPE_CODES[value(table).dtype], *value(matrix).shape]
    become(node, arm._embedding_prepared.default, _packed(node, matrix, torch.int8, lineage), indices, operand)


def _packed(node: Node, matrices: Node, precision: torch.dtype, lineage: Lineage) -> Node:
    packed = emit(node, arm._prepare_gemm.default, matrices, BLOCK_FORMS[precision])
    packed.meta[OPERAND] = Operand(lineage, "weight")
    lineage.arithmetic = f"{str(precision).removeprefix('torch.')} blocks"
    return packed
