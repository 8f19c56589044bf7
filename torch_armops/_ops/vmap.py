"""`torch.vmap` rules: one call where only the first operand is mapped, else one call a sample."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .schema import PUBLIC, Operator, arm, library


def _in_one_call(op: Operator, mapped: Tensor, rest: Sequence[Any]) -> Tensor | None:
    result: Tensor | None = None
    if op is arm.gemm.default:
        if rest[0].dim() <= 2:
            result = op(mapped, *rest)
    elif mapped.dim() == 4:
        result = op(mapped, *rest)
    elif mapped.dim() == 5:
        result = op(mapped.flatten(0, 1), *rest).unflatten(0, mapped.shape[:2])
    return result


def _register(op: Operator) -> None:
    def rule(info: Any, in_dims: Sequence[Any], *args: Any) -> tuple[Tensor, int]:
        dims = [dim if isinstance(arg, Tensor) else None for arg, dim in zip(args, in_dims, strict=True)]
        if all(dim is None for dim in dims[1:]):
            result = _in_one_call(op, args[0].movedim(dims[0], 0), args[1:])
            if result is not None:
                return result, 0
        samples = [
            op(*[arg if dim is None else arg.select(dim, i) for arg, dim in zip(args, dims, strict=True)])
            for i in range(info.batch_size)
        ]
        return torch.stack(samples), 0

    torch.library.register_vmap(op, rule, lib=library)


for _op in PUBLIC:
    _register(_op)
