"""A recording's program as a few stages, so that each can start as soon as the model's Python has recorded it."""

import bisect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from torch import Tensor

from .caches import Rooms
from .linking import Binding, Linked
from .operations import Growth, Recorded, Work
from .rewriter import Part

# Where the stages end, as shares of the calls. Nothing overlaps the first one's Python or the last one's kernels.
_ENDS = (0.08, 0.22, 0.42, 0.62, 0.8, 0.93)


class Stage(NamedTuple):
    linked: Linked
    arguments: list[int]  # The recording's values that it is given, weights too,
    outputs: list[int]  # and those that it makes for later stages or for the model.
    growths: list[Growth]
    calls: int  # How many must have been recorded.


def link(recorded: Recorded, parts: Sequence[Part], is_divided: bool) -> list[Stage]:
    total = recorded.operations[-1].call + 1
    groups: dict[int, list[Part]] = {}
    ends: dict[int, int] = {}
    calls = 0
    for part in parts:
        calls = max(calls, *[operation.call + 1 for operation in part[0].operations])
        index = bisect.bisect_left(_ENDS, calls / total) if is_divided else 0
        groups.setdefault(index, []).append(part)
        ends[index] = calls
    stages, needed = [], set(recorded.outputs)
    for index, group in reversed(groups.items()):
        made = dict.fromkeys(value for piece, _, _ in group for value in piece.outputs)
        arguments = list(dict.fromkeys(each for piece, _, _ in group for each in piece.arguments if each not in made))
        outputs = [value for value in made if value in needed]
        growths = [growth for growth in recorded.growths if growth.result in made]
        stages.append(Stage(Linked(group, arguments, outputs), arguments, outputs, growths, ends[index]))
        needed.update(arguments)
    return stages[::-1]


class BoundStages:
    """With the constants that come from one set of weights. It calls `drop` when one of those changes."""

    def __init__(self, recorded: Recorded, stages: list[Stage], work: Work, drop: Callable[[], object]) -> None:
        self.recorded, self.stages = recorded, stages
        given: dict[int, Any] = recorded.given(work)
        self.bindings = [Binding(each.linked, [*map(given.get, each.arguments)], drop) for each in stages]  # type: ignore[list-item]
        self.has_expired = any(binding.has_expired for binding in self.bindings)


# Runs one stage, on the tensors that it is given and the recording's numbers.
RunStage = Callable[[Binding, list[Tensor], bytes], list[Tensor]]


def run_now(binding: Binding, given: list[Tensor], numbers: bytes) -> list[Tensor]:
    return binding.bound(*binding.arguments(given, numbers))


class Run:
    """One run of the stages, which may begin before the recording is whole."""

    def __init__(self, bound: BoundStages, rooms: Rooms) -> None:
        self.bound, self.rooms = bound, rooms
        self.done = 0
        self._values: dict[int, Tensor] = {}
        self._inputs_taken = 0

    def step(self, work: Work, run_stage: RunStage) -> None:
        values, first = self._values, self._inputs_taken
        values.update(zip(self.bound.recorded.inputs[first:], work.inputs[first:], strict=False))
        self._inputs_taken = len(work.inputs)
        stage = self.bound.stages[self.done]
        make_room(values, stage.growths, self.rooms, work.numbers)
        given = [values[value] for value in stage.arguments]
        values.update(zip(stage.outputs, run_stage(self.bound.bindings[self.done], given, work.numbers), strict=True))
        self.done += 1

    def finish(self, work: Work, run_stage: RunStage) -> list[Tensor]:
        """It holds no tensor afterwards."""
        while self.done < len(self.bound.stages):
            self.step(work, run_stage)
        values, self._values = self._values, {}
        return [values[value] for value in self.bound.recorded.outputs]


def make_room(values: dict[int, Tensor], growths: Sequence[Growth], rooms: Rooms, numbers: bytes) -> None:
    lengths = memoryview(numbers).cast("q")
    for growth in growths:
        values[growth.past] = rooms.make(growth, values[growth.past], lengths[growth.length])
