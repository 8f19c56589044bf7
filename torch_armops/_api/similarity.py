"""How near one call's outputs are to another's.

An output's error is its mean squared difference over twice the variance of the expected values. That is about
1 - cosine for values around zero, and an offset cannot make it look smaller. For integers it is the share that differ.
"""

import collections
import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from .batches import Outputs, is_continuous

_FEWEST_VALUES = 16  # With fewer, as from a regressor on one sample, a batch's own variance is mostly chance.
_ROUNDING = 1e-6  # Values that deviate by less than this share of their mean are a constant, rounded in float32.
_MASK = 1e4  # Masks are filled with such as -1e4, -1e9 or the type's lowest value, which would swamp the variance.


class Spread(NamedTuple):
    """Of an output's expected values."""

    values: int = 0
    mean: float = 0.0
    variance: float = 0.0

    def is_constant(self) -> bool:
        return self.variance <= (_ROUNDING * self.mean) ** 2

    def joined(self, other: "Spread") -> "Spread":
        values = self.values + other.values
        share, gap = other.values / max(values, 1), other.mean - self.mean
        variance = (1 - share) * self.variance + share * other.variance + share * (1 - share) * gap * gap
        return Spread(values, self.mean + share * gap, variance)


class Difference(NamedTuple):
    """Of one output on one batch."""

    mean_square: float
    spread: Spread | None = None  # None if `mean_square` is the error as it stands.

    def error(self, overall: Spread | None = None) -> float:
        """`overall` is the output's spread over all the batches, which serves where its own says too little."""
        if self.spread is None or self.mean_square == 0:
            return self.mean_square
        has_own = self.spread.values >= _FEWEST_VALUES and not self.spread.is_constant()
        spread = self.spread if has_own or overall is None else overall
        scale = spread.mean**2 if spread.is_constant() else spread.variance
        return self.mean_square / (2 * scale) if scale else math.inf


Differences = dict[str, Difference]  # By the output's name.


class OutputError(NamedTuple):
    error: float
    output: str


def _as_vector(tensor: Tensor) -> Tensor:
    tensor = tensor.to_dense()
    return (torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor).double().flatten()


def _without_masks(result: Tensor, expected: Tensor) -> tuple[Tensor, Tensor]:
    """Both as vectors, without the NaN, infinities and huge values that they share."""
    a, b = _as_vector(result), _as_vector(expected)
    masked = (a.isnan() & b.isnan()) | ((a == b) & (b.abs() >= _MASK))
    return (a[~masked], b[~masked]) if masked.any() else (a, b)


def difference(result: Tensor, expected: Tensor) -> Difference:
    if result.shape != expected.shape:  # Its size depends on the values.
        return Difference(1.0)
    a, b = _without_masks(result, expected)
    if not b.numel():
        return Difference(0.0)
    if not is_continuous(expected):
        return Difference(int((a != b).sum()) / expected.numel())
    mean_square = float((a - b).square().mean())
    if not math.isfinite(mean_square):
        return Difference(math.inf)
    return Difference(mean_square, Spread(b.numel(), float(b.mean()), float(b.var(correction=0))))


def differences(results: Outputs, expected: Outputs) -> Differences:
    return {name: difference(results[name], x) if name in results else Difference(1.0) for name, x in expected.items()}


def overall_spreads(batches: Iterable[Differences]) -> dict[str, Spread]:
    spreads: dict[str, Spread] = collections.defaultdict(Spread)
    for batch in batches:
        for name, each in batch.items():
            if each.spread is not None:
                spreads[name] = spreads[name].joined(each.spread)
    return dict(spreads)


def worst_output(batch: Differences, overall: Mapping[str, Spread]) -> OutputError:
    """Each is judged by itself, so a large output cannot hide a small one."""
    errors = [OutputError(each.error(overall.get(name)), name) for name, each in batch.items()]
    return max(errors, default=OutputError(0.0, "output"))


def largest_error(results: Outputs, expected: Outputs) -> float:
    errors = [0.0]
    for name, reference in expected.items():
        if name not in results or results[name].shape != reference.shape:
            return math.inf
        a, b = _without_masks(results[name], reference)
        if b.numel():
            errors.append(float((a - b).abs().nan_to_num(math.inf, math.inf).max()))
    return max(errors)


def top_answers(results: Outputs, expected: Outputs) -> tuple[int, int]:
    """How many of the first float output's top answers agree, and how many it has."""
    for name, scores in expected.items():
        if scores.is_floating_point() and scores.dim() and scores.numel():
            classes = 1 if scores.dim() > 3 else -1  # An image has them as channels.
            answers = scores.to_dense().argmax(classes)
            if name not in results or results[name].shape != scores.shape:
                return 0, answers.numel()
            return int((results[name].to_dense().argmax(classes) == answers).sum()), answers.numel()
    return 0, 0
