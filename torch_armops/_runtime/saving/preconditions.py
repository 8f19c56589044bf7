"""What torch's listed operators assume about their arguments without checking. Each function raises if it is not so.

They are given a call's arguments by name, with defaults. Values are checked by an operator, which torch can trace.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ..._ops.schema import Arguments

Precondition = Callable[[Arguments], None]

# Kernels add and multiply their settings without regard to overflow, some of them in 32 bits.
_LARGEST_SETTING = 2**31 - 1
_LARGEST_COUNT = 2**62
_SETTINGS = (
    *("kernel_size", "stride", "padding", "output_padding", "dilation", "groups", "output_size", "pad"),
    *("upscale_factor", "downscale_factor", "diagonal", "offset", "row", "col", "size", "step", "repeats", "dims"),
    *("n", "s", "n_fft", "hop_length", "win_length", "length"),
)


def require(holds: Any, complaint: str) -> None:
    if isinstance(holds, Tensor):
        torch.ops.aten._assert_async.msg(holds.all(), complaint)
    elif not holds:
        raise RuntimeError(complaint)


def _numbers(argument: Any) -> list[Any]:
    """Those of a number or a list, but for symbolic ones. torch takes a tensor of one element for a number too."""
    if isinstance(argument, (list, tuple)):
        return [number for item in argument for number in _numbers(item)]
    if isinstance(argument, Tensor):
        return argument.flatten().tolist()
    return [argument] if isinstance(argument, (int, float)) else []


def _along(argument: Any, axes: int) -> list[Any]:
    """One number stands for every axis."""
    items = list(argument) if isinstance(argument, (list, tuple)) else [argument]
    return items * axes if len(items) == 1 else items


def moderate_settings(call: Arguments) -> None:
    for name in _SETTINGS:
        if name in call:
            for number in _numbers(call[name]):
                if abs(number) > _LARGEST_SETTING:
                    raise RuntimeError(f"{name} holds {number}; it must be within {_LARGEST_SETTING} of 0")


def window_of(axes: int | None) -> Precondition:
    """A convolution's axes are those of its weight."""

    def check(call: Arguments) -> None:
        moderate_settings(call)
        kernel = _along(call["kernel_size"], axes) if axes else list(call["weight"].shape[2:])
        for name, settings in (
            ("dilated kernel", kernel + _along(call.get("dilation", 1), len(kernel))),
            ("stride", _along(call["stride"], len(kernel))),
            ("padding", _along(call["padding"], len(kernel))),
        ):
            if math.prod([max(number, 1) for number in _numbers(settings)]) > _LARGEST_SETTING:
                raise RuntimeError(f"a window's {name} must span at most {_LARGEST_SETTING} elements")

    return check


def blocks_fit(call: Arguments) -> None:
    """Some releases of torch check only the product of the numbers of blocks, and both may be negative."""
    window_of(2)(call)
    axes = zip(*[_along(call[name], 2) for name in ("output_size", "kernel_size", "dilation", "padding")], strict=False)
    for size, kernel, dilation, padding in axes:
        require(size + 2 * padding > dilation * (kernel - 1), "a fold's kernel must fit in its padded output")


def output_size_of(axes: int) -> Precondition:
    def check(call: Arguments) -> None:
        moderate_settings(call)
        size = call["output_size"]
        require(not isinstance(size, (list, tuple)) or len(size) == axes, f"output_size must have {axes} numbers")

    return check


def scales_within(slack: float) -> Precondition:
    """An output pixel's source is its place over the scale, which may overflow or lie beyond the input."""

    def check(call: Arguments) -> None:
        moderate_settings(call)
        scales = [scale for name, scale in call.items() if name.startswith("scales")]
        if scales:  # The other overloads work the size out from their scales.
            sizes = _along(call["output_size"], len(scales))
            for before, after, scale in zip(call["self"].shape[2:], sizes, scales, strict=False):
                if scale is not None and scale > 0:
                    require(after <= before * scale * slack, "an upsampling's scale is too small for its output_size")

    return check


def one_of_three(*names: str) -> Precondition:
    """With another mode no kernel runs, and the output is whatever its memory held."""

    def check(call: Arguments) -> None:
        for name in names:
            require(call[name] in (0, 1, 2), f"{name} must be 0, 1 or 2")

    return check


def repeats_in_range(call: Arguments) -> None:
    repeats = call["repeats"]
    require((repeats >= 0) & (repeats <= _LARGEST_SETTING), f"repeats must be from 0 to {_LARGEST_SETTING}")


def keys_match_values(call: Arguments) -> None:
    query, key, value = call["query"], call["key"], call["value"]
    require(min(query.dim(), key.dim(), value.dim()) >= 2, "attention's inputs must have at least 2 dimensions")
    require(key.shape[-2] == value.shape[-2], "attention must have as many keys as values")
    if call["enable_gqa"]:
        has_heads = min(key.dim(), value.dim()) >= 3 and key.shape[-3] > 0 and value.shape[-3] > 0
        require(has_heads, "grouped attention's keys and values must have heads")


