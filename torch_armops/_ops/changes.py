"""The one check that notices when a weight has changed. It is exact, and reads no values in the usual case.

torch marks a storage as copy-on-write when it is cloned lazily, and clears the mark when anything asks for writable
memory. The clone is dropped at once, so nothing is ever copied. Memory that can be written without asking torch is
compared with a copy instead.
"""

import os
import threading
import weakref
from collections.abc import Callable, Hashable
from typing import Any, Protocol

import torch
from torch import Tensor, UntypedStorage
from torch.utils.weak import WeakTensorKeyDictionary

from .. import _torch
from .._native import extension
from . import holders
from .strides import span_of

_storage_address, _is_marked = extension.storage_address, _torch.is_copy_on_write


class Dependent(Protocol):
    @property
    def drop(self) -> Callable[[], object]: ...


class State:
    """The values in one storage, until they may have changed. All who watch the storage share it."""

    def __init__(self, address: int) -> None:
        self.address = address
        self.has_ended = False
        self.saves_memory = False  # Its prepared forms should be no larger than it is.
        self.forms: dict[Hashable, Any] = {}  # What has been prepared from it, by the place of each view.
        self.plans: dict[Hashable, Any] = {}  # The extension's, which hold some of those forms.
        self.dependents: weakref.WeakSet[Dependent] = weakref.WeakSet()

    def end(self) -> None:
        self.has_ended, self.forms, self.plans = True, {}, {}
        if marked.get(self.address) is self:
            marked.pop(self.address, None)
        for dependent in list(self.dependents):
            dependent.drop()


class _Watched:
    """What is known about one storage. It dies with that."""

    def __init__(self) -> None:
        self.state: State | None = None
        self.can_be_marked = True
        self.copies: dict[Hashable, Tensor] = {}

    def end(self) -> None:
        if self.state is not None:
            self.state.end()
        self.state = None

    __del__ = end


marked: dict[int, State] = {}  # By the address of the storage's memory. The recorder reads it.
_watched: weakref.WeakKeyDictionary[UntypedStorage, _Watched] = weakref.WeakKeyDictionary()
_saving_memory: WeakTensorKeyDictionary = WeakTensorKeyDictionary()
_lock = threading.RLock()  # Marking releases the GIL.
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def watch(weight: Tensor) -> tuple[Tensor, State]:
    """The tensor to prepare from, which is `weight` or a copy of it, and the state of that tensor's values."""
    state = marked.get(_storage_address(weight))
    if state is not None and _is_marked(weight):
        return weight, state
    with _lock, _torch.outside_tracing(), torch.inference_mode(False), torch.no_grad():
        watched, state = _watch_anew(weight)
        state.saves_memory |= weight in _saving_memory
        return watched, state


def save_memory(weight: Tensor) -> None:
    """Sets `saves_memory` on the weight's state, and on all that follow it."""
    with _lock:
        _saving_memory[weight] = True
        if state := marked.get(_storage_address(weight)):
            state.saves_memory = True


def forget(weight: Tensor) -> None:
    """Drops all that was prepared from the weight."""
    with _lock:
        _watched.pop(weight.untyped_storage(), _Watched()).end()


def unmark(tensor: Tensor) -> None:
    """Before its storage is resized. torch 2.13 and 2.14 fail every write to one that was marked at that time."""
    if _is_marked(tensor):
        tensor.data_ptr()


def lazy_copy(weight: Tensor) -> Tensor:
    """Of a marked weight. It has the same state, and keeps the values if the weight is written to."""
    with _lock:
        return _torch.lazy_clone(weight)


def place_of(tensor: Tensor) -> Hashable:
    return tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.dtype


def copy_with_strides(tensor: Tensor) -> Tensor:
    """`clone` would close its gaps, and fill the dimensions that it is expanded along."""
    memory = tensor.detach().as_strided((span_of(tensor.shape, tensor.stride()),), (1,))
    return memory.clone().as_strided(tensor.shape, tensor.stride())


def _watch_anew(weight: Tensor) -> tuple[Tensor, State]:
    address = _storage_address(weight)
    if not address:  # It is empty, or its storage has been freed, which the operator will say.
        return weight, State(0)
    if address in marked and _is_marked(weight):  # Another thread was first.
        return weight, marked[address]
    watched = _watched.setdefault(weight.untyped_storage(), _Watched())
    watched.end()
    copy = watched.copies.get(place_of(weight))
    is_still_shared = not watched.can_be_marked or not holders.is_alone(weight)
    if copy is not None and is_still_shared and extension.same_bytes(copy, weight):
        return watch(copy)
    can_move = False
    if watched.can_be_marked and not holders.may_be_exported(weight):
        try:
            _torch.lazy_clone(weight)
        except RuntimeError:  # torch does not own the memory.
            watched.can_be_marked = False
        else:
            # A storage from `torch.load` has no allocator, so torch would crash in parting it from a lazy copy.
            if weight.untyped_storage().resizable():
                watched.copies = {}
                if previous := marked.get(address):  # Its storage lives, but was resized and gave this memory up.
                    previous.end()
                watched.state = marked[address] = State(address)
                return weight, watched.state
            can_move = holders.is_alone(weight)
    if can_move or (not watched.can_be_marked and holders.is_mapped_checkpoint(weight)):
        with torch.inference_mode(weight.is_inference()):
            weight.data = copy_with_strides(weight)
        return _watch_anew(weight)
    copy = watched.copies[place_of(weight)] = copy_with_strides(weight)
    return watch(copy)
