"""Stand-ins, in loaded modules, for operators of torch's that trust their arguments' shapes."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

aten = torch.ops.aten


def batch_norm(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor,
    variance: Tensor,
    momentum: float,
    eps: float,
) -> tuple[Tensor, Tensor, Tensor]:
    output = aten.batch_norm.default(input, weight, bias, mean, variance, False, momentum, eps, False)
    return output, input.new_empty(0), input.new_empty(0)


def batch_norm_by_batch(
    input: Tensor, weight: Tensor | None, bias: Tensor | None, training: bool, momentum: float, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    """For a norm that tracks no statistics. Graphs read only the first result of either kind."""
    output = aten.batch_norm.default(input, weight, bias, None, None, True, momentum, eps, False)
    return output, input.new_empty(0), input.new_empty(0)


def embedding_bag(weight: Tensor, indices: Tensor, offsets: Tensor, *settings: Any) -> Any:
    """torch checks only the first offset and the last, and not every path checks the indices."""
    bounds = torch.cat([offsets.new_zeros(1), offsets, offsets.new_full([1], indices.numel())])
    if (bounds.diff() < 0).any() or ((indices < 0) | (indices >= weight.shape[0])).any():
        raise RuntimeError("an EmbeddingBag's offsets must rise within its indices, and those must name its rows")
    return aten.embedding_bag(weight, indices, offsets, *settings)


def lstm(input: Tensor, states: Sequence[Tensor], weights: Sequence[Tensor], *settings: Any) -> Any:
    """oneDNN reads the states and weights at the sizes that it expects."""
    has_biases, layers, _, _, bidirectional, batch_first = settings
    directions = 2 if bidirectional else 1
    outputs, cells = states[0].shape[-1], states[1].shape[-1]
    _, batch, features = input.transpose(0, 1).shape if batch_first else input.shape
    expected: list[tuple[int, ...]] = [(layers * directions, batch, size) for size in (outputs, cells)]
    for index in range(min(layers * directions, len(weights) + 1)):
        expected += [(4 * cells, features if index < directions else outputs * directions), (4 * cells, outputs)]
        if has_biases:
            expected += [(4 * cells,), (4 * cells,)]
        if outputs != cells:
            expected.append((outputs, cells))
    tensors = [*states, *weights]
    if layers < 1 or [(x.shape, x.dtype) for x in tensors] != [(shape, input.dtype) for shape in expected]:
        raise RuntimeError(
            f"an LSTM's states and weights have the shapes {[tuple(x.shape) for x in tensors]}; "
            f"they must have {expected}, and the input's type"
        )
    return aten.lstm.input(input, states, weights, *settings)
