"""Gives the pending tensors that the model still holds their values, laid out and aliased as stock's would be."""

import collections
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from ..._native import extension
from ..._ops.strides import with_strides
from .caches import Rooms, narrowed_alike
from .operations import Recorded
from .pending import give_values
from .shapes.rules import Layout

# A pending tensor, its root's place among the results, how it views that if it does, and whether the model has seen
# the strides of the root or of any of its views.
Held = tuple[Any, int, Layout | None, bool]


class Wanted(NamedTuple):
    roots: list[Layout]
    held: list[Held]


class Inputs(Protocol):
    """What a recording says about its inputs."""

    reads: Callable[[Tensor], bool]
    holds_alone: Callable[[int], bool]


def deliver(
    results: list[Tensor], wanted: Wanted, recorded: Recorded, inputs: Sequence[Tensor], rooms: Rooms, recording: Inputs
) -> None:
    layouts, held = wanted
    for result, (sizes, _, _, dtype) in zip(results, layouts, strict=True):
        if result.shape != sizes or result.dtype is not dtype:
            raise AssertionError(f"a deferred call gave {result.dtype} {result.shape}, and not {dtype} {sizes}")
    in_place = set(recorded.written)
    for place, input in recorded.written.items():
        results[place] = inputs[input]
    if recorded.growths:
        in_place |= _keep_grown(results, wanted, recorded, inputs, rooms, recording)
    taken: set[int] = set()
    for place, layout in enumerate(layouts):
        if place not in in_place:
            results[place] = _as_stock_gives(results[place], layout, taken, recording)
    _fill(held, results)


def _keep_grown(
    results: list[Tensor], wanted: Wanted, recorded: Recorded, inputs: Sequence[Tensor], rooms: Rooms, recording: Inputs
) -> set[int]:
    """The places of the caches that stay where they have grown. It lays the views of those out anew."""
    layouts, held = wanted
    holders = collections.defaultdict(list)
    refused = set()
    for index, (_, place, view, has_shown_strides) in enumerate(held):
        if has_shown_strides:
            refused.add(place)
        elif view is not None:
            holders[place].append((index, view))
    kept = set()
    for growth in recorded.growths:
        place, result = growth.output, results[growth.output]
        views = [(index, narrowed_alike(view, layouts[place], result)) for index, view in holders.get(place, ())]
        if place in refused or not all(view for _, view in views):
            continue
        if rooms.may_keep(growth, result, inputs, recording.holds_alone):
            kept.add(place)
            for index, view in views:
                held[index] = held[index][0], place, view, False
    return kept


def _as_stock_gives(result: Tensor, layout: Layout, taken: set[int], recording: Inputs) -> Tensor:
    """With exactly its strides, in memory of its own, and no view."""
    address = extension.storage_address(result)
    if address in taken or result.storage_offset() or recording.reads(result):
        result = result.new_empty_strided(layout.sizes, layout.strides).copy_(result)
    elif result.stride() != layout.strides:
        result = with_strides(result, layout.strides)
    taken.add(address)
    return result.detach()


def _fill(held: list[Held], roots: list[Tensor]) -> None:
    holders: collections.Counter[int] | None = None
    for pending, place, view, _ in held:
        root = roots[place]
        if view is None:
            give_values(pending, root)
            roots[place] = pending
            continue
        holders = holders or collections.Counter(each[1] for each in held)
        with torch.enable_grad():  # A view that is made without gradients could not be written to with them.
            tensor = root.as_strided(view.sizes, view.strides, view.offset)
        # It may have come from `detach`, whose result is no view to autograd.
        give_values(pending, tensor.detach() if holders[place] == 1 or view == Layout.of(root) else tensor)
