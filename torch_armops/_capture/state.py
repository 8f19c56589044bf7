"""Finds what a model carries from one call to the next, and refuses it if the outputs can depend on that.

The model is called on the same inputs until no further place changes. What has then settled at a value that no input's
values went into is a cache. Every other place that changed is state: one more call, with spies in those places, shows
whether any is used or reaches an output. Generators and clocks are spied on from the first call.
"""

import contextlib
import dataclasses
import traceback
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from .._runtime.structure import Structure, unflatten_call
from .calls import with_shared_containers
from .comparison import Controlled, as_traced, map_once, running
from .copies import named_weights
from .export import call_with, same_layout
from .failures import CannotFreezeError
from .generators import source_in, watching_sources
from .objects import (
    COLLECTIONS,
    SEQUENCES,
    Place,
    assign,
    bytes_of,
    contents,
    holders_among,
    is_array,
    parts_of,
    reachable,
)
from .recorders import Recorders
from .sandbox import Change, Sandbox, Snapshot, is_ordinary, place_of
from .spies import Spy, Surveillance, plain
from .transcript import Transcript

_MOST_CALLS_TO_SETTLE = 32
_DEEPEST_NAME = 8  # Collections within collections.
_BARE_MODULE = nn.Module()
_ADVICE = (
    "Pass such values in and out as arguments, or use torch_armops.accelerate(model), "
    "which runs the model's Python on every call."
)


@dataclasses.dataclass
class Behaviour:
    changes_state: bool = False
    has_cache: bool = False
    sets_generator: bool = False
    reads_a_draw: bool = False
    changes_what_it_names_twice: bool = False  # Through the model, and through a global or the like.


def examine(sandbox: Sandbox, call: Structure, tensors: Sequence[Tensor], suspects: Sequence[Place] = ()) -> Behaviour:
    """`suspects` are places that are state, though these inputs may not change them."""
    with _examining(sandbox, tensors) as examiner:
        return examiner.examine(call, suspects)


def is_one_function(sandbox: Sandbox, calls: Sequence[Structure], tensors: Sequence[Tensor]) -> bool:
    """Whether the model computes its outputs in the very same way for each of the calls."""
    with _examining(sandbox, tensors) as examiner:
        try:
            first, *others = [examiner.run(call) for call in calls]
        except Exception:
            return False
    return all(other == first for other in others)


def tells_containers_apart(sandbox: Sandbox, call: Structure, tensors: Sequence[Tensor]) -> bool:
    """Whether it matters if containers that hold the very same tensors are one object, which no program can see."""
    if with_shared_containers(call, tensors) is None:
        return False
    with _examining(sandbox, tensors) as examiner:
        return bool(examiner.run(call) != examiner.run(call, shares_containers=True))


@contextlib.contextmanager
def _examining(sandbox: Sandbox, tensors: Sequence[Tensor]) -> Iterator["_Examiner"]:
    examiner = _Examiner(sandbox, tensors)
    with sandbox.undoing(lambda thing: type(thing) is Spy or examiner.transcript.made(thing)) as start:
        examiner.spy_on_sources(start)
        try:
            yield examiner
        finally:
            examiner.surveillance.end()


def _refusal(source: str) -> CannotFreezeError:
    if source.startswith("`"):
        cause = f"the model keeps state between calls in {source}, and its outputs can depend on it"
    else:
        cause = f"the model's outputs can depend on {source}"
    return CannotFreezeError(f"{cause}, which a frozen copy would fix at one value.\n{_ADVICE}")


