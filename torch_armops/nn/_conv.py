from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .. import _torch
from .._ops import cache, functional, live_convolution
from .._ops.autocast import lowered
from .._ops.convolution import Convolution
from .._ops.encoding import Padding, Pair, algorithm_code
from .._ops.kept_plans import Call, run_if_kept
from .._ops.schema import arm
from . import _route
from ._options import ConvolutionOptions
from ._route import current_recording, is_compiling


def _describe(
    weight: Tensor, stride: Pair, padding: Padding, dilation: Pair, groups: int, algorithm: str | None, fast_math: bool
) -> Convolution:
    return Convolution.of_conv2d(
        weight.shape, stride, padding, dilation, groups, algorithm=algorithm_code(algorithm), fast_math=bool(fast_math)
    )


def _settings(module: Any, padding: Padding) -> tuple[Any, ...]:
    """Users do edit a layer's stride or dilation in place, so each call reads them all."""
    return module.stride, padding, module.dilation, module.groups, module.algorithm, module.fast_math


def prepared_call(module: Any, input: Tensor, weight: Tensor) -> tuple[Tensor, Call]:
    """The input that arm::_convolution is given, and the rest of that call."""
    settings = _settings(module, module.padding)
    return input, live_convolution.prepared_call(cache.forms_of(weight), input, weight, settings, _describe)


class Conv2d(ConvolutionOptions, torch.nn.Conv2d):
    """`torch.nn.Conv2d` on our kernels, with the same arguments and state_dict.

    `fast_math` allows larger Winograd tiles and half-precision arithmetic. `algorithm="direct"` rules Winograd out.
    """

    def forward(self, input: Tensor) -> Tensor:
        weight: Tensor | None
        bias: Tensor | None
        try:  # Several times faster than nn.Module's attribute lookup.
            weight, bias = self._parameters["weight"], self._parameters["bias"]
        except KeyError:
            weight, bias = self.weight, self.bias
        assert weight is not None
        return self._conv_forward(input, weight, bias)

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if not is_compiling() and self.padding_mode == "zeros":
            recording = current_recording()
            if recording is None:
                ready = run_if_kept(weight, _settings(self, self.padding), input, bias)
                if ready is not None:
                    return ready
            elif not _route.has_own_options(self, recording):
                output: Tensor = recording.conv2d(
                    input, weight, bias, self.stride, self.padding, self.dilation, self.groups
                )
                return output
        plain = _route.is_plain_inference(input, weight, bias)
        if not plain and (recording := _route.recording_that_would_override(self)):
            with recording.paused(_route.OWN_OPTIONS):
                return self._conv_forward(input, weight, bias)
        if not plain and (_route.is_recorded() or _route.why_torch(input, weight)):
            output = super()._conv_forward(input, weight, bias)
            return output
        padding: Padding = self.padding
        if self.padding_mode != "zeros":
            input, padding = F.pad(input, _torch.padding_by_side(self), self.padding_mode), 0
        settings = _settings(self, padding)
        if plain:
            output = live_convolution.convolve(cache.forms_of(weight), input, weight, bias, settings, _describe)
        elif _route.can_reuse_prepared(input, weight, bias):
            if torch.is_autocast_enabled("cpu"):
                input, bias = lowered(input), lowered(bias)
            layer = _describe(weight, *settings)
            geometry = (layer.stride, layer.padding, layer.dilation, False, layer.output_padding, layer.groups)
            output = arm._convolution_live(input, weight.detach(), bias, *geometry, layer.algorithm, layer.fast_math)
        else:
            output = functional.conv2d(
                input,
                weight,
                bias,
                self.stride,
                padding,
                self.dilation,
                self.groups,
                fast_math=self.fast_math,
                algorithm=self.algorithm,
            )
        return output
