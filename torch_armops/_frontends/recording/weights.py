"""Which tensors count as one model's weights, and so as constants that may be folded and prepared."""

import itertools
import weakref
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ..._native import extension
from ..._ops import changes, memory

# A buffer that changes in this many calls running is state, such as a cache, and is read as an input from then on.
_CHANGES_OF_STATE = 3
_CALLS_UNTIL_FORGIVEN = 4096
# A smaller buffer is compared with a copy, which takes no longer than reading a mark. Programs resize their buffers
# and write to them in every way, and torch cannot resize a storage that is marked.
_LARGEST_COPY, _COPIES_OF_A_BUFFER = 64 * 1024, 4


class _Change(NamedTuple):
    state: "weakref.ref[object]"  # Whatever stood for its values.
    call: int
    in_a_row: int


Place = tuple[int, str]  # A module's id, and the buffer's name in it.


class Weights:
    """An answer that is out of date costs only speed: any other tensor is an input, and any weight is watched."""

    def __init__(self) -> None:
        # By the address of each storage, and the id of each tensor that is only part of one. The recorder reads it.
        self.known: dict[int, Place | None] = {}
        self.copies: dict[int, list[Tensor]] = {}  # Likewise, of the views of each small buffer that calls have read.
        self.generation = 0  # It advances when the modules may have other weights.
        self.calls = 0
        self._storages: dict[int, weakref.ref[torch.UntypedStorage]] = {}
        self._changes: dict[Place, _Change] = {}

    def learn(self, model: nn.Module) -> None:
        memory.limit_live_forms(model.parameters())
        for module in model.modules():
            parameters = [(None, each) for each in module._parameters.values()]
            buffers = [((id(module), name), each) for name, each in module._buffers.items()]
            for place, tensor in itertools.chain(parameters, buffers):
                if tensor is not None and _is_plain(tensor) and not self._is_state(place):
                    self._add(tensor, place)

    def _add(self, tensor: Tensor, place: Place | None) -> None:
        # Watching may move it.
        self._count_change(place, tensor.untyped_storage() if _is_copied(tensor, place) else changes.watch(tensor)[1])
        address, storage = extension.storage_address(tensor), tensor.untyped_storage()
        keys = [address] if tensor.nbytes == storage.nbytes() else [address, id(tensor)]
        if address and not self._is_state(place):
            self.known.update(dict.fromkeys(keys, place))
            self._storages[keys[-1]] = weakref.ref(storage, _forgetting(weakref.ref(self), keys))

    def watch(self, weight: Tensor) -> Tensor:
        """The tensor to read for a weight that may have changed."""
        place = self.known.get(address := extension.storage_address(weight))
        if _is_copied(weight, place):
            watched, copies = changes.copy_with_strides(weight), self.copies.get(address, [])
            others = [each for each in copies if (each.shape, each.stride()) != (weight.shape, weight.stride())]
            self.copies[address] = [watched, *others][:_COPIES_OF_A_BUFFER]
            if len(others) < len(copies):
                self._count_change(place, watched)
        else:
            watched, state = changes.watch(weight)
            self._count_change(place, state)
        if self._is_state(place):
            self.known.pop(address, None)
        return watched

    def _count_change(self, place: Place | None, state: object) -> None:
        last = self._changes.get(place) if place else None
        if place and (last is None or last.state() is not state):
            in_a_row = last.in_a_row + 1 if last and self.calls - last.call <= 1 else 0
            self._changes[place] = _Change(weakref.ref(state), self.calls, in_a_row)

    def _is_state(self, place: Place | None) -> bool:
        last = self._changes.get(place) if place else None
        return (
            last is not None and last.in_a_row >= _CHANGES_OF_STATE and self.calls < last.call + _CALLS_UNTIL_FORGIVEN
        )

    def forget(self, keys: list[int]) -> None:
        self.generation += 1
        for key in keys:
            self.known.pop(key, None)
            self.copies.pop(key, None)
            self._storages.pop(key, None)


def _forgetting(weights: "weakref.ref[Weights]", keys: list[int]) -> Callable[[object], None]:
    def forget(_: object) -> None:
        if alive := weights():
            alive.forget(keys)

    return forget


def _is_copied(tensor: Tensor, place: Place | None) -> bool:
    return place is not None and tensor.untyped_storage().nbytes() <= _LARGEST_COPY


def _is_plain(tensor: Tensor) -> bool:
    is_dense = type(tensor) in (Tensor, nn.Parameter) and tensor.layout == torch.strided
    return is_dense and tensor.is_cpu and not (tensor.is_nested or tensor.is_quantized)
