"""Finds the graph that is freest in its sizes and still is the model, and refuses a model that has none."""

import contextlib
import dataclasses
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ..._program.acceptance import require_separate
from ..._program.structure import Structure, UnsupportedValueError
from ..._rewrite.layouts import OrderRecorder, memory_order, pin_output, sees_strides
from ..._rewrite.nodes import example_size, is_random, value
from ..._runtime import forks
from ..._runtime.frozen import depth_of_the_call
from .calls import first_places, ordered_keywords, other_orders, pairs_that_count, possible_pairs
from .comparison import compare, interpret, map_once, remembers_sizes, run_model
from .copies import named_weights
from .export import FreeSizes, export, plain_inference
from .failures import WAYS_OUT, CannotFreezeError, explained, raise_if_out_of_memory
from .lengths import with_any_length
from .progress import progress
from .sandbox import Sandbox, is_alone
from .state import Behaviour, examine, is_one_function, tells_containers_apart
from .symbolic import SizesTooComplexError
from .trace import Trace


class _DiffersError(Exception):
    """Says how a graph differs from the model."""


class _CopyFailsError(Exception):
    """A call of the model's copy raised, which a call of the model itself may not."""


@contextlib.contextmanager
def freezing(activity: str) -> Iterator[None]:
    """Surrounds the whole of `optimize` or `quantize`."""
    try:
        with torch.inference_mode(False), progress(activity):
            yield
    except (MemoryError, RuntimeError) as error:
        raise_if_out_of_memory(error)
        raise


def capture(
    model: nn.Module,
    inputs: Structure,
    tensors: Sequence[Tensor],
    fixed_size: bool = False,
    is_weightless: bool = False,
) -> Trace:
    """The graph of a model, which is left as it was. For a weightless copy, a batch of 1 stays fixed."""
    if any(nn.parameter.is_lazy(weight) for _, weight in named_weights(model)):
        raise RuntimeError("the model has a lazy layer that is not initialised yet; call the model once first")
    with forks.tracing, plain_inference():
        sandbox = Sandbox(model)
        try:
            try:
                traced = _Capture(sandbox, model, inputs, fixed_size, is_weightless).trace(tensors)
            except (_DiffersError, _CopyFailsError):
                if sandbox.model is model:
                    raise
                # A library's code, which is not searched, may know the original by another name.
                sandbox = Sandbox(model, copies=False)
                traced = _Capture(sandbox, model, inputs, fixed_size, is_weightless).trace(tensors)
                traced.copies_differ = True
        except _DiffersError as error:
            raise RuntimeError(
                f"the traced graph does not match the model on inputs other than the example: {error}.\n"
                "Either the model keeps state between calls, which a frozen copy would lose, or its Python does "
                "something that tracing cannot see. Pass state in and out as arguments, or use "
                "torch_armops.accelerate(model), which leaves such Python as it is."
            ) from None
        except Exception as error:
            cause = error.__cause__ if isinstance(error, CannotFreezeError) else error
            raise explained(error, sandbox, inputs, list(tensors)) from cause
    require_separate(tensors, traced.written)
    if traced.sizes_blew_up and not is_weightless:
        warnings.warn(
            "the model's arithmetic on sizes is too involved to trace symbolically, so it was traced for the "
            f"example's, {[list(tensor.shape) for tensor in tensors]}. Other image sizes will be traced when they "
            "first come. Pass fixed_size=True to skip this attempt.",
            stacklevel=depth_of_the_call(),
        )
    return traced


def trace_weightless(model: nn.Module, inputs: Structure, tensors: Sequence[Tensor], fixed_size: bool = False) -> Trace:
    """The graph of a copy with made-up weights, which is checked against that copy."""
    with progress("tracing the model again"):
        return capture(model, inputs, tensors, fixed_size, is_weightless=True)


