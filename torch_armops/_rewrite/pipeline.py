"""The one rewrite behind `optimize`, `quantize` and the compile backend.

It takes a functional ATen graph whose weights are placeholders marked with `nodes.SOURCE`. It never changes their
values: folding and preparing become nodes that depend on constants alone, for the caller to evaluate.
"""

from collections.abc import Callable

from torch import Tensor
from torch.fx import Graph, Node

from .lowering import (
    arg_reduce,
    attention,
    concatenate,
    depthwise_transposed,
    elementwise,
    embedding,
    grid_sample,
    norms,
    pad,
    pool,
    products,
    reduce,
    resize,
    roll,
    scatters,
    shuffles,
    softmax,
    views,
)
from .lowering.layers import Target, lower_layers
from .lowering.pooling import lower_max_pools
from .lowering.recurrent import lower_recurrences, recognise_recurrences
from .passes.folds import Folder
from .passes.fusions import fuse, fuse_into_float_layers
from .passes.layers import recognise_layers
from .passes.simplify import simplify
from .passes.sizes import read_sizes_from_inputs
from .passes.strides import pin_strides, restore_strides
from .quantization.grids import read_pt2e
from .quantization.lower import lower_8bit

# Evaluates a constant. 8-bit operators take scales and zero points as literals, so without it layers stay float.
Reader = Callable[[Node], Tensor] | None

# A file for each operator that has no weights to fold, in the order that they run.
_LOWERINGS = (
    scatters,
    views,
    norms,
    softmax,
    products,
    attention,
    embedding,
    shuffles,
    concatenate,
    pad,
    pool,
    reduce,
    resize,
    arg_reduce,
    roll,
    grid_sample,
    depthwise_transposed,
    elementwise,
)


def fuse_graph(graph: Graph, folder: Folder, read: Reader = None) -> None:
    """The first half, after which `quantize` chooses what to make 8-bit."""
    resize.note_layouts(graph)
    pin_strides(graph)
    simplify(graph)
    if read is not None:
        read_pt2e(graph, read)
    recognise_recurrences(graph)
    recognise_layers(graph)
    fuse(graph, folder)
    lower_max_pools(graph)


def lower_graph(graph: Graph, target: Target, read: Reader = None) -> None:
    lower_recurrences(graph)
    if read is not None:
        lower_8bit(graph, target, read)
    fuse_into_float_layers(graph)
    lower_layers(graph, target)
    for operator in _LOWERINGS:
        operator.lower(graph)
    restore_strides(graph)
    read_sizes_from_inputs(graph)
    graph.eliminate_dead_code()
