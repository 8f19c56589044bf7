"""The recurrent layers and their cells.

They have no public operator, so torch's own `forward` runs any call that is not plain float32 inference.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Proxy
from torch.nn import Parameter
from torch.nn.utils.rnn import PackedSequence

from .. import _torch
from .._ops import live_recurrence, recurrence
from . import _route
from ._any_rank import named_stock

Module = Any  # One of the classes below. Helpers are not methods, since `convert` joins these with users' classes.

_CELLS = {"RNN_TANH": recurrence.TANH, "RNN_RELU": recurrence.RELU, "GRU": recurrence.GRU, "LSTM": recurrence.LSTM}
_NONLINEARITIES = {"tanh": recurrence.TANH, "relu": recurrence.RELU}


def _is_plain(input: Any, weights: Sequence[Any], states: Sequence[Any]) -> bool:
    if not _route.is_plain_inference(input, weights[0], None) or input.dtype is not torch.float32:
        return False
    for weight in weights:
        if type(weight) is not Parameter or weight.dtype is not torch.float32 or weight.layout is not torch.strided:
            return False
    for state in states:
        if type(state) not in (Tensor, Parameter) or state.dtype is not torch.float32 or not state.is_cpu:
            return False
        if state.layout is not torch.strided or state.is_nested:
            return False
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in (*weights, *states)):
        return False
    return bool(input.dim() and input.shape[-1] == weights[0].shape[1] and weights[0].numel())


def _listed(hx: Any, has_memory: bool) -> list[Any] | None:
    """The states that were given, or None if they are not of the cell's kind."""
    if hx is None:
        return []
    if not has_memory:
        return [hx]
    return list(hx) if isinstance(hx, (tuple, list)) and len(hx) == 2 else None


def _runs_layers(module: Module, input: Any, states: list[Any]) -> bool:
    """Whatever is wrong with a call is left for torch to say."""
    weights, is_packed = _torch.recurrent_parameters(module), isinstance(input, PackedSequence)
    data = input.data if is_packed else input
    if not weights or (module.training and module.dropout) or not _is_plain(data, weights, states):
        return False
    if data.dim() not in ((2,) if is_packed else (2, 3)) or not data.numel():
        return False
    batch = [data.shape[0 if module.batch_first else 1]] if data.dim() == 3 else []
    if is_packed:
        batch = input.batch_sizes[:1].tolist()
    count = module.num_layers * (1 + module.bidirectional)
    widths = module.proj_size or module.hidden_size, module.hidden_size
    return all(state.shape == (count, *batch, width) for state, width in zip(states, widths, strict=False))


def _as_one_node(module: Module, input: Any, hx: Any) -> Any:
    """torch.fx looks inside every module that is not torch's, and could not follow this one's branches."""
    return input.tracer.create_proxy("call_module", input.tracer.path_of_module(module), (input, hx), {})


def why_torch_recurs(module: Module, input: Tensor) -> str | None:
    """The reason that torch runs the module on that input in eval mode, or None if we do."""
    weights = _torch.recurrent_parameters(module) if isinstance(module, _Layers) else _weights_of_cell(module)
    if not weights or any(type(weight) is not Parameter for weight in weights):
        return "its weights are computed"
    if input.dtype != torch.float32:
        return f"the type is {input.dtype}"
    return _route.why_torch(input, weights[0]) or (
        None if _is_plain(input, weights, []) else "it is not plain inference"
    )


class Recurrent(torch.nn.Module):
    """What the six classes below are."""


