"""Keeps the large embeddings of a quantised model in 8-bit blocks. They are most of a small encoder's weights."""

from collections.abc import Collection

import torch
from torch.fx import Graph

from ..._ops.schema import arm
from ..constants import Constants
from ..nodes import SOURCE, aten, find, first_input, is_constant
from ..precision.blocks import pack_embedding
from .arithmetic import Policy

# A smaller table, such as one of token types or of relative positions, would add its error and save next to nothing.
_FEWEST_VALUES = 2**16


def embeddings_to_pack(graph: Graph, constants: Constants, policy: Policy) -> list[str]:
    """The paths of their weights, in a graph that is not yet lowered."""
    paths = []
    for node in find(graph, aten.embedding.default):
        path = first_input(node).meta.get(SOURCE)
        if path is None or is_constant(node) or policy.skips(path):
            continue
        table = constants.value(first_input(node))
        if table.dtype == torch.float32 and table.numel() >= _FEWEST_VALUES and table.isfinite().all():
            paths.append(path)
    return paths


def pack_embeddings(graph: Graph, paths: Collection[str]) -> None:
    for node in find(graph, arm._embedding.default):
        if first_input(node).meta.get(SOURCE) in paths:
            pack_embedding(node)
