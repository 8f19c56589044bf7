"""What freezing a model in fewer bits has cost in accuracy, and which layers are the cause."""

import copy
import dataclasses
import statistics
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from .._capture.copies import private_copy
from .._capture.state import Snapshot
from .._runtime.frozen import FrozenModule
from .arguments import require_inference_model, require_module
from .attribution import layer_errors
from .optimize import optimize
from .similarity import Batch, as_batches, cosine, largest_error, outputs_of, top_answers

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
    """Prints as a summary and a table. Iterating gives the rows."""

    cosine: float  # A mean over the batches.
    worst_cosine: float  # What `quantize`'s tolerance bounds.
    largest_error: float
    top1_agreement: float | None  # None if there is no float output.
    layers: list[Row]

    def __iter__(self) -> Iterator[Row]:
        return iter(self.layers)

    def __repr__(self) -> str:
        summary = [
            f"cosine           {self.cosine:.5f} ({self.worst_cosine:.5f} on the worst batch)",
            f"largest error    {self.largest_error:.3g}",
        ]
        if self.top1_agreement is not None:
            summary.append(f"top-1 agreement  {self.top1_agreement:.1%}")
        table = [("layer", "operator", "type", "share", "reason")]
        for row in self.layers:
            dtype = str(row.dtype or "").removeprefix("torch.")
            table.append((row.name, row.operator, dtype, f"{row.share:.1%}", row.reason))
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = ["  ".join(map("{:{}{}}".format, line, "<<<><", widths)).rstrip() for line in table]
        return "\n".join([*summary, "", *lines])


def compare(model: nn.Module, module: nn.Module, batches: Iterable[Any]) -> Comparison:
    """How far the outputs of the frozen `module` are from `model`'s on `batches`, and each layer's share of that.

    `batches` yields tuples of arguments, or dicts of keyword arguments, as `model` takes them.
    """
    require_module(model)
    if not isinstance(module, FrozenModule):
        raise TypeError(
            f"module is a {type(module).__name__}; it must be what optimize, quantize or load returned, "
            "and come after the model that it was made from"
        )
    cosines, errors, same, answers = [], [], 0, 0
    samples: list[Batch] = []
    for batch in as_batches(batches):
        require_inference_model(model, batch.tensors)
        with Snapshot(model):
            expected = outputs_of(model, batch)
        results = outputs_of(module, _in_types_of(module, batch))
        if len(results) != len(expected):
            raise ValueError(
                f"module gives {len(results)} tensors and model gives {len(expected)}; it must be made from that model"
            )
        cosines.append(cosine(results, expected))
        errors.append(largest_error(results, expected))
        agreeing, count = top_answers(results, expected)
        same, answers = same + agreeing, answers + count
        if len(samples) < _BATCHES_FOR_SHARES and all(map(batch.like, samples)):  # One trace then serves them all.
            samples.append(batch.copy())
    agreement = same / answers if answers else None
    return Comparison(statistics.fmean(cosines), min(cosines), max(errors), agreement, _rows(model, module, samples))


def _rows(model: nn.Module, module: FrozenModule, samples: Sequence[Batch]) -> list[Row]:
    reference = model if isinstance(model, FrozenModule) else _frozen_in_float32(model, samples[0])
    layers = layer_errors(reference, module, [(_in_types_of(reference, x), _in_types_of(module, x)) for x in samples])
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
    first = module._programs.all[0].data
    if batch.structure != first["inputs"]:
        return batch
    types = [dtype for dtype, _, _ in first["tensors"]]
    pairs = zip(batch.tensors, types, strict=True)
    return batch._replace(
        tensors=[x.to(to) if x.is_floating_point() and to.is_floating_point else x for x, to in pairs]
    )
