"""Folds arithmetic on constants into a layer's weight and bias, where that is safe."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import Node

from ..constants import MissingWeightError
from ..lineage import Fold, detached, paths_of
from ..nodes import emit, retype, value
from ..quantization.qparams import is_quantized_weight
from ..records import Records
from . import weight_math
from .layers import Fused, lineage_of, update


def for_each_channel(node: Node) -> Node:
    """Corrects a value that was borrowed from a weight with `like`, to a float32 vector for its output channels."""
    node.meta["val"] = value(node).new_empty(value(node).shape[0], dtype=torch.float32)
    return node


def per_channel(before: Node, constant: Any, weight: Node) -> Node:
    """`constant` as a vector for the output channels. It needs only the weight's shape, whose values may be gone."""
    return for_each_channel(emit(before, weight_math.per_channel, constant, value(weight).shape[0], like=weight))


class Folded:
    """A layer's weight and bias as a fold would leave them. New nodes go before `place`."""

    def __init__(self, layer: Node, place: Node) -> None:
        self.layer, self.place = layer, place
        self.weight, self.bias = Fused.of(layer).weight, Fused.of(layer).bias

    def per_channel(self, constant: Any) -> Node:
        return per_channel(self.place, constant, self.weight)

    def keep_exact(self, constant: Node, scales: bool) -> None:
        """Has the fold refused if it would round sums that are exact. It comes before the scale or shift."""
        if not is_quantized_weight(self.weight):
            self.weight = emit(self.place, weight_math.still_exact, self.weight, constant, scales, like=self.weight)

    def scale_input(self, scale: Node) -> None:
        dtype = value(self.layer).dtype
        scaled = emit(self.place, weight_math.scaled_weight, self.weight, scale, dtype, like=self.weight)
        self.weight = retype(scaled, torch.float32)

    def scale(self, scale: Node) -> None:
        self.scale_input(scale)
        self.bias = self.bias and emit(self.place, weight_math.scaled, self.bias, scale)

    def shift(self, shift: Node, sign: float = 1.0) -> None:
        self.bias = emit(self.place, weight_math.shifted, self.bias, shift, sign)


class Folder(NamedTuple):
    """Decides which folds are made. One that is refused stays a step of its own."""

    # Computes a constant. Without it every fold is made, and the operands raise UnfaithfulFoldError when evaluated.
    evaluate: Callable[[Node], Tensor] | None = None
    records: Records | None = None  # When tracing again.
    # Weights in blocks are packed from the model's own, so that every graph and a tied embedding share them.
    keeps_linear_weights: bool = False

    def is_settled(self, layer: Node) -> bool:
        """Whether the layer's weight is prepared already, so that its records decide."""
        return self.records is not None and bool(self.records.arithmetics(lineage_of(layer)))

    def fold(self, folded: Folded, fold: Fold) -> bool:
        """Gives the layer its folded weight and bias, unless the fold is refused."""
        layer, bias = folded.layer, folded.bias
        lineage, fused = lineage_of(layer), Fused.of(layer)
        if bias is not None and bias is not fused.bias:
            dtype = torch.float32 if fused.geometry else value(layer).dtype
            bias = emit(folded.place, weight_math.checked_bias, bias, dtype, like=bias)
        if self.records is not None and self.is_settled(layer):
            if not self.records.continues(lineage, fold):
                return False
        elif not self._is_faithful([bias] if folded.weight is fused.weight else [folded.weight, bias]):
            lineage.refused = paths_of(operand for operand in fold.operands if isinstance(operand, Node))
            return False
        lineage.folds.append(fold._replace(operands=tuple(map(detached, fold.operands))))
        update(layer, weight=folded.weight, bias=bias)
        return True

    def _is_faithful(self, operands: list[Node | None]) -> bool:
        if self.evaluate is None:
            return True
        try:
            for operand in filter(None, operands):
                self.evaluate(operand)
        except (weight_math.UnfaithfulFoldError, MissingWeightError):
            return False
        return True


def flush_denormals(layer: Node) -> None:
    """Runs after the layer's last fold, since a later scale could have brought a dead channel back."""
    if any(fold.changes_weight for fold in lineage_of(layer).folds):
        weight = Fused.of(layer).weight
        update(layer, weight=emit(layer, weight_math.without_denormals, weight, like=weight))
