import torch
import torch.nn.functional as F
from torch import Tensor

from .. import _torch
from .._ops import cache, functional, live
from .._ops.autocast import lowered
from .._ops.encoding import Layer, Padding, algorithm_code, conv_layer
from .._ops.schema import arm
from . import _route
from ._options import ConvolutionOptions

# The overload's C++ entry point. It skips a Python frame, and only plain tensors reach it.
_run_prepared = _torch.entry_point(arm._conv2d_prepared.default)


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
        plain = _route.is_plain_inference(input, weight, bias)
        output: Tensor
        if not plain and (recording := _route.recording_that_would_override(self)):
            with recording.paused(_route.OWN_OPTIONS):
                return self._conv_forward(input, weight, bias)
        if not plain and (_route.is_recorded() or _route.why_torch(input, weight)):
            output = super()._conv_forward(input, weight, bias)
            return output
        padding: Padding = self.padding
        if self.padding_mode != "zeros":
            input, padding = F.pad(input, _torch.padding_by_side(self), self.padding_mode), 0
        if plain:
            output = _run_prepared(input, *self._prepared(input, weight, padding), bias)
        elif _route.can_reuse_prepared(input, weight, bias):
            if torch.is_autocast_enabled("cpu"):
                input, bias = lowered(input), lowered(bias)
            output = arm._conv2d_live(input, weight.detach(), list(self._layer(weight, padding)), bias)
        else:
            geometry = (self.stride, padding, self.dilation, self.groups)
            output = functional.conv2d(
                input, weight, bias, *geometry, fast_math=self.fast_math, algorithm=self.algorithm
            )
        return output

    def _layer(self, weight: Tensor, padding: Padding) -> Layer:
        geometry = conv_layer(weight.shape, self.stride, padding, self.dilation, self.groups)
        fields = [*geometry[: Layer._fields.index("algorithm")], algorithm_code(self.algorithm), int(self.fast_math)]
        return Layer(*fields)

    def _prepared(self, input: Tensor, weight: Tensor, padding: Padding) -> tuple[Tensor, list[int]]:
        forms = cache.forms_of(weight)
        # Users do edit a layer's stride or dilation in place, so all of it is in the key.
        call = (input.shape, self.stride, padding, self.dilation, self.groups, self.algorithm, self.fast_math)
        try:
            arguments: tuple[Tensor, list[int]] = forms.calls[call]
        except KeyError:
            arguments = live.prepared_conv2d(forms, input, weight, self._layer(weight, padding))
            forms.remember(call, arguments)
        except TypeError:  # An attribute was set to a list, which cannot be a key.
            arguments = live.prepared_conv2d(forms, input, weight, self._layer(weight, padding))
        return arguments
