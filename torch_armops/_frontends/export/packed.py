"""Traces packed sequences, whose sizes depend on the values of their lengths.

Up to 2.14 at least, torch reads the batch's size from those values, which a trace does not have. So this remembers it
from the packing, and stand-ins give the sizes of what is packed and padded.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence
from torch.overrides import TorchFunctionMode

from ... import _torch
from ..._rewrite.nodes import aten, example_size
from ..._torch import workarounds
from .recurrent import define_stand_in

PACK, _PAD = aten._pack_padded_sequence.default, aten._pad_packed_sequence.default


def _fake_pack(input: Tensor, lengths: Tensor, batch_first: bool) -> tuple[Tensor, Tensor]:
    rows, steps = (torch.library.get_ctx().new_dynamic_size(min=1) for _ in range(2))
    return input.new_empty(rows, *input.shape[2:]), lengths.new_empty(steps, dtype=torch.int64)


def _real_pad(data: Tensor, batch_sizes: Tensor, batch_first: bool, value: float, steps: int, batch: int) -> Any:
    return _PAD(data, batch_sizes, batch_first, value, steps)


def _fake_pad(data: Tensor, batch_sizes: Tensor, batch_first: bool, value: float, steps: int, batch: int) -> Any:
    padded = data.new_empty(steps, batch, *data.shape[1:])
    return padded.transpose(0, 1) if batch_first else padded, batch_sizes.new_empty(batch)


_pack = define_stand_in(PACK, _fake_pack)
_pad = define_stand_in(
    _PAD,
    _fake_pad,
    "(Tensor data, Tensor batch_sizes, bool batch_first, Scalar value, SymInt steps, SymInt batch) -> (Tensor, Tensor)",
    _real_pad,
)


class _Packings(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self._batches: list[tuple[Tensor, Any]] = []  # Each packing's batch sizes, and the first of them.
        self._selection: tuple[Tensor, Any] | None = None  # The last `index_select`, and the size that it chose from.

    def batch_of(self, batch_sizes: Tensor, indices: Tensor | None = None) -> Any:
        for known, batch in self._batches:
            if known is batch_sizes:
                return batch
        # The sequence was packed before the model was called.
        batch = batch_sizes[0].item() if indices is None else indices.shape[0]
        _torch.assume(batch >= 1)
        self._batches.append((batch_sizes, batch))
        return batch

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is _torch.pack_padded and not kwargs and args[0].dim() >= 2 and args[1].dim() == 1:
            input, lengths, batch_first = args
            batch = input.shape[int(not batch_first)]
            _torch.assume(lengths.shape[0] == batch, lambda: "there must be a length for each sequence")
            # Sorting by length selects the whole batch, which the trace cannot tell from a part of it.
            if (
                self._selection
                and self._selection[0] is input
                and example_size(self._selection[1]) == example_size(batch)
            ):
                _torch.assume(self._selection[1] == batch)
            data, batch_sizes = _pack(*args)
            # Python compares this with `total_length`, which is usually the input's own length.
            _torch.assume(batch_sizes.shape[0] <= input.shape[int(batch_first)])
            self._batches.append((batch_sizes, batch))
            return data, batch_sizes
        if function is _torch.pad_packed and not kwargs:
            return _pad(*args, self.batch_of(args[1]))
        result = function(*args, **(kwargs or {}))
        if function is Tensor.index_select and len(args) == 3 and args[0].dim():
            self._selection = result, args[0].shape[args[1]]
        return result


def _with_states(stock: Callable[..., Any], packings: _Packings) -> Callable[..., Any]:
    def forward(self: Any, input: Any, hx: Any = None) -> Any:
        if isinstance(input, PackedSequence):
            batch = packings.batch_of(input.batch_sizes, input.sorted_indices)
            if hx is None:
                count, widths = self.num_layers * (1 + self.bidirectional), (self.proj_size, 0)
                hidden, memory = (input.data.new_zeros(count, batch, each or self.hidden_size) for each in widths)
                hx = (hidden, memory) if isinstance(self, nn.LSTM) else hidden
        return stock(self, input, hx)

    return forward


def _checking_one_step(stock: Callable[..., None], packings: _Packings) -> Callable[..., None]:
    def check(self: Any, input: Tensor, hidden: Any, batch_sizes: Tensor | None) -> None:
        if batch_sizes is not None:
            step = input.new_empty(packings.batch_of(batch_sizes), *input.shape[1:])
            input = step.unsqueeze(int(self.batch_first))
        stock(self, input, hidden, None)

    return check


@contextlib.contextmanager
def following_packings() -> Iterator[None]:
    packings = _Packings()
    with packings, contextlib.ExitStack() as stack:
        for layer in (nn.RNN, nn.GRU, nn.LSTM):
            stack.enter_context(workarounds.replacing(layer, "forward", _with_states(layer.forward, packings)))
        for base in (nn.RNNBase, nn.LSTM):
            check = _checking_one_step(base.check_forward_args, packings)
            stack.enter_context(workarounds.replacing(base, "check_forward_args", check))
        yield
