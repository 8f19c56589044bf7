"""Finds the graph that is freest in its sizes and still is the model, and refuses a model that has none."""

import contextlib
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from .._runtime import forks
from .._runtime.acceptance import require_separate
from .._runtime.frozen import depth_of_the_call
from .._runtime.structure import Structure
from .comparison import compare, interpret, map_once, run_model
from .copies import named_weights, private_copy
from .export import FreeSizes, export, plain_inference
from .failures import WAYS_OUT, explained, raise_if_out_of_memory
from .layouts import OrderRecorder, memory_order, pin_output, sees_strides
from .nodes import example_size, value
from .progress import progress
from .state import Snapshot, Values
from .symbolic import SizesTooComplexError
from .trace import Trace


class _DiffersError(Exception):
    """Says how a graph differs from the model."""


@contextlib.contextmanager
def freezing(activity: str) -> Iterator[None]:
    """Surrounds the whole of `optimize` or `quantize`."""
    try:
        with torch.inference_mode(False), progress(activity):
            yield
    except (MemoryError, RuntimeError) as error:
        raise_if_out_of_memory(error)
        raise


def capture(model: nn.Module, inputs: Structure, tensors: Sequence[Tensor], fixed_size: bool = False) -> Trace:
    """The graph of the user's model, which is left as it was."""
    with forks.tracing, plain_inference(), _keeping_values(model):
        copy = private_copy(model)
        try:
            try:
                traced = _checked_trace(copy, model, inputs, tensors, fixed_size)
            except _DiffersError:
                if copy is model:
                    raise
                # Code that cannot be copied, such as a method, may reach the original by another name.
                traced = _checked_trace(model, model, inputs, tensors, fixed_size)
                traced.copies_differ = True
        except _DiffersError as error:
            raise RuntimeError(
                f"the traced graph does not match the model on inputs other than the example: {error}.\n"
                "Either the model keeps state between calls, which a frozen copy would lose, or its Python does "
                "something that tracing cannot see, such as using NumPy or `random`. Pass state in and out as "
                "arguments, or use torch_armops.accelerate(model), which leaves such Python as it is."
            ) from None
        except Exception as error:
            raise explained(error, copy, inputs, list(tensors)) from error
    require_separate(tensors, traced.written)
    if traced.sizes_blew_up:
        warnings.warn(
            "the model's arithmetic on sizes is too involved to trace symbolically, so it was traced for the "
            f"example's, {[list(tensor.shape) for tensor in tensors]}. Other image sizes will be traced when they "
            "first come. Pass fixed_size=True to skip this attempt.",
            stacklevel=depth_of_the_call(),
        )
    return traced


@contextlib.contextmanager
def _keeping_values(model: nn.Module) -> Iterator[None]:
    values = Values(model)
    try:
        yield
    finally:
        changed = {id(tensor) for tensor in values.restore()}
    for name, weight in named_weights(model):
        if id(weight) in changed:
            raise RuntimeError(f"the model changes {name} when it is called, which a frozen copy cannot. {WAYS_OUT}")


def trace_hollow(model: nn.Module, inputs: Structure, tensors: Sequence[Tensor], fixed_size: bool = False) -> Trace:
    """The graph of a copy without weights. That cannot be compared with anything, so a batch of 1 stays fixed."""
    with forks.tracing, progress("tracing the model again"), plain_inference():
        traced, _ = next(_traces(model, inputs, [tensors], fixed_size))
        # It computes garbage, on which an operator may raise. The fake strides then stand.
        with contextlib.suppress(Exception), Snapshot(model):
            _use_real_strides(traced, tensors, run_model(model, traced, tensors).results)
    return traced


def _traces(
    model: nn.Module, inputs: Structure, examples: Sequence[Sequence[Tensor]], fixed_size: bool
) -> Iterator[tuple[Trace, Sequence[Tensor]]]:
    """Graphs with the example that each is for, the freest first. The last has fixed sizes, and the clearest error."""
    free = FreeSizes.ALL
    waiting = [] if fixed_size else list(examples)
    while waiting:
        try:
            traced = export(model, inputs, waiting[0], free)
            accepted = traced.accepts(waiting[0])
        except SizesTooComplexError:
            waiting = waiting if free is FreeSizes.ALL else []
            free = FreeSizes.BATCH
            continue
        except Exception as error:
            raise_if_out_of_memory(error)
            accepted = False
        example = waiting.pop(0)
        if accepted:
            traced.sizes_blew_up = free is not FreeSizes.ALL
            yield traced, example
    traced = export(model, inputs, examples[-1], FreeSizes.NONE)
    traced.sizes_blew_up = free is not FreeSizes.ALL
    yield traced, examples[-1]


