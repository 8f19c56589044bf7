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

from ..._program.structure import Structure, unflatten_call
from .calls import with_shared_containers
from .changes import Changes
from .comparison import Controlled, as_traced, map_once, running
from .copies import named_weights
from .export import call_with, same_layout
from .failures import CannotFreezeError
from .generators import source_in, watching_sources
from .objects import (
    COLLECTIONS,
    Place,
    assign,
)
from .recorders import Recorders
from .sandbox import Sandbox, Snapshot, is_ordinary, place_of
from .spies import Spy, Surveillance, plain
from .transcript import Transcript

_MOST_CALLS_TO_SETTLE = 32
_MOST_NAMES = 4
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
        self._changes = Changes(sandbox, self.transcript)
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
        at_first = self._changes.places(before, {})
        changed = {id(change.holder) for change in before.changes()}
        self._behaviour.changes_state = bool(at_first or self._sandbox.overwritten or changed)
        self._behaviour.changes_what_it_names_twice = not changed.isdisjoint(self._sandbox.named_twice)
        # After one call a cache and a counter look alike, but a cache holds nothing of the inputs.
        state = {*suspects, *filter(self._changes.varies, at_first)}
        if self._behaviour.changes_state:
            state = self._settled(call, first, state, at_first)
        self._behaviour.has_cache = not at_first <= state
        if state and self._run_with_spies(call, state) != first:
            raise _refusal(self._names(state))
        self._behaviour.reads_a_draw = self.transcript.reads_a_draw
        return self._behaviour

    def _settled(self, call: Structure, first: Any, state: set[Place], at_first: set[Place]) -> set[Place]:
        """Calls the model until it changes no place that is not yet known as state, and returns all of those."""
        for earlier_rounds in range(_MOST_CALLS_TO_SETTLE):
            before = self._sandbox.snapshot()
            labels = {id(x): self.transcript.label(x) for x in self._sandbox.overwritten_among(before)}
            is_as_at_first = self.run(call) == first
            found = self._changes.places(before, labels, only_unsettled=True)
            if not is_as_at_first:
                self._run_with_spies(call, state | found)  # It raises if it can tell which of them is the cause.
                raise _refusal(self._names(state | found or at_first))
            new = [x for x in found - state if state.isdisjoint(before.places_of(x.holder))]
            if not new:
                return state
            # In a ring, each call changes another item, so the whole of it is state.
            rings = [x.holder for x in new if earlier_rounds and any(x.holder is old.holder for old in state)]
            state = {*state, *new, *[place for ring in rings for place in before.places_of(ring)]}
        raise _refusal(self._names(state))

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

    def _names(self, places: set[Place]) -> str:
        now = self._sandbox.snapshot()
        names = sorted({f"`{self._variable(place, now)}`" for place in places})
        return " or ".join(names[:_MOST_NAMES]) or "something that its calls change"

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
