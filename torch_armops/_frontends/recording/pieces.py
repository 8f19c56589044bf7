"""Cuts a recording where no fusion could cross, so that a block that repeats is rewritten once."""

import collections
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from ..._runtime.writes import WRITES
from .operations import Operation, Recorded
from .shapes.rules import VIEWS, aten
from .variables import FIXED, Integers, Pattern

_LONGEST = 400  # Operations. A piece takes about a millisecond for each to rewrite.
# A layer takes these in from before it.
_FUSED_INTO_A_READER = (
    aten.pad.default,
    aten.mul.Tensor,
    aten.div.Tensor,
    aten.reshape.default,
    aten.index.Tensor,
    *VIEWS,
)


class Piece:
    """Some of a recording's operations. Its arguments and outputs are the recording's values."""

    def __init__(
        self, recorded: Recorded, operations: Sequence[Operation], outputs: Sequence[int], keeps_layouts: bool = True
    ) -> None:
        """If it `keeps_layouts`, the outputs that the program will see get stock's."""
        self.pinned = {value for value in outputs if keeps_layouts and value in recorded.outputs}
        self.recorded, self.operations, self.outputs = recorded, operations, outputs
        made = {value for operation in operations for value in operation.results}
        read = dict.fromkeys(value for operation in operations for value in operation.operands)
        self.arguments = [value for value in read if value not in made]
        own = {value: index for index, value in enumerate(self.arguments)}
        places = [place for value in self.arguments for place in recorded.values[value].sizes]
        steps = []
        for operation in operations:
            steps.append((operation.template, *[own[value] for value in operation.operands]))
            own.update({value: len(own) + index for index, value in enumerate(operation.results)})
            places += range(operation.first_number, recorded.values[operation.results[-1]].sizes.stop)
        self.places = np.array(places, dtype=np.int64)  # Of its numbers, among the recording's.
        sketches = tuple(recorded.values[value].sketch for value in self.arguments)
        wanted = tuple((own[value], value in self.pinned) for value in outputs)
        self.structure: Hashable = (sketches, tuple(steps), wanted)

    def view(self, pattern: Pattern) -> "View":
        firsts = pattern.firsts[self.places]
        classes = list(dict.fromkeys(firsts[firsts != FIXED].tolist()))
        own = np.full(len(firsts), FIXED)
        for index, first in enumerate(classes):
            own[firsts == first] = index
        return View(pattern.example[self.places], own, classes)


class View(NamedTuple):
    """A pattern as one piece sees it."""

    example: Integers
    own_classes: Integers  # Numbered from 0 as they come, or FIXED.
    classes: list[int]  # What the pattern calls each of those.

    @property
    def key(self) -> bytes:
        return self.own_classes.tobytes() + np.where(self.own_classes == FIXED, self.example, 0).tobytes()


def cut(recorded: Recorded) -> list[Piece]:
    """Only blocks that repeat stay apart: some fusions, such as those of DenseNet's concatenations, reach far."""
    blocks = _pieces(recorded, _blocks(recorded))
    counts = collections.Counter(block.structure for block in blocks)
    groups: list[list[Operation]] = []
    last_repeats = True
    for block in blocks:
        repeats = counts[block.structure] > 1
        if repeats or last_repeats or len(groups[-1]) + len(block.operations) > _LONGEST:
            groups.append([])
        groups[-1] += block.operations
        last_repeats = repeats
    return blocks if len(groups) == len(blocks) else _pieces(recorded, groups)


def _blocks(recorded: Recorded) -> list[list[Operation]]:
    """Each starts with a layer. Work on weights alone goes with its first reader, which may fold it."""
    operations = [each for each in recorded.operations if each.results[0] not in recorded.constants]
    readers: dict[int, list[Operation]] = collections.defaultdict(list)
    for operation in operations:
        for value in set(operation.operands):
            readers[value].append(operation)
    blocks: list[list[Operation]] = [[]]
    block_of: dict[int, int] = {}  # For each value, the first block that reads it.
    may_fuse: dict[int, Operation] = {}  # The values so far whose one reader is still to come, and what made them.
    has_layer = False
    for operation in operations:
        if has_layer and operation.is_layer:
            makers = [may_fuse[value].template.operator for value in operation.operands if value in may_fuse]
            takes_one_in = any(maker in _FUSED_INTO_A_READER for maker in makers)
            is_clear = may_fuse.keys() <= set(operation.operands[:1])
            is_clear = is_clear and not any(_may_join(operation, earlier) for earlier in blocks[-1])
            if not takes_one_in and (is_clear or len(blocks[-1]) > _LONGEST):
                blocks.append([])
        blocks[-1].append(operation)
        has_layer |= operation.is_layer
        for value in operation.operands:
            may_fuse.pop(value, None)
            block_of.setdefault(value, len(blocks) - 1)
        for value in operation.results:
            is_private = len(readers[value]) == 1 and value not in recorded.outputs
            if is_private and readers[value][0].template.operator not in (aten.cat.default, *WRITES):
                may_fuse[value] = operation
    for operation in reversed(recorded.operations):
        if operation.results[0] in recorded.constants:
            index = min(block_of.get(value, len(blocks) - 1) for value in operation.results)
            blocks[index].insert(0, operation)
            for value in operation.operands:
                block_of[value] = min(block_of.get(value, index), index)
    return blocks


def _may_join(layer: Operation, earlier: Operation) -> bool:
    """Linear layers on one input, such as those of queries, keys and values, may become one step."""
    are_linear = layer.template.operator is earlier.template.operator is aten.linear.default
    return are_linear and layer.operands[0] == earlier.operands[0]


def _pieces(recorded: Recorded, groups: list[list[Operation]]) -> list[Piece]:
    pieces, needed = [], set(recorded.outputs)
    for group in reversed(groups):
        pieces.append(Piece(recorded, group, [value for each in group for value in each.results if value in needed]))
        needed.update(pieces[-1].arguments)
    return pieces[::-1]
