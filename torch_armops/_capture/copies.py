"""Copies of a model that tracing may run and change."""

import copy
import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn


def _weights(model: nn.Module) -> Iterator[Tensor]:
    return itertools.chain(model.parameters(), model.buffers())


def _copy(model: nn.Module, replacements: Mapping[int, Tensor]) -> nn.Module:
    """A deep copy in which the tensors with these ids are replaced."""
    memo: dict[int, Any] = dict(replacements)
    for module in model.modules():
        # Such as the weight that weight_norm leaves behind, which deepcopy refuses.
        computed = [x for x in vars(module).values() if isinstance(x, Tensor) and not x.is_leaf]
        memo |= {id(x): x.detach().clone() for x in computed}
    return copy.deepcopy(model, memo)


def hollow_copy(model: nn.Module, device: str) -> nn.Module:
    """A copy whose weights hold no values. On the CPU they are address space that is never touched."""

    def hollow(tensor: Tensor) -> Tensor:
        empty = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=device)
        return nn.Parameter(empty, tensor.requires_grad) if isinstance(tensor, nn.Parameter) else empty

    return _copy(model, {id(tensor): hollow(tensor) for tensor in _weights(model)})


def private_copy(model: nn.Module) -> nn.Module:
    """Tracing runs the model's Python, which may set attributes. The weights are shared: nothing writes to them."""
    try:
        return _copy(model, {id(tensor): tensor for tensor in _weights(model)})
    except Exception:  # It holds a lock, a file or the like.
        return model