class _Layers(Recurrent):
    """TorchScript cannot inherit torch's overloads of `forward`, so it compiles the two that each subclass names."""

    __overloads__ = {"forward": ["_forward_tensor", "_forward_packed"]}  # noqa: RUF012

    def forward(self: Module, input: Any, hx: Any = None) -> Any:
        if isinstance(input, Proxy):
            return _as_one_node(self, input, hx)
        states = _listed(hx, self.mode == "LSTM")
        if states is None or not _runs_layers(self, input, states):
            return super().forward(input, hx)
        return (self._forward_packed if isinstance(input, PackedSequence) else self._forward_tensor)(input, hx)

    def _run_tensor(self: Module, input: Tensor, states: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        if input.dim() != 2:
            return self._run_layers(input, None, states)  # type: ignore[no-any-return]
        batch_dim = 0 if self.batch_first else 1
        output, finals = self._run_layers(input.unsqueeze(batch_dim), None, [state.unsqueeze(1) for state in states])
        return output.squeeze(batch_dim), [state.squeeze(1) for state in finals]

    def _run_packed(self: Module, input: PackedSequence, states: list[Tensor]) -> tuple[PackedSequence, list[Tensor]]:
        data, batch_sizes, sorted_indices, unsorted_indices = input
        output, finals = self._run_layers(data, batch_sizes, _reordered(states, sorted_indices))
        packed = PackedSequence(output, batch_sizes, sorted_indices, unsorted_indices)
        return packed, _reordered(finals, unsorted_indices)

    def _run_layers(
        self: Module, input: Tensor, batch_sizes: Tensor | None, states: list[Tensor]
    ) -> tuple[Tensor, list[Tensor]]:
        if not torch.jit.is_scripting():
            return _run_ours(self, input, batch_sizes, states)
        self.check_input(input, batch_sizes)
        count, batch, width = self.get_expected_hidden_size(input, batch_sizes)
        widths = [width, self.hidden_size] if self.mode == "LSTM" else [width]
        if len(states) == 0:
            states = [input.new_zeros([count, batch, each]) for each in widths]
        for state, each in zip(states, widths):  # noqa: B905  (TorchScript's zip has no `strict`)
            self.check_hidden_size(state, (count, batch, each))
        return self._run_torch(input, batch_sizes, states)  # type: ignore[no-any-return]

    def _run_torch(
        self: Module, input: Tensor, batch_sizes: Tensor | None, states: list[Tensor]
    ) -> tuple[Tensor, list[Tensor]]:
        settings = self._flat_weights, self.bias, self.num_layers, self.dropout, self.training, self.bidirectional
        if self.mode == "LSTM":
            if batch_sizes is None:
                output, hidden, memory = torch.lstm(input, states, *settings, self.batch_first)
            else:
                output, hidden, memory = torch.lstm(input, batch_sizes, states, *settings)
            return output, [hidden, memory]
        if batch_sizes is None:
            if self.mode == "GRU":
                output, hidden = torch.gru(input, states[0], *settings, self.batch_first)
            elif self.mode == "RNN_TANH":
                output, hidden = torch.rnn_tanh(input, states[0], *settings, self.batch_first)
            else:
                output, hidden = torch.rnn_relu(input, states[0], *settings, self.batch_first)
        elif self.mode == "GRU":
            output, hidden = torch.gru(input, batch_sizes, states[0], *settings)
        elif self.mode == "RNN_TANH":
            output, hidden = torch.rnn_tanh(input, batch_sizes, states[0], *settings)
        else:
            output, hidden = torch.rnn_relu(input, batch_sizes, states[0], *settings)
        return output, [hidden]


def _reordered(states: list[Tensor], order: Tensor | None) -> list[Tensor]:
    if order is None:
        return states
    return [state.index_select(1, order) for state in states]


def _run_ours(
    module: Module, input: Tensor, batch_sizes: Tensor | None, states: list[Tensor]
) -> tuple[Tensor, list[Tensor]]:
    transposes = module.batch_first and batch_sizes is None
    flat = _torch.recurrent_parameters(module)
    layers = recurrence.by_layer(flat, module.num_layers, 1 + module.bidirectional, module.bias)
    sequence = input.transpose(0, 1) if transposes else input
    output, finals = live_recurrence.run_layers(_CELLS[module.mode], sequence, batch_sizes, layers, states)
    return output.transpose(0, 1) if transposes else output, finals


class _OneState(_Layers):
    @torch.jit.export
    def _forward_tensor(self, input: Tensor, hx: Tensor | None = None) -> tuple[Tensor, Tensor]:
        output, finals = self._run_tensor(input, _as_list(hx))
        return output, finals[0]

    @torch.jit.export
    def _forward_packed(self, input: PackedSequence, hx: Tensor | None = None) -> tuple[PackedSequence, Tensor]:
        output, finals = self._run_packed(input, _as_list(hx))
        return output, finals[0]


def _as_list(state: Tensor | None) -> list[Tensor]:
    return [] if state is None else [state]


def _pair_as_list(states: tuple[Tensor, Tensor] | None) -> list[Tensor]:
    return [] if states is None else [states[0], states[1]]


class RNN(_OneState, torch.nn.RNN):
    """`torch.nn.RNN` on our kernels, with the same arguments and state_dict."""


class GRU(_OneState, torch.nn.GRU):
    """`torch.nn.GRU` on our kernels, with the same arguments and state_dict."""


class LSTM(_Layers, torch.nn.LSTM):
    """`torch.nn.LSTM` on our kernels, with the same arguments and state_dict."""

    @torch.jit.export
    def _forward_tensor(
        self, input: Tensor, hx: tuple[Tensor, Tensor] | None = None
    ) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        output, finals = self._run_tensor(input, _pair_as_list(hx))
        return output, (finals[0], finals[1])

    @torch.jit.export
    def _forward_packed(
        self, input: PackedSequence, hx: tuple[Tensor, Tensor] | None = None
    ) -> tuple[PackedSequence, tuple[Tensor, Tensor]]:
        output, finals = self._run_packed(input, _pair_as_list(hx))
        return output, (finals[0], finals[1])


def _weights_of_cell(module: Module) -> list[Any]:
    """None of them if one is computed, as by a parametrisation."""
    parameters = module._parameters
    try:
        matrices = [parameters["weight_ih"], parameters["weight_hh"]]
        biases = [parameters["bias_ih"], parameters["bias_hh"]]
    except KeyError:
        return []
    return matrices if biases[0] is None and biases[1] is None else matrices + biases


def _run_cell(module: Module, cell: int | None, input: Tensor, hx: Any) -> list[Tensor] | None:
    """The new states, or None if torch must run this call."""
    states, flat = _listed(hx, cell == recurrence.LSTM), _weights_of_cell(module)
    if cell is None or states is None or not flat or _route.is_compiling():
        return None
    if new_states := live_recurrence.run_cell_if_kept(cell, input, flat, states):
        return new_states
    if not _is_plain(input, flat, states) or input.dim() > 2:
        return None
    shape = (*input.shape[:-1], module.hidden_size)
    for state in states:
        if state.shape != shape:
            return None
    if len(shape) == 2:
        return live_recurrence.run_cell(cell, input, flat, states)
    return [state[0] for state in live_recurrence.run_cell(cell, input[None], flat, [x[None] for x in states])]


class RNNCell(Recurrent, torch.nn.RNNCell):
    """`torch.nn.RNNCell` on our kernels, with the same arguments and state_dict."""

    _stock = named_stock(torch.nn.RNNCell.forward)

    def forward(self, input: Tensor, hx: Tensor | None = None) -> Tensor:
        if not torch.jit.is_scripting():
            if isinstance(input, Proxy):
                return _as_one_node(self, input, hx)
            states = _run_cell(self, _NONLINEARITIES.get(self.nonlinearity), input, hx)
            if states is not None:
                return states[0]
        return self._stock(input, hx)


class GRUCell(Recurrent, torch.nn.GRUCell):
    """`torch.nn.GRUCell` on our kernels, with the same arguments and state_dict."""

    _stock = named_stock(torch.nn.GRUCell.forward)

    def forward(self, input: Tensor, hx: Tensor | None = None) -> Tensor:
        if not torch.jit.is_scripting():
            if isinstance(input, Proxy):
                return _as_one_node(self, input, hx)
            states = _run_cell(self, recurrence.GRU, input, hx)
            if states is not None:
                return states[0]
        return self._stock(input, hx)


class LSTMCell(Recurrent, torch.nn.LSTMCell):
    """`torch.nn.LSTMCell` on our kernels, with the same arguments and state_dict."""

    _stock = named_stock(torch.nn.LSTMCell.forward)

    def forward(self, input: Tensor, hx: tuple[Tensor, Tensor] | None = None) -> tuple[Tensor, Tensor]:
        if not torch.jit.is_scripting():
            if isinstance(input, Proxy):
                return _as_one_node(self, input, hx)
            states = _run_cell(self, recurrence.LSTM, input, hx)
            if states is not None:
                return states[0], states[1]
        return self._stock(input, hx)  # type: ignore[return-value]
