"""How near one call's outputs are to another's."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from .._capture.export import plain_inference
from .._runtime.structure import Structure, flatten, flatten_call, unflatten
from .arguments import as_call


class Batch(NamedTuple):
    """A call, as `flatten_call` gives it."""

    tensors: list[Tensor]
    structure: Structure

    def arguments(self) -> Any:
        """Copies, since a model may write to its inputs."""
        return unflatten(self.structure, iter(self.copy().tensors))

    def copy(self) -> "Batch":
        """A data loader may fill the same tensors again for its next batch."""
        return self._replace(tensors=[*map(_copy, self.tensors)])

    def like(self, other: "Batch") -> bool:
        return self.structure == other.structure and [x.shape for x in self.tensors] == [x.shape for x in other.tensors]


def _copy(tensor: Tensor) -> Tensor:
    """With the same strides, which a model may read. Of a large base, it takes only what the tensor spans."""
    tensor = tensor.detach()
    if tensor.layout != torch.strided or not tensor.numel():
        return tensor.clone()
    span = 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.as_strided([span], [1]).clone().as_strided(tensor.shape, tensor.stride())


def as_batches(batches: Iterable[Any]) -> Iterator[Batch]:
    """Reads them one at a time. There must be at least one."""
    if isinstance(batches, (Tensor, Mapping)) or not hasattr(batches, "__iter__"):
        raise TypeError(f"batches is a {type(batches).__name__}; it must yield tuples of inputs, as [(x,), (y,)] does")
    index = None
    for index, batch in enumerate(batches):
        yield Batch(*flatten_call(*as_call(f"batch {index} of batches", batch)))
    if index is None:
        raise ValueError("batches is empty; it must yield at least one tuple of the model's inputs")


def outputs_of(module: nn.Module, batch: Batch) -> list[Tensor]:
    args, kwargs = batch.arguments()
    leaves: list[Any] = []
    with plain_inference():
        flatten(module(*args, **kwargs), leaves)
    return [leaf.to_dense() for leaf in leaves]


def measured(outputs: Sequence[Tensor]) -> list[int]:
    """Which outputs count: those in floating point, if there are any."""
    floats = [i for i, output in enumerate(outputs) if output.is_floating_point() or output.is_complex()]
    return floats or list(range(len(outputs)))


def as_vector(tensor: Tensor) -> Tensor:
    return (torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor).double().flatten()


def _differing_or_finite(result: Tensor, expected: Tensor) -> tuple[Tensor, Tensor]:
    """Both as vectors, without the infinities and NaN that they share, such as a mask's."""
    a, b = as_vector(result), as_vector(expected)
    shared = (a.isnan() & b.isnan()) | (a.isinf() & (a == b))
    return a.masked_fill(shared, 0), b.masked_fill(shared, 0)


def _cosine(result: Tensor, expected: Tensor) -> float:
    if result.shape != expected.shape:
        return 0.0
    if not (expected.is_floating_point() or expected.is_complex()):  # Labels have no direction, only agreement.
        return float((result == expected).double().mean()) if expected.numel() else 1.0
    a, b = _differing_or_finite(result, expected)
    if torch.equal(a, b):
        return 1.0
    found = float((a / a.norm()) @ (b / b.norm()))
    return min(found, 1.0) if math.isfinite(found) else 0.0


def cosine(results: Sequence[Tensor], expected: Sequence[Tensor]) -> float:
    """That of the worst output, each taken whole as one vector. So a large output cannot hide a small one."""
    return min((_cosine(results[i], expected[i]) for i in measured(expected)), default=1.0)


def largest_error(results: Sequence[Tensor], expected: Sequence[Tensor]) -> float:
    errors = [0.0]
    for i in measured(expected):
        if results[i].shape != expected[i].shape:
            return math.inf
        if expected[i].numel():
            a, b = _differing_or_finite(results[i], expected[i])
            errors.append(float((a - b).abs().nan_to_num(math.inf, math.inf).max()))
    return max(errors)


def top_answers(results: Sequence[Tensor], expected: Sequence[Tensor]) -> tuple[int, int]:
    """How many of the first float output's top answers agree, and how many it has."""
    for result, scores in zip(results, expected, strict=True):
        if scores.is_floating_point() and scores.dim() and scores.numel():
            classes = 1 if scores.dim() > 3 else -1  # An image has them as channels.
            answers = scores.argmax(classes)
            same = int((result.argmax(classes) == answers).sum()) if result.shape == scores.shape else 0
            return same, answers.numel()
    return 0, 0
