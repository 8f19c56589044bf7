"""Arithmetic, comparisons and activations, element by element."""

import torch
from torch import Tensor

from .... import _torch
from ...._ops.schema import Arguments, Operator
from ...._ops.strides import (
    Numbers,
    channels_last_strides,
    contiguous_strides,
    is_dense,
    lie_alike,
    preserved_strides,
    strides_following,
)
from .rules import (
    DEFINITIONS,
    RULES,
    VARYING,
    Layout,
    aten,
    broadcast,
    contiguous,
    like,
    listed,
    meta_twin,
    need,
    need_floats,
    operators,
    type_on_tiny_operands,
    wrapped,
)

_UNARY = """
    abs neg exp expm1 log log1p log2 log10 sqrt rsqrt reciprocal square sin cos tan atan erf tanh sigmoid sign floor
    ceil round trunc relu silu gelu mish elu leaky_relu softplus hardsigmoid hardswish isnan isinf logical_not
    bitwise_not
"""
_COMPARISONS = " ".join(f"{name}.Tensor {name}.Scalar" for name in ("eq", "ne", "lt", "le", "gt", "ge"))
# torch makes a tensor of these operators' scalar, which then counts as an operand.
_BINARY = f"""
    add.Tensor sub.Tensor mul.Tensor div.Tensor rsub.Scalar rsub.Tensor minimum maximum pow.Tensor_Tensor logical_and
    logical_or bitwise_and.Tensor bitwise_or.Tensor where.self where.ScalarOther where.ScalarSelf {_COMPARISONS}
"""
_WITH_SCALARS = "clamp clamp.Tensor clamp_min clamp_max pow.Tensor_Scalar"
_TAKES_SCALARS_AS_TENSORS = set(operators(_BINARY))
_SWAPS_OPERANDS = (aten.rsub.Scalar, aten.rsub.Tensor)


@listed(RULES, _UNARY)
@listed(RULES, f"{_BINARY} {_WITH_SCALARS}", VARYING)
def pointwise(op: Operator, call: Arguments) -> Layout:
    dtype = type_on_tiny_operands(op, call)
    tensors = [each for each in call.values() if isinstance(each, Tensor)]
    # Otherwise it has the default type, which may be another by the flush.
    need(not dtype.is_floating_point or any(tensor.is_floating_point() for tensor in tensors))
    sizes = broadcast(*[tensor.size() for tensor in tensors])
    # Operands of another type than the arithmetic's are converted first. A condition never is.
    common = dtype
    if dtype == torch.bool and len(call) == 2:
        common = torch.result_type(*map(meta_twin, call.values()))
    operands = [
        (tensor.size(), tensor.stride() if tensor.dtype == common or name == "condition" else like(tensor).strides)
        for name, tensor in call.items()
        if isinstance(tensor, Tensor)
    ]
    if op in _TAKES_SCALARS_AS_TENSORS and len(tensors) < sum(not x.kwarg_only for x in _torch.schema_of(op).arguments):
        operands.append((torch.Size(), ()))
    return Layout(sizes, _strides(sizes, operands[::-1] if op in _SWAPS_OPERANDS else operands), 0, dtype)


def _strides(sizes: Numbers, operands: list[tuple[torch.Size, Numbers]]) -> Numbers:
    if all(shape == sizes for shape, _ in operands):
        for usual in (contiguous_strides(sizes), *([channels_last_strides(sizes)] if len(sizes) == 4 else [])):
            if all(lie_alike(sizes, strides, usual) for _, strides in operands):
                return usual
        first = operands[0][1]
        if is_dense(sizes, first) and all(strides == first for _, strides in operands):
            return first
    broadcast_strides = []
    for shape, strides in operands:
        added = len(sizes) - len(shape)
        own = [stride if size == sizes[added + dim] else 0 for dim, (size, stride) in enumerate(zip(shape, strides))]  # noqa: B905
        broadcast_strides.append([0] * added + own)
    return strides_following(sizes, broadcast_strides)


@listed(RULES, "hardtanh relu6")
def _into_a_like_tensor(op: Operator, call: Arguments) -> Layout:
    return like(call["self"], type_on_tiny_operands(op, call))


@listed(RULES, "prelu")
def _prelu(op: Operator, call: Arguments) -> Layout:
    input, slopes = call["self"], call["weight"]
    need_floats(input, slopes)
    need(slopes.dim() <= 1 and (slopes.numel() == 1 or (input.dim() > 1 and slopes.numel() == input.size(1))))
    return Layout(tuple(input.size()), preserved_strides(input.size(), input.stride()), 0, input.dtype)


@listed(RULES, "masked_fill.Scalar", VARYING)
def _masked_fill(op: Operator, call: Arguments) -> Layout:
    return contiguous(broadcast(call["self"].size(), call["mask"].size()), type_on_tiny_operands(op, call))


@listed(DEFINITIONS, "glu")
def _glu(input: Tensor, dim: int = -1) -> Tensor:
    need_floats(input)
    need(input.size(wrapped(dim, input.dim())) % 2 == 0)
    values, gates = input.chunk(2, dim)
    return values * gates.sigmoid()
