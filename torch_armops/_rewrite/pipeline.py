"""The one rewrite behind every front end, and the order of its passes.

It takes a functional ATen graph whose weights are placeholders marked with `nodes.SOURCE`. It never changes their
values: folding and preparing become nodes that depend on constants alone, for the front end to evaluate.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.fx import Graph, Node

from .._ops.encoding import BLOCK_FORMS
from .._program.program import Program
from .._program.settings import QuantizationSettings, Settings
from .context import Boundary, Context
from .encode import encode_body
from .lowering import (
    arg_reduce,
    attention,
    concatenate,
    depthwise_transposed,
    elementwise,
    embedding,
    grid_sample,
    indices,
    logic,
    norms,
    pad,
    pool,
    products,
    reduce,
    resize,
    roll,
    rotate,
    scatters,
    shuffles,
    softmax,
    views,
)
from .lowering.experts import lower_experts
from .lowering.layers import Target, fit_in_memory, lower_layers
from .lowering.recurrent import lower_recurrences, recognise_recurrences
from .passes.folds import Folder
from .passes.fusions import fuse, fuse_into_float_layers
from .passes.layers import recognise_layers
from .passes.simplify import simplify
from .passes.sizes import read_sizes_from_inputs
from .passes.strides import pin_strides, restore_strides
from .passes.types import forget_type_examples
from .precision.blocks import lower_to_blocks
from .precision.lower import lower_precision
from .quantization.arithmetic import Policy, choose_arithmetic
from .quantization.embeddings import pack_embeddings
from .quantization.lower import lower_8bit
from .quantization.pools import lower_max_pools
from .quantization.qparams import read_pt2e
from .quantization.sites import apply_quantization

_FUSED = "armops_fused"  # In Node.meta of the output.

# A file for each operator that has no weights to fold, in the order that they run.
_LOWERINGS = (
    scatters,
    views,
    rotate,
    norms,
    softmax,
    products,
    attention,
    embedding,
    indices,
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
    logic,
)


def rewrite(graph: Graph, settings: Settings, context: Context) -> Program:
    """Uses the graph up."""
    inputs, constants, interface = rewrite_in_place(graph, settings, context)
    return Program(encode_body(graph, constants, inputs), interface)


def rewrite_in_place(graph: Graph, settings: Settings, context: Context) -> Boundary:
    """All of `rewrite` but its encoding, for a graph that holds something which no step can."""
    if _FUSED not in graph.output_node().meta:
        fuse_graph(graph, context, settings.precision)
    if settings.quantization is not None:
        _mark_8bit_tensors(graph, settings.quantization, context)
    context.before_lowering(graph)
    target = Target(settings, context.example_size)
    _lower_graph(graph, target, context.read)
    lower_precision(graph, target, context.float16_judge(graph) if settings.precision == torch.float16 else None)
    fit_in_memory(graph)
    return context.finish(graph)


def fuse_graph(graph: Graph, context: Context, precision: torch.dtype | None) -> None:
    """The passes that no other setting changes. `quantize` runs them by themselves, to calibrate what they leave."""
    resize.note_layouts(graph)
    forget_type_examples(graph)
    pin_strides(graph)
    simplify(graph)
    if context.read is not None:
        read_pt2e(graph, context.read)
    recognise_recurrences(graph)
    recognise_layers(graph)
    fuse(graph, Folder(context.evaluate, context.records, keeps_linear_weights=precision in BLOCK_FORMS))
    lower_max_pools(graph)
    graph.output_node().meta[_FUSED] = True


def _mark_8bit_tensors(graph: Graph, settings: QuantizationSettings, context: Context) -> None:
    policy = Policy.of(settings, context.scheme)
    policy.scheme.expose_sites(graph)
    apply_quantization(graph, choose_arithmetic(graph, policy, context.records), policy, settings.calibration or {})


def _lower_graph(graph: Graph, target: Target, read: Callable[[Node], Tensor] | None) -> None:
    lower_recurrences(graph)
    if read is not None:
        lower_8bit(graph, target, read)
    fuse_into_float_layers(graph)
    lower_layers(graph, target)
    lower_experts(graph)
    for operator in _LOWERINGS:
        operator.lower(graph)
    lower_to_blocks(graph, target.settings)
    if target.settings.quantization is not None:
        pack_embeddings(graph, target.settings.quantization.embeddings)
    restore_strides(graph)
    read_sizes_from_inputs(graph)
    graph.eliminate_dead_code()
