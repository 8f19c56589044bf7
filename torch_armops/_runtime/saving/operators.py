"""The only operators that a file may call, by the names that files know them by.

Nothing here touches files or runs other code: add nothing that does. Read torch's source for each that you add. One
that trusts an index, a size or a mode, or leaves memory unwritten, needs a line in stand_ins.py.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import torch

from ... import _torch
from ..._native import extension
from ..._program.steps import find_operator, operator_name
from . import checked

_ATEN = """
    abs absolute acos acosh add addcdiv addcmul angle asin asinh atan atan2 atanh bitwise_and bitwise_left_shift
    bitwise_not bitwise_or bitwise_right_shift bitwise_xor ceil clamp clamp_max clamp_min clip complex conj _conj
    conj_physical copysign cos cosh deg2rad div divide eq erf erfc erfinv exp exp2 expm1 floor floor_divide fmax fmin
    fmod frac ge greater greater_equal gt heaviside hypot imag isclose isfinite isin isinf isnan isneginf isposinf le
    lerp less less_equal lgamma log log10 log1p log2 logaddexp logical_and logical_not logical_or logical_xor logit lt
    maximum minimum mul multiply nan_to_num ne neg negative not_equal polar pow rad2deg real reciprocal remainder
    resolve_conj resolve_neg round rsqrt rsub sgn sign signbit sin sinc sinh special_erf special_expit sqrt square sub
    subtract tan true_divide trunc where xlogy __and__ __or__ __xor__ __lshift__ __rshift__

    celu elu gelu glu hardshrink hardsigmoid hardswish hardtanh leaky_relu log_sigmoid log_softmax _log_softmax mish
    prelu relu relu6 rrelu selu sigmoid silu softmax _softmax _safe_softmax softplus softshrink tanh threshold

    all amax amin aminmax any argmax argmin argsort bincount bucketize cosine_similarity count_nonzero cummax cummin
    cumprod cumsum diff kthvalue linalg_norm linalg_vector_norm logcumsumexp logsumexp max mean median min nanmean
    nansum norm pairwise_distance prod quantile searchsorted sort std std_mean sum topk trace var var_mean

    addbmm addmm addmv baddbmm bilinear bmm cdist cross dot einsum inner kron linalg_cross linalg_inv linalg_matmul
    linear matmul mm mv outer scaled_dot_product_attention tensordot

    conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d convolution
    batch_norm group_norm instance_norm layer_norm native_layer_norm rms_norm gru gru_cell lstm_cell rnn_relu rnn_tanh
    _pack_padded_sequence _pad_packed_sequence

    adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d _adaptive_avg_pool2d adaptive_max_pool1d
    adaptive_max_pool2d adaptive_max_pool3d avg_pool1d avg_pool2d avg_pool3d max_pool1d max_pool1d_with_indices
    max_pool2d max_pool2d_with_indices max_pool3d max_pool3d_with_indices max_unpool2d max_unpool3d

    affine_grid_generator channel_shuffle col2im constant_pad_nd grid_sampler im2col pad pixel_shuffle pixel_unshuffle
    reflection_pad1d reflection_pad2d reflection_pad3d replication_pad1d replication_pad2d replication_pad3d
    upsample_bicubic2d upsample_bilinear2d upsample_linear1d upsample_nearest1d upsample_nearest2d upsample_nearest3d
    upsample_trilinear3d _upsample_bicubic2d_aa _upsample_bilinear2d_aa _upsample_nearest_exact1d
    _upsample_nearest_exact2d _upsample_nearest_exact3d

    alias as_strided as_strided_scatter broadcast_tensors broadcast_to cat chunk clone concat concatenate contiguous
    copy detach diag diag_embed diagonal diagonal_scatter expand expand_as flatten flip fliplr flipud hstack
    lift_fresh_copy meshgrid moveaxis movedim mT narrow numpy_T permute repeat repeat_interleave reshape reshape_as roll
    rot90 select select_scatter slice slice_scatter split split_with_sizes squeeze stack swapaxes t tensor_split tile to
    _to_copy transpose tril triu type_as unbind unflatten unfold unsqueeze view view_as view_as_complex view_as_real
    vstack

    argwhere embedding gather index index_add index_copy index_fill index_put index_select masked_fill masked_scatter
    masked_select nonzero one_hot scatter scatter_add scatter_reduce take take_along_dim _unique2 unique_consecutive

    arange empty empty_like eye fill full full_like linspace new_empty new_full new_ones new_zeros ones ones_like
    scalar_tensor tril_indices triu_indices zero zeros zeros_like
    bernoulli dropout multinomial native_dropout normal rand rand_like randint randn randn_like randperm uniform

    blackman_window fft_fft fft_fft2 fft_fftn fft_fftshift fft_ifft fft_ifft2 fft_ifftn fft_ifftshift fft_irfft
    fft_irfft2 fft_irfftn fft_rfft fft_rfft2 fft_rfftn hamming_window hann_window istft stft

    binary_cross_entropy_with_logits cross_entropy_loss l1_loss mse_loss

    _assert_async _assert_scalar _assert_tensor_metadata item _local_scalar_dense sym_constrain_range
    sym_constrain_range_for_size sym_numel sym_size sym_storage_offset sym_stride
