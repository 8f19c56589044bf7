"""Plans that are kept with a weight's state, so that a module's steady call is one call into the extension.

`run_if_kept(weight, settings, *operands)` checks the context, the tensors and the weight's mark, and runs the plan that
`run` kept for such a call. It gives None if there is none, or if anything but the kernel should see the call.
`settings` are whatever else the plan depends on.
"""

import types
from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import Tensor

from .. import _torch
from .._native import extension
from . import changes
from .cache import Forms
from .schema import Operator, bind

OPERAND = ...  # Among a call's arguments, the place of its next operand.
_MAX_PLANS = 32  # For each weight in a storage.

run_if_kept: Callable[..., Tensor | None] = extension.run_if_kept
extension.set_plan_hooks(
    types.SimpleNamespace(
        tensor_type=Tensor,
        parameter_type=torch.nn.Parameter,
        marked=changes.marked,
        is_marked=_torch.is_copy_on_write,
        has_storage=_torch.has_storage,
        is_autocast_enabled=_torch.any_autocast_enabled,
        observers=(
            extension.current_recording,
            _torch.function_modes,
            _torch.dispatch_modes,
            _torch.transforms_active,
            _torch.jit_is_tracing,
            _torch.takes_tangents,
            _torch.is_profiling,
        ),
    )
)


class Call:
    """An operator with its prepared weights and settings. The output must have the first operand's type."""

    def __init__(self, op: Operator, *arguments: Any, **keywords: Any) -> None:
        self.name, self.arguments = _torch.name_of(op), tuple(bind(op, arguments, keywords).values())
        self._given, self._keywords, self._dispatch = arguments, keywords, _torch.entry_point(op)
        self._places = [place for place, argument in enumerate(arguments) if argument is OPERAND]

    def dispatch(self, *operands: Tensor | None) -> Tensor:
        arguments = list(self._given)
        for place, operand in zip(self._places, operands, strict=True):
            arguments[place] = operand
        output: Tensor = self._dispatch(*arguments, **self._keywords)
        return output


def run(call: Call, forms: Forms, weight: Tensor, settings: Hashable, *operands: Tensor | None) -> Tensor:
    """Runs a call that was prepared from those forms of the weight, and keeps its plan."""
    plans = forms.state.plans
    if len(plans) > _MAX_PLANS * len(forms.state.forms):
        plans.clear()
    output: Tensor | None = extension.run_and_keep(plans, call.name, call.arguments, weight, settings, *operands)
    return call.dispatch(*operands) if output is None else output
