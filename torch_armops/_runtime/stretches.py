"""Divides a body's steps between torch and the native runtime, in as few stretches as their order allows."""

import weakref
from collections.abc import Iterator, Mapping
from typing import Any

from torch import Tensor

from .. import _torch
from .._native import extension
from .._ops.schema import Operator, arm
from .._program.steps import Body, Buffer, Step, Value, find_operator, values_in
from .native_calls import NativeCall, Size, native_call


def _leaves(argument: Any) -> Iterator[Any]:
    if isinstance(argument, list):
        for item in argument:
            yield from _leaves(item)
    else:
        yield argument


def _constant_key(constant: Buffer | Tensor) -> object:
    return constant if isinstance(constant, Buffer) else id(constant)


class Stretch:
    """Steps that run in one native call. Its inputs, sizes, steps and outputs are the body's numbers of values."""

    def __init__(self, calls: Mapping[int, NativeCall], outputs: list[int]) -> None:
        leaves = [leaf for call in calls.values() for leaf in _leaves(call.arguments)]
        self.steps, self.outputs = list(calls), outputs
        self.inputs = list(dict.fromkeys(x.index for x in leaves if isinstance(x, Value) and x.index not in calls))
        self.sizes = list(dict.fromkeys(leaf.index for leaf in leaves if isinstance(leaf, Size)))
        constants = {_constant_key(leaf): leaf for leaf in leaves if isinstance(leaf, (Buffer, Tensor))}
        self._constants = list(constants.values())

        tensors = [*map(Value, self.inputs), *constants, *map(Value, calls)]
        references = {key: ("value", number) for number, key in enumerate(tensors)}
        references |= {Size(index): ("size", number) for number, index in enumerate(self.sizes)}

        def encode(argument: Any) -> Any:
            if isinstance(argument, list):
                return [encode(item) for item in argument]
            if isinstance(argument, (Buffer, Tensor)):
                return references[_constant_key(argument)]
            return references[argument] if isinstance(argument, (Value, Size)) else argument

        self._nodes = [(call.name, encode(call.arguments)) for call in calls.values()]
        self._results = encode([*map(Value, outputs)])

    def bind(self, buffers: Mapping[str, Tensor], owner: object) -> int:
        """The handle that arm::_stretch takes. It lasts as long as `owner`."""
        handle: int = extension.define_stretch(len(self.inputs), len(self._constants), self._nodes, self._results)
        weakref.finalize(owner, extension.release_stretch, handle).atexit = False
        constants = [buffers[each.name] if isinstance(each, Buffer) else each for each in self._constants]
        # Tensors of its own, whose sizes nobody can change.
        arm._bind_stretch(handle, [constant.detach() for constant in constants])
        return handle


def partition(body: Body) -> list[int | Stretch]:
    """The order to run in: stretches, and the values of the steps that torch keeps, which stay in their own order."""
    steps = dict(enumerate(body.steps, body.inputs))
    calls = {index: call for index, step in steps.items() if (call := native_call(step))}
    readers: dict[int, list[int]] = {index: [] for index in range(body.inputs + len(steps))}
    for index, step in steps.items():
        for read in step.reads():
            readers[read].append(index)
    results = set(values_in(body.results))

    # A view is worth taking over if it reads what the stretch makes, or if nothing but our operators read it.
    wanted: set[int] = set()
    for index in reversed(calls):
        feeds_ours = index not in results and readers[index] and wanted.issuperset(readers[index])
        if feeds_ours or not calls[index].is_view:
            wanted.add(index)

    parts: list[int | Stretch] = []
    open_calls: dict[int, NativeCall] = {}

    def close() -> None:
        outputs = [i for i in open_calls if i in results or any(reader not in open_calls for reader in readers[i])]
        if outputs:
            parts.append(Stretch(open_calls, outputs))
        open_calls.clear()

    for index, step in steps.items():
        reads_open = any(read in open_calls for read in step.reads())
        if index in wanted or (index in calls and reads_open):
            open_calls[index] = calls[index]
            continue
        # Otherwise it can run before the open stretch, which then goes on.
        if reads_open or _may_write(step):
            close()
        parts.append(index)
    close()
    return parts


def _may_write(step: Step) -> bool:
    operator = find_operator(step.operator)
    if isinstance(operator, Operator):
        return bool(_torch.schema_of(operator).is_mutable)
    return isinstance(operator, _torch.HigherOrderOperator)
