"""A recording as a list of ATen operations on numbered values. Its sizes and scalars are kept apart, as its numbers."""

import array
import dataclasses
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from ..._ops.schema import Operator
from ..._ops.strides import Numbers
from .shapes.rules import LAYERS, Layout


@dataclasses.dataclass(frozen=True)
class Slot:
    """In an operation's arguments: one of its operands."""

    index: int


@dataclasses.dataclass(frozen=True)
class Number:
    """In an operation's arguments: one of its numbers. A float is kept as its bits."""

    index: int
    is_float: bool

    def decode(self, bits: int) -> float:
        return struct.unpack("d", struct.pack("q", bits))[0] if self.is_float else int(bits)


class Sketch(NamedTuple):
    """What a structure says about a tensor: all but its sizes, unless it is a weight."""

    dtype: torch.dtype
    order: Numbers  # Of its dimensions in memory.
    ones: tuple[bool, ...]  # Which of its sizes are 1.
    weight: Layout | None = None


@dataclasses.dataclass(frozen=True, eq=False)
class Template:
    """An operation without its operands and numbers. Equal ones are one object.

    Its numbers are those in its arguments, and then its results' sizes.
    """

    operator: Operator
    args: tuple[Any, ...]
    kwargs: tuple[tuple[str, Any], ...]
    literals: int
    results: tuple[Sketch, ...]
    gives_tuple: bool

    def fill(self, operands: Sequence[Any], number: Any) -> tuple[list[Any], dict[str, Any]]:
        """The arguments, with `number(placeholder)` for each `Number`."""

        def filled(argument: Any) -> Any:
            kind = type(argument)
            if kind is Slot:
                return operands[argument.index]
            if kind is tuple:
                return [filled(item) for item in argument]
            return number(argument) if kind is Number else argument

        return [filled(each) for each in self.args], {name: filled(each) for name, each in self.kwargs}


@dataclasses.dataclass(frozen=True, eq=False)
class Form:
    """One torch call without its numbers. Its own values are its operands, and then its operations' results.

    Its numbers are the sizes of its plain operands, and then its operations'.
    """

    number: int
    operands: tuple[Sketch | None, ...]  # None for a pending one.
    operations: tuple[tuple[Template, Numbers], ...]
    results: Numbers  # Those of its own values that the recording numbers.


class Work(NamedTuple):
    """What csrc/bindings/recorder/recording.cpp hands over at a flush."""

    structure: bytes  # For each call its form's number and its operands, and then the values that are wanted.
    forms: list[Form]
    numbers: bytes
    inputs: list[torch.Tensor]
    weight_addresses: bytes
    seconds: float  # An estimate, for torch's own kernels.


class Value(NamedTuple):
    sketch: Sketch
    first_size: int  # Its sizes' place among the numbers.
    input: int | None = None  # Its place among the inputs.

    @property
    def sizes(self) -> range:
        return range(self.first_size, self.first_size + len(self.sketch.order))


class Operation(NamedTuple):
    template: Template
    operands: Numbers
    results: range
    first_number: int

    @property
    def is_layer(self) -> bool:
        return self.template.operator in LAYERS


class Recorded:
    """The operations that the wanted values need."""

    def __init__(self, work: Work) -> None:
        self.values: list[Value] = []
        self.inputs: dict[int, int] = {}  # Their values, by their places.
        operations: list[Operation] = []
        numbered: list[int] = []  # Our values, by the recording's own numbers.
        codes, number = iter(array.array("i", work.structure)), 0
        for form in work.forms:
            next(codes)
            own = []
            for sketch in form.operands:
                code = next(codes)
                if sketch is not None:
                    if ~code not in self.inputs:
                        self.inputs[~code] = len(self.values)
                        self.values.append(Value(sketch, number, ~code))
                    number += len(sketch.order)
                own.append(numbered[code] if sketch is None else self.inputs[~code])
            for template, operands in form.operations:
                results = range(len(self.values), len(self.values) + len(template.results))
                operations.append(Operation(template, tuple([own[each] for each in operands]), results, number))
                number += template.literals
                for sketch in template.results:
                    self.values.append(Value(sketch, number))
                    number += len(sketch.order)
                own += results
            numbered += [own[each] for each in form.results]
        self.outputs = [numbered[code] for code in codes]
        self.operations = needed_for(self.outputs, operations)
        # The values that follow from weights alone.
        self.constants = {value for value in self.inputs.values() if self.values[value].sketch.weight}
        for operation in self.operations:
            if self.constants.issuperset(operation.operands):
                self.constants.update(operation.results)


def needed_for(values: Sequence[int], operations: Sequence[Operation]) -> list[Operation]:
    needed, kept = set(values), []
    for operation in reversed(operations):
        if not needed.isdisjoint(operation.results):
            needed.update(operation.operands)
            kept.append(operation)
    return kept[::-1]
