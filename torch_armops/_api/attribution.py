"""Divides the error of a frozen module's outputs among its layers.

A reference module, frozen in float32 from the same model, runs once for each layer. In run k its first k layers give
the other module's values in place of their own. So what changes from one run to the next is the effect on the outputs
of that one layer's rounding: of its input, its weights and its sums.
"""

import collections
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _torch
from .._frontends.export.export import plain_inference
from .._ops.prepared import block_precision, type_of
from .._ops.schema import Arguments, Operator, arm, bind
from .._program.steps import Body, Step, find_operator
from .._rewrite.precision.joining import separate_calls
from .._runtime.frozen import FrozenModule
from .._runtime.straight_line import compile_body
from .batches import Batch, Outputs, Selector, counted
from .similarity import differences

_RESHAPES = ("aten.reshape.default", "aten.squeeze.dim", "operator:getitem")
_JOINED = "arm._gemm_joined.default"
_LARGEST_CHANGE = 1e6  # For a layer that brings NaN, since infinities have no shares.


@dataclasses.dataclass
class LayerError:
    step: Step  # The reference's.
    dtype: torch.dtype | None = None  # Of the module's weights, or None if it has no such layer.
    reason: str = ""
    error: float = 0.0  # As in similarity.py: a sum over the outputs, and a mean over the batches.


def _layers(body: Body) -> dict[tuple[str, str, int], int]:
    """Each layer's step, by its name, its kind, and which of its calls it is."""
    counts = collections.Counter[tuple[str, str]]()
    found = {}
    for index, step in enumerate(body.steps):
        operator = find_operator(step.operator)
        schema = _torch.schema_of(operator).arguments if isinstance(operator, Operator) else ()
        if step.operator != _JOINED and any(x.name == "prepared" for x in schema):
            layer = step.note.name, step.note.kind
            counts[layer] += 1
            found[(*layer, counts[layer])] = index
    return found


def _joined_layers(body: Body, reference: Body) -> dict[int, list[int | None]]:
    """For each step that runs several layers, the reference's step for each of them."""
    waiting = collections.defaultdict(list)
    for (name, *_), index in _layers(reference).items():
        waiting[name].append(index)
    found = {}
    for index, step in enumerate(body.steps):
        if step.operator == _JOINED:
            first, count = step.note.name, len(bind(arm._gemm_joined.default, step.args, step.kwargs)["operand"]) - 2
            parent = first[: first.rfind(".") + 1]
            others = [parent + name if parent + name in waiting else name for name in step.note.fused[: count - 1]]
            found[index] = [waiting[name].pop(0) if waiting[name] else None for name in (first, *others)]
    return found


class _Completion(NamedTuple):
    step: int
    operations: int | None = None  # How many of an elementwise step's are the layer's, if it goes on to others.


def _step_that_completes(body: Body, index: int, fused: Sequence[str]) -> _Completion | None:
    """The step after which a layer has done all that is `fused` into the reference's. 8-bit ones may add separately."""
    done = body.steps[index].note.fused
    if tuple(fused[: len(done)]) != tuple(done):
        return None
    missing = len(fused) - len(done)
    while missing > 0:
        readers = [i for i in range(index, len(body.steps)) if body.inputs + index in body.steps[i].reads()]
        readers = [i for i in readers if body.steps[i].operator != "aten.sym_size.int"]
        if len(readers) != 1 or body.steps[readers[0]].operator == "aten.permute.default":
            return None
        [index] = readers
        if body.steps[index].operator == "arm._elementwise.default" and len(body.steps[index].note.fused) >= missing:
            return _Completion(index, missing)
        if body.steps[index].operator not in _RESHAPES:
            missing -= 1 + len(body.steps[index].note.fused)
    return _Completion(index) if missing == 0 else None


