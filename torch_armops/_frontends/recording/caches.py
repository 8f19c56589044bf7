"""Lets a decoder's cache grow in place, where `torch.cat([past, new])` would copy all of it for each token.

The program appends to whatever it is given for `past`. That is `past` itself if its storage has room which nobody can
see, and otherwise a copy. The model gets other strides than stock's only if it cannot have relied on those.
"""

import weakref
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, UntypedStorage

from ... import _torch
from ..._native import extension
from .operations import Growth
from .shapes.rules import Layout

_FEEDS_BEFORE_GROWING = 2
_LEAST_ROOM, _ROOM_SHARE = 32, 4  # So each row is copied about four times in all.

# How many times running a concatenation has replaced its own first operand, by the storage of its result.
_feeds: weakref.WeakKeyDictionary[UntypedStorage, int] = weakref.WeakKeyDictionary()
_claims: dict[int, "Rooms"] = {}  # By the address of a storage, so that two threads never append to one.


class Rooms:
    """For one run of a program."""

    def __init__(self) -> None:
        self._claimed: dict[int, int] = {}  # Addresses, by the place of the input.

    def make(self, growth: Growth, past: Tensor, length: int) -> Tensor:
        """A tensor with the values of `past`, after which its dimension has room up to `length`."""
        address = extension.storage_with_room(past, growth.dim, length)
        is_usable = address and past.is_inference() == torch.is_inference_mode_enabled()
        if is_usable and _torch.tensors_on_storage(past) == 1 and _claims.setdefault(address, self) is self:
            self._claimed[growth.input] = address
            return past
        sizes = list(past.shape)
        grows = _feeds.get(past.untyped_storage(), 0) >= _FEEDS_BEFORE_GROWING
        sizes[growth.dim] = length + (max(_LEAST_ROOM, length // _ROOM_SHARE) if grows else 0)
        # Saving a view writes its whole storage, which must not show what the heap held before.
        memory = past.new_zeros(sizes) if grows else past.new_empty(sizes)
        return memory.narrow(growth.dim, 0, past.size(growth.dim)).copy_(past).detach()

    def may_keep(
        self, growth: Growth, result: Tensor, inputs: Sequence[Tensor], is_dropped: Callable[[int], bool]
    ) -> bool:
        """Whether the result has room to grow, and has replaced a `past` that nothing holds any more."""
        is_unheld, is_in_place = is_dropped(growth.input), growth.input in self._claimed
        past = inputs[growth.input]
        is_replaced = (
            is_unheld and _torch.references_to(past) == 1 and _torch.tensors_on_storage(past) == 1 + is_in_place
        )
        if is_in_place or not is_replaced:
            return is_replaced
        feeds = _feeds[result.untyped_storage()] = _feeds.get(past.untyped_storage(), 0) + 1
        return feeds > _FEEDS_BEFORE_GROWING

    def release(self) -> None:
        for address in self._claimed.values():
            del _claims[address]
        self._claimed.clear()


def narrowed_alike(view: Layout, stock: Layout, root: Tensor) -> Layout | None:
    """The part of `root` that `view` is of a tensor with stock's layout. None unless it only narrows that."""
    if view.strides != stock.strides:
        return None
    rest, offset = view.offset, int(root.storage_offset())
    for size, whole, stock_stride, stride in zip(view.sizes, stock.sizes, stock.strides, root.stride(), strict=True):
        start, rest = divmod(rest, stock_stride) if whole > 1 else (0, rest)
        if start + size > whole:
            return None
        offset += start * stride
    return view._replace(strides=root.stride(), offset=offset)
