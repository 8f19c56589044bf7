"""Reads prepared weights. Every form starts with the plain taps, so nothing is lost."""

from typing import NamedTuple

import torch
from torch import Tensor

from .._native import extension
from .encoding import DTYPES


class Contents(NamedTuple):
    dtype: torch.dtype  # Of the weights that they were prepared from.
    form: int  # As the operator that prepared them takes it.
    shape: tuple[int, ...]  # Groups or matrices, the outputs and inputs of each, and the kernel's height and width.


def contents_of(prepared: Tensor) -> Contents:
    code, form, shape = extension.describe_prepared(prepared)
    return Contents(DTYPES[code], form, shape)


def is_prepared(tensor: Tensor) -> bool:
    try:
        contents_of(tensor)
    except RuntimeError:
        return False
    return True


def type_of(prepared: Tensor) -> torch.dtype:
    return contents_of(prepared).dtype


def plain_taps(prepared: Tensor) -> Tensor:
    """The weights in the shape of torch's `Conv2d`."""
    dtype, _, (groups, outputs, *rest) = contents_of(prepared)
    weight = torch.empty((groups * outputs, *rest), dtype=dtype, device="cpu")
    extension.unprepare(prepared, weight)
    return weight
