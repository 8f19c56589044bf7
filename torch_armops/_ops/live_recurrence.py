"""Recurrent layers whose weights may change between calls, prepared once for each state of the weights."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from .cache import forms_of
from .encoding import DTYPE_CODES
from .recurrence import LSTM, LayerWeights, state_steps
from .schema import arm

_FLOAT32 = DTYPE_CODES[torch.float32]
_gemm_prepared = arm._gemm_prepared.default
_recurrence = arm._recurrence.default


def _prepared(weights: Sequence[Tensor], join: Callable[[list[Tensor]], Tensor]) -> Tensor:
    """The directions' matrices as one. It is kept with the first, under a mark that lasts until the second changes."""
    mark = forms_of(weights[1]).get("mark", lambda: torch.empty(0)) if len(weights) > 1 else None
    return forms_of(weights[0]).get(
        (join, mark), lambda: arm._prepare_gemm(join([weight.detach() for weight in weights]).mT)
    )


def _end_to_end(biases: list[Tensor]) -> Tensor | None:
    return torch.cat(biases) if len(biases) > 1 else next(iter(biases), None)


def _run_layer(
    cell: int, input: Tensor, batch_sizes: Tensor | None, weights: LayerWeights[Tensor], states: Sequence[Tensor]
) -> Tensor:
    """What arm::_recurrence gives."""
    directions, (gates, width) = len(weights.state), weights.state[0].shape
    matrix = _prepared(weights.input, torch.cat), [_FLOAT32, input.shape[-1], directions * gates]
    products = _gemm_prepared(input, *matrix, _end_to_end(weights.input_bias))
    hidden, memory = (*states, None, None)[:2]
    result: Tensor = _recurrence(
        products,
        _prepared(weights.state, torch.stack),
        [_FLOAT32, directions, width, gates],
        cell,
        _end_to_end(weights.state_bias),
        hidden,
        memory,
        _prepared(weights.projection, torch.stack) if weights.projection else None,
        batch_sizes,
    )
    return result


def run_layers(
    cell: int,
    sequence: Tensor,
    batch_sizes: Tensor | None,
    layers: Sequence[LayerWeights[Tensor]],
    states: Sequence[Tensor],
) -> tuple[Tensor, list[Tensor]]:
    """The outputs and final states for [steps, batch, features], or for packed rows. Absent states are zeros."""
    directions, (gates, width) = len(layers[0].state), layers[0].state[0].shape
    if batch_sizes is not None and not states:  # The operator finds the batch's size there.
        states = [sequence.new_zeros(()).expand(len(layers) * directions, int(batch_sizes[0]), width)]
    length, more, columns = sequence.shape[0], state_steps(cell, width, gates), directions * width
    batch = sequence.shape[1] if batch_sizes is None else states[0].shape[1]
    by_layer = [state.split_with_sizes([directions] * len(layers)) if len(layers) > 1 else [state] for state in states]
    hiddens, memories = [], []
    for number, weights in enumerate(layers):
        result = _run_layer(cell, sequence, batch_sizes, weights, [parts[number] for parts in by_layer])
        # Each view is taken in one call, since a short sequence's arithmetic costs less than several do.
        sequence, step = result[:length], batch * columns
        first = result.numel() - more * step
        hiddens.append(result.as_strided((directions, batch, width), (width, columns, 1), first))
        if weights.projection:
            pieces = result.as_strided((directions, batch, more - 1, width), (width, columns, step, 1), first + step)
            memories.append(pieces.flatten(2)[:, :, : gates // 4])
        elif cell == LSTM:
            memories.append(result.as_strided((directions, batch, width), (width, columns, 1), first + step))
    # Detached, it is not a view to autograd, which refuses some changes to those.
    return sequence.detach(), [torch.cat(parts) for parts in (hiddens, memories) if parts]


def run_cell(cell: int, input: Tensor, weights: LayerWeights[Tensor], states: Sequence[Tensor]) -> list[Tensor]:
    """The new states, for an input of [batch, features]."""
    result = _run_layer(cell, input.unsqueeze(0), None, weights, [state.unsqueeze(0) for state in states])
    return [result[1].clone(), result[2].clone()] if cell == LSTM else [result[1].clone()]
