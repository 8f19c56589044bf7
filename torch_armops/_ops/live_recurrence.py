"""Recurrent layers whose weights may change between calls, prepared once for each state of the weights."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch import Tensor

from . import activations, kept_plans
from .cache import forms_of
from .encoding import DTYPE_CODES
from .kept_plans import OPERAND, Call
from .recurrence import LSTM, RELU, TANH, LayerWeights, state_steps
from .schema import arm

_FLOAT32 = DTYPE_CODES[torch.float32]
_recurrence = arm._recurrence.default
_INPUTS, _STATES, _CELL = "inputs", "states", "cell"  # What a plan multiplies. One weight may be tied to both.
# These cells are only a second product with a residual and an activation, which needs no views.
_ACTIVATIONS = {TANH: activations.parse("tanh"), RELU: activations.parse("relu")}


def _prepared(weights: Sequence[Tensor], join: Callable[[list[Tensor]], Tensor]) -> Tensor:
    """The directions' matrices as one. It is kept with the first, until the second changes."""
    return forms_of(weights[0]).get(
        (join, *_serials(weights[1:])), lambda: arm._prepare_gemm(join([weight.detach() for weight in weights]).mT)
    )


def _serials(weights: Sequence[Tensor]) -> list[int]:
    return [forms_of(weight).serial for weight in weights]


def _end_to_end(biases: list[Tensor]) -> Tensor | None:
    return torch.cat(biases) if len(biases) > 1 else next(iter(biases), None)


def _run(weight: Tensor, settings: Hashable, make_call: Callable[[], Call], *operands: Tensor | None) -> Tensor:
    output: Tensor | None = kept_plans.run_if_kept(weight, settings, *operands)
    if output is not None:
        return output
    forms = forms_of(weight)
    call = forms.calls.get(settings)
    if call is None:
        forms.remember(settings, call := make_call())
    return kept_plans.run(call, forms, weight, settings, *operands)


def _input_call(weights: LayerWeights[Tensor]) -> Call:
    gates, features = weights.input[0].shape
    operand = [_FLOAT32, features, len(weights.input) * gates]
    return Call(arm._gemm_prepared.default, OPERAND, _prepared(weights.input, torch.cat), operand, OPERAND)


def _state_arguments(cell: int, weights: LayerWeights[Tensor], products: Any, *bias_and_states: Any) -> list[Any]:
    gates, width = weights.state[0].shape
    matrix = _prepared(weights.state, torch.stack), [_FLOAT32, len(weights.state), width, gates]
    projection = _prepared(weights.projection, torch.stack) if weights.projection else None
    return [products, *matrix, cell, *bias_and_states, projection]


def _state_call(cell: int, weights: LayerWeights[Tensor]) -> Call:
    return Call(_recurrence, *_state_arguments(cell, weights, *[OPERAND] * 4))


def _multiply_inputs(input: Tensor, weights: LayerWeights[Tensor]) -> Tensor:
    settings = (_INPUTS, *_serials(weights.input[1:]))
    return _run(weights.input[0], settings, lambda: _input_call(weights), input, _end_to_end(weights.input_bias))


def _recur(
    cell: int, products: Tensor, batch_sizes: Tensor | None, weights: LayerWeights[Tensor], states: Sequence[Tensor]
) -> Tensor:
    """What arm::_recurrence gives."""
    hidden, memory = (*states, None, None)[:2]
    operands = products, _end_to_end(weights.state_bias), hidden, memory
    if batch_sizes is not None:  # Planning checks their values, so that plan is not kept.
        result: Tensor = _recurrence(*_state_arguments(cell, weights, *operands), batch_sizes)
        return result
    settings = (_STATES, cell, len(weights.state), *_serials(weights.state[1:] + weights.projection))
    return _run(weights.state[0], settings, lambda: _state_call(cell, weights), *operands)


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
        products = _multiply_inputs(sequence, weights)
        result = _recur(cell, products, batch_sizes, weights, [parts[number] for parts in by_layer])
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


def _new_states(cell: int, result: Tensor) -> list[Tensor]:
    hidden = torch.select_copy(result, 0, 1)
    return [hidden, torch.select_copy(result, 0, 2)] if cell == LSTM else [hidden]


def _simple_cell_call(cell: int, weights: LayerWeights[Tensor]) -> Call:
    matrix = _prepared(weights.state, torch.cat), [_FLOAT32, *weights.state[0].shape]
    return Call(arm._gemm_prepared.default, OPERAND, *matrix, OPERAND, OPERAND, 1.0, 1.0, *_ACTIVATIONS[cell])


def run_cell(cell: int, input: Tensor, flat: list[Tensor], states: Sequence[Tensor]) -> list[Tensor]:
    """The new states, for an input of [batch, features]."""
    weights = LayerWeights(flat, 1, len(flat) == 4)
    products = _multiply_inputs(input, weights)
    if cell in _ACTIVATIONS and states:
        operands = states[0], _end_to_end(weights.state_bias), products
        return [_run(weights.state[0], (_CELL, cell), lambda: _simple_cell_call(cell, weights), *operands)]
    result = _recur(cell, products.unsqueeze(0), None, weights, [state.unsqueeze(0) for state in states])
    return _new_states(cell, result)


def run_cell_if_kept(cell: int, input: Any, flat: list[Any], states: Sequence[Any]) -> list[Tensor] | None:
    """As `run_cell`, or None unless that has kept plans for such a call. Its arguments need no checks."""
    input_weight, state_weight, input_bias, state_bias = (*flat, None, None)[:4]
    # The extension refuses whatever is not plain, so the first call guards the views of the second.
    products = kept_plans.run_if_kept(input_weight, (_INPUTS,), input, input_bias)
    if products is None:
        return None
    if cell in _ACTIVATIONS and states:
        hidden = kept_plans.run_if_kept(state_weight, (_CELL, cell), states[0], state_bias, products)
        return None if hidden is None else [hidden]
    initial: list[Tensor | None] = [None, None]
    for place, state in enumerate(states):
        if type(state) is not Tensor or state.layout is not torch.strided or state.is_nested:
            return None
        initial[place] = state.unsqueeze(0)
    result = kept_plans.run_if_kept(state_weight, (_STATES, cell, 1), products.unsqueeze(0), state_bias, *initial)
    return None if result is None else _new_states(cell, result)
