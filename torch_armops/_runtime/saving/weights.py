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
from ..._ops.encoding import DTYPES, Layer
from ..._ops.planning import plan_layer
from ..._ops.schema import Arguments, arm
from .errors import expect, integer

# The operators that take an argument named `prepared`, each with the convolution that a call does: None for a matrix.
PREPARED_OPERATORS: dict[str, Callable[[Arguments], Layer | None]] = {
    "arm._convolution.default": lambda call: Convolution.of(call).planar_layer(),
    "arm._conv2d_prepared.default": lambda call: Layer(*call["layer"]),
    "arm._conv2d_int8.default": lambda call: Layer(*call["layer"]),
    "arm._gemm_prepared.default": lambda call: None,
    "arm._linear_dynamic.default": lambda call: None,
}

_HEADER = struct.Struct("<4sIii5qq")  # csrc/core/prepared.h
_PANEL = 16
_FORM_KIND, _DEPTHWISE = 3, 1  # csrc/ops/convolution/form.h
_MAX_SIZE = 2**31 - 1


@dataclasses.dataclass(frozen=True)
class Use:
    """What a step does with its prepared weights."""

    layer: Layer | None
    tuned_for: tuple[int, ...]


def type_of(prepared: Tensor) -> torch.dtype:
    """The type of the weights that it was prepared from."""
    return DTYPES[_read_header(prepared)[3]]


def _read_header(prepared: Tensor) -> tuple[Any, ...]:
    return _HEADER.unpack(bytes(prepared[: _HEADER.size].tolist()))


def unprepare(prepared: Tensor, use: Use) -> tuple[Tensor, dict[str, Any]]:
    """The weights in the shape of torch's `Conv2d` or `Linear`, and the recipe that `prepare` takes."""
    form = extension.describe_prepared(prepared.data_ptr(), prepared.numel())  # It checks the header.
    _, _, _, type_code, *shape, _ = _read_header(prepared)
    groups, outputs, inputs, height, width = shape
    dtype, panels = DTYPES[type_code], prepared[_HEADER.size :]
    if form & _FORM_KIND != _DEPTHWISE:
        taps, used = _unpack(panels, groups, outputs, height * width * inputs, dtype)
        weight = taps.reshape(groups * outputs, height, width, inputs).permute(0, 3, 1, 2)
    else:
        rows = 1 if dtype.is_floating_point else 4  # 8-bit kernel rows go in fours, innermost.
        blocks = math.ceil(height / rows)
        taps, used = _unpack(panels, 1, groups * outputs, blocks * width * rows, dtype)
        weight = (
            taps.reshape(-1, blocks, width, rows).transpose(2, 3).reshape(-1, 1, blocks * rows, width)[:, :, :height]
        )
    recipe: dict[str, Any] = {}
    if use.layer is None:
        weight = weight.reshape(groups, outputs, inputs).squeeze(0)
    else:
        recipe = {"convolution": use.layer._asdict(), "form": form}
    weight = weight.contiguous()
    # A form that this file does not know must not turn into wrong weights.
    if not torch.equal(prepare(weight, recipe)[: _HEADER.size + used], prepared[: _HEADER.size + used]):
        raise RuntimeError(f"prepared weights of form {form} and shape {shape} do not hold their plain taps")
    if use.layer is not None and use.tuned_for:  # Otherwise the form stays. Each suits any CPU.
        recipe = {"convolution": use.layer._asdict(), "tuned_for": list(use.tuned_for)}
    return weight, recipe


def _unpack(panels: Tensor, groups: int, outputs: int, depth: int, dtype: torch.dtype) -> tuple[Tensor, int]:
    """A row of `depth` taps for each output of each group, and how many bytes their panels take."""
    count = groups * math.ceil(outputs / _PANEL)
    if dtype.is_floating_point:
        used = count * depth * _PANEL * 4
        rows = panels[:used].view(torch.float32).view(count, depth, _PANEL).transpose(1, 2).to(dtype)
    else:
        padded = math.ceil(depth / 8) * 8
        used = count * padded * _PANEL
        rows = panels[:used].view(count, padded // 4, _PANEL, 4).transpose(1, 2).reshape(count, _PANEL, padded)
        rows = rows ^ 0x80 if dtype == torch.uint8 else rows.view(dtype)
    return rows[:, :, :depth].reshape(groups, -1, depth)[:, :outputs], used


def prepare(weight: Tensor, recipe: dict[str, Any]) -> Tensor:
    if "convolution" not in recipe:
        matrix: Tensor = arm._prepare_gemm(weight.mT)
        return matrix
    layer = layer_from(recipe["convolution"])
    if "tuned_for" in recipe:
        example = torch.empty(shape_from(recipe["tuned_for"]), dtype=weight.dtype, device="meta")
        form = plan_layer(example, weight, layer).form
    else:
        form = integer(recipe["form"], "a form", 0, _MAX_SIZE)
    prepared: Tensor = arm._prepare_conv2d(weight, layer, form)
    return prepared


def layer_from(fields: Any) -> Layer:
    named = expect(fields, dict, "a convolution")
    return Layer(**{name: integer(number, f"a convolution's {name}", 0, _MAX_SIZE) for name, number in named.items()})


def shape_from(sizes: Any) -> tuple[int, ...]:
    return tuple(integer(size, "a size", 0, _MAX_SIZE) for size in expect(sizes, list, "a shape"))
