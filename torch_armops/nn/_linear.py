from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .._ops import cache, changes, live
from .._ops.autocast import lowered
from .._ops.kept_plans import run_if_kept
from .._ops.schema import arm
from . import _route
from ._route import current_recording, is_compiling


class Linear(torch.nn.Linear):
    """`torch.nn.Linear` on our kernels, with the same arguments and state_dict.

    `fast_math` allows half-precision arithmetic on float16 tensors.
    """

    fast_math: bool = False

    # torch's `skip_init` looks for `device` among the parameters.
    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: Any = None,
        dtype: torch.dtype | None = None,
        *,
        fast_math: bool = False,
    ) -> None:
        super().__init__(in_features, out_features, bias, device, dtype)
        self.fast_math = fast_math

    def extra_repr(self) -> str:
        return super().extra_repr() + (", fast_math=True" if self.fast_math else "")

    def prepare(self) -> None:
        """Prepares the weight now, so that the first call need not."""
        weight = self.weight
        changes.forget(weight)
        if type(weight) is torch.nn.Parameter and not _route.why_torch(weight, weight):
            live.prepared_linear(cache.forms_of(weight), weight.dtype, weight, None, bool(self.fast_math))

    def forward(self, input: Tensor) -> Tensor:
        weight: Tensor | None
        bias: Tensor | None
        try:  # Several times faster than nn.Module's attribute lookup.
            weight, bias = self._parameters["weight"], self._parameters["bias"]
        except KeyError:
            weight, bias = self.weight, self.bias
        assert weight is not None
        fast_math = bool(self.fast_math)
        if not is_compiling():
            recording = current_recording()
            ready: Tensor | None = (
                recording.linear(input, weight, bias) if recording else run_if_kept(weight, fast_math, input, bias)
            )
            if ready is not None:
                return ready
        if _route.is_plain_inference(input, weight, bias):
            return live.linear_live(input, weight, bias, fast_math)
        if _route.why_torch(input, weight):
            return F.linear(input, weight, bias)
        if _route.can_reuse_prepared(input, weight, bias):
            if torch.is_autocast_enabled("cpu"):
                input, bias = lowered(input), lowered(bias)
            output: Tensor = arm._linear_live(input, weight.detach(), bias, fast_math)
        else:
            output = arm.gemm(input, weight.t(), bias, fast_math=fast_math)
        return output
