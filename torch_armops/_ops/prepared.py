"""Reads prepared weights. Every form but those in blocks starts with the plain taps, so nothing is lost."""

from typing import NamedTuple

import torch
from torch import Tensor

from .._native import extension
from .encoding import BLOCK_FORMS, DTYPE_CODES, DTYPES
from .schema import arm

_FORM_SIGN_BYTE = 11  # In the header of csrc/core/prepared.h, where only matrices have a negative form.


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


def block_precision(prepared: Tensor) -> torch.dtype | None:
    """int8 or int4, if they are matrices in blocks."""
    form = contents_of(prepared).form
    is_matrix = int(prepared[_FORM_SIGN_BYTE]) >= 128
    return next((precision for precision, each in BLOCK_FORMS.items() if is_matrix and each == form), None)


def dequantized(matrix: Tensor) -> Tensor:
    """The values of one matrix in blocks, exactly: in float32, and in the shape of torch's `Linear`."""
    dtype, _, (_, outputs, inputs, *_) = contents_of(matrix)
    every_output = torch.arange(outputs, device="cpu")
    weight: Tensor = arm._embedding_prepared(matrix, every_output, [DTYPE_CODES[dtype], inputs, outputs], True)
    return weight


def plain_taps(prepared: Tensor) -> Tensor:
    """The weights in the shape of torch's `Conv2d`."""
    dtype, _, (groups, outputs, *rest) = contents_of(prepared)
    weight = torch.empty((groups * outputs, *rest), dtype=dtype, device="cpu")
    extension.unprepare(prepared, weight)
    return weight
