"""Has one graph serve a recurrent layer's sequences of one step and longer ones, wherever their dimension is.

Export fixes every size of 1, and assumes that any other size exceeds 1. Only running the model shows whether it cares.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from ... import _torch
from ..._rewrite.layouts import memory_order
from ..._rewrite.nodes import arguments, aten, calls, find, value
from .failures import raise_if_out_of_memory
from .guards import free_batches, size_symbols
from .packed import PACK
from .recurrent import LAYERS
from .trace import Trace

_MOST_SIZES = 3  # Every combination of them is run.

Tensors = Sequence[Tensor]
Place = tuple[int, int]  # An input and its dimension.


def with_any_length(
    traced: Trace, tensors: Tensors, trace: Callable[[Tensors], Trace], agrees: Callable[[Trace, Tensors], bool]
) -> Trace:
    """`trace` gives a checked graph for other inputs, and `agrees` says whether a graph is the model on some."""
    if _has_single_steps(traced):
        for dim, size in enumerate(value(traced.inputs[0]).shape[:_MOST_SIZES] if tensors else ()):
            if not isinstance(size, int) or size != 1:
                continue
            longer = _resized(tensors, {(0, dim): 2})
            try:
                other = trace(longer)
            except Exception as error:  # That was not the sequence's dimension.
                raise_if_out_of_memory(error)
                continue
            if not _has_single_steps(other):
                _allow_ones(other, longer, agrees)
                if other.suits(tensors):
                    other.example_shapes = traced.example_shapes
                    return other
    _allow_ones(traced, tensors, agrees)
    return traced


def _steps_and_batches(traced: Trace) -> list[tuple[Any, Any]]:
    layers = [arguments(node) for node in find(traced.graph, *LAYERS)]
    return [tuple(value(call["input"]).shape[:2][:: -1 if call["batch_first"] else 1]) for call in layers]


def _has_single_steps(traced: Trace) -> bool:
    return any(isinstance(steps, int) and steps == 1 for steps, _ in _steps_and_batches(traced))


def _allow_ones(traced: Trace, tensors: Tensors, agrees: Callable[[Trace, Tensors], bool]) -> None:
    fakes = [value(node) for node in traced.inputs]
    packings = [arguments(node) for node in find(traced.graph, PACK)]
    pairs = _steps_and_batches(traced) + [value(call["input"]).shape[:2] for call in packings]
    sizes = [size for pair in pairs for size in pair if isinstance(size, torch.SymInt)]
    # The example's lengths would not fit a single step.
    sources = _ancestors([call["lengths"] for call in packings])
    tensors = [
        torch.ones_like(tensor) if node in sources and not tensor.is_floating_point() else tensor
        for node, tensor in zip(traced.inputs, tensors, strict=True)
    ]
    if packings and len(free_batches(fakes)) > 1 and not traced.batch_is_one:
        traced.batch_may_be_one = False  # One of those first dimensions is the steps, so each is tried by itself.
    inputs, batches = size_symbols(fakes), free_batches(fakes) if traced.batch_may_be_one else []
    symbols = [x for x in dict.fromkeys(map(_torch.expression_of, sizes)) if x in inputs and x not in batches]

    def places_of(symbols: Sequence[Any]) -> list[Place]:
        every = [((i, dim), size) for i, fake in enumerate(fakes) for dim, size in enumerate(fake.shape)]
        return [place for place, n in every if isinstance(n, torch.SymInt) and _torch.expression_of(n) in symbols]

    # The sizes with which each further one must be tried.
    settings: list[dict[Place, int]] = [{}]
    if batches:
        settings = [dict.fromkeys(places_of(batches), n) for n in ([1] if traced.batch_is_one else [1, 2])]
    for symbol in symbols[:_MOST_SIZES]:
        further = [setting | dict.fromkeys(places_of([symbol]), 1) for setting in settings]
        traced.may_be_one.append(symbol)
        if all(agrees(traced, _resized(tensors, setting)) for setting in further):
            settings += further
        else:
            traced.may_be_one.pop()


def _ancestors(nodes: list[Node]) -> set[Node]:
    """Those whose values they depend on, with themselves."""
    found: set[Node] = set()
    while nodes:
        if (node := nodes.pop()) not in found and not calls(node, aten.sym_size.int):
            found.add(node)
            nodes += node.all_input_nodes
    return found


def _resized(tensors: Tensors, sizes: Mapping[Place, int]) -> list[Tensor]:
    """Each new size repeats the first element, which is sure to be a valid one."""
    results = list(tensors)
    for (index, dim), size in sizes.items():
        old = results[index]
        shape = [*old.shape[:dim], size, *old.shape[dim + 1 :]]
        order = range(old.dim()) if old.is_contiguous() else memory_order(torch.empty_like(old, device="meta"))
        results[index] = torch.empty_permuted(shape, list(order), dtype=old.dtype).copy_(old.narrow(dim, 0, 1))
    return results
