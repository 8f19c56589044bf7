"""Objects that stand in for a module's methods. They are attributes of the instance, so its class is unchanged."""

import types
from collections.abc import Callable
from typing import Any

from torch import nn

# Libraries read these of a method, to choose what to pass it or to wrap it. torch.export reads `__code__`.
_OF_THE_METHOD = {
    *("__self__", "__func__", "__qualname__", "__code__", "__globals__"),
    *("__annotations__", "__defaults__", "__kwdefaults__"),
}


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

    def __getattr__(self, name: str) -> Any:
        if name not in _OF_THE_METHOD:
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return getattr(self.__wrapped__, name)

    def __reduce__(self) -> tuple[Any, ...]:
        """For one that the program has stored somewhere. A module's own are left out of its pickle."""
        return getattr, (self.module, self.name)


def stand_ins_of(module: nn.Module) -> dict[str, StandIn]:
    return {name: member for name, member in vars(module).items() if isinstance(member, StandIn)}


def take_stand_ins_out(members: dict[str, Any]) -> None:
    """Of a module's attributes, or of a copy of them."""
    for name, member in list(members.items()):
        if isinstance(member, StandIn):
            if name == member.name and member.displaced is None:
                del members[name]
            else:  # Also after `module.forward = module.forward_fused`.
                members[name] = member.__wrapped__


def remove_stand_ins(model: nn.Module) -> None:
    for module in model.modules():
        take_stand_ins_out(vars(module))


def once_it_has_its_state(module: nn.Module, finish: Callable[[nn.Module], None]) -> nn.Module:
    """For a module that is being copied or unpickled, whose attributes come after it is made."""

    def set_state(state: Any) -> None:
        del vars(module)["__setstate__"]
        module.__setstate__(state)
        finish(module)

    vars(module)["__setstate__"] = set_state
    return module
