"""Objects that stand in for a module's methods. They are attributes of the instance, so its class is unchanged.

Pickles of accelerated models name the classes and functions here, and hold their attributes: rename none.
"""

import copy
import types
from collections.abc import Callable
from typing import Any

from torch import nn

_REDUCE = "__reduce_ex__"


class StandIn:
    """`module.name`. `displaced` is what the instance itself had under that name, if anything."""

    def __init__(self, module: nn.Module, name: str) -> None:
        self.module, self.name, self.displaced = module, name, vars(module).get(name)

    def call_own(self, /, *args: Any, **kwargs: Any) -> Any:
        if self.displaced is None:
            return getattr(type(self.module), self.name)(self.module, *args, **kwargs)
        return self.displaced(*args, **kwargs)

    @property
    def __wrapped__(self) -> Any:
        """Libraries read a method's signature to choose what to pass it."""
        if self.displaced is None:
            return types.MethodType(getattr(type(self.module), self.name), self.module)
        return self.displaced

    @property
    def __name__(self) -> str:
        return self.name

    @property
    def __code__(self) -> Any:
        """torch.export reads it."""
        return self.__wrapped__.__code__


def install(stand_in: StandIn) -> None:
    members = vars(stand_in.module)
    members[stand_in.name] = stand_in
    if _REDUCE not in members:
        members[_REDUCE] = _Reducer(stand_in.module, _REDUCE)


def stand_ins_of(module: nn.Module) -> dict[str, StandIn]:
    return {name: member for name, member in vars(module).items() if isinstance(member, StandIn)}


def remove_stand_ins(model: nn.Module) -> None:
    for module in model.modules():
        for name, stand_in in stand_ins_of(module).items():
            if name == stand_in.name and stand_in.displaced is None:
                del vars(module)[name]
            else:  # Also after `module.forward = module.forward_fused`.
                vars(module)[name] = stand_in.__wrapped__


class _Reducer(StandIn):
    """Gives a shallow copy stand-ins of its own. With the original's, it would run the original."""

    def __call__(self, protocol: int) -> tuple[Any, ...]:
        make, args, *rest = self.call_own(protocol)
        return (_new_module, (make, args), *rest) if rest and rest[0] else (make, args, *rest)


def _new_module(make: Callable[..., nn.Module], args: tuple[Any, ...]) -> nn.Module:
    module = make(*args)

    def set_state(state: Any) -> None:
        del vars(module)["__setstate__"]
        module.__setstate__(state)
        # In a deep copy or a pickle they are already its own, though perhaps not yet filled in.
        original = getattr(vars(module).get(_REDUCE), "module", module)
        for name, stand_in in stand_ins_of(module).items() if original is not module else ():
            if stand_in.module is original:
                vars(module)[name] = own = copy.copy(stand_in)
                own.module = module

    vars(module)["__setstate__"] = set_state
    return module
