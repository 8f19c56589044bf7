"""A recording as a list of ATen operations on numbered values. Its sizes and scalars are kept apart, as its numbers."""

import array
import collections
import dataclasses
import functools
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from ..._ops.strides import Numbers
from ..._runtime.writes import append, put
from .shapes.rules import LAYERS, VIEWS, Layout, aten, operators

# A cache reaches one of these, as keys or values, through views and the copies that repeat its heads.
_ATTENTION = operators("scaled_dot_product_attention matmul bmm baddbmm")
_PASSES_ON = (aten.reshape.default, aten.clone.default)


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

    operator: Any  # One of ATen's, or of `WRITES`.
    args: tuple[Any, ...]
    kwargs: tuple[tuple[str, Any], ...]
    literals: int
    results: tuple[Sketch, ...]
    gives_tuple: bool

    def fill(self, operands: Sequence[Any], number: Any) -> tuple[list[Any], dict[str, Any]]:
        """The arguments, with `number(placeholder)` for each `Number`."""
        args = [_filled(each, operands, number) for each in self.args]
        return args, {name: _filled(each, operands, number) for name, each in self.kwargs}


def _filled(argument: Any, operands: Sequence[Any], number: Any) -> Any:
    """As a closure that calls itself, it would keep the operands alive until the next collection."""
    kind = type(argument)
    if kind is Slot:
        return operands[argument.index]
    if kind is tuple:
        return [_filled(item, operands, number) for item in argument]
    return number(argument) if kind is Number else argument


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
    call: int  # The recording's call that it is part of.

    @property
    def is_layer(self) -> bool:
        return self.template.operator in LAYERS


class Growth(NamedTuple):
    """A concatenation that the model keeps, and that attention reads: a cache. caches.py runs it in place."""

    past: int  # Its first operand, and its result.
    result: int
    input: int  # Their places among the inputs and the outputs.
    output: int
    dim: int
    length: int  # The place among the numbers of the result's size there.


class Recorded:
    """The operations that the wanted values need."""

    def __init__(self, work: Work) -> None:
        self.values: list[Value] = []
        inputs: dict[int, int] = {}
        operations: list[Operation] = []
        numbered: list[int] = []  # Our values, by the recording's own numbers.
        codes, number = iter(array.array("i", work.structure)), 0
        for call, form in enumerate(work.forms):
            next(codes)
            own = []
            for sketch in form.operands:
                code = next(codes)
                if sketch is not None:
                    if ~code not in inputs:
                        inputs[~code] = len(self.values)
                        self.values.append(Value(sketch, number, ~code))
                    number += len(sketch.order)
                own.append(numbered[code] if sketch is None else inputs[~code])
            for template, operands in form.operations:
                results = range(len(self.values), len(self.values) + len(template.results))
                operations.append(Operation(template, tuple([own[each] for each in operands]), results, number, call))
                number += template.literals
                for sketch in template.results:
                    self.values.append(Value(sketch, number))
                    number += len(sketch.order)
                own += results
            numbered += [own[each] for each in form.results]
        self.inputs = [inputs[place] for place in range(len(inputs))]  # Their values, by their places.
        self.outputs = [numbered[code] for code in codes]
        self.operations = needed_for(self.outputs, operations)
        # The values that follow from weights alone.
        self.constants = {value for value in self.inputs if self.values[value].sketch.weight}
        for operation in self.operations:
            if self.constants.issuperset(operation.operands):
                self.constants.update(operation.results)
        # For each output that is an input after a write, by its place: the input's.
        self.written: dict[int, Any] = {
            self.outputs.index(each.results[0]): self.values[each.operands[0]].input
            for each in self.operations
            if each.template.operator is put and each.results[0] in self.outputs
        }
        self.growths = self._make_caches_grow()

    def given(self, work: Work) -> dict[int, torch.Tensor]:
        """Its inputs, by their values."""
        return dict(zip(self.inputs, work.inputs, strict=True))

    def _make_caches_grow(self) -> list[Growth]:
        outputs = {value: place for place, value in enumerate(self.outputs)}
        kept = [
            (index, each)
            for index, each in enumerate(self.operations)
            if each.template.operator is aten.cat.default and len(each.operands) == 2 and each.results[0] in outputs
        ]
        readers: dict[int, list[Operation]] = collections.defaultdict(list)
        for operation in self.operations if kept else ():
            for value in operation.operands:
                readers[value].append(operation)
        growths = []
        for index, operation in kept:
            (past, _), (result,) = operation.operands, operation.results
            sketch, _, input = self.values[past]
            template = _appending(operation.template)
            is_its_own = input is not None and not sketch.weight and len(readers[past]) == 1
            if template and is_its_own and _reaches_attention(result, readers):
                assert input is not None
                dim = template.args[2]
                self.operations[index] = operation._replace(template=template)
                growths.append(Growth(past, result, input, outputs[result], dim, self.values[result].sizes[dim]))
        return growths


@functools.lru_cache(256)
def _appending(cat: Template) -> Template | None:
    """None unless the result is contiguous, and its last dimension is another."""
    order = cat.results[0].order
    dim = (cat.args[1] if len(cat.args) > 1 else dict(cat.kwargs).get("dim", 0)) % len(order)
    if order != tuple(range(len(order))) or dim == len(order) - 1:
        return None
    return dataclasses.replace(cat, operator=append, args=(Slot(0), Slot(1), dim), kwargs=())


def _reaches_attention(value: int, readers: dict[int, list[Operation]]) -> bool:
    for reader in readers[value]:
        operator = reader.template.operator
        if operator in _ATTENTION and value in reader.operands[1:]:
            return True
        if (operator in VIEWS or operator in _PASSES_ON) and _reaches_attention(reader.results[0], readers):
            return True
    return False


def needed_for(values: Sequence[int], operations: Sequence[Operation]) -> list[Operation]:
    needed, kept = set(values), []
    for operation in reversed(operations):
        if not needed.isdisjoint(operation.results):
            needed.update(operation.operands)
            kept.append(operation)
    return kept[::-1]
