"""The stand-ins that files call by name, since their operators are not listed. stand_ins.py has the others."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..._ops.schema import bind
from .preconditions import has_channels, one_of_three, recurrent_layers, require

aten = torch.ops.aten
_SUM, _MAX = 0, 2  # Modes of a bag.


def batch_norm(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor,
    variance: Tensor,
    momentum: float,
    eps: float,
) -> tuple[Tensor, Tensor, Tensor]:
    has_channels({"input": input})
    output = aten.batch_norm.default(input, weight, bias, mean, variance, False, momentum, eps, False)
    return output, input.new_empty(0), input.new_empty(0)


def batch_norm_by_batch(
    input: Tensor, weight: Tensor | None, bias: Tensor | None, training: bool, momentum: float, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    """For a norm that tracks no statistics. Graphs read only the first result of either kind."""
    has_channels({"input": input})
    output = aten.batch_norm.default(input, weight, bias, None, None, True, momentum, eps, False)
    return output, input.new_empty(0), input.new_empty(0)


def embedding_bag(weight: Tensor, indices: Tensor, offsets: Tensor, *settings: Any) -> Any:
    """torch checks only the first offset and the last, and not every path checks the indices."""
    call = bind(aten.embedding_bag.default, (weight, indices, offsets, *settings))
    one_of_three("mode")(call)
    is_shaped = (weight.dim(), indices.dim(), offsets.dim()) == (2, 1, 1)
    require(is_shaped, "an EmbeddingBag's weight must have 2 dimensions, and its indices and offsets 1")
    bags = offsets.shape[0] - bool(call["include_last_offset"])
    require(bags > 0 or indices.shape[0] == 0, "an EmbeddingBag must have a bag for its indices")
    bounds = torch.cat([offsets.new_zeros(1), offsets, offsets.new_full([1], indices.shape[0])])
    require(bounds[:-1] <= bounds[1:], "an EmbeddingBag's offsets must rise within its indices")
    require((indices >= 0) & (indices < weight.shape[0]), "an EmbeddingBag's indices must name its rows")
    output, bag_of_each, sizes, largest = aten.embedding_bag(weight, indices, offsets, *settings)
    # torch allocates these two in every mode, but fills them only in some.
    sizes = torch.zeros_like(sizes) if call["mode"] == _SUM else sizes
    return output, bag_of_each, sizes, largest if call["mode"] == _MAX else torch.zeros_like(largest)


def lstm(input: Tensor, states: Sequence[Tensor], weights: Sequence[Tensor], *settings: Any) -> Any:
    """oneDNN reads the states and weights at the sizes that it expects."""
    recurrent_layers(gates=4)(bind(aten.lstm.input, (input, states, weights, *settings)))
    return aten.lstm.input(input, states, weights, *settings)
