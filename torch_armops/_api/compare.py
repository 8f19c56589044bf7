"""What freezing a model in fewer bits has cost in accuracy, and which layers are the cause."""

import copy
import dataclasses
import statistics
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from .._frontends.export.copies import private_copy
from .._frontends.export.sandbox import Sandbox
from .._program.structure import flatten, unflatten
from .._runtime.frozen import FrozenModule
from .arguments import require_inference_model, require_module
from .attribution import layer_errors
from .batches import Batch, Selector, as_batches, counted, require_selector, run
from .columns import in_columns
from .optimize import optimize
from .similarity import differences, largest_error, overall_spreads, top_answers, worst_output

_BATCHES_FOR_SHARES = 4  # Each takes a run of the model for each of its layers.


@dataclasses.dataclass
class Row:
    name: str
    operator: str
    dtype: torch.dtype | None  # Of the module's arithmetic, or None if torch runs the layer there.
    share: float  # Of the outputs' squared error.
    reason: str = ""


@dataclasses.dataclass
class Comparison:
    """Prints as a summary and a line for each layer. Iterating gives the rows."""

    error: float  # Squared, over twice the float output's variance: the worst output's, and a mean over the batches.
    worst_error: float  # What `quantize`'s tolerance bounds.
    worst_output: str
    largest_error: float
    top1_agreement: float | None  # None if there is no float output.
    layers: list[Row]

    @property
    def cosine(self) -> float:
        """About the cosine of the centred outputs, where they are near."""
        return max(1 - self.error, -1.0)

    @property
    def worst_cosine(self) -> float:
        return max(1 - self.worst_error, -1.0)

    def __iter__(self) -> Iterator[Row]:
        return iter(self.layers)

    def __repr__(self) -> str:
        summary = [
            f"error            {self.error:.3g} ({self.worst_error:.3g} on the worst batch, in {self.worst_output})",
            f"cosine           {self.cosine:.5f}",
            f"largest error    {self.largest_error:.3g}",
        ]
        if self.top1_agreement is not None:
            summary.append(f"top-1 agreement  {self.top1_agreement:.1%}")
        lines = [("layer", "operator", "type", "share", "reason")]
        for row in self.layers:
            dtype = str(row.dtype or "").removeprefix("torch.")
            lines.append((row.name, row.operator, dtype, f"{row.share:.1%}", row.reason))
        return "\n".join([*summary, "", in_columns(lines)])


def compare(
    model: nn.Module, module: nn.Module, batches: Iterable[Any], *, outputs: Callable[[Any], Any] | None = None
) -> Comparison:
    """How far the outputs of the frozen `module` are from `model`'s on `batches`, and each layer's share of that.

    `batches` yields tuples of arguments, or dicts of keyword arguments, as `model` takes them. `outputs` is given
    the model's output, and returns the tensors that count. By default those are all the float ones.
    """
    require_module(model)
    if not isinstance(module, FrozenModule):
        raise TypeError(
            f"module is a {type(module).__name__}; it must be what optimize, quantize or load returned, "
            "and come after the model that it was made from"
        )
    require_selector(outputs)
    found, largest, same, answers = [], 0.0, 0, 0
    samples: list[Batch] = []
    sandbox = Sandbox(model)
    for batch in as_batches(batches):
        require_inference_model(model, batch.tensors)
        with sandbox.undoing():
            output = run(sandbox.model, batch)
        expected = counted(output, outputs)
        results = counted(_nested_like(output, run(module, _in_types_of(module, batch))), outputs)
        found.append(differences(results, expected))
        largest = max(largest, largest_error(results, expected))
        agreeing, count = top_answers(results, expected)
        same, answers = same + agreeing, answers + count
        if len(samples) < _BATCHES_FOR_SHARES and all(map(batch.like, samples)):  # One trace then serves them all.
            samples.append(batch.copy())
    overall = overall_spreads(found)
    errors = [worst_output(each, overall) for each in found]
    return Comparison(
        error=statistics.fmean(each.error for each in errors),
        worst_error=max(errors).error,
        worst_output=max(errors).output,
        largest_error=largest,
        top1_agreement=same / answers if answers else None,
        layers=_rows(model, module, samples, outputs),
    )


def _nested_like(expected: Any, result: Any) -> Any:
    """A loaded module gives dicts and tuples in place of the model's classes."""
    theirs: list[Any] = []
    ours: list[Any] = []
    structure = flatten(expected, theirs)
    flatten(result, ours)
    if len(ours) != len(theirs):
        raise ValueError(
            f"module gives {len(ours)} tensors and model gives {len(theirs)}; it must be made from that model"
        )
    return unflatten(structure, iter(ours))


def _rows(model: nn.Module, module: FrozenModule, samples: Sequence[Batch], select: Selector | None) -> list[Row]:
    reference = model if isinstance(model, FrozenModule) else _frozen_in_float32(model, samples[0])
    pairs = [(_in_types_of(reference, batch), _in_types_of(module, batch)) for batch in samples]
    layers = layer_errors(reference, module, pairs, select)
    total = sum(layer.error for layer in layers) or 1.0
    return [Row(x.step.note.name, x.step.note.kind, x.dtype, x.error / total, x.reason) for x in layers]


def _frozen_in_float32(model: nn.Module, batch: Batch) -> FrozenModule:
    def widened(tensor: Tensor) -> Tensor:
        return tensor.float() if tensor.dtype in (torch.float16, torch.bfloat16) else tensor

    if any(widened(weight) is not weight for weight in model.parameters()):
        model, batch = (
            copy.deepcopy(private_copy(model)).float(),
            batch._replace(tensors=[*map(widened, batch.tensors)]),
        )
    args, kwargs = batch.arguments()
    frozen = optimize(model, kwargs or args, algorithm="direct", fixed_size=True)
    assert isinstance(frozen, FrozenModule)
    return frozen


def _in_types_of(module: FrozenModule, batch: Batch) -> Batch:
    """A module that was made from `model.half()` takes float16 where the model takes float32."""
    first = module._programs.all[0]
    if not first.acceptance.takes_call(batch.structure):
        return batch
    types = [dtype for dtype, _, _ in first.interface.tensors]
    pairs = zip(batch.tensors, types, strict=True)
    return batch._replace(
        tensors=[x.to(to) if x.is_floating_point() and to.is_floating_point else x for x, to in pairs]
    )
