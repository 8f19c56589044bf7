"""Turns prepared weights back into plain ones, and prepares those again for this CPU.

Every prepared form starts with the plain taps, in the panels of csrc/ops/product/panels.h, so nothing is lost.
"""

import dataclasses
import math
import struct
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..._native import extension
from ..._ops.convolution import Convolution
from ..._ops.encoding import DTYPES, Layer, matrix_form
from ..._ops.planning import plan_convolution
from ..._ops.schema import Arguments, arm
from .errors import expect, integer

# The operators that take an argument named `prepared`, each with the convolution that a call does: None for a matrix.
PREPARED_OPERATORS: dict[str, Callable[[Arguments], Layer | None]] = {
    "arm._convolution.default": lambda call: Convolution.of(call).planar_layer(),
    "arm._conv2d_prepared.default": lambda call: Layer(*call["layer"]),
    "arm._conv2d_int8.default": lambda call: Layer(*call["layer"]),
    "arm._gemm_prepared.default": lambda call: None,
    "arm._linear_dynamic.default": lambda call: None,
    "arm._recurrence.default": lambda call: None,
}

_HEADER = struct.Struct("<4sIii5qq")  # csrc/core/prepared.h
_PANEL = 16
_FORM_KIND, _DEPTHWISE, _PACKING_SHIFT = 3, 1, 11  # csrc/ops/convolution/form.h
_MATRIX_FORM = -1
_FLOAT32, _OWN_TYPE, _FOURS = range(3)  # The packings of csrc/ops/product/panels.h.
_MAX_SIZE = 2**31 - 1


@dataclasses.dataclass(frozen=True)
class Use:
    """What a step does with its prepared weights."""

    layer: Layer | None
    tuned_for: tuple[int, ...]
    fast_math: bool = False
    transposed: bool = False


def plain_taps(prepared: Tensor) -> tuple[Tensor, int]:
    """The weights in the shape of torch's `Conv2d`, and how many bytes after the header hold them."""
    form = extension.describe_prepared(prepared.data_ptr(), prepared.numel())  # It checks the header.
    groups, outputs, inputs, height, width = _read_header(prepared)[4:-1]
    dtype, panels, packing = type_of(prepared), prepared[_HEADER.size :], _packing(form)
    if form < 0 or form & _FORM_KIND != _DEPTHWISE:
        taps, used = _unpack(panels, groups, outputs, height * width * inputs, dtype, packing)
        return taps.reshape(groups * outputs, height, width, inputs).permute(0, 3, 1, 2), used
    rows = 1 if dtype.is_floating_point else 4  # 8-bit kernel rows go in fours, innermost.
    blocks = math.ceil(height / rows)
    taps, used = _unpack(panels, 1, groups * outputs, blocks * width * rows, dtype, packing)
    return taps.reshape(-1, blocks, width, rows).transpose(2, 3).reshape(-1, 1, blocks * rows, width)[
        :, :, :height
    ], used


def _packing(form: int) -> int:
    return _MATRIX_FORM - form if form < 0 else form >> _PACKING_SHIFT & 3


def type_of(prepared: Tensor) -> torch.dtype:
    """The type of the weights that it was prepared from."""
    return DTYPES[_read_header(prepared)[3]]


def _read_header(prepared: Tensor) -> tuple[Any, ...]:
    return _HEADER.unpack(bytes(prepared[: _HEADER.size].tolist()))


def unprepare(prepared: Tensor, use: Use) -> tuple[Tensor, dict[str, Any]]:
    """The weights in the shape of torch's `Conv2d` or `Linear`, and the recipe that `prepare` takes."""
    weight, used = plain_taps(prepared)
    _, _, form, _, *shape, _ = _read_header(prepared)
    recipe: dict[str, Any]
    if use.layer is None:
        weight, recipe = weight.reshape(shape[:3]).squeeze(0), {"form": _packing(form)}
    else:
        recipe = {"convolution": use.layer._asdict(), "form": form}
    weight = weight.contiguous()
    # A form that this file does not know must not turn into wrong weights.
    if not torch.equal(prepare(weight, recipe)[: _HEADER.size + used], prepared[: _HEADER.size + used]):
        raise RuntimeError(f"prepared weights of form {form} and shape {shape} do not hold their plain taps")
    if use.tuned_for:  # Otherwise the form stays. Each suits any CPU.
        del recipe["form"]
        recipe["tuned_for"] = list(use.tuned_for)
        recipe |= {"fast_math": use.fast_math} if use.layer is None else {"transposed": use.transposed}
    return weight, recipe


def _unpack(
    panels: Tensor, groups: int, outputs: int, depth: int, dtype: torch.dtype, packing: int
) -> tuple[Tensor, int]:
    """A row of `depth` taps for each output of each group, and how many bytes their panels take."""
    count = groups * math.ceil(outputs / _PANEL)
    stored = torch.uint8 if not dtype.is_floating_point else torch.float32 if packing == _FLOAT32 else dtype
    # Each output has this many steps of the depth side by side, and the depth is padded to a multiple of the second.
    together, multiple = (4, 8) if stored == torch.uint8 else (4, 4) if packing == _FOURS else (1, 1)
    padded = math.ceil(depth / multiple) * multiple
    used = count * padded * _PANEL * stored.itemsize
    rows = panels[:used].view(stored).view(count, padded // together, _PANEL, together).transpose(1, 2)
    rows = rows.reshape(count, _PANEL, padded)
    rows = rows.to(dtype) if dtype.is_floating_point else rows ^ 0x80 if dtype == torch.uint8 else rows.view(dtype)
    return rows[:, :, :depth].reshape(groups, -1, depth)[:, :outputs], used


def prepare(weight: Tensor, recipe: dict[str, Any]) -> Tensor:
    tuned_for = shape_from(recipe["tuned_for"]) if "tuned_for" in recipe else None
    form = integer(recipe.get("form", 0), "a form", 0, _MAX_SIZE)
    if "convolution" not in recipe:
        if tuned_for:
            form = matrix_form(weight.dtype, tuned_for, expect(recipe["fast_math"], bool, "fast_math"))
        matrix: Tensor = arm._prepare_gemm(weight.mT, form)
        return matrix
    layer = layer_from(recipe["convolution"])
    if tuned_for is not None:
        planar = Convolution.of_layer(layer)._replace(
            transposed=expect(recipe.get("transposed", False), bool, "transposed")
        )
        form = plan_convolution(torch.empty(tuned_for, dtype=weight.dtype, device="meta"), weight, planar).form
    prepared: Tensor = arm._prepare_conv2d(weight, layer, form)
    return prepared


def layer_from(fields: Any) -> Layer:
    named = expect(fields, dict, "a convolution")
    return Layer(**{name: integer(number, f"a convolution's {name}", 0, _MAX_SIZE) for name, number in named.items()})


def shape_from(sizes: Any) -> tuple[int, ...]:
    return tuple(integer(size, "a size", 0, _MAX_SIZE) for size in expect(sizes, list, "a shape"))