@dataclasses.dataclass
class _Capture:
    sandbox: Sandbox
    original: nn.Module
    inputs: Structure
    fixed_size: bool
    is_weightless: bool

    def trace(self, tensors: Sequence[Tensor]) -> Trace:
        """A tensor that is passed twice is traced as two if the model cannot tell, so that the graph takes two."""
        places = first_places(tensors)
        if len(set(places)) < len(places):
            distinct = [x if places[index] == index else x.detach() for index, x in enumerate(tensors)]
            try:
                apart = self._trace(distinct)
                if apart.accepts(tensors):
                    return apart
            except Exception as error:
                raise_if_out_of_memory(error)
        return self._trace(tensors)

    def _trace(self, tensors: Sequence[Tensor]) -> Trace:
        behaviour = self._examine(tensors)
        if tells_containers_apart(self.sandbox, self.inputs, tensors):
            raise CannotFreezeError(
                "two lists or dicts among the inputs hold the very same tensors, and the model can tell whether they "
                "are one object, which a frozen copy cannot.\nPass clones in one of them, or use "
                "torch_armops.accelerate(model)."
            )
        reference = self._reference(behaviour)
        try:
            traced = self._checked_trace(reference, behaviour, tensors)
        except Exception as error:
            if behaviour.reads_a_draw and "data-dependent" in str(error):
                raise CannotFreezeError(
                    f"the model branches on a random draw, which a graph cannot.\n{WAYS_OUT}"
                ) from None
            raise
        if not (self.fixed_size or self.is_weightless):
            traced = self._with_any_length(reference, traced, tensors)
        may_keep_sizes = (behaviour.has_cache or traced.stored_sizes) and not self.fixed_size
        if may_keep_sizes and remembers_sizes(self.sandbox, traced, tensors):
            raise CannotFreezeError(
                "the model keeps state between calls: its outputs depend on the sizes of earlier inputs, which a "
                f"frozen copy would forget.\n{WAYS_OUT}"
            )
        traced.copies_differ = behaviour.changes_what_it_names_twice
        traced.identities = self._identities(reference, traced, tensors)
        keywords = ordered_keywords(self.original, self.inputs)
        others = other_orders(self.inputs, keywords)
        if keywords and not (others and is_one_function(self.sandbox, [self.inputs, *others], tensors)):
            traced.keywords = keywords
        return traced

    def _examine(self, tensors: Sequence[Tensor]) -> Behaviour:
        try:
            return examine(self.sandbox, self.inputs, tensors)
        except Exception as error:
            raise_if_out_of_memory(error)
            if self.sandbox.model is self.original or isinstance(error, (CannotFreezeError, UnsupportedValueError)):
                raise
            raise _CopyFailsError from error

    def _reference(self, behaviour: Behaviour) -> Sandbox:
        """What the graph is compared with. That is the user's own model, if what a call does to it can be undone."""
        can_undo = not behaviour.changes_state or (is_alone() and not self.sandbox.overwritten)
        if self.is_weightless or self.sandbox.model is self.original or not can_undo:
            return self.sandbox
        return Sandbox(self.original, copies=False)

    def _checked_trace(self, reference: Sandbox, behaviour: Behaviour, tensors: Sequence[Tensor]) -> Trace:
        frees_batch = tensors and tensors[0].dim() > 1 and not (self.fixed_size or self.is_weightless)
        batch = tensors[0].shape[0] if frees_batch else 0
        # Export fixes every size of 1, so such a batch is first traced as 2.
        examples = [_with_batch(tensors, 1, 2), tensors] if batch == 1 else [tensors]
        difference = None
        for traced, example in _traces(self.sandbox, self.inputs, examples, self.fixed_size):
            traced.example_shapes = [tensor.shape for tensor in tensors]
            if traced.stored_values:
                examine(self.sandbox, self.inputs, tensors, traced.stored_values)
            _require_plain_draws(traced, behaviour, self.sandbox)
            if example is not tensors:
                if _serves_a_batch_of_one(traced, reference, tensors, example) and self._is_stateless(traced, example):
                    return traced
                continue
            difference, results = compare(reference, traced, tensors)
            if difference is None:
                if batch > 1:
                    single = _with_batch(tensors, batch, 1)
                    for_one = _results_for_one(traced, reference, single)
                    is_alike = for_one is not None and all(map(_same_order, for_one, results))
                    traced.batch_may_be_one = is_alike and self._is_stateless(traced, single)
                _use_real_strides(traced, tensors, results)
                return traced
        raise _DiffersError(difference)

    def _with_any_length(self, reference: Sandbox, traced: Trace, tensors: Sequence[Tensor]) -> Trace:
        def trace(others: Sequence[Tensor]) -> Trace:
            return self._checked_trace(reference, self._examine(others), others)

        def agrees(graph: Trace, others: Sequence[Tensor]) -> bool:
            try:
                is_same = graph.accepts(others) and compare(reference, graph, others).difference is None
            except Exception as error:
                raise_if_out_of_memory(error)
                return False
            return is_same and self._is_stateless(graph, others)

        return with_any_length(traced, tensors, trace, agrees)

    def _identities(self, reference: Sandbox, traced: Trace, tensors: Sequence[Tensor]) -> list[tuple[int, int, bool]]:
        def agrees(merged: list[Tensor]) -> bool | None:
            if not traced.accepts(merged):
                return None
            try:
                difference = compare(reference, traced, merged, calls=1).difference
            except Exception as error:
                raise_if_out_of_memory(error)
                return None
            return difference is None and not tells_containers_apart(self.sandbox, self.inputs, merged)

        pairs = possible_pairs([value(node) for node in traced.inputs], traced.written)
        if len(set(first_places(tensors))) == len(tensors):
            pairs = pairs_that_count(pairs, tensors, agrees)
        return [(i, j, tensors[i] is tensors[j]) for i, j in pairs]

    def _is_stateless(self, traced: Trace, tensors: Sequence[Tensor]) -> bool:
        """One graph is to serve a batch of 1 and larger ones, for which the model may run other Python."""
        try:
            _require_plain_draws(traced, examine(self.sandbox, self.inputs, tensors), self.sandbox)
        except Exception as error:
            raise_if_out_of_memory(error)
            return False
        return True


