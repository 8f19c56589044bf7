"""Views, whose own code in torch works on tensors without data, and copies."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ...._ops.schema import Arguments, Operator
from ...._ops.strides import strides_in_format
from .rules import DEFINITIONS, RULES, VARYING, VIEWS, Layout, aten, like, listed, need, wrapped

_LARGEST_STORAGE = 2**40
_CHANNELS_LAST_RANKS = {torch.channels_last: 4, torch.channels_last_3d: 5}


@listed(RULES, "view expand slice.Tensor select.int", VIEWS, VARYING)
@listed(RULES, "permute transpose.int t unsqueeze squeeze.dim squeeze.dims alias", VIEWS)
def _view(op: Operator, call: Arguments) -> Layout:
    base, *arguments = call.values()
    memory = torch.empty(_LARGEST_STORAGE, dtype=base.dtype, device="meta")
    twin = memory.as_strided(base.size(), base.stride(), base.storage_offset())
    return Layout.of(op(twin, *arguments[: 1 if op is aten.expand.default else None]))


@listed(DEFINITIONS, "_unsafe_view _reshape_alias")
def _reshape_in_place(tensor: Tensor, sizes: Sequence[int], strides: Any = None) -> Any:
    return aten.view.default(tensor, sizes)


@listed(DEFINITIONS, "detach")
def _detach(tensor: Tensor) -> Any:
    return aten.alias.default(tensor)


@listed(DEFINITIONS, "squeeze")
def _squeeze(tensor: Tensor) -> Any:
    return aten.squeeze.dims(tensor, list(range(tensor.dim())))


@listed(DEFINITIONS, "split_with_sizes unsafe_split_with_sizes")
def _split_with_sizes(tensor: Tensor, lengths: Sequence[int], dim: int = 0) -> list[Tensor]:
    need(min(lengths) > 0 and sum(lengths) == tensor.size(wrapped(dim, tensor.dim())))
    starts = [sum(lengths[:index]) for index in range(len(lengths))]
    return [aten.slice.Tensor(tensor, dim, start, start + n) for start, n in zip(starts, lengths, strict=True)]


@listed(DEFINITIONS, "split.Tensor unsafe_split.Tensor")
def _split(tensor: Tensor, length: int, dim: int = 0) -> list[Tensor]:
    need(length > 0)
    whole, rest = divmod(tensor.size(wrapped(dim, tensor.dim())), length)
    return _split_with_sizes(tensor, [length] * whole + [rest] * bool(rest), dim)


@listed(DEFINITIONS, "unbind.int")
def _unbind(tensor: Tensor, dim: int = 0) -> list[Tensor]:
    return [aten.select.int(tensor, dim, index) for index in range(tensor.size(wrapped(dim, tensor.dim())))]


@listed(RULES, "clone _to_copy")
def _copy(op: Operator, call: Arguments) -> Layout:
    source, memory_format = call["self"], call["memory_format"] or torch.preserve_format
    need(call.get("device") in (None, torch.device("cpu")) and call.get("layout") in (None, torch.strided))
    need(not call.get("pin_memory"))
    layout = like(source, call.get("dtype"))
    if memory_format == torch.preserve_format:
        return layout
    need(_CHANNELS_LAST_RANKS.get(memory_format, source.dim()) == source.dim())
    return layout._replace(strides=strides_in_format(layout.sizes, memory_format))
