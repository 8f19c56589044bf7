"""Runs a model's Python so that the rest of the program loses nothing.

It runs on a copy, down to what its hooks close over. What cannot be copied, such as a global, stays shared. A change to
that is undone only if no other thread could have made it.
"""

import contextlib
import copy
import threading
import types
from collections.abc import Callable, Iterator, MutableSequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, UntypedStorage, nn

from ... import _torch
from . import progress
from .code import Reach
from .copies import isolated_copy, named_weights
from .objects import (
    SEQUENCES,
    Holder,
    Place,
    assign,
    bytes_of,
    contents,
    holders_among,
    is_array,
    owner_of,
    parts_of,
    reachable,
    refill,
    remove,
)

_SYMBOLIC = (*_torch.TRACING_TENSORS, torch.SymInt, torch.SymFloat, torch.SymBool)


def is_alone() -> bool:
    """Whether this is the only thread, apart from those that draw progress."""
    others = [thread for thread in threading.enumerate() if thread is not threading.current_thread()]
    return all(thread.name == progress.THREAD_NAME or type(thread).__name__ == "TMonitor" for thread in others)


def place_of(tensor: Tensor) -> object:
    """Equal for tensors that read the same memory in the same way."""
    if tensor.layout != torch.strided:
        return id(tensor)
    return _torch.memory_of(tensor), tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.dtype


def is_ordinary(thing: Any) -> bool:
    """Whether it is a tensor with a storage of its own to read."""
    is_plain = type(thing) in (Tensor, nn.Parameter) and thing.layout == torch.strided
    return is_plain and thing.is_cpu and not (thing.is_nested or thing.is_quantized or _torch.is_wrapped(thing))


class Change(NamedTuple):
    holder: Holder
    before: dict[Any, Any]
    now: dict[Any, Any]


class Snapshot:
    """What each place that a model can reach holds."""

    def __init__(self, model: nn.Module, reach: Reach, shared: dict[int, Any] | None) -> None:
        variables = reach.variables()
        self.things: dict[int, Any] = {}
        for root in (model, *reach.things.values(), *[item for x in variables for item in contents(x).values()]):
            self.things |= reachable(root, known=self.things)
        self.held = [(x, contents(x)) for x in (*holders_among(self.things.values()), *variables)]
        self.tensors = [(x, x.data) for x in self.things.values() if is_ordinary(x)]
        self.arrays = [(x, copy.copy(x)) for x in self.things.values() if is_array(x)]
        self._shared, self._outside, self._was_alone = shared, set(map(id, variables)), is_alone()
        self._places: dict[int, list[Place]] | None = None

    def changes(self) -> Iterator[Change]:
        for holder, before in self.held:
            now = contents(holder)
            if not (now or before):
                continue
            is_same = len(now) == len(before) and all(now.get(key, self) is item for key, item in before.items())
            if not is_same or (isinstance(holder, dict) and list(map(id, now)) != list(map(id, before))):
                yield Change(holder, before, now)

    def changed_arrays(self) -> list[tuple[Any, Any]]:
        return [(array, saved) for array, saved in self.arrays if bytes_of(array) != bytes_of(saved)]

    def moved_tensors(self) -> list[tuple[Tensor, Tensor]]:
        """Those whose `data` was assigned to, each with what that was."""
        return [(tensor, data) for tensor, data in self.tensors if place_of(tensor) != place_of(data)]

    def places_of(self, thing: Any) -> list[Place]:
        """Those that hold it, or a tuple with it, or one of its methods."""
        if self._places is None:
            self._places = {}
            for holder, items in self.held:
                for key, item in items.items():
                    inner = parts_of(item) if isinstance(item, (tuple, types.BuiltinMethodType)) else []
                    for each in (item, *inner):
                        self._places.setdefault(id(each), []).append(Place(holder, key))
        return self._places.get(id(thing), [])

    def is_ours(self, holder: Holder) -> bool:
        """Whether this thread alone can have changed it."""
        is_private = not (self._shared is None or id(owner_of(holder)) in self._shared or id(holder) in self._outside)
        return is_private or (self._was_alone and is_alone())

    def restore(self, made_here: Callable[[Any], bool]) -> None:
        def is_made_here(item: Any) -> bool:
            return any(isinstance(x, _SYMBOLIC) or made_here(x) for x in reachable(item, known=self.things).values())

        for holder, before, now in list(self.changes()):
            if self.is_ours(holder):
                refill(holder, before)
                continue
            for key in reversed([key for key, item in now.items() if is_made_here(item)]):
                if contents(holder).get(key) is not now[key]:
                    continue
                if key in before and not (isinstance(holder, SEQUENCES) and len(now) != len(before)):
                    assign(holder, key, before[key])
                else:
                    remove(holder, key)
        for array, saved in self.changed_arrays():
            if self.is_ours(array):
                array[slice(None) if isinstance(array, MutableSequence) else ...] = saved
        for tensor, data in self.moved_tensors():
            if self.is_ours(tensor) or made_here(tensor):
                with torch.inference_mode(data.is_inference()):
                    tensor.data = data


class Sandbox:
    def __init__(self, original: nn.Module, copies: bool = True) -> None:
        outside = Reach(original, held=False).things
        copied = isolated_copy(original, outside) if copies and id(original) not in outside else None
        self.model = original if copied is None else copied
        self.reach = Reach(self.model)
        self._shared = None if copied is None else reachable(original) | Reach(original).things
        self._weights = {id(weight): weight for _, weight in named_weights(self.model)}
        self.named_twice = outside.keys() & reachable(original, through_closures=False).keys()
        self.overwritten: dict[UntypedStorage, UntypedStorage] = {}  # What calls write to, with what it first held.

    def is_weight(self, tensor: Tensor) -> bool:
        return id(tensor) in self._weights

    def overwritten_among(self, snapshot: Snapshot) -> list[Tensor]:
        return [x for x, _ in snapshot.tensors if self.overwritten and x.untyped_storage() in self.overwritten]

    def snapshot(self) -> Snapshot:
        return Snapshot(self.model, self.reach, self._shared)

    @contextlib.contextmanager
    def undoing(self, made_here: Callable[[Any], bool] = lambda thing: False) -> Iterator[Snapshot]:
        """`made_here` knows objects that no other thread can have stored, as a trace's fake tensors are known."""
        snapshot = self.snapshot()
        try:
            yield snapshot
        finally:
            snapshot.restore(made_here)
            for tensor in self.overwritten_among(snapshot):
                if self.is_weight(tensor) or snapshot.is_ours(tensor):
                    storage = tensor.untyped_storage()
                    saved = self.overwritten[storage]
                    (storage if storage.nbytes() == saved.nbytes() else storage.resize_(saved.nbytes())).copy_(saved)


@contextlib.contextmanager
def stand_in_for(model: nn.Module) -> Iterator[nn.Module]:
    """What to call for the model's outputs, so as to leave it as it is."""
    sandbox = Sandbox(model)
    with sandbox.undoing():
        yield sandbox.model
