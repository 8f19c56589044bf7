"""The stand-in for a method of an accelerated model, which runs it captured when it can.

Pickles of accelerated models name this file and its class, and hold its attributes: rename none.
"""

from typing import Any

import torch
from torch import Tensor, nn

from ... import _torch
from ..._runtime import forks
from ...nn._stand_ins import StandIn
from .captures import Captures, Site
from .sizes import watch_sizes

_is_dynamo_compiling = torch.compiler.is_dynamo_compiling


class Entry(StandIn):
    """Only the outermost entry of a call is captured, with those inside it, unless that has to stay Python."""

    site: Site | None = None

    def __init__(self, module: nn.Module, name: str, captures: Captures) -> None:
        super().__init__(module, name)
        self.captures = captures

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if _is_dynamo_compiling():
            watch_sizes()
        elif self._may_capture([*args, *kwargs.values()]):
            if self.site is None:
                shapes = [weight.shape for weight in self.module.parameters()]
                self.site = self.captures.site((type(self.module), self.name, *shapes))
            return self.site.run(self, args, kwargs)
        return self.call_own(*args, **kwargs)

    def _may_capture(self, arguments: list[Any]) -> bool:
        gradients = torch.is_grad_enabled()
        if gradients and any(weight.requires_grad for weight in self.module.parameters()):
            return False
        for each in arguments:
            if isinstance(each, torch.fx.Proxy):
                return False
            if isinstance(each, Tensor) and (not each.is_cpu or each.is_nested or (gradients and each.requires_grad)):
                return False
        # A lazy module's first call makes its weights.
        if self.site is None and any(map(nn.parameter.is_lazy, [*self.module.parameters(), *self.module.buffers()])):
            return False
        return not (
            forks.tracing._is_owned()  # type: ignore[attr-defined]  # optimize is comparing a graph with the model.
            or torch.compiler.is_exporting()
            or _torch.dispatch_modes()
            or _torch.jit_is_tracing()
            or _torch.transforms_active()
            or _torch.takes_tangents()
            # A checkpoint runs its part again for the backward pass, and dropout must then drop the same values.
            or (self.module.training and _torch.inside_autograd_function())
        )

    def __getstate__(self) -> dict[str, Any]:
        return {name: member for name, member in vars(self).items() if name != "site"}
