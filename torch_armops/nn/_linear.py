import torch
import torch.nn.functional as F
from torch import Tensor

from .._ops import cache, live
from .._ops.autocast import lowered
from .._ops.schema import arm
from . import _route


class Linear(torch.nn.Linear):
    """`torch.nn.Linear` on our kernels, with the same arguments and state_dict."""

    def prepare(self) -> None:
        """Refreshes the prepared weights. Needed only after writing a few elements through `.data`."""
        weight = self.weight
        cache.forget(weight)
        if type(weight) is torch.nn.Parameter and not _route.why_torch(weight, weight):
            live.prepared_linear(cache.forms_of(weight), weight.dtype, weight)

    def forward(self, input: Tensor) -> Tensor:
        weight: Tensor | None
        bias: Tensor | None
        try:  # Several times faster than nn.Module's attribute lookup.
            weight, bias = self._parameters["weight"], self._parameters["bias"]
        except KeyError:
            weight, bias = self.weight, self.bias
        assert weight is not None
        if _route.is_plain_inference(input, weight, bias):
            return live.linear_live(input, weight, bias)
        if _route.is_rewritten() or _route.why_torch(input, weight):
            return F.linear(input, weight, bias)
        if _route.can_reuse_prepared(input, weight, bias):
            if torch.is_autocast_enabled("cpu"):
                input, bias = lowered(input), lowered(bias)
            output: Tensor = arm._linear_live(input, weight.detach(), bias)
        else:
            output = arm.gemm(input, weight.t(), bias)
        return output
