"""Opens 0.2.0's pickles of accelerated models, which hold their stand-ins as objects."""

from collections.abc import Callable
from typing import Any

from torch import nn

from ..nn import _stand_ins

# Puts today's stand-ins into a module, for the methods with these names and with these keywords of `accelerate`.
Install = Callable[[nn.Module, list[str], dict[str, Any]], None]


class Captures:
    def __init__(self, fast_math: bool, algorithm: str | None, precision: str | None = None) -> None:
        self.settings = {"fast_math": fast_math, "algorithm": algorithm, "precision": precision}


class Entry(_stand_ins.StandIn):
    captures: Captures


class Reducer(_stand_ins.StandIn):
    pass


def module_maker(install: Install) -> Callable[..., nn.Module]:
    def replace_stand_ins(module: nn.Module) -> None:
        entries = {name: each for name, each in vars(module).items() if isinstance(each, Entry)}
        _stand_ins.take_stand_ins_out(vars(module))
        for name, entry in entries.items():
            install(module, [name], entry.captures.settings)

    def new_module(make: Callable[..., nn.Module], args: tuple[Any, ...]) -> nn.Module:
        return _stand_ins.once_it_has_its_state(make(*args), replace_stand_ins)

    return new_module
