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
    marks = [forms_of(other).get("mark", lambda: torch.empty(0)) for other in weights[1:]]
    return forms_of(weights[0]).get(
        (join, *marks), lambda: arm._prepare_gemm(join([weight.detach() for weight in weights]).mT)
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
    length, more = len(sequence), state_steps(cell, width, gates)
    hiddens, memories = [], []
    for number, weights in enumerate(layers):
        own = [state[number * directions : (number + 1) * directions] for state in states]
        result = _run_layer(cell, sequence, batch_sizes, weights, own)
        sequence, finals = result[:length], result[length:].view(more, -1, directions, width)
        hiddens.append(finals[0].transpose(0, 1))
        if cell == LSTM:
            memories.append(finals[1:].permute(2, 1, 0, 3).flatten(2)[:, :, : gates // 4])
    # Detached, it is not a view to autograd, which refuses some changes to those.
    return sequence.detach(), [torch.cat(parts).contiguous() for parts in (hiddens, memories) if parts]


def run_cell(cell: int, input: Tensor, weights: LayerWeights[Tensor], states: Sequence[Tensor]) -> list[Tensor]:
    """The new states, for an input with or without a batch."""
    added = (None,) * (3 - input.dim())
    result = _run_layer(cell, input[added], None, weights, [state[added] for state in states])
    return [final.clone() for final in (result[1:] if input.dim() == 2 else result[1:, 0]).unbind()]
