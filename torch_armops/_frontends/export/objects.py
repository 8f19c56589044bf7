"""The Python objects that a model holds, and one way to read and write the places in any of them."""

import argparse
import array
import collections
import contextlib
import dataclasses
import functools
import sys
import threading
import types
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

SEQUENCES = (list, collections.deque)
COLLECTIONS = (dict, set, *SEQUENCES)
_EXACT_COLLECTIONS = frozenset({dict, set, collections.OrderedDict})
_OPAQUE = (type, types.ModuleType, torch.fx.Graph, str, int, float, type(None))
_RECORDS = (nn.Module, types.SimpleNamespace, argparse.Namespace, threading.local, collections.UserDict)


def is_standard(kind: type) -> bool:
    return str(kind.__module__).partition(".")[0] in sys.stdlib_module_names


def is_array(thing: Any) -> bool:
    """Whether it holds numbers that can be written to in place."""
    return isinstance(thing, (bytearray, array.array)) or (type(thing).__name__ == "ndarray" and thing.flags.writeable)


def bytes_of(numbers: Any) -> bytes:
    return bytes(numbers if isinstance(numbers, bytearray) else numbers.tobytes())


def _slots_of(thing: Any) -> list[str]:
    kind: Any = type(thing)
    return _slots_in(kind)


@functools.lru_cache(maxsize=512)
def _slots_in(derived: type) -> list[str]:
    kinds = [kind for kind in derived.__mro__ if "__slots__" in vars(kind) and not is_standard(kind)]
    names = [name for kind in kinds for name, x in vars(kind).items() if isinstance(x, types.MemberDescriptorType)]
    return [name for name in names if not name.startswith("_armops")]  # A spy is not looked into.


def parts_of(thing: Any, through_closures: bool = True) -> list[Any]:
    if type(thing) in _EXACT_COLLECTIONS and not thing:  # Most of what a module holds is its empty dicts of hooks.
        return []
    if isinstance(thing, types.FunctionType):
        captured = [*(thing.__closure__ or ()), thing.__defaults__, thing.__kwdefaults__]
        return captured if through_closures else []
    if isinstance(thing, types.CellType):
        return list(contents(thing).values())
    if isinstance(thing, types.MethodType):
        return [thing.__self__, thing.__func__]
    if isinstance(thing, types.BuiltinMethodType):
        return [thing.__self__]
    if isinstance(thing, functools.partial):
        return [thing.func, thing.args, thing.keywords]
    # A subclass's own `values` may compute or import them.
    parts = list(dict.values(thing) if isinstance(thing, dict) else thing) if _has_items(thing) else []
    # Loggers, queues and threads belong to the process, and not to the model.
    if isinstance(thing, _RECORDS) or not is_standard(type(thing)):
        parts += [getattr(thing, "__dict__", None), *[getattr(thing, name, None) for name in _slots_of(thing)]]
    return parts


def _has_items(thing: Any) -> bool:
    return isinstance(thing, (tuple, *COLLECTIONS))


def reachable(root: Any, through_closures: bool = True, known: Mapping[int, Any] | None = None) -> dict[int, Any]:
    """By their ids: `root`, its items and attributes, theirs, and so on, without numbers, strings and the `known`."""
    found: dict[int, Any] = {}
    waiting = [root]
    while waiting:
        thing = waiting.pop()
        if not (isinstance(thing, _OPAQUE) or id(thing) in found or (known and id(thing) in known)):
            found[id(thing)] = thing
            waiting += () if isinstance(thing, Tensor) else parts_of(thing, through_closures)
    return found


@dataclasses.dataclass(eq=False)
class Variables:
    """Some of a namespace's variables, or some attributes of a class or of an object with slots."""

    owner: Any
    names: set[str]


# A holder is anything with places that can be assigned to: a collection, a closure's cell, `Variables`, or a
# function, whose places are its defaults.
Holder = Any


class Place:
    """An item, an attribute or a variable."""

    def __init__(self, holder: Holder, key: Any) -> None:
        self.holder, self.key = holder, key

    def item(self) -> Any:
        return contents(self.holder).get(self.key)

    def __hash__(self) -> int:
        return hash((id(owner_of(self.holder)), self.key))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Place) or owner_of(self.holder) is not owner_of(other.holder):
            return False
        return self.key is other.key or bool(self.key == other.key)


def holders_among(things: Iterable[Any]) -> list[Holder]:
    found: list[Holder] = []
    for thing in things:
        if isinstance(thing, (types.CellType, *COLLECTIONS)):
            found.append(thing)
        elif isinstance(thing, types.FunctionType):
            found += [thing] if thing.__defaults__ else []
        elif not isinstance(thing, Tensor) and (slots := _slots_of(thing)):
            found.append(Variables(thing, set(slots)))
    return found


def owner_of(holder: Holder) -> Any:
    return holder.owner if isinstance(holder, Variables) else holder


def contents(holder: Holder) -> dict[Any, Any]:
    """Collections are read in one step, since another thread may be changing them."""
    if type(holder) in _EXACT_COLLECTIONS and not holder:
        return {}
    if isinstance(holder, dict):
        return dict(_base_of(holder).items(holder))
    if isinstance(holder, SEQUENCES):
        return dict(enumerate(list(holder)))
    if isinstance(holder, set):
        return dict.fromkeys(list(holder))
    if isinstance(holder, types.CellType):
        with contextlib.suppress(ValueError):  # A variable that has no value yet.
            return {None: holder.cell_contents}
        return {}
    if isinstance(holder, types.FunctionType):
        names = holder.__code__.co_varnames[: holder.__code__.co_argcount]
        return dict(reversed([*zip(reversed(names), reversed(holder.__defaults__ or ()), strict=False)]))
    if isinstance(holder.owner, (dict, type)):
        namespace = holder.owner.copy() if isinstance(holder.owner, dict) else vars(holder.owner).copy()
        return {name: namespace[name] for name in sorted(holder.names & namespace.keys())}
    return {name: getattr(holder.owner, name) for name in sorted(holder.names) if hasattr(holder.owner, name)}


def _base_of(mapping: dict[Any, Any]) -> Any:
    """A subclass's own methods may do more than read and write."""
    return collections.OrderedDict if isinstance(mapping, collections.OrderedDict) else dict


def assign(holder: Holder, key: Any, item: Any) -> None:
    owner = owner_of(holder)
    if isinstance(owner, dict):
        _base_of(owner).__setitem__(owner, key, item)
    elif isinstance(owner, SEQUENCES):
        owner[key] = item
    elif isinstance(owner, set):
        owner.add(key)
    elif isinstance(owner, types.CellType):
        owner.cell_contents = item
    elif isinstance(owner, types.FunctionType):
        owner.__defaults__ = tuple((contents(owner) | {key: item}).values())
    else:
        (type if isinstance(owner, type) else object).__setattr__(owner, key, item)


def remove(holder: Holder, key: Any) -> None:
    owner = owner_of(holder)
    if isinstance(owner, dict):
        _base_of(owner).__delitem__(owner, key)
    elif isinstance(owner, SEQUENCES):
        del owner[key]
    elif isinstance(owner, set):
        owner.discard(key)
    elif isinstance(owner, types.CellType):
        del owner.cell_contents
    else:
        delattr(owner, key)


def refill(holder: Holder, items: dict[Any, Any]) -> None:
    """Makes these its contents."""
    if isinstance(holder, SEQUENCES):
        holder.clear()
        holder.extend(items.values())
        return
    for key in contents(holder):
        if key not in items or isinstance(holder, dict):  # A dict gets its order back too.
            remove(holder, key)
    for key, item in items.items():
        assign(holder, key, item)
