"""One description for a convolution of any rank, and how its weights are arranged for preparing."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .encoding import CHANNELS_LAST, Padding, Pair, four_paddings, pair


class Convolution(NamedTuple):
    """These are arguments of arm::_convolution, by the same names. csrc/ops/convolution/convolution.h reads them."""

    weight_shape: tuple[int, ...]  # The outputs, the inputs of a group, and the kernel. For a transposed layer too.
    stride: tuple[int, ...]
    padding: tuple[int, ...]  # Before and after each dimension.
    dilation: tuple[int, ...]
    groups: int = 1
    transposed: bool = False
    output_padding: tuple[int, ...] = (0,)
    algorithm: int = 0
    fast_math: bool = False
    layout: int = CHANNELS_LAST

    @classmethod
    def of(cls, call: Mapping[str, Any]) -> "Convolution":
        """From arguments by their names, among which there may be others."""
        fields: dict[str, Any] = {name: call[name] for name in cls._fields if name in call}
        return cls(**{name: tuple(each) if isinstance(each, list) else each for name, each in fields.items()})  # type: ignore[arg-type]

    @classmethod
    def pointwise(cls, outputs: int, group_inputs: int, groups: int = 1) -> "Convolution":
        return cls((outputs, group_inputs, 1, 1), (1, 1), (0, 0, 0, 0), (1, 1), groups)

    @classmethod
    def of_conv2d(
        cls,
        weight_shape: Sequence[int],
        stride: Pair = 1,
        padding: Padding = 0,
        dilation: Pair = 1,
        groups: int = 1,
        **others: Any,
    ) -> "Convolution":
        """From the arguments of `armops.conv2d`."""
        left, right, top, bottom = four_paddings(padding, weight_shape, stride, dilation)
        return Convolution(
            weight_shape=tuple(weight_shape),
            stride=tuple(pair("stride", stride)),
            padding=(top, bottom, left, right),
            dilation=tuple(pair("dilation", dilation)),
            groups=groups,
            **others,
        )

    def as_2d(self) -> "Convolution":
        """The 2-D layer whose weights, from `weight_as_2d`, are prepared for this one."""
        outputs, inputs, *kernel = self.weight_shape
        if self.transposed:
            in_one_row = (outputs, inputs, 1, math.prod(kernel))
            return Convolution.of_conv2d(in_one_row, groups=self.groups, transposed=True, fast_math=self.fast_math)
        depth, height, width = (1, 1, *kernel)[-3:]
        return self._replace(
            weight_shape=(outputs, depth * inputs, height, width),
            stride=(1, *self.stride)[-2:],
            padding=(0, 0, *self.padding)[-4:],
            dilation=(1, *self.dilation)[-2:],
            output_padding=(0,),
            layout=CHANNELS_LAST,
        )

    def input_as_2d(self, shape: Sequence[int]) -> tuple[int, ...]:
        """For a batch of that shape, the batch on which `as_2d` does the same work."""
        if self.transposed:
            return (*shape[:2], 1, math.prod(shape[2:]))
        if self.rank < 3:
            return (*shape[:2], *(1, *shape[2:])[-2:])
        return (shape[0] * self.output_sizes(tuple(shape[2:]))[0], shape[1] * self.weight_shape[2], *shape[3:])

    @property
    def rank(self) -> int:
        return len(self.weight_shape) - 2

    def arguments(self) -> dict[str, Any]:
        return {name: list(each) if isinstance(each, tuple) else each for name, each in self._asdict().items()}

    def output_sizes(self, sizes: tuple[int, ...], ceil_mode: bool = False) -> list[int]:
        """From the input's spatial sizes, which may be symbolic."""
        outputs = []
        for axis, size in enumerate(sizes):
            span = self.dilation[axis] * (self.weight_shape[2 + axis] - 1) + 1
            padding, stride = self.padding[2 * axis] + self.padding[2 * axis + 1], self.stride[axis]
            extra = self.output_padding[axis % len(self.output_padding)]
            grown = (size - 1) * stride + span - padding + extra
            shrunk = (size + padding - span + (stride - 1 if ceil_mode else 0)) // stride + 1
            outputs.append(grown if self.transposed else shrunk)
        return outputs


def why_no_kernel(torch_weight_shape: Sequence[int], groups: int, transposed: bool) -> str:
    """The reason that torch keeps such a layer, or else an empty string."""
    group_inputs = torch_weight_shape[0] // groups if transposed else torch_weight_shape[1]
    if groups > 1 and group_inputs == 1 and (transposed or len(torch_weight_shape) == 5):
        return "transposed and 3-D depthwise layers have no prepared form"
    return ""


def weight_as_2d(weight: Tensor, stride: tuple[int, ...], dilation: tuple[int, ...], transposed: bool) -> Tensor:
    """A weight of `Convolution.weight_shape` as that of the 2-D layer which arm::_prepare_convolution prepares."""
    if transposed:
        return weight.flatten(2)[:, :, None, _taps_by_phase(weight.shape[2:], stride, dilation)]
    if weight.dim() == 5:  # The inputs of each z tap follow those of the tap before.
        return weight.transpose(1, 2).flatten(1, 2)
    return weight.unsqueeze(2) if weight.dim() == 3 else weight


def _taps_by_phase(kernel: tuple[int, ...], stride: tuple[int, ...], dilation: tuple[int, ...]) -> list[int]:
    """The order that csrc/ops/convolution/transposed.cpp describes."""
    axes = [1, 2, 0] if len(kernel) == 3 else list(range(len(kernel)))
    taps = list(itertools.product(*map(range, kernel)))

    def place(number: int) -> list[int]:
        tap = taps[number]
        return [*[tap[axis] * dilation[axis] % stride[axis] for axis in axes], *[-tap[axis] for axis in axes]]

    return sorted(range(len(taps)), key=place)


def outputs_first(weight: Tensor, groups: int) -> Tensor:
    """A transposed layer's weight, from torch's [inputs, outputs / groups, ...] to [outputs, inputs / groups, ...]."""
    return torch.unflatten(weight, 0, (groups, -1)).transpose(1, 2).flatten(0, 1)
