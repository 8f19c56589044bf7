"""Which calls a program serves."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .plain import plain


def compile_guards(guards: Sequence[str]) -> Callable[[Sequence[Sequence[int]]], bool]:
    # The built-in max and min would add guards of their own when this module is itself traced.
    names: dict[str, Any] = {
        "math": math,
        "torch": torch,
        "max": lambda *sizes: functools.reduce(torch.sym_max, sizes),
        "min": lambda *sizes: functools.reduce(torch.sym_min, sizes),
    }
    lines = ["def hold(shapes):", *[f"if not ({guard}): return False" for guard in guards], "return True"]
    exec(compile("\n    ".join(lines), "<torch_armops guards>", "exec"), names)
    hold: Callable[[Sequence[Sequence[int]]], bool] = names["hold"]
    return hold


class Acceptance:
    def __init__(self, data: dict[str, Any]) -> None:
        self.data = data
        self._guards_hold = compile_guards(data["guards"])

    def accepts(self, inputs: Any, tensors: Sequence[Tensor]) -> bool:
        """Whether the steps give the model's values for this call."""
        if (plain(inputs) if self.data.get("takes_any_classes") else inputs) != self.data["inputs"]:
            return False
        for tensor, (dtype, rank, _) in zip(tensors, self.data["tensors"], strict=True):
            if tensor.dtype != dtype or tensor.dim() != rank:
                return False
        return self._guards_hold([tensor.shape for tensor in tensors])

    def suits_layout(self, tensors: Sequence[Tensor]) -> bool:
        """Whether the outputs also get the model's strides."""
        for tensor, (_, _, order) in zip(tensors, self.data["tensors"], strict=True):
            strides = [tensor.stride(dim) for dim in order or () if tensor.shape[dim] > 1 and tensor.stride(dim) > 0]
            for i in range(1, len(strides)):
                if strides[i - 1] < strides[i]:
                    return False
        return True