def _checked_trace(
    copy: nn.Module, model: nn.Module, inputs: Structure, tensors: Sequence[Tensor], fixed_size: bool
) -> Trace:
    batch = tensors[0].shape[0] if tensors and tensors[0].dim() > 1 and not fixed_size else 0
    # Export fixes every size of 1, so such a batch is first traced as 2.
    examples = [_with_batch(tensors, 1, 2), tensors] if batch == 1 else [tensors]
    difference = None
    for traced, example in _traces(copy, inputs, examples, fixed_size):
        traced.example_shapes = [tensor.shape for tensor in tensors]
        if example is not tensors:
            if _serves_a_batch_of_one(traced, model, tensors, example):
                return traced
            continue
        difference, results = compare(model, traced, tensors)
        if difference is None:
            if batch > 1:
                for_one = _results_for_one(traced, model, _with_batch(tensors, batch, 1))
                traced.batch_may_be_one = for_one is not None and all(map(_same_order, for_one, results))
            _use_real_strides(traced, tensors, results)
            return traced
    raise _DiffersError(difference)


def _serves_a_batch_of_one(traced: Trace, model: nn.Module, single: Sequence[Tensor], pair: Sequence[Tensor]) -> bool:
    """Takes a graph that was traced on `pair`, and readies it if the answer is yes."""
    for_one = _results_for_one(traced, model, single)
    if for_one is None or not _shows_strides(traced):
        return for_one is not None
    try:
        with Snapshot(model):
            for_two = run_model(model, traced, pair).results
    except Exception as error:
        raise_if_out_of_memory(error)
        return False
    if all(map(_same_order, for_one, for_two)):
        _use_real_strides(traced, pair, for_two)
        return True
    if [x.dim() for x in for_one] != [x.dim() for x in for_two]:
        return False
    traced.batch_is_one = True
    _use_real_strides(traced, single, for_one)
    return True


def _results_for_one(traced: Trace, model: nn.Module, single: Sequence[Tensor]) -> list[Any] | None:
    """The model's, if a graph that assumed a batch of 2 or more is right for 1. With `if len(x) == 1` it is not."""
    traced.batch_may_be_one = True
    if not traced.suits(single):
        return None
    try:
        difference, results = compare(model, traced, single)
    except Exception as error:
        raise_if_out_of_memory(error)
        return None
    return results if difference is None else None


def _same_order(one: object, many: object) -> bool:
    """The strides of a batch of 1 can hide channels-last from torch, and so change a result's layout."""
    if not (isinstance(one, Tensor) and isinstance(many, Tensor) and one.layout == torch.strided):
        return True
    if one.dim() != many.dim():
        return False
    orders = [[dim for dim in memory_order(x) if one.shape[dim] > 1] for x in (one, many)]
    return orders[0] == orders[1]


def _with_batch(tensors: Sequence[Tensor], old: int, new: int) -> list[Tensor]:
    def resized(tensor: Tensor) -> Tensor:
        order = [0, *[dim for dim in memory_order(torch.empty_like(tensor, device="meta")) if dim]]
        return torch.empty_permuted((new, *tensor.shape[1:]), order, dtype=tensor.dtype).copy_(tensor[:1])

    return map_once(lambda x: resized(x) if x.dim() and x.shape[0] == old else x, tensors)


def _reads_strides(traced: Trace) -> bool:
    return any(sees_strides(node) for node in traced.graph.nodes if node.op != "output")


def _shows_strides(traced: Trace) -> bool:
    return _reads_strides(traced) or not traced.gives_only_matrices()


def _use_real_strides(traced: Trace, tensors: Sequence[Tensor], expected: Sequence[Any]) -> None:
    """Some real kernels choose other strides than the fake ones, and some modules a path that export does not take."""
    returned: Any = traced.graph.output_node().args[0]
    fakes = torch.fx.map_arg(returned, value)
    # Sizes that the graph returns are literals to the model, and so not among its results.
    indices = [index for index, fake in enumerate(fakes) if isinstance(fake, Tensor)][len(traced.written) :]
    strided = [(i, real) for i, real in zip(indices, expected, strict=True) if real.layout == torch.strided]
    if not _reads_strides(traced) and all([*map(example_size, fakes[i].stride())] == [*x.stride()] for i, x in strided):
        return
    results = interpret(traced, tensors, OrderRecorder)
    for index, tensor in strided:
        pin_output(traced.graph, index, results[index], tensor)
