"""torch's max pooling of an NCHW image also finds each maximum's place, which takes ten times as long."""

from typing import no_type_check

import torch
import torch.nn.functional as F
from torch import Tensor

from .._ops.encoding import POOL_MAX, pair
from .._ops.schema import arm
from .._ops.strides import suggest_memory_format
from . import _route


def why_torch_pools(module: torch.nn.MaxPool2d, input: Tensor) -> str:
    """The reason that torch runs this call, or else an empty string."""
    if _route.is_recorded():
        return "the call is recorded"
    if module.return_indices:
        return "its indices are used"
    if not _route.is_other_inference(input, input, None):
        return _route.why_torch(input, input) or "the call is traced, or records gradients"
    if input.dim() != 4 or not input.numel():
        return "the input is not a batch of images"
    return "torch is as fast on channels-last" if suggest_memory_format(input) == torch.channels_last else ""


def _pool(module: torch.nn.MaxPool2d, input: Tensor) -> Tensor:
    empty: tuple[object, ...] = ((), [])  # torch takes these too, although its types leave them out.
    stride = module.kernel_size if module.stride in empty else module.stride
    window = {
        "kernel_size": module.kernel_size,
        "stride": stride,
        "padding": module.padding,
        "dilation": module.dilation,
    }
    pooled: Tensor = arm._pool.default(input, POOL_MAX, *map(pair, window, window.values()), module.ceil_mode)
    return pooled.clone(memory_format=torch.contiguous_format)


class MaxPool2d(torch.nn.MaxPool2d):
    """`torch.nn.MaxPool2d`, with eager inference on our kernels."""

    # TorchScript infers the result's type from `return_indices`, and misreads a comment for mypy.
    @no_type_check
    def forward(self, input: Tensor):
        if not torch.jit.is_scripting():  # noqa: SIM102  # It skips only a branch with this very condition.
            if not why_torch_pools(self, input):
                return _pool(self, input)
        window = self.kernel_size, self.stride, self.padding, self.dilation
        return F.max_pool2d(input, *window, ceil_mode=self.ceil_mode, return_indices=self.return_indices)
