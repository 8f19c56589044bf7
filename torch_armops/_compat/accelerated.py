"""Opens 0.2.0's pickles of accelerated models, which hold their stand-ins as objects."""

import sys
from collections.abc import Callable
from typing import Any

from torch import nn

from ..nn import _stand_ins


class Captures:
    def __init__(self, fast_math: bool, algorithm: str | None, precision: str | None = None) -> None:
        self.settings = {"fast_math": fast_math, "algorithm": algorithm, "precision": precision}


class Entry(_stand_ins.StandIn):
    captures: Captures


class _Reducer(_stand_ins.StandIn):
    pass


def serve_old_names(install: Callable[[nn.Module, list[str], dict[str, Any]], None]) -> None:
    """`install` puts today's stand-ins into a module."""

    def _new_module(make: Callable[..., nn.Module], args: tuple[Any, ...]) -> nn.Module:
        module = make(*args)

        def set_state(state: Any) -> None:
            del vars(module)["__setstate__"]
            module.__setstate__(state)
            entries = {name: each for name, each in vars(module).items() if isinstance(each, Entry)}
            _stand_ins.take_stand_ins_out(vars(module))
            for name, entry in entries.items():
                install(module, [name], entry.captures.settings)

        vars(module)["__setstate__"] = set_state
        return module

    vars(_stand_ins).update(_new_module=_new_module, _Reducer=_Reducer)
    for path in ("", ".entries", ".captures"):
        sys.modules[f"torch_armops._api.accelerated{path}"] = sys.modules[__name__]
