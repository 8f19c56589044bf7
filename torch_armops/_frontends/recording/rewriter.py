"""Keeps one model's rewritten pieces, so that each is rewritten once."""

from collections.abc import Hashable, Mapping, Sequence

import torch
from torch import Tensor

from ..._program.settings import Settings
from ..._rewrite.passes.weight_math import UnfaithfulFoldError
from .graphs import Rewritten, rewrite
from .linking import Linked
from .pieces import Piece, View
from .recent import Recent
from .variables import Pattern

_MAX_OPERATIONS = 20_000
_MAX_VERSIONS = 4  # Of one piece, each for other values of the variables that the rewrite fixed.

Part = tuple[Piece, View, Rewritten]


class Rewriter:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._pieces: Recent[Hashable, list[Rewritten]] = Recent(_MAX_OPERATIONS)
        self._layers: Recent[Hashable, tuple[Rewritten, Linked]] = Recent(_MAX_OPERATIONS // 10)

    def find(self, piece: Piece, view: View) -> Rewritten | None:
        for rewritten in self._pieces.get((piece.structure, view.key)) or ():
            if all(
                (view.example[view.own_classes == each] == number).all() for each, number in rewritten.fixed.items()
            ):
                return rewritten
        return None

    def rewrite(self, piece: Piece, view: View) -> Rewritten:
        rewritten = self.find(piece, view)
        if rewritten is None:
            rewritten, key = rewrite(piece, view, self.settings), (piece.structure, view.key)
            versions = [*(self._pieces.get(key) or ()), rewritten][-_MAX_VERSIONS:]
            self._pieces.add(key, versions, len(piece.operations))
        return rewritten

    def for_weights(self, part: Part, given: Mapping[int, Tensor], is_provisional: bool = False) -> Part:
        """Some values, such as a divisor of zero, rule a fold out. The piece is then rewritten for these weights."""
        piece, view, rewritten = part
        values = piece.recorded.values
        weights = [given[value] if values[value].sketch.weight else None for value in piece.arguments]
        try:
            with torch.inference_mode(False):
                for constant in rewritten.constants.values():
                    constant.current(weights, is_provisional)
        except UnfaithfulFoldError:
            return piece, view, rewrite(piece, view, self.settings, weights)
        return part

    def link_layer(self, kind: Hashable, layer: Piece, pattern: Pattern, given: Sequence[Tensor]) -> Linked:
        view = layer.view(pattern)

        def link(rewritten: Rewritten) -> Linked:
            return Linked([(layer, view, rewritten)], layer.arguments, list(layer.outputs))

        known = self._layers.get(kind)
        if known is None:
            rewritten = rewrite(layer, view, self.settings)
            known = self._layers.add(kind, (rewritten, link(rewritten)), 1)
        weights = dict(zip(layer.arguments, given, strict=True))
        *_, faithful = self.for_weights((layer, view, known[0]), weights, is_provisional=True)
        return known[1] if faithful is known[0] else link(faithful)
