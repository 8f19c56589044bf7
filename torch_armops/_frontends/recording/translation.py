"""Turns one torch call into ATen operations, by making it on tensors that have no data.

torch's own parser and Python so check the arguments. csrc/bindings/recorder/memo.h keeps the answer.
"""

import array
import enum
import functools
import itertools
import math
import re
import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ... import _torch
from ..._ops.encoding import FLOAT_TYPES
from ..._ops.schema import Arguments, Operator, bind
from ..._ops.strides import is_dense, order_of
from ..._runtime.writes import put
from .functions import FACTORIES, name_of
from .operations import Form, Number, Sketch, Slot, Template
from .shapes.layers import multiply_adds
from .shapes.rules import (
    DEFINITIONS,
    INDEX_LIMITS,
    LAYERS,
    RANGES,
    RULES,
    STARTS,
    VARYING,
    VIEWS,
    Dataless,
    Layout,
    Range,
    aten,
    need,
    wrapped,
)

_TYPES = (*FLOAT_TYPES, torch.float64, torch.int64, torch.int32, torch.uint8, torch.bool)
_MAX_RANK, _MAX_ELEMENTS, _MAX_OPERATIONS, _MAX_FORMS = 8, 2**34, 256, 8192
_NONE = 2**31  # Among the returned, as attention's weights are when they are not asked for.
# One core's speeds, for telling tiny calls from large ones. They need only be right within a factor of a few.
_MULTIPLY_ADDS_A_SECOND, _ELEMENTS_A_SECOND = 25e9, 3e9


class Kind(enum.IntEnum):
    PENDING, PLAIN, WEIGHT, PART_OF_WEIGHT = range(4)


class Verdict(enum.IntEnum):
    RECORD = 0
    RUN = 1  # It writes nothing, and reads no pending values.
    RUN_ON_STAND_INS = 2  # The same, but it reads pending tensors' sizes or types.
    REFUSE = 3
    RECORD_IN_PLACE = 4  # It writes to its first operand, which is plain.


Operand = tuple[Tensor, int, Range | None]  # With its `Kind`, and what is known of a pending one's values.
# What a call may return its tensors in.
_PACKINGS = (tuple, list, torch.return_types.topk, torch.return_types.sort)


class Result(NamedTuple):
    layout: Layout
    layout_bytes: bytes
    root: int  # The result whose memory it shares, which may be itself, or the complement of such an operand.
    range: Range | None


class IndexCheck(NamedTuple):
    operand: int
    lowest: int
    highest: int


class Translation(NamedTuple):
    verdict: Verdict
    form: Form | None = None
    numbers: bytes = b""
    results: tuple[Result, ...] = ()
    returned: tuple[int, ...] = ()  # Results, or the complements of operands.
    packing: type | None = None  # Of those, unless the call returns just one.
    weights: tuple[int, ...] = ()  # The operands that count as constants.
    written: int = -1  # The operand that becomes the first result.
    index_checks: tuple[IndexCheck, ...] = ()
    seconds: float = 0.0


class _Traced(Dataless):
    value: int  # Among the call's own.


class _Step(NamedTuple):
    operator: Any
    args: tuple[Any, ...]
    kwargs: tuple[tuple[str, Any], ...]
    operands: tuple[int, ...]
    numbers: list[int]
    results: range
    gives_tuple: bool


def _bits(number: float) -> int:
    return int(struct.unpack("q", struct.pack("d", number))[0] if type(number) is float else number)


@functools.cache
def _varying_arguments(op: Operator) -> set[str]:
    """Sizes and scalars. A dimension is a plain `int`, and decides what the operation is."""
    typed = re.findall(r"(?:SymInt|Scalar|Tensor)\S* (\w+)", str(_torch.schema_of(op)))
    return set(typed) if op in VARYING else set()


@functools.cache
def _without_the_write(op: Operator) -> Operator | None:
    """The operator that returns what `op` writes to its first argument."""
    name, _, overload = op.__name__.partition(".")
    packet = getattr(aten, name[:-1], None) if op.namespace == "aten" and name.endswith("_") else None
    twin = getattr(packet, {"pow_.Scalar": "Tensor_Scalar"}.get(op.__name__, overload), None)
    return twin if twin in RULES and twin not in VIEWS else None