def _require_plain_draws(traced: Trace, behaviour: Behaviour, sandbox: Sandbox) -> None:
    """A graph draws on from wherever torch's generator is. The generator's own methods cannot be intercepted."""
    holds_it = "default_generator" in sandbox.reach.names or id(torch.default_generator) in sandbox.snapshot().things
    bodies = [x.graph for x in traced.module.modules() if isinstance(x, torch.fx.GraphModule)]
    if (behaviour.sets_generator or holds_it) and any(is_random(node) for body in bodies for node in body.nodes):
        raise CannotFreezeError(
            "the model rewinds or seeds torch's generator, as fork_rng and manual_seed do, which a frozen copy "
            "cannot.\nDraw those numbers once, into a buffer, or use torch_armops.accelerate(model)."
        )


def _traces(
    sandbox: Sandbox, inputs: Structure, examples: Sequence[Sequence[Tensor]], fixed_size: bool
) -> Iterator[tuple[Trace, Sequence[Tensor]]]:
    """Graphs with the example that each is for, the freest first. The last has fixed sizes, and the clearest error."""
    free = FreeSizes.ALL
    waiting = [] if fixed_size else list(examples)
    while waiting:
        try:
            traced = export(sandbox, inputs, waiting[0], free)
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
    traced = export(sandbox, inputs, examples[-1], FreeSizes.NONE)
    traced.sizes_blew_up = free is not FreeSizes.ALL
    yield traced, examples[-1]


def _serves_a_batch_of_one(traced: Trace, reference: Sandbox, single: Sequence[Tensor], pair: Sequence[Tensor]) -> bool:
    """Takes a graph that was traced on `pair`, and readies it if the answer is yes."""
    for_one = _results_for_one(traced, reference, single)
    if for_one is None or not _shows_strides(traced):
        return for_one is not None
    try:
        with reference.undoing():
            for_two = run_model(reference.model, traced, pair).results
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


def _results_for_one(traced: Trace, reference: Sandbox, single: Sequence[Tensor]) -> list[Any] | None:
    """The model's, if a graph that assumed a batch of 2 or more is right for 1. With `if len(x) == 1` it is not."""
    traced.batch_may_be_one = True
    if not traced.suits(single):
        return None
    try:
        difference, results = compare(reference, traced, single)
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
