"""Finds the few layers that must leave a fixed 8-bit scale for a model's outputs to keep within a tolerance."""

import bisect
import collections
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from torch import Tensor

from .._rewrite.quantization.arithmetic import Choice
from .._runtime.frozen import FrozenModule
from .._runtime.steps import Buffer
from .attribution import layer_errors
from .similarity import Batch, cosine, outputs_of

_BATCHES_FOR_RANKING = 4
_SECOND_THOUGHTS = 8  # Each builds and measures a module.
# How much of the 8-bit gain a layer gives up, in no unit: a scale for each row still multiplies in 8 bits.
_COSTS = {"int8": 0, "dynamic": 1, "float": 4}
_CHOICES = {
    "dynamic": Choice("dynamic", "a scale for each row: to meet the tolerance"),
    "float": Choice("float", "float: to meet the tolerance"),
}

Builder = Callable[[Mapping[str, Choice]], FrozenModule]  # From the exceptions, by `weight_key`.


class Candidate(NamedTuple):
    """A layer that would be 8-bit."""

    arithmetic: str
    can_be_dynamic: bool


class _Move(NamedTuple):
    worth: float  # The error that it removes, for its cost.
    key: str
    arithmetic: str


class _Judge:
    def __init__(self, batches: Sequence[Batch], expected: Sequence[Sequence[Tensor]], tolerance: float) -> None:
        self.cases, self._tolerance = list(zip(batches, expected, strict=True)), tolerance

    def worst_error(self, module: FrozenModule) -> float:
        """Also puts the worst batches first."""
        errors = [1 - cosine(outputs_of(module, batch), expected) for batch, expected in self.cases]
        self.cases = [self.cases[i] for i in sorted(range(len(errors)), key=errors.__getitem__, reverse=True)]
        return max(errors)

    def passes(self, module: FrozenModule) -> bool:
        for index, (batch, expected) in enumerate(self.cases):
            if 1 - cosine(outputs_of(module, batch), expected) > self._tolerance:
                self.cases.insert(0, self.cases.pop(index))  # It is the likeliest to fail the next module too.
                return False
        return True


def within_tolerance(
    build: Builder,
    layers: Mapping[str, Candidate],
    batches: Sequence[Batch],
    expected: Sequence[Sequence[Tensor]],
    tolerance: float,
) -> FrozenModule:
    """Every module that is judged is a real one, so the result meets the bound however rough the ranking is."""
    judge, module = _Judge(batches, expected, tolerance), build({})
    if judge.worst_error(module) <= tolerance:
        return module
    reference = build(dict.fromkeys(layers, _CHOICES["float"]))
    samples = [batch for batch, _ in judge.cases[:_BATCHES_FOR_RANKING]]
    moves = _ranked_moves(build, layers, reference, module, samples)
    best: FrozenModule | None = None

    def passes(chosen: Sequence[_Move]) -> bool:
        nonlocal best
        candidate = build({move.key: _CHOICES[move.arithmetic] for move in chosen})
        passed = judge.passes(candidate)
        best = candidate if passed else best
        return passed

    # All of the moves would leave no layer in 8 bits.
    count = bisect.bisect_left(range(len(moves)), True, lo=min(1, len(moves)), key=lambda n: passes(moves[:n]))
    chosen = moves[:count]
    # Errors do not simply add, so a later move may have made an earlier one needless.
    for move in chosen[-2::-1][:_SECOND_THOUGHTS]:
        fewer = [other for other in chosen if other is not move]
        is_overruled = move.arithmetic == "dynamic" and any(other.key == move.key for other in fewer)
        if not is_overruled and passes(fewer):
            chosen = fewer
    if best is None:
        raise ValueError(
            f"tolerance is {tolerance:g}, which cannot be met on these batches with any layer in 8 bits: 1 - cosine is "
            f"{judge.worst_error(module):.3g} with all of them in 8 bits, and {judge.worst_error(reference):.3g} with "
            "none. Raise it, or use optimize"
        )
    return best


def _errors_by_key(reference: FrozenModule, module: FrozenModule, samples: Sequence[Batch]) -> dict[str, float]:
    records = reference._origin.options["layers"]
    keys = {Buffer(record["buffers"]["weight"]): record["layer"]["weight"] for record in records}
    errors: dict[str, float] = collections.defaultdict(float)
    for layer in layer_errors(reference, module, [(batch, batch) for batch in samples]):
        for key in {keys[x] for x in layer.step.args if isinstance(x, Buffer) and x in keys}:
            errors[key] += layer.error
    return errors


def _ranked_moves(
    build: Builder, layers: Mapping[str, Candidate], reference: FrozenModule, module: FrozenModule, samples: list[Batch]
) -> list[_Move]:
    """The best first. A layer's move to float comes after its move to a scale for each row."""
    errors = _errors_by_key(reference, module, samples)
    movable = [key for key, layer in layers.items() if layer.arithmetic == "int8" and layer.can_be_dynamic]
    by_row = _errors_by_key(reference, build(dict.fromkeys(movable, _CHOICES["dynamic"])), samples) if movable else {}
    moves = []
    for key, layer in layers.items():
        straight = errors[key] / (_COSTS["float"] - _COSTS[layer.arithmetic])
        halfway = (errors[key] - by_row[key]) / _COSTS["dynamic"] if key in movable else 0
        if halfway > straight:
            rest = by_row[key] / (_COSTS["float"] - _COSTS["dynamic"])
            moves += [_Move(halfway, key, "dynamic"), _Move(rest, key, "float")]
        else:
            moves.append(_Move(straight, key, "float"))
    return sorted(moves, key=lambda move: -move.worth)
