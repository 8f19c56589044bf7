"""Serves the modules and functions that older files name."""

import sys
import types
from collections.abc import Callable
from typing import Any

from torch import nn

from .._runtime.origin import Parts
from .._runtime.saving import operators
from ..nn import _stand_ins
from . import accelerated, norms
from .operators import with_todays_steps


def serve_old_names(make_frozen: Callable[[Parts], nn.Module], install: accelerated.Install) -> None:
    def load(version: int, state: dict[str, Any]) -> nn.Module:
        from . import pickles  # Most processes never need it.

        return make_frozen(with_todays_steps(pickles.read(version, state)))

    _serve("_graph")
    _serve("_graph.frozen", load=load)
    _serve("_runtime.saving.pickles", load=load)
    _serve("_capture")
    _serve("_capture.copies", new_parametrized=_new_parametrized)
    _serve("_api.accelerated")
    _serve("_api.accelerated.captures", Captures=accelerated.Captures)
    _serve("_api.accelerated.entries", Entry=accelerated.Entry)
    vars(_stand_ins).update(_new_module=accelerated.module_maker(install), _Reducer=accelerated.Reducer)
    operators.allow("norms.group_norm", norms.group_norm)
    operators.allow("norms.vector_norm", norms.vector_norm)


def _serve(path: str, **members: Any) -> None:
    module = types.ModuleType(f"torch_armops.{path}")
    vars(module).update(members)
    sys.modules[module.__name__] = module


def _new_parametrized(base: type, names: list[str]) -> object:
    from .._frontends.export.copies import new_parametrized  # It imports torch's tracing machinery.

    return new_parametrized(base, names)
