"""Norms, pooling, resizing, reductions, and the operators that move values."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .... import _torch
from ...._ops.schema import Arguments, Operator
from ...._ops.strides import channels_last_strides, lie_alike, strides_in_format, suggest_memory_format
from .rules import (
    DEFINITIONS,
    INDEX_LIMITS,
    RULES,
    STARTS,
    VARYING,
    Layout,
    aten,
    contiguous,
    for_each_axis,
    in_format_of,
    like,
    listed,
    meta_twin,
    need,
    need_floats,
    need_shape,
    type_on_tiny_operands,
    wrapped,
)

# Norms


@listed(DEFINITIONS, "batch_norm")
def _batch_norm(input: Tensor, weight: Any, bias: Any, mean: Any, variance: Any, training: bool, *rest: Any) -> Any:
    need(not training and mean is not None and variance is not None)
    momentum, eps, _ = rest
    return aten._native_batch_norm_legit_no_training.default(input, weight, bias, mean, variance, momentum, eps)[0]


def _need_channel_vectors(input: Tensor, *vectors: Tensor | None) -> None:
    need_floats(input, *vectors)
    need(input.dim() >= 2)
    for vector in vectors:
        need_shape(vector, input.size(1))


@listed(RULES, "_native_batch_norm_legit_no_training")
def _batch_norm_layout(op: Operator, call: Arguments) -> tuple[Layout, ...]:
    input = call["input"]
    _need_channel_vectors(input, call["weight"], call["bias"], call["running_mean"], call["running_var"])
    sizes = tuple(input.size())
    if input.is_contiguous():
        return (contiguous(sizes, input.dtype),)
    if len(sizes) in (4, 5) and lie_alike(sizes, input.stride(), channels_last_strides(sizes)):
        return (Layout(sizes, channels_last_strides(sizes), 0, input.dtype),)
    return (in_format_of(input, sizes),)


@listed(RULES, "layer_norm rms_norm", STARTS)
def _layer_norm(op: Operator, call: Arguments) -> Layout:
    input, shape = call["input"], tuple(call["normalized_shape"])
    need_floats(input, call["weight"], call.get("bias"))
    need(shape and input.size()[-len(shape) :] == shape)
    need_shape(call["weight"], *shape)
    need_shape(call.get("bias"), *shape)
    if op is aten.rms_norm.default:
        need(input.is_contiguous())
    return contiguous(input.size(), input.dtype)


@listed(RULES, "group_norm", STARTS)
def _group_norm(op: Operator, call: Arguments) -> Layout:
    input = call["input"]
    _need_channel_vectors(input, call["weight"], call["bias"])
    need(call["num_groups"] > 0 and input.size(1) % call["num_groups"] == 0)
    return in_format_of(input, input.size())


@listed(RULES, "instance_norm", STARTS)
def _instance_norm(op: Operator, call: Arguments) -> Layout:
    input = call["input"]
    _need_channel_vectors(input, call["weight"], call["bias"])
    need(call["use_input_stats"] and call["running_mean"] is None and call["running_var"] is None)
    return contiguous(input.size(), input.dtype)


@listed(RULES, "_weight_norm")
def _weight_norm(op: Operator, call: Arguments) -> Layout:
    direction, length, dim = call["v"], call["g"], call["dim"]
    need_floats(direction, length)
    need(direction.is_contiguous() and -1 <= dim < direction.dim())
    need_shape(length, *[size if each == dim else 1 for each, size in enumerate(direction.size()) if dim >= 0])
    return contiguous(direction.size(), direction.dtype)


# Along dimensions


@listed(RULES, "softmax.int log_softmax.int", STARTS)
@listed(RULES, "cumsum tril triu")
def _keeps_its_shape(op: Operator, call: Arguments) -> Layout:
    return contiguous(call["self"].size(), type_on_tiny_operands(op, call))


@listed(RULES, "any any.dim all all.dim")
@listed(RULES, "sum sum.dim_IntList mean mean.dim amax amin argmax argmin linalg_vector_norm var.correction var.dim")
def _reduction(op: Operator, call: Arguments) -> Layout:
    input, dims = call["self"], call.get("dim")
    dtype = type_on_tiny_operands(op, call, longest=2)
    listed_dims = [dims] if isinstance(dims, int) else dims or range(input.dim())
    reduced = {wrapped(dim, input.dim()) for dim in listed_dims}
    kept = [dim for dim in range(input.dim()) if call.get("keepdim") or dim not in reduced]
    return contiguous([1 if dim in reduced else input.size(dim) for dim in kept], dtype)


# Images


def _rank_in_name(op: Operator) -> int:
    return int(_torch.name_of(op)[-2])


def _image(input: Tensor, rank: int, sizes: Sequence[int]) -> Layout:
    """The result of an operator that gives each channel those sizes."""
    need(input.dim() == rank + 2 and len(sizes) == rank and min(sizes) > 0)
    return in_format_of(input, [*input.size()[:2], *sizes])


@listed(RULES, "max_pool1d max_pool2d max_pool3d avg_pool1d avg_pool2d avg_pool3d", STARTS)
def _pool(op: Operator, call: Arguments) -> Layout:
    input, rank = call["self"], _rank_in_name(op)
    need_floats(input)
    need(call.get("divisor_override") != 0 and (rank < 3 or input.dtype == torch.float32))
    given = call["kernel_size"], call["stride"] or call["kernel_size"], call["padding"], call.get("dilation", 1)
    sizes = []
    for size, *window in zip(input.size()[2:], *[for_each_axis(each, rank) for each in given], strict=True):
        kernel, stride, padding, dilation = window
        need(min(kernel, stride, dilation) > 0 and 0 <= 2 * padding <= kernel and (rank < 3 or size >= kernel))
        room = size + 2 * padding - dilation * (kernel - 1) - 1
        need(room >= 0)
        count = (room + (stride - 1 if call["ceil_mode"] else 0)) // stride + 1
        sizes.append(count - 1 if (count - 1) * stride >= size + padding else count)
    return _pooled(op, input, sizes)


@listed(RULES, "adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d", STARTS, VARYING)
def _adaptive_pool(op: Operator, call: Arguments) -> Layout:
    need_floats(call["self"])
    return _pooled(op, call["self"], call["output_size"])


def _pooled(op: Operator, input: Tensor, sizes: Sequence[int]) -> Layout:
    rank = _rank_in_name(op)
    layout = _image(input, rank, sizes)
    if op is aten.avg_pool3d.default or (op is aten.adaptive_avg_pool3d.default and max(sizes) > 1):
        return contiguous(layout.sizes, layout.dtype)
    if rank == 1 and op is not aten.max_pool1d.default:  # It pools an image one row high.
        image = torch.empty_strided(input.size(), input.stride(), device="meta").unsqueeze(2)
        batch, channels, _, length = in_format_of(image, [*layout.sizes[:2], 1, *sizes]).strides
        return layout._replace(strides=(batch, channels, length))
    return layout


_RESIZES = """
    upsample_nearest1d.vec upsample_nearest2d.vec upsample_nearest3d.vec _upsample_nearest_exact1d.vec
    _upsample_nearest_exact2d.vec _upsample_nearest_exact3d.vec upsample_linear1d.vec upsample_bilinear2d.vec
    upsample_trilinear3d.vec upsample_bicubic2d.vec