class _Examiner:
    def __init__(self, sandbox: Sandbox, tensors: Sequence[Tensor]) -> None:
        self._sandbox, self._tensors = sandbox, tensors
        self._weights = {name: (x, x.data) for name, x in named_weights(sandbox.model) if is_ordinary(x)}
        held = [tensor for tensor, _ in sandbox.snapshot().tensors]
        self.transcript = Transcript([x for x, _ in self._weights.values()], held, sandbox.overwritten)
        self._recorders = Recorders(sandbox.model, sandbox.reach)
        self.surveillance = Surveillance(self._recorders.is_harmless)
        self._behaviour = Behaviour()

    def spy_on_sources(self, start: Snapshot) -> None:
        for holder, held in start.held:
            for key, item in held.items():
                if source := source_in(item):
                    assign(holder, key, Spy(item, source, self.surveillance))

    def examine(self, call: Structure, suspects: Sequence[Place]) -> Behaviour:
        before = self._sandbox.snapshot()
        first = self.run(call)
        at_first = self._changed(before, {})
        self._behaviour.changes_state = bool(at_first or self._sandbox.overwritten or any(before.changes()))
        self._behaviour.changes_what_it_names_twice = any(
            id(change.holder) in self._sandbox.named_twice for change in before.changes()
        )
        # After one call a cache and a counter look alike, but a cache holds nothing of the inputs.
        state = {*suspects, *filter(self._varies, at_first)}
        for _ in range(_MOST_CALLS_TO_SETTLE if at_first else 0):
            before = self._sandbox.snapshot()
            labels = {id(x): self.transcript.label(x) for x in self._sandbox.overwritten_among(before)}
            is_as_at_first = self.run(call) == first
            found = self._changed(before, labels, only_unsettled=True)
            if not is_as_at_first:
                self._run_with_spies(call, state | found)  # It raises if it can tell which of them is the cause.
                raise _refusal(self._names(state | found or at_first))
            # In a ring, each call changes another item.
            moving = {id(x.holder): x.holder for x in found - state if any(x.holder is old.holder for old in state)}
            found |= {place for holder in moving.values() for place in before.places_of(holder)}
            if all(x in state or not state.isdisjoint(before.places_of(x.holder)) for x in found):
                break
            state |= found
        else:
            if at_first:
                raise _refusal(self._names(state))
        self._behaviour.has_cache = not at_first <= state
        if state and self._run_with_spies(call, state) != first:
            raise _refusal(self._names(state))
        self._behaviour.reads_a_draw = self.transcript.reads_a_draw
        return self._behaviour

    def run(self, call: Structure, shares_containers: bool = False) -> Any:
        """Calls the model, and returns the labels of all that its caller sees."""
        surveillance = self.surveillance
        surveillance.last_touched = None
        try:
            with running() as attempts, as_traced(), watching_sources(self._sandbox.reach, surveillance):
                copies = map_once(_copy, self._tensors)
                self.transcript.add_inputs(copies)
                arguments = (shares_containers and with_shared_containers(call, copies)) or unflatten_call(call, copies)
                with Controlled(seed=0, precise=False), self.transcript:
                    results, structure, _ = call_with(self._sandbox.model, *arguments)
        except Exception as error:
            if surveillance.used is None:
                return self._run_after(error, call)
        if surveillance.used is not None:
            raise _refusal(surveillance.used)
        self._require_same_weights()
        self._behaviour.sets_generator |= bool(attempts)
        return repr(structure), self.transcript.label([*results, *copies])

    def _run_after(self, error: Exception, call: Structure) -> Any:
        """A spy that is returned is an error too. A recording hook that cannot work with one is given the value."""
        stored = self._spies()
        source = self.surveillance.last_touched
        frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
        if self._recorders.is_harmless(frames[-1]):
            sources = {source} if source else {spy._armops_source for _, spy in stored}
            if not sources <= self.surveillance.excused:
                self.surveillance.excused |= sources
                for place, spy in stored:
                    if spy._armops_source in sources:
                        assign(place.holder, place.key, plain(spy))
                return self.run(call)
        if source is None and not stored:
            raise error
        raise _refusal(self.surveillance.met_a_tensor or source or stored[0][1]._armops_source) from error

    def _spies(self) -> list[tuple[Place, Spy]]:
        held = self._sandbox.snapshot().held
        return [(Place(holder, key), x) for holder, items in held for key, x in items.items() if type(x) is Spy]

    def _run_with_spies(self, call: Structure, places: set[Place]) -> Any:
        now = self._sandbox.snapshot()
        names = {place: self._variable(place, now) for place in places}
        for place, name in names.items():
            item = place.item()
            if item is None or type(item) is Spy:
                continue
            if now.is_ours(place.holder) and (now.is_ours(item) or not isinstance(item, COLLECTIONS)):
                assign(place.holder, place.key, Spy(item, f"`{name}`", self.surveillance))
            elif self._recorders.is_read(name.rpartition(".")[2]):  # Other threads must not come across a spy.
                raise _refusal(f"`{name}`")
        return self.run(call)

    def _require_same_weights(self) -> None:
        for name, (weight, data) in self._weights.items():
            saved = self._sandbox.overwritten.get(data.untyped_storage())
            if saved is not None:
                data = data.new_empty(0).set_(saved, data.storage_offset(), data.shape, data.stride())
            if place_of(weight) != place_of(data) and not _has_same_values(weight, data):
                raise CannotFreezeError(
                    f"the model changes {name} on every call, which a frozen copy cannot.\n{_ADVICE}"
                )

    def _changed(self, before: Snapshot, labels: dict[int, Any], only_unsettled: bool = False) -> set[Place]:
        """With `only_unsettled`, it leaves out places that were given a constant like the one that they had."""
        label = self.transcript.label
        in_place: list[Any] = [array for array, _ in before.changed_arrays()]
        in_place += [x for x in self._sandbox.overwritten_among(before) if labels.get(id(x)) != label(x)]
        in_place += [x for x, data in before.moved_tensors() if label(x) != label(data)]
        places: set[Place] = set()
        for change in before.changes():
            if only_unsettled and self._has_shifted(change):
                in_place.append(change.holder)
                continue
            for key, item in change.now.items():
                place = Place(change.holder, key)
                if change.before.get(key, place) is item:
                    continue
                if only_unsettled and not self._is_like(change.before.get(key), item, set()):
                    places.add(place)
                    continue
                inner = holders_among(reachable(item, known=before.things).values())
                new = {place, *[Place(holder, key) for holder in inner for key in contents(holder)]}
                places.update(filter(self._varies, new) if only_unsettled else new)
        return places | {place for thing in in_place for place in before.places_of(thing)}

    def _has_shifted(self, change: Change) -> bool:
        """Whether a collection's state is in more than its items, as a history's is in its length and order."""
        if isinstance(change.holder, SEQUENCES):
            return not self._is_like(change.before, change.now, set())
        return isinstance(change.holder, COLLECTIONS) and not change.now.keys() <= change.before.keys()

    def _varies(self, place: Place) -> bool:
        def varies(item: Any) -> bool:
            if isinstance(item, tuple):
                return any(map(varies, item))
            return type(item) is Spy or self.transcript.varies(item)

        return varies(place.item())

    def _is_like(self, a: Any, b: Any, seen: set[int]) -> bool:
        if a is b or id(b) in seen:
            return True
        if type(a) is not type(b) or type(a) is Spy:
            return False
        if isinstance(a, Tensor):
            return bool(self.transcript.label(a) == self.transcript.label(b))
        if is_array(a):
            return bytes_of(a) == bytes_of(b)
        if isinstance(a, (dict, set)) and [*a] != [*b]:
            return False
        parts = parts_of(a), parts_of(b)
        if not any(x is not None for x in parts[0]) and not isinstance(a, (tuple, *COLLECTIONS)):
            return bool(a == b) or repr(a) == repr(b) or callable(a)
        seen = seen | {id(b)}
        return len(parts[0]) == len(parts[1]) and all(self._is_like(x, y, seen) for x, y in zip(*parts, strict=True))

    def _names(self, places: set[Place]) -> str:
        now = self._sandbox.snapshot()
        return " or ".join(sorted({f"`{self._variable(place, now)}`" for place in places})[:4])

    def _variable(self, place: Place, now: Snapshot) -> str:
        """The name of the attribute or variable that leads to it."""
        paths = {id(vars(x)): f"{path}." if path else "" for path, x in self._sandbox.model.named_modules()}
        for _ in range(_DEEPEST_NAME):
            if id(place.holder) in self._sandbox.reach.cell_names:
                return self._sandbox.reach.cell_names[id(place.holder)]
            outer = now.places_of(place.holder) if isinstance(place.holder, COLLECTIONS) else []
            if not outer or id(place.holder) in paths:
                break
            is_registered = id(outer[0].holder) in paths and hasattr(_BARE_MODULE, outer[0].key)  # As a buffer is.
            place = Place(outer[0].holder, place.key) if is_registered else outer[0]
        return f"{paths.get(id(place.holder), '')}{place.key}"


def _copy(tensor: Tensor) -> Tensor:
    copy = tensor.detach().clone()
    is_alike = tensor.layout != torch.strided or (copy.stride(), 0) == (tensor.stride(), tensor.storage_offset())
    return copy if is_alike else same_layout(tensor)


def _has_same_values(a: Tensor, b: Tensor) -> bool:
    if (a.shape, a.dtype) != (b.shape, b.dtype):
        return False
    return torch.equal(a, b) or torch.allclose(a, b, rtol=0, atol=0, equal_nan=True)