"""
_QUANTIZED = "choose_qparams dequantize_per_channel dequantize_per_tensor quantize_per_channel quantize_per_tensor"
_PACKETS = {
    "aten": frozenset(_ATEN.split()),
    "arm": frozenset(extension.operators()),
    "prims": frozenset(["convert_element_type"]),
    "quantized_decomposed": frozenset(_QUANTIZED.split()),
}
WRITES_AN_INPUT = "aten.copy_.default"
_TRUSTS_ITS_ARGUMENTS = ("aten.repeat_interleave.Tensor", "aten.gru.data", "aten.rnn_relu.data", "aten.rnn_tanh.data")

_ARITHMETIC = "abs add and_ eq floordiv ge getitem gt le lt mod mul ne neg not_ or_ pos pow sub truediv xor"
_SYMBOLIC = "float int ite max min not sqrt sum"
# These take their arguments by position.
_FUNCTIONS: dict[str, Any] = {
    **{f"scalar.{name.rstrip('_')}": getattr(operator, name) for name in _ARITHMETIC.split()},
    **{f"scalar.{name}": getattr(math, name) for name in ("ceil", "floor", "trunc")},
    **{f"size.{name}": getattr(torch, f"sym_{name}") for name in _SYMBOLIC.split()},
    "scalar.round": round,
    "control.cond": torch.ops.higher_order.cond,
    "control.while_loop": torch.ops.higher_order.while_loop,
    "checked.batch_norm": checked.batch_norm,
    "checked.batch_norm_by_batch": checked.batch_norm_by_batch,
    "checked.embedding_bag": checked.embedding_bag,
    "checked.lstm": checked.lstm,
}
_STORED_NAMES = {operator_name(function): name for name, function in _FUNCTIONS.items()}
_STAND_INS = {
    "aten._native_batch_norm_legit_no_training.default": "checked.batch_norm",
    "aten._native_batch_norm_legit.no_stats": "checked.batch_norm_by_batch",
    "aten.embedding_bag.default": "checked.embedding_bag",
    "aten.embedding_bag.padding_idx": "checked.embedding_bag",
    "aten.lstm.input": "checked.lstm",
}
STANDS_IN_FOR = {stored: name for name, stored in _STAND_INS.items()}  # Whose schema its arguments follow.


def allow(stored: str, function: Callable[..., Any]) -> None:
    """Lists a function that only older files call."""
    _FUNCTIONS[stored] = function
    _STORED_NAMES[operator_name(function)] = stored


def stored_name(name: str) -> str | None:
    """What a file calls a step's operator, or None if a file may not call it."""
    stored = _STAND_INS.get(name) or _STORED_NAMES.get(name, name)
    return None if allowed(stored) is None else stored


def allowed(stored: str) -> Any:
    """The operator or function that a file knows by this name, or None."""
    if stored in _FUNCTIONS:
        return _FUNCTIONS[stored]
    parts = stored.split(".")
    if len(parts) != 3 or not all(part.isascii() and part.isidentifier() for part in parts):
        return None
    namespace, packet, _ = parts
    if packet not in _PACKETS.get(namespace, ()) and stored != WRITES_AN_INPUT:
        return None
    try:
        found = find_operator(stored)
    except RuntimeError:
        return None
    if not isinstance(found, _torch.Operator) or not _torch.is_dispatched(found) or stored in _TRUSTS_ITS_ARGUMENTS:
        return None
    return None if _torch.schema_of(found).is_mutable and stored != WRITES_AN_INPUT else found