"""


@listed(RULES, _RESIZES, STARTS, VARYING)
def _resize(op: Operator, call: Arguments) -> Layout:
    input, sizes, factors = call["input"], call["output_size"], call["scale_factors"]
    need_floats(input)
    need((sizes is None) != (factors is None))
    if sizes is None:
        sizes = [math.floor(size * factor) for size, factor in zip(input.size()[2:], factors, strict=True)]
    return _image(input, _rank_in_name(op), sizes)


@listed(RULES, "grid_sampler", STARTS)
def _grid_sample(op: Operator, call: Arguments) -> Layout:
    input, grid = call["input"], call["grid"]
    need(input.dtype == grid.dtype == torch.float32 and input.dim() == grid.dim() == 4)
    need(grid.size(0) == input.size(0) and grid.size(3) == 2)
    need(call["interpolation_mode"] in range(3) and call["padding_mode"] in range(3))
    return contiguous([*input.size()[:2], *grid.size()[1:3]], input.dtype)


@listed(RULES, "pad", VARYING)
def _pad(op: Operator, call: Arguments) -> Layout:
    input, sides, mode, value = call["self"], call["pad"], call["mode"], call["value"] or 0
    need_floats(input)
    axes = len(sides) // 2
    need(len(sides) % 2 == 0 and 0 < axes <= input.dim() and (mode == "constant" or min(sides) >= 0))
    need(not math.isfinite(value) or abs(value) <= torch.finfo(input.dtype).max)
    sizes = list(input.size())
    for axis in range(axes):
        before, after, size = sides[2 * axis], sides[2 * axis + 1], sizes[-1 - axis]
        need(size + min(before, 0) + min(after, 0) > 0)
        need(max(before, after) <= {"reflect": size - 1, "circular": size}.get(mode, math.inf))
        sizes[-1 - axis] += before + after
    if mode == "constant":
        need(min(sides) >= 0 or max(sides) > 0)
        return in_format_of(input, sizes) if max(sides) > 0 else like(input)
    need(mode in ("reflect", "replicate", "circular") and not value and axes <= 3 and input.dim() == axes + 2)
    need(input.dtype == torch.float32)
    return contiguous(sizes, input.dtype) if mode == "circular" else in_format_of(input, sizes)


@listed(RULES, "pixel_shuffle pixel_unshuffle channel_shuffle")
def _shuffle(op: Operator, call: Arguments) -> Layout:
    input, factor = call.values()
    need(input.dim() == 4 and factor > 0)
    batch, channels, height, width = sizes = input.size()
    if op is aten.channel_shuffle.default:
        need(channels % factor == 0)
    elif op is aten.pixel_shuffle.default:
        need(channels % factor**2 == 0)
        sizes = batch, channels // factor**2, height * factor, width * factor
    else:
        need(height % factor == 0 and width % factor == 0)
        sizes = batch, channels * factor**2, height // factor, width // factor
    return in_format_of(input, sizes)


# Moving values


def _strides_of_joined(sizes: Sequence[int], parts: Sequence[Tensor]) -> tuple[int, ...]:
    formats = set(map(suggest_memory_format, parts))
    return strides_in_format(sizes, formats.pop() if len(formats) == 1 else torch.contiguous_format)


@listed(RULES, "cat")
def _concatenate(op: Operator, call: Arguments) -> Layout:
    tensors = call["tensors"]
    parts = [each for each in tensors if each.size() != (0,)]  # torch skips those, as in an empty cache.
    sizes = list(parts[0].size())
    dim = wrapped(call["dim"], len(sizes))
    need(all(each.dtype == parts[0].dtype for each in tensors))
    need(all(each.dim() == len(sizes) for each in parts))
    need(all([*each.size()[:dim], *each.size()[dim + 1 :]] == sizes[:dim] + sizes[dim + 1 :] for each in parts))
    sizes[dim] = sum(each.size(dim) for each in parts)
    return Layout(tuple(sizes), _strides_of_joined(sizes, tensors), 0, parts[0].dtype)


@listed(DEFINITIONS, "stack")
def _stack(tensors: list[Tensor], dim: int = 0) -> Tensor:
    sizes = tensors[0].size()
    need(all(each.size() == sizes for each in tensors))
    dim = wrapped(dim, len(sizes) + 1)
    if dim == len(sizes):
        return torch.cat([each.unsqueeze(dim) for each in tensors], dim)
    return torch.cat(tensors, dim).view(*sizes[:dim], len(tensors), *sizes[dim:])


@listed(RULES, "roll", STARTS, VARYING)
def _roll(op: Operator, call: Arguments) -> Layout:
    input, shifts, dims = call["self"], call["shifts"], call["dims"]
    need(input.dim() and len(shifts) == max(len(dims), 1))
    if not dims:
        return contiguous(input.size(), input.dtype)
    with _torch.outside_tracing():  # torch joins two slices along each dimension in turn.
        rolled = meta_twin(input)
        for shift, dim in zip(shifts, dims, strict=True):
            start = -shift % input.size(wrapped(dim, input.dim()))
            strides = _strides_of_joined(input.size(), rolled.tensor_split([start], dim))
            rolled = torch.empty_strided(input.size(), strides, device="meta")
    return Layout(tuple(input.size()), strides, 0, input.dtype)


@listed(RULES, "repeat", VARYING)
def _repeat(op: Operator, call: Arguments) -> Layout:
    input, counts = call["self"], call["repeats"]
    need(len(counts) >= input.dim() and min(counts, default=0) > 0)
    sizes = [1] * (len(counts) - input.dim()) + list(input.size())
    return contiguous([size * count for size, count in zip(sizes, counts, strict=True)], input.dtype)


@listed(RULES, "flip")
def _flip(op: Operator, call: Arguments) -> Layout:
    return like(call["self"], type_on_tiny_operands(op, call))


@listed(RULES, "index_select")
def _index_select(op: Operator, call: Arguments) -> Layout:
    sizes = list(call["self"].size())
    need(call["index"].dim() == 1)
    sizes[wrapped(call["dim"], len(sizes))] = call["index"].size(0)
    return contiguous(sizes, call["self"].dtype)


@listed(RULES, "gather")
def _gather(op: Operator, call: Arguments) -> Layout:
    input, index = call["self"], call["index"]
    dim = wrapped(call["dim"], input.dim())
    need(index.dim() == input.dim() and index.dtype == torch.int64)
    need(all(each == dim or index.size(each) <= input.size(each) for each in range(input.dim())))
    return contiguous(index.size(), input.dtype)


@listed(INDEX_LIMITS, "index_select gather")
def _limits_along_a_dimension(call: Arguments) -> list[tuple[Tensor, int, int]]:
    return [(call["index"], 0, call["self"].size(call["dim"]) - 1)]


@listed(RULES, "index.Tensor")
def _index(op: Operator, call: Arguments) -> Layout:
    input, (*skipped, index) = call["self"], call["indices"]
    dim = len(skipped)
    need(all(each is None for each in skipped) and index is not None and dim < input.dim() and index.dim())
    need(input.is_contiguous() and index.is_contiguous())  # Otherwise the result follows their strides.
    return contiguous([*input.size()[:dim], *index.size(), *input.size()[dim + 1 :]], input.dtype)


@listed(INDEX_LIMITS, "index.Tensor")
def _index_limits(call: Arguments) -> list[tuple[Tensor, int, int]]:
    size = call["self"].size(len(call["indices"]) - 1)
    return [(call["indices"][-1], -size, size - 1)]