def countable_together(call: Arguments) -> None:
    """Expanded tensors take no memory, so the sum of their sizes can overflow."""
    tensors = call["tensors"] if "tensors" in call else [call["self"], call["prepend"], call["append"]]
    sizes = _numbers([tensor.shape for tensor in tensors if isinstance(tensor, Tensor)])
    require(sum(sizes) < _LARGEST_COUNT, "the tensors are too large to join")


def quotient_fits(call: Arguments) -> None:
    """x86 stops the process for the lowest integer over -1."""
    dividend, divisor = call["self"], call["other"]
    if call.get("rounding_mode", "trunc") is None or (isinstance(divisor, (int, float)) and divisor != -1):
        return
    dtype = torch.result_type(dividend, divisor)
    if dtype in (torch.int32, torch.int64):
        a, b = torch.as_tensor(dividend).to(dtype), torch.as_tensor(divisor).to(dtype)
        require((a != torch.iinfo(dtype).min) | (b != -1), f"the lowest {dtype} cannot be divided by -1")


def one_element(call: Arguments) -> None:
    require(call["self"].numel() == 1, "only a tensor of one element can become a number")


def has_channels(call: Arguments) -> None:
    require(call["input"].dim() >= 2 or call["input"].numel() == 0, "a norm's input must have at least 2 dimensions")


def _require_shapes(input: Tensor, tensors: Sequence[Tensor], expected: list[tuple[int, ...]]) -> None:
    """torch's modules check these, and its operators do not."""
    if [(tuple(x.shape), x.dtype) for x in tensors] != [(shape, input.dtype) for shape in expected]:
        raise RuntimeError(
            f"a recurrent layer's states and weights have the shapes {[tuple(x.shape) for x in tensors]}; "
            f"they must have {expected}, and the input's type"
        )


def recurrent_layers(gates: int) -> Precondition:
    def check(call: Arguments) -> None:
        input, weights, layers = call["input"], call["params"], call["num_layers"]
        states = list(call["hx"]) if gates == 4 else [call["hx"]]
        is_shaped = len(states) == (2 if gates == 4 else 1) and all(x.dim() == 3 for x in (input, *states))
        require(is_shaped, "a recurrent layer's input and states must have 3 dimensions, and an LSTM has two states")
        length, batch, features = input.transpose(0, 1).shape if call["batch_first"] else input.shape
        outputs, cells = states[0].shape[-1], states[-1].shape[-1]
        has_work = 0 < layers <= len(weights) and length > 0 and outputs > 0 and cells > 0
        require(has_work, "a recurrent layer must have steps, cells, and weights for each of its layers")
        directions = 2 if call["bidirectional"] else 1
        expected: list[tuple[int, ...]] = [(layers * directions, batch, state.shape[-1]) for state in states]
        for index in range(layers * directions):
            width = features if index < directions else outputs * directions
            expected += [(gates * cells, width), (gates * cells, outputs)]
            expected += [(gates * cells,)] * 2 if call["has_biases"] else []
            expected += [(outputs, cells)] if outputs != cells else []
        _require_shapes(input, [*states, *weights], expected)

    return check


def _require_falling(name: str, counts: Tensor) -> None:
    require(counts.dim() == 1 and counts.shape[0] > 0, f"a packed sequence's {name} must be a list, and not empty")
    require((counts[1:] <= counts[:-1]).all() & (counts[-1] > 0), f"a packed sequence's {name} must fall, and exceed 0")


def lengths_fall(call: Arguments) -> None:
    """torch writes a batch size for each step before it sees that the first length is not the longest."""
    _require_falling("lengths", call["lengths"])
    require(call["input"].dim() >= 2, "the sequences to pack must have at least 2 dimensions")
    steps = call["input"].shape[int(call["batch_first"])]
    require(call["lengths"] <= steps, "a packed sequence's lengths must be within its steps")


def batch_sizes_fall(call: Arguments) -> None:
    """torch writes a length for each sequence that ends, without counting them."""
    _require_falling("batch sizes", call["batch_sizes"])


def recurrent_cell(gates: int) -> Precondition:
    def check(call: Arguments) -> None:
        input, states = call["input"], list(call["hx"]) if gates == 4 else [call["hx"]]
        is_shaped = len(states) == (2 if gates == 4 else 1) and all(x.dim() == 2 for x in (input, *states))
        require(is_shaped, "a recurrent cell's input and states must have 2 dimensions, and an LSTM has two states")
        (batch, features), cells = input.shape, states[0].shape[1]
        require(cells > 0, "a recurrent cell must have a state")
        biases = [call[name] for name in ("b_ih", "b_hh") if call[name] is not None]
        expected = [*[(batch, cells)] * len(states), (gates * cells, features), (gates * cells, cells)]
        tensors = [*states, call["w_ih"], call["w_hh"], *biases]
        _require_shapes(input, tensors, [*expected, *[(gates * cells,)] * len(biases)])

    return check
