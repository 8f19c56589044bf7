"""Notices calls of code that could use a pending tensor without telling torch, as a pybind extension does.

Only Python's profiling hook sees those, and that slows Python down. So it is on for a method's first call, and after
any operation that the model has not made before. TorchScript has just two ways in, and those are always watched.
"""

import functools
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch
from torch import nn

from ..._native import extension
from ...nn._encoders import would_nest

_ENCODER = nn.TransformerEncoder.forward.__code__
_HARMLESS = {*sys.stdlib_module_names, "numpy", "optree", "torch", "torch_armops"}
_PASS_OVERRIDES_BY = ("_to_dlpack", "_to_dlpack_versioned", "_make_subclass")


class TorchScript(functools.partial[Any]):
    """The recorder knows nothing of a function of this type, so it flushes before one is called, and names it so."""


@functools.cache
def watch_torchscript() -> None:
    """A script's writes to a plain tensor pass every mode by. Outside a recording, this changes nothing."""
    for kind in (getattr(torch, name, None) for name in ("ScriptFunction", "ScriptMethod")):
        if kind is not None:  # torch means to drop it.
            kind.__call__ = extension.Shortcut(TorchScript(kind.__call__))


def _is_foreign(function: Any) -> bool:
    owner = function.__self__
    module = function.__module__ or (owner if isinstance(owner, type) else type(owner)).__module__
    if function.__module__ is None and module.partition(".")[0] not in _HARMLESS:
        # A method that a class of the user's inherits, such as a dict's.
        kinds = (owner if isinstance(owner, type) else type(owner)).__mro__
        module = next((kind for kind in reversed(kinds) if function.__name__ in vars(kind)), type).__module__
    return module.partition(".")[0] not in _HARMLESS or function.__name__ in _PASS_OVERRIDES_BY


def sentry(on_extension: Callable[[str], None], on_intolerant: Callable[[str], None]) -> Callable[..., None]:
    """A function for `sys.setprofile`, which calls these with a name before such code runs.

    Intolerant code does something else if there is a torch function mode.
    """

    def hook(frame: FrameType, event: str, function: Any) -> None:
        if event == "c_call":
            if _is_foreign(function):
                on_extension(".".join(filter(None, (function.__module__, function.__name__))))
        elif event == "call" and frame.f_code.co_name == "compile_wrapper":  # What torch.compile returns.
            on_intolerant("a compiled function")
        elif event == "call" and frame.f_code is _ENCODER:
            given = frame.f_locals
            if would_nest(given["self"], given["src"], given["mask"], given["src_key_padding_mask"]):
                on_intolerant("a TransformerEncoder with padding, which `accelerate` has not been given")

    return hook
