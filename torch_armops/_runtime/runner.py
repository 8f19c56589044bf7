"""Runs a body with each stretch of our steps as one native call."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from torch import Tensor

from .._program.steps import Body, Buffer, Step, Value, operator_name, values_in
from .straight_line import compile_body, quickest
from .stretches import Stretch, partition

Function = Callable[..., list[Any]]


class Part(NamedTuple):
    """What to call in place of some of torch's steps, and with what."""

    function: Function
    arguments: list[Value | Buffer]


# Is given a run of torch's steps by their values, and the values to return. It gives None to leave them as they are.
CompilePart = Callable[[Mapping[int, Step], Sequence[int]], Part | None]


def call(function: Function, *args: Any) -> list[Any]:
    return function(*args)


class _Writer:
    """Collects the steps of a new body, in which an old one's values have other numbers."""

    def __init__(self, inputs: int) -> None:
        self.steps: list[Step] = []
        self._inputs = inputs
        self._values = {index: Value(index) for index in range(inputs)}

    def _renumbered(self, argument: Any) -> Any:
        if isinstance(argument, list):
            return [self._renumbered(item) for item in argument]
        return self._values[argument.index] if isinstance(argument, Value) else argument

    def _append(self, step: Step) -> Value:
        self.steps.append(step)
        return Value(self._inputs + len(self.steps) - 1)

    def add(self, index: int, step: Step) -> None:
        kwargs = {name: self._renumbered(argument) for name, argument in step.kwargs.items()}
        self._values[index] = self._append(step._replace(args=self._renumbered(step.args), kwargs=kwargs))

    def add_call(self, operator: str, args: list[Any], outputs: Sequence[int]) -> None:
        """Of an operator that returns a list of those values."""
        results = self._append(Step(operator, self._renumbered(args), {}))
        for position, index in enumerate(outputs):
            self._values[index] = self._append(Step("operator:getitem", [results, position], {}))

    def body(self, results: list[Any]) -> Body:
        return Body(self._inputs, self.steps, self._renumbered(results))


class Runner:
    def __init__(self, body: Body, compile_part: CompilePart | None = None) -> None:
        self.original = body
        self.stretches: dict[int, Stretch] = {}  # By the place of their call among the steps of `self.body`.
        self._parts: dict[str, Function] = {}
        writer = _Writer(body.inputs)
        for is_stretch, parts in itertools.groupby(partition(body), lambda part: isinstance(part, Stretch)):
            if is_stretch:
                for stretch in parts:
                    assert isinstance(stretch, Stretch)
                    self._add_stretch(writer, stretch)
                continue
            steps = {index: body.steps[index - body.inputs] for index in parts if isinstance(index, int)}
            if compile_part is None or not self._add_compiled(writer, steps, compile_part):
                for index, step in steps.items():
                    writer.add(index, step)
        self.body = writer.body(body.results)
        self._run = compile_body(self.body, quickest)

    def _add_stretch(self, writer: _Writer, stretch: Stretch) -> None:
        place = len(writer.steps)
        self.stretches[place] = stretch
        args = [Buffer(_handle_name(place)), [*map(Value, stretch.inputs)], [*map(Value, stretch.sizes)]]
        writer.add_call("arm._stretch.default", args, stretch.outputs)

    def _add_compiled(self, writer: _Writer, steps: dict[int, Step], compile_part: CompilePart) -> bool:
        body = self.original
        others = [step for index, step in enumerate(body.steps, body.inputs) if index not in steps]
        read_later = {*values_in(body.results), *[index for step in others for index in step.reads()]}
        outputs = [index for index in steps if index in read_later]
        part = compile_part(steps, outputs)
        if part is None:
            return False
        name = f"part {len(self._parts)}"  # No buffer's name holds a space.
        self._parts[name] = part.function
        writer.add_call(operator_name(call), [Buffer(name), *part.arguments], outputs)
        return True

    def bind(self, buffers: Mapping[str, Tensor]) -> "Bound":
        """The buffers' values must not change afterwards. Plans are kept for as long as the result is."""
        bound = Bound(self._run, {**buffers, **self._parts})
        for place, stretch in self.stretches.items():
            bound.names[_handle_name(place)] = stretch.bind(buffers, owner=bound)
        return bound


class Bound:
    """A function from the body's inputs to the list of its results."""

    def __init__(self, run: Function, names: dict[str, Any]) -> None:
        self._run, self.names = run, names

    def __call__(self, *inputs: Any) -> list[Any]:
        return self._run(self.names, *inputs)

    def handle_of(self, place: int) -> int:
        handle: int = self.names[_handle_name(place)]
        return handle


def _handle_name(place: int) -> str:
    return f"stretch {place}"
