"""What a loaded module calls in place of each listed operator that trusts its arguments or exposes old memory.

Steps keep the operator's own name, so files do not depend on this list, and old ones get its checks too.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ... import _torch
from ..._ops.schema import Arguments, Operator
from . import preconditions as needs

# By an overload's name, or by an operator's for all of its overloads.
_CHECKED: list[tuple[str, needs.Precondition]] = [
    ("conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d convolution", needs.window_of(None)),
    ("avg_pool1d max_pool1d max_pool1d_with_indices", needs.window_of(1)),
    ("avg_pool2d max_pool2d max_pool2d_with_indices im2col", needs.window_of(2)),
    ("avg_pool3d max_pool3d max_pool3d_with_indices", needs.window_of(3)),
    ("col2im", needs.blocks_fit),
    ("adaptive_avg_pool1d adaptive_max_pool1d", needs.output_size_of(1)),
    ("adaptive_avg_pool2d _adaptive_avg_pool2d adaptive_max_pool2d max_unpool2d", needs.output_size_of(2)),
    ("adaptive_avg_pool3d adaptive_max_pool3d max_unpool3d", needs.output_size_of(3)),
    # These clamp the source to the input, unless it overflows. Those that antialias do not.
    ("upsample_nearest1d upsample_nearest2d upsample_nearest3d", needs.scales_within(2**20)),
    ("_upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d", needs.scales_within(2**20)),
    ("upsample_linear1d upsample_bilinear2d upsample_trilinear3d upsample_bicubic2d", needs.scales_within(2**20)),
    ("_upsample_bilinear2d_aa _upsample_bicubic2d_aa", needs.scales_within(1 + 1e-9)),
    ("pad constant_pad_nd reflection_pad1d reflection_pad2d reflection_pad3d", needs.moderate_settings),
    ("replication_pad1d replication_pad2d replication_pad3d pixel_shuffle pixel_unshuffle", needs.moderate_settings),
    ("diag diag_embed diagonal diagonal_scatter tril triu tril_indices triu_indices", needs.moderate_settings),
    ("slice slice_scatter unfold repeat tile repeat_interleave.self_int stft istft", needs.moderate_settings),
    ("fft_fft fft_fft2 fft_fftn fft_ifft fft_ifft2 fft_ifftn", needs.moderate_settings),
    ("fft_rfft fft_rfft2 fft_rfftn fft_irfft fft_irfft2 fft_irfftn", needs.moderate_settings),
    ("repeat_interleave.self_Tensor", needs.repeats_in_range),
    ("scaled_dot_product_attention", needs.keys_match_values),
    ("grid_sampler", needs.one_of_three("interpolation_mode", "padding_mode")),
    ("binary_cross_entropy_with_logits cross_entropy_loss l1_loss mse_loss", needs.one_of_three("reduction")),
    ("cat concat concatenate hstack vstack diff", needs.countable_together),
    ("div.Tensor_mode div.Scalar_mode divide.Tensor_mode divide.Scalar_mode", needs.quotient_fits),
    ("floor_divide fmod remainder", needs.quotient_fits),
    ("_local_scalar_dense", needs.one_element),
    ("batch_norm instance_norm", needs.has_channels),
    ("rnn_relu rnn_tanh", needs.recurrent_layers(gates=1)),
    ("gru", needs.recurrent_layers(gates=3)),
    ("_pack_padded_sequence", needs.lengths_fall),
    ("_pad_packed_sequence", needs.batch_sizes_fall),
    ("gru_cell", needs.recurrent_cell(gates=3)),
    ("lstm_cell", needs.recurrent_cell(gates=4)),
]
PRECONDITIONS = {name: check for names, check in _CHECKED for name in names.split()}


def _zeros(operator: Operator, call: Arguments) -> Any:
    operands = [call[name] for name in ("self", "size") if name in call]
    return operator(*operands, **{name: x for name, x in call.items() if name not in ("self", "size")}).zero_()


def _on_copied_statistics(operator: Operator, call: Arguments) -> Any:
    """In training mode it writes to them, although its schema does not say so."""
    copies = {name: call[name].clone() for name in ("running_mean", "running_var") if isinstance(call[name], Tensor)}
    return operator(*(call | copies).values())


def _view_as_type(operator: Operator, call: Arguments) -> Any:
    """Kernels that count a mask's true elements and then copy them assume that its bytes are 0 or 1."""
    if call["dtype"] is torch.bool:
        return operator(call["self"], torch.uint8) != 0
    return operator(call["self"], call["dtype"])


REPLACEMENTS: dict[str, Callable[[Operator, Arguments], Any]] = {
    **dict.fromkeys(("empty", "empty_like", "new_empty"), _zeros),
    **dict.fromkeys(("batch_norm", "instance_norm"), _on_copied_statistics),
    "view.dtype": _view_as_type,
}


@functools.cache
def stand_in_for(operator: Operator) -> Callable[..., Any] | None:
    namespace, packet, overload = str(operator).split(".")
    check = PRECONDITIONS.get(f"{packet}.{overload}") or PRECONDITIONS.get(packet)
    replacement = REPLACEMENTS.get(f"{packet}.{overload}") or REPLACEMENTS.get(packet)
    if namespace != "aten" or not (check or replacement):
        return None
    parameters = _torch.schema_of(operator).arguments
    names = [each.name for each in parameters]
    defaults = {each.name: each.default_value for each in parameters}

    def stand_in(*args: Any, **kwargs: Any) -> Any:
        call = {**defaults, **dict(zip(names, args, strict=False)), **kwargs}
        if check:
            check(call)
        return replacement(operator, call) if replacement else operator(*args, **kwargs)

    return stand_in
