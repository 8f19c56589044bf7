"""Finds the few layers that must leave a fixed 8-bit scale for a model's outputs to keep within a tolerance."""

import bisect
import collections
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from .._program.steps import Buffer
from .._rewrite.quantization.arithmetic import Choice
from .._runtime.frozen import FrozenModule
from .attribution import layer_errors
from .batches import Batch, Outputs, Selector, counted, run
from .similarity import Differences, OutputError, Spread, differences, overall_spreads, worst_output

_BATCHES_FOR_RANKING = 4
_SHARE_FOR_OTHERS = 0.25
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


class Judge:
    """Holds batches, and the model's outputs for them."""

    def __init__(self, cases: Sequence[tuple[Batch, Outputs]], select: Selector | None, tolerance: float) -> None:
        self.cases, self.select, self.tolerance = list(cases), select, tolerance
        self._overall: dict[str, Spread] = {}

    def _differences(self, module: FrozenModule, batch: Batch, expected: Outputs) -> Differences:
        return differences(counted(run(module, batch), self.select), expected)

    def worst(self, module: FrozenModule) -> OutputError:
        """Also puts the worst batches first, and prepares for `passes`."""
        found = [self._differences(module, *case) for case in self.cases]
        self._overall = overall_spreads(found)
        errors = [worst_output(each, self._overall) for each in found]
        self.cases = [self.cases[i] for i in sorted(range(len(errors)), key=errors.__getitem__, reverse=True)]
        return max(errors)

    def passes(self, module: FrozenModule) -> bool:
        for index, case in enumerate(self.cases):
            if worst_output(self._differences(module, *case), self._overall).error > self.tolerance:
                self.cases.insert(0, self.cases.pop(index))  # It is the likeliest to fail the next module too.
                return False
        return True


def loses_much_without_layers(build: Builder, layers: Mapping[str, Candidate], judge: Judge) -> bool:
    """Whether what else is in 8 bits would leave the layers too little of the tolerance."""
    return judge.worst(build(dict.fromkeys(layers, _CHOICES["float"]))).error > judge.tolerance * _SHARE_FOR_OTHERS


def within_tolerance(
    module: FrozenModule, build: Builder, layers: Mapping[str, Candidate], judge: Judge
) -> FrozenModule:
    """`module`, which has no exceptions, or one with a few.

    Every module that is judged is a real one, so the result meets the bound however rough the ranking is.
    """
    in_8_bits = judge.worst(module)
    if in_8_bits.error <= judge.tolerance or not layers:
        return module
    reference = build(dict.fromkeys(layers, _CHOICES["float"]))
    moves = _ranked_moves(build, layers, module, functools.partial(_errors_by_key, judge, reference))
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
        in_float = judge.worst(reference)
        raise ValueError(
            f"tolerance is {judge.tolerance:g}, which cannot be met on these batches with any layer in 8 bits: "
            f"{in_8_bits.output} has an error of {in_8_bits.error:.3g} with all of them in 8 bits, and "
            f"{in_float.output} of {in_float.error:.3g} with none. Raise it, choose the outputs that count with "
            "outputs=, pass tolerance=None for no check, or use optimize"
        )
    return best


def _errors_by_key(judge: Judge, reference: FrozenModule, module: FrozenModule) -> dict[str, float]:
    pairs = [(batch, batch) for batch, _ in judge.cases[:_BATCHES_FOR_RANKING]]
    records = reference._origin.records
    keys = {Buffer(record["buffers"]["weight"]): record["layer"]["weight"] for record in records}
    errors: dict[str, float] = collections.defaultdict(float)
    for layer in layer_errors(reference, module, pairs, judge.select):
        for key in {keys[x] for x in layer.step.args if isinstance(x, Buffer) and x in keys}:
            errors[key] += layer.error
    return errors


def _ranked_moves(
    build: Builder,
    layers: Mapping[str, Candidate],
    module: FrozenModule,
    errors_of: Callable[[FrozenModule], dict[str, float]],
) -> list[_Move]:
    """The best first. A layer's move to float comes after its move to a scale for each row."""
    errors = errors_of(module)
    movable = [key for key, layer in layers.items() if layer.arithmetic == "int8" and layer.can_be_dynamic]
    by_row = errors_of(build(dict.fromkeys(movable, _CHOICES["dynamic"]))) if movable else {}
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
