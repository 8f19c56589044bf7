"""Runs a recording that has no program yet: each layer on our kernels, by itself, and the rest on torch."""

import array
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from ..._native import extension
from ..._ops.strides import strides_in_order, with_strides
from ..._runtime.straight_line import quickest
from .caches import Rooms
from .linking import Binding
from .operations import Operation, Recorded, Work, needed_for
from .pieces import Piece
from .rewriter import Rewriter
from .shapes.rules import aten
from .stages import make_room
from .variables import Pattern

_MAX_LAYERS = 2048


class CallByCall:
    """One for a model, whose layers then serve every structure."""

    def __init__(self, rewriter: Rewriter) -> None:
        self._rewriter = rewriter
        self._bindings: dict[Hashable, Binding] = {}

    def forget(self) -> None:
        """Lets go of the weights that were prepared for it, which a program may have prepared in another way."""
        self._bindings.clear()

    def run(self, schedule: "Schedule", work: Work, rooms: Rooms) -> list[Tensor]:
        recorded, numbers = schedule.recorded, array.array("q", work.numbers)
        values: dict[int, Any] = recorded.given(work)
        make_room(values, recorded.growths, rooms, work.numbers)
        for task, dying in zip(schedule.tasks, schedule.dying, strict=True):
            if isinstance(task, Piece):
                given = [values[value] for value in task.arguments]
                binding = self._binding(task, given, work.numbers)
                values.update(zip(task.outputs, binding.bound(*binding.arguments(given, b"")), strict=True))
            else:
                _run_on_torch(task, recorded, values, numbers)
            for value in dying:
                del values[value]
        return [values[value] for value in recorded.outputs]

    def _binding(self, layer: Piece, given: Sequence[Tensor], numbers: bytes) -> Binding:
        """A layer by itself has no size among its steps' arguments, so the first sizes' program serves all others."""
        sketches = [layer.recorded.values[value].sketch for value in layer.arguments]
        weights = [_place_of(tensor) for tensor, sketch in zip(given, sketches, strict=True) if sketch.weight]
        # The work on its weights may have scalars and bounds, which are folded.
        folded = [_literals(each, numbers) for each in layer.operations[:-1]]
        kind, bindings = (layer.structure, *folded), self._bindings
        key = (kind, *weights)
        binding = bindings.get(key)
        if binding is None or binding.has_expired:
            if len(bindings) >= _MAX_LAYERS:
                bindings.clear()
            linked = self._rewriter.link_layer(kind, layer, Pattern(np.frombuffer(numbers, np.int64)), given)
            binding = bindings[key] = Binding(linked, given, lambda: bindings.pop(key, None), is_provisional=True)
        return binding


def _literals(operation: Operation, numbers: bytes) -> bytes:
    return memoryview(numbers).cast("q")[operation.first_number :][: operation.template.literals].tobytes()


def _place_of(weight: Tensor) -> tuple[int, int]:
    return extension.storage_address(weight), int(weight.storage_offset())


def _run_on_torch(operation: Operation, recorded: Recorded, values: dict[int, Any], numbers: Sequence[int]) -> None:
    template, operands = operation.template, [values[operand] for operand in operation.operands]
    if "nearest" in template.operator.__name__:  # Which pixels torch picks depends on the layout.
        order = recorded.values[operation.operands[0]].sketch.order
        operands[0] = with_strides(operands[0], strides_in_order(operands[0].shape, order))
    args, kwargs = template.fill(operands, lambda each: each.decode(numbers[operation.first_number + each.index]))
    result = quickest(template.operator, 0)(*args, **kwargs)
    values.update(zip(operation.results, result if template.gives_tuple else [result], strict=False))


class Schedule:
    """A recording's tasks: an operation for torch, or a piece of one layer and the work on its weights."""

    def __init__(self, recorded: Recorded, has_precision: bool) -> None:
        self.recorded = recorded
        on_weights = [each for each in recorded.operations if each.results[0] in recorded.constants]
        tasks: list[Operation | Piece] = []
        for operation in recorded.operations:
            is_ours = operation.is_layer and (
                has_precision or operation.template.operator is not aten.embedding.default
            )
            if is_ours and operation.results[0] not in recorded.constants:
                operations = [*needed_for(operation.operands, on_weights), operation]
                tasks.append(Piece(recorded, operations, operation.results, keeps_layouts=False))
            else:
                tasks.append(operation)
        self.tasks: list[Operation | Piece] = []
        self.dying: list[set[int]] = []
        needed = set(recorded.outputs)
        for task in reversed(tasks):
            reads, makes = (task.arguments, task.outputs) if isinstance(task, Piece) else (task.operands, task.results)
            if not needed.isdisjoint(makes):
                self.tasks.append(task)
                self.dying.append({*reads, *makes} - needed)
                needed.update(reads)
        self.tasks.reverse()
        self.dying.reverse()
