"""Joins rewritten pieces into one program, which the runtime plans as a whole, and binds that to weights."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ..._ops import cache, changes
from ..._program.steps import Body, Buffer, Step, Value
from ..._rewrite.live_constants import Constant
from ..._runtime.runner import Runner
from .graphs import Rewritten
from .operations import Number
from .pieces import Piece, View


class Linked:
    """It takes the arguments that no piece makes, as `given` lists them, and returns `outputs`."""

    def __init__(self, parts: Sequence[tuple[Piece, View, Rewritten]], given: list[int], outputs: list[int]) -> None:
        places = {value: place for place, value in enumerate(given)}
        taken = [piece.arguments[index] for piece, _, rewritten in parts for index in rewritten.arguments]
        tensors = list(dict.fromkeys(value for value in taken if value in places))
        self.places = [places[value] for value in tensors]
        variables = [_variables(view, rewritten) for _, view, rewritten in parts]
        self.variables = list(dict.fromkeys(number for each in variables for number in each))
        inputs: list[Any] = [*tensors, *self.variables]
        references: dict[Any, Any] = {each: Value(index) for index, each in enumerate(inputs)}
        self.constants: dict[str, tuple[Constant, list[int | None]]] = {}
        steps: list[Step] = []
        for number, (piece, _, rewritten) in enumerate(parts):
            own = [references[piece.arguments[index]] for index in rewritten.arguments]
            own += [references[variable] for variable in variables[number]]
            own += map(Value, range(len(inputs) + len(steps), len(inputs) + len(steps) + len(rewritten.body.steps)))
            for step in rewritten.body.steps:
                kwargs = {name: _renamed(each, own, number) for name, each in step.kwargs.items()}
                steps.append(step._replace(args=_renamed(step.args, own, number), kwargs=kwargs))
            references.update(zip(piece.outputs, _renamed(rewritten.body.results, own, number), strict=True))
            sources = [places.get(value) for value in piece.arguments]
            self.constants |= {f"{name}_{number}": (each, sources) for name, each in rewritten.constants.items()}
        self.runner = Runner(Body(len(inputs), steps, [references[value] for value in outputs]))
        self.deferring: Callable[..., Any] | None = None  # The same as ahead.py runs it, once it has.

    def weight_of(self, step: Step) -> int | None:
        """The place of the first weight that the step's constants are made from."""
        for argument in (*step.args, *step.kwargs.values()):
            if isinstance(argument, Buffer):
                constant, sources = self.constants[argument.name]
                return sources[constant.positions[0]] if constant.positions else None
        return None


def _variables(view: View, rewritten: Rewritten) -> list[Number]:
    return [Number(view.classes[each.index], each.is_float) for each in rewritten.variables]


def _renamed(argument: Any, values: list[Any], piece: int) -> Any:
    if isinstance(argument, list):
        return [_renamed(item, values, piece) for item in argument]
    if isinstance(argument, Buffer):
        return Buffer(f"{argument.name}_{piece}")
    return values[argument.index] if isinstance(argument, Value) else argument


class Binding:
    """A program with the constants that come from one set of weights. It calls `drop` when one of those changes."""

    def __init__(
        self, linked: Linked, given: Sequence[Tensor], drop: Callable[[], object], is_provisional: bool = False
    ) -> None:
        self.linked, self.drop, self.has_expired = linked, drop, False
        buffers = {}
        states: set[changes.State] = set()
        with torch.inference_mode(False):
            for name, (constant, sources) in linked.constants.items():
                weights: Any = {index: given[sources[index]] for index in constant.positions}  # type: ignore[index]
                states.update(cache.forms_of(weight).state for weight in weights.values())
                buffers[name] = constant.current(weights, is_provisional)
        self.bound = linked.runner.bind(buffers)
        for state in states:
            state.dependents.add(self)
        self.has_expired = any(state.has_ended for state in states)  # Another thread was writing.

    def arguments(self, given: Sequence[Tensor], numbers: bytes) -> list[Any]:
        arguments: list[Any] = [given[place] for place in self.linked.places]
        if self.linked.variables:
            bits = memoryview(numbers).cast("q")
            arguments += [each.decode(bits[each.index]) for each in self.linked.variables]
        return arguments
