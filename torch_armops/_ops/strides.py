"""torch's rules for strides, on plain numbers. Its own Python versions import SymPy, which takes a second."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .. import _torch

Numbers = tuple[int, ...]


def strides_in_order(sizes: Sequence[int], order: Sequence[int]) -> Numbers:
    """Dense, with the dimensions lying in `order` from the outermost."""
    strides, step = [0] * len(sizes), 1
    for dim in reversed(order):
        strides[dim] = step
        step *= max(sizes[dim], 1)
    return tuple(strides)


def contiguous_strides(sizes: Sequence[int]) -> Numbers:
    return strides_in_order(sizes, range(len(sizes)))


def channels_last_strides(sizes: Sequence[int]) -> Numbers:
    return strides_in_order(sizes, [0, *range(2, len(sizes)), 1])


def strides_in_format(sizes: Sequence[int], memory_format: torch.memory_format) -> Numbers:
    return contiguous_strides(sizes) if memory_format == torch.contiguous_format else channels_last_strides(sizes)


def order_of(sizes: Sequence[int], strides: Sequence[int]) -> Numbers:
    """The dimensions from outermost to innermost. Of two with one stride, the outer is the longer."""
    return tuple(sorted(range(len(sizes)), key=lambda dim: (-strides[dim], sizes[dim] == 1)))


def lie_alike(sizes: Sequence[int], strides: Sequence[int], others: Sequence[int]) -> bool:
    """Whether both put each element in the same place."""
    return all(size == 1 or a == b for size, a, b in zip(sizes, strides, others, strict=True))


def is_dense(sizes: Sequence[int], strides: Sequence[int]) -> bool:
    """Whether its elements neither overlap nor leave gaps."""
    return lie_alike(sizes, strides, strides_in_order(sizes, order_of(sizes, strides)))


def span_of(sizes: Sequence[int], strides: Sequence[int]) -> int:
    """The elements from its first to its last, with any gaps."""
    return 0 if 0 in sizes else 1 + sum((size - 1) * stride for size, stride in zip(sizes, strides, strict=True))


def with_strides(tensor: Tensor, strides: Sequence[int]) -> Tensor:
    """A view if no element has to move, and otherwise a copy."""
    if lie_alike(tensor.shape, tensor.stride(), strides):
        return tensor.as_strided(tensor.shape, strides)
    return tensor.new_empty_strided(tensor.shape, strides).copy_(tensor)


def suggest_memory_format(tensor: Tensor) -> torch.memory_format:
    """Channels-last if the strides grow in that order, and otherwise contiguous."""
    sizes, strides = tensor.shape, tensor.stride()
    if not all(type(number) is int for number in (*sizes, *strides)):
        symbolic: torch.memory_format = _torch.suggest_symbolic_memory_format(tensor)
        return symbolic
    if len(sizes) not in (4, 5) or strides[1] == 0:
        return torch.contiguous_format
    least = 0
    for dim in (1, *range(len(sizes) - 1, 1, -1), 0):
        # A batch of single values could be either.
        if sizes[dim] == 0 or strides[dim] < least or (dim == 0 and least == strides[1]):
            return torch.contiguous_format
        least = strides[dim] * sizes[dim]
    return torch.channels_last if len(sizes) == 4 else torch.channels_last_3d


def strides_following(sizes: Sequence[int], operands: Sequence[Sequence[int]]) -> Numbers:
    """Dense, in the order that the operands' strides give, the first deciding first. A stride of 0 says nothing."""

    def compare(inner: int, outer: int) -> int:
        for strides in operands:
            if strides[inner] and strides[outer]:
                if strides[inner] != strides[outer]:
                    return strides[inner] - strides[outer]
                if sizes[inner] > sizes[outer]:
                    return 1
        return 0

    # An insertion sort that looks past the pairs that nothing decides, so no library's sort gives its order.
    inner_first = list(reversed(range(len(sizes))))
    for moving in range(1, len(sizes)):
        for earlier in reversed(range(moving)):
            comparison = compare(inner_first[earlier], inner_first[moving])
            if comparison < 0:
                break
            if comparison > 0:
                inner_first[earlier], inner_first[moving] = inner_first[moving], inner_first[earlier]
                moving = earlier
    return strides_in_order(sizes, inner_first[::-1])


def preserved_strides(sizes: Sequence[int], strides: Sequence[int]) -> Numbers:
    """Those of `empty_like`."""
    return tuple(strides) if is_dense(sizes, strides) else strides_following(sizes, [strides])