class _Tracer:
    """A dispatch mode that notes the operators of one call."""

    def __init__(self, operands: Sequence[Operand]) -> None:
        self.kinds = [Kind(kind) for _, kind, _ in operands]
        self.ranges = {value: known for value, (_, _, known) in enumerate(operands)}
        self.layouts: list[Layout] = []
        self.roots: list[int] = []
        self.steps: list[_Step] = []
        self.index_checks: list[IndexCheck] = []
        self.layer_operands: set[int] = set()
        self.seconds = 0.0
        self.operands = []
        for (tensor, *_), kind in zip(operands, self.kinds, strict=True):
            layout = Layout.of(tensor)
            self.operands.append(self._new(layout if kind == Kind.PENDING else layout._replace(offset=0)))

    def _new(self, layout: Layout, root: int | None = None) -> _Traced:
        need(layout.dtype in _TYPES and len(layout.sizes) <= _MAX_RANK and math.prod(layout.sizes) <= _MAX_ELEMENTS)
        tensor: _Traced = _torch.without_memory(_Traced, *layout)
        tensor.value = len(self.layouts)
        self.layouts.append(layout)
        self.roots.append(tensor.value if root is None else root)
        return tensor

    def __torch_dispatch__(self, op: Operator, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if op in RULES:
            return self._add(op, args, kwargs)
        if op is aten.index_copy_.default:
            return self._put(*bind(op, args, kwargs).values())
        if twin := _without_the_write(op):
            return self._write(twin, args, kwargs)
        definition = DEFINITIONS.get(op) or _torch.native_definition_of(op)
        need(definition)
        with _torch.dispatching_to(self):
            return definition(*args, **kwargs)  # type: ignore[misc]

    def _add(self, op: Operator, args: Sequence[Any], kwargs: Arguments) -> Any:
        need(len(self.steps) < _MAX_OPERATIONS)
        call = bind(op, args, kwargs)
        layouts = RULES[op](op, call)
        if op is aten.cat.default:
            args = [[each for each in args[0] if each.numel()], *args[1:]]
        operands: list[int] = []
        numbers: list[int] = []

        def encode(argument: Any, may_vary: bool) -> Any:
            if isinstance(argument, Tensor):
                need(type(argument) is _Traced and argument.numel())
                operands.append(argument.value)  # type: ignore[attr-defined]
                return Slot(len(operands) - 1)
            if isinstance(argument, (list, tuple)):
                return tuple([encode(item, may_vary) for item in argument])
            if may_vary and type(argument) in (int, float):
                numbers.append(_bits(argument))
                return Number(len(numbers) - 1, type(argument) is float)
            need(not isinstance(argument, complex))
            return argument

        varying = _varying_arguments(op)
        positional = tuple([encode(each, name in varying) for name, each in zip(call, args, strict=False)])
        named = tuple([(name, encode(each, name in varying)) for name, each in kwargs.items()])
        gives_tuple = not isinstance(layouts, Layout)
        listed: Any = layouts if gives_tuple else [layouts]
        need(all(map(all, (layout.sizes for layout in listed))))
        results = [self._new(layout, self.roots[operands[0]] if op in VIEWS else None) for layout in listed]
        values = range(results[0].value, results[-1].value + 1)
        # A view that stock's strides allow may be impossible on ours.
        recorded = aten.reshape.default if op is aten.view.default else op
        self.steps.append(_Step(recorded, positional, named, tuple(operands), numbers, values, gives_tuple))
        self._note(op, call, operands, listed[0])
        if op in VIEWS or op in RANGES:
            known = RANGES[op](call, self._range_of) if op in RANGES else [self._range_of(args[0])]
            self.ranges.update(zip(values, known, strict=True))
        if not gives_tuple:
            return results[0]
        # The statistics that a batch norm gives in eval mode are empty, and nothing reads them.
        return (*results, *results[:1] * (len(_torch.schema_of(op).returns) - len(results)))

    def _range_of(self, tensor: Any) -> Range | None:
        return self.ranges.get(tensor.value)

    def _note(self, op: Operator, call: Arguments, operands: list[int], result: Layout) -> None:
        for indices, lowest, highest in INDEX_LIMITS[op](call) if op in INDEX_LIMITS else ():
            operand: int = indices.value  # type: ignore[attr-defined]
            need(indices.dtype in (torch.int64, torch.int32))
            if operand < len(self.kinds) and self.kinds[operand] != Kind.PENDING:
                self.index_checks.append(IndexCheck(operand, lowest, highest))
            else:
                known = self._range_of(indices)
                need(known and lowest <= known[0] and known[1] <= highest)
        if op not in VIEWS:
            read = 0 if op in INDEX_LIMITS else sum(math.prod(self.layouts[each].sizes) for each in operands)
            self.seconds += (read + math.prod(result.sizes)) / _ELEMENTS_A_SECOND
        if op in LAYERS:
            self.seconds += multiply_adds(op, call, result) / _MULTIPLY_ADDS_A_SECOND
            if op not in INDEX_LIMITS:
                self.layer_operands.update(self.roots[each] for each in operands[1:] if op is not aten.addmm.default)
                self.layer_operands.update(self.roots[each] for each in operands[::2] if op is aten.addmm.default)

    def _put(self, target: _Traced, dim: int, index: _Traced, source: _Traced) -> Tensor:
        """A static cache's write, which the program makes in the target's own memory."""
        operands = target.value, index.value, source.value
        need(not self.steps and operands == (0, 1, 2) and self.kinds[0] == Kind.PLAIN and self.kinds[2] == Kind.PENDING)
        sizes, dim = list(target.size()), wrapped(dim, target.dim())
        need(self.kinds[1] == Kind.PLAIN and index.dtype == torch.int64 and index.dim() == 1)
        need(target.dtype == source.dtype and target.dtype in FLOAT_TYPES and is_dense(sizes, target.stride()))
        self.index_checks.append(IndexCheck(1, 0, sizes[dim] - 1))
        sizes[dim] = index.size(0)
        need(list(source.size()) == sizes and target.numel())
        result = self._new(self.layouts[0]).value
        self.steps.append(
            _Step(put, (Slot(0), dim, Slot(1), Slot(2)), (), operands, [], range(result, result + 1), False)
        )
        target.value = result
        return target

    def _write(self, op: Operator, args: Sequence[Any], kwargs: Arguments) -> Tensor:
        """The tensor stands for a new value from now on, which is right only if no other shares its memory."""
        target: _Traced = args[0]
        need(type(target) is _Traced)
        old, layout = target.value, self.layouts[target.value]
        need(self.roots.count(self.roots[old]) == 1 and (old >= len(self.kinds) or self.kinds[old] == Kind.PENDING))
        need(layout.offset == 0 and is_dense(layout.sizes, layout.strides))
        result = self._add(op, args, kwargs)
        need(result.size() == layout.sizes and result.dtype == layout.dtype)
        target.value, self.layouts[result.value] = result.value, layout
        return target


class Translator:
    """Makes the forms of one model, each once."""

    _numbers = itertools.count()

    def __init__(self) -> None:
        self._templates: dict[Any, Template] = {}
        self._forms: dict[Any, Form] = {}
        self.forms_made = 0

    def translate(
        self, function: Callable[..., Any], args: Any, kwargs: Arguments, operands: Sequence[Operand]
    ) -> Translation:
        # Indices may be written into it, which would otherwise flush them.
        is_for_indices = name_of(function) == "empty_like" and len(operands) == 1 and operands[0][2] and not kwargs
        if name_of(function) in FACTORIES and args and not is_for_indices:
            reads_values = any(kind == Kind.PENDING for _, kind, _ in operands[1:]) or _holds(args[1:], kwargs, args[0])
            return Translation(Verdict.REFUSE if reads_values else Verdict.RUN_ON_STAND_INS)
        try:
            with torch.inference_mode():  # Only then do operators such as linear arrive whole.
                tracer = _Tracer(operands)
                traced = {id(tensor): each for (tensor, *_), each in zip(operands, tracer.operands, strict=True)}
                args, kwargs = _replaced(args, traced), {name: _replaced(x, traced) for name, x in kwargs.items()}
                with _torch.dispatching_to(tracer):
                    returned = function(*args, **kwargs)
            if name_of(function) != "__setitem__":
                return self._translation(tracer, returned)
            translation = self._translation(tracer, args[0])
            need(translation.written == 0)
            return translation._replace(returned=(_NONE,))
        except Exception:  # The real call raises it, if it is the user's to see.
            return Translation(Verdict.REFUSE)

    def _translation(self, tracer: _Tracer, returned: Any) -> Translation:
        packing = type(returned) if type(returned) in _PACKINGS else None
        tensors = [returned] if packing is None else list(returned)
        need(tensors and all(each is None or type(each) is _Traced for each in tensors) and tensors[0] is not None)
        values = [each.value for each in tensors if each is not None]
        count, kinds, roots = len(tracer.kinds), tracer.kinds, tracer.roots
        weights = [
            index
            for index, kind in enumerate(kinds)
            if kind == Kind.WEIGHT or (kind == Kind.PART_OF_WEIGHT and index in tracer.layer_operands)
        ]
        views_a_plain_tensor = any(roots[each] < count and kinds[roots[each]] != Kind.PENDING for each in values)
        is_worth_it = not views_a_plain_tensor and _is_worth_starting(tracer, weights, values)
        if not (is_worth_it or _reads_pending(tracer, values)):
            return Translation(Verdict.RUN_ON_STAND_INS if Kind.PENDING in kinds else Verdict.RUN)
        need(not views_a_plain_tensor)
        written = [index for index, operand in enumerate(tracer.operands) if operand.value != index]
        need(not written or (packing is None and len(written) == 1 and returned is tracer.operands[written[0]]))
        # A root comes before its views, whether or not it is returned.
        kept = sorted({each for value in values for each in (value, roots[value]) if each >= count})

        def reference(value: int) -> int:
            return kept.index(value) if value >= count else ~value

        def result(value: int) -> Result:
            layout, known = tracer.layouts[value], tracer.ranges.get(value)
            return Result(layout, repr((*layout, known)).encode(), reference(roots[value]), known)

        form, numbers = self._form(tracer, weights, kept)
        is_in_place = bool(written) and kinds[written[0]] != Kind.PENDING
        return Translation(
            Verdict.RECORD_IN_PLACE if is_in_place else Verdict.RECORD,
            form,
            array.array("q", numbers).tobytes(),
            tuple(map(result, kept)),
            tuple(_NONE if each is None else reference(each.value) for each in tensors),
            packing,
            tuple(weights),
            written[0] if written and not is_in_place else -1,
            tuple(tracer.index_checks),
            tracer.seconds,
        )

    def _form(self, tracer: _Tracer, weights: list[int], kept: list[int]) -> tuple[Form, list[int]]:
        if len(self._forms) > _MAX_FORMS:
            self._templates, self._forms = {}, {}
        numbers: list[int] = []

        def sketch(value: int) -> Sketch:
            layout = tracer.layouts[value]
            numbers.extend(layout.sizes)
            ones = tuple([size == 1 for size in layout.sizes])
            return Sketch(layout.dtype, order_of(*layout[:2]), ones, layout if value in weights else None)

        operands = tuple([None if kind == Kind.PENDING else sketch(index) for index, kind in enumerate(tracer.kinds)])
        operations = []
        for step in tracer.steps:
            numbers += step.numbers
            fields = (*step[:3], len(step.numbers), tuple(map(sketch, step.results)), step.gives_tuple)
            key = (fields, repr(step[1:3]))  # 1, 1.0 and True are equal.
            template = self._templates.get(key) or self._templates.setdefault(key, Template(*fields))
            operations.append((template, step.operands))
        parts = operands, tuple(operations), tuple(kept)
        if (form := self._forms.get(parts)) is None:
            form = self._forms.setdefault(parts, Form(next(self._numbers) % 2**31, *parts))
            self.forms_made += 1
        return form, numbers


def _replaced(argument: Any, traced: dict[int, _Traced]) -> Any:
    if isinstance(argument, Tensor):
        return traced[id(argument)]
    if type(argument) in (tuple, list):
        return type(argument)([_replaced(item, traced) for item in argument])
    if type(argument) is slice:
        return slice(*_replaced((argument.start, argument.stop, argument.step), traced))
    return argument


def _holds(args: Any, kwargs: Arguments, tensor: Tensor) -> bool:
    return any(leaf is tensor for leaf in _torch.pytree.tree_leaves((args, kwargs)))


def _reads_pending(tracer: _Tracer, returned: list[int]) -> bool:
    read = {*returned, *[operand for step in tracer.steps for operand in step.operands]}
    return any(kind == Kind.PENDING and index in read for index, kind in enumerate(tracer.kinds))


def _is_worth_starting(tracer: _Tracer, weights: list[int], returned: list[int]) -> bool:
    """Whole numbers are usually indices or conditions, whose values would be needed at once."""
    if not all(tracer.layouts[value].dtype.is_floating_point for value in returned):
        return False
    read = {tracer.roots[operand] for step in tracer.steps for operand in step.operands}
    return any(step.operator in STARTS for step in tracer.steps) or not read.isdisjoint(weights)