class _Stepper:
    """Runs a module's program for a batch, with `visit(index, operator, args, kwargs)` in place of each step."""

    def __init__(self, module: FrozenModule, batch: Batch) -> None:
        self._program, self._tensors = module._choose(*batch.arguments())
        self.body = self._program.body
        self._buffers = module._buffers
        self._run = compile_body(self.body, lambda operator, index: functools.partial(self._step, index, operator))

    def _step(self, index: int, operator: Any, /, *args: Any, **kwargs: Any) -> Any:
        return self._visit(index, operator, args, kwargs)

    def run(self, visit: Callable[..., Any]) -> list[Any]:
        self._visit = visit
        results: list[Any] = self._run(self._buffers, *[tensor.clone() for tensor in self._tensors])
        return results

    def outputs(self, visit: Callable[..., Any], select: Selector | None) -> Outputs:
        output = self._program.package(self.run(visit))
        if self._program.interface.updates:
            output, updates = output
            if output is None:  # Its results are what it leaves in its arguments.
                return counted(updates, None)
        return counted(output, select)


def _unrounded(operator: Any, args: Any, kwargs: Any, output: Tensor) -> Tensor | None:
    """A layer that writes 8 bits does so for the next one, so that rounding is the next one's error."""
    if output.is_floating_point():
        return output
    call = bind(operator, args, kwargs) if isinstance(operator, Operator) else {}
    return operator(*(call | {"float_output": True}).values()) if "float_output" in call else None


def _type_of_weights(call: Arguments) -> torch.dtype:
    input: Tensor = next(iter(call.values()))
    return block_precision(call["prepared"]) or (
        type_of(call["prepared"]) if input.is_floating_point() else input.dtype
    )


def _add_batch(
    errors: dict[Any, LayerError], reference: _Stepper, module: _Stepper, select: Selector | None, weight: float
) -> None:
    ours, theirs = _layers(module.body), _layers(reference.body)
    layer_at: dict[int, LayerError] = {}
    place_of: dict[int, int] = {}  # From a step of the module to the reference's with the same result.
    cut_short: dict[int, int] = {}
    for key, index in theirs.items():
        errors.setdefault(key, LayerError(reference.body.steps[index]))
        if key in ours:
            layer_at[ours[key]] = errors[key]
            last = _step_that_completes(module.body, ours[key], reference.body.steps[index].note.fused)
            if last is not None:
                place_of[last.step] = index
                if last.operations is not None:
                    cut_short[last.step] = last.operations
    joined, key_at = _joined_layers(module.body, reference.body), {index: key for key, index in theirs.items()}
    values: dict[int, Tensor] = {}
    substitutes: dict[int, Tensor] = {}

    def record(index: int, operator: Any, args: Any, kwargs: Any) -> Any:
        output = operator(*args, **kwargs)
        if index in layer_at:
            layer_at[index].dtype = _type_of_weights(bind(operator, args, kwargs))
            layer_at[index].reason = module.body.steps[index].note.reason
        if index in joined:
            for place, call in zip(joined[index], separate_calls(bind(operator, args, kwargs)), strict=True):
                if place is not None:
                    errors[key_at[place]].dtype, values[place] = _type_of_weights(call), arm._gemm_prepared(**call)
        if index in cut_short:
            tensors, *pairs = args  # The other two arguments have a pair of numbers for each operation.
            values[place_of[index]] = operator(tensors, *[each[: 2 * cut_short[index]] for each in pairs])
        elif index in place_of and (value := _unrounded(operator, args, kwargs, output)) is not None:
            values[place_of[index]] = value
        return output

    def substitute(newest: int, index: int, operator: Any, args: Any, kwargs: Any) -> Any:
        if index in substitutes:
            return substitutes[index]
        output = operator(*args, **kwargs)
        if index == newest and values[index].numel() == output.numel():  # It keeps its own shape and strides.
            substitutes[index] = output.copy_(values.pop(index).reshape(output.shape))
        return output

    module.run(record)
    before = reference.outputs(functools.partial(substitute, -1), select)
    for key, index in theirs.items():
        if index in values:
            after = reference.outputs(functools.partial(substitute, index), select)
            changes = [min(each.error(), _LARGEST_CHANGE) for each in differences(after, before).values()]
            errors[key].error += weight * sum(changes)
            before = after


def layer_errors(
    reference: FrozenModule, module: FrozenModule, pairs: Sequence[tuple[Batch, Batch]], select: Selector | None
) -> list[LayerError]:
    """In the order that the layers run. Each pair is one batch, in the reference's types and in the module's."""
    errors: dict[Any, LayerError] = {}
    with plain_inference():
        for theirs, ours in pairs:
            _add_batch(errors, _Stepper(reference, theirs), _Stepper(module, ours), select, 1 / len(pairs))
    return list(errors.values())
