"""Stand-ins for values that may differ from one call to the next, which show what the model does with them.

Whatever is computed from a spy is a spy. To branch on one, to index with it or to make a plain number of it is to *use*
it: after that its effect cannot be followed.
"""

import math
import operator
import queue
import sys
import threading
import types
from collections.abc import Callable
from typing import Any

from ... import _torch
from .objects import COLLECTIONS, contents
from .recorders import MUTATORS


class Surveillance:
    """What one thread does with its spies. To other threads, and once it has ended, they are their values."""

    def __init__(self, is_harmless: Callable[[types.FrameType], bool]) -> None:
        self._thread: int | None = threading.get_ident()
        self._is_harmless = is_harmless
        self.used: str | None = None  # Like the next two, it names a spy's source.
        self.met_a_tensor: str | None = None
        self.last_touched: str | None = None
        self.excused: set[str] = set()  # Sources that are no longer followed.

    def is_watching(self) -> bool:
        return self._thread == threading.get_ident()

    def end(self) -> None:
        self._thread = None

    def spy(self, value: Any, source: str) -> Any:
        if not self.is_watching() or type(value) is Spy or source in self.excused:
            return value
        self.last_touched = source
        return Spy(value, source, self)

    def use(self, source: str) -> None:
        if self.is_watching():
            self.last_touched = source
            if self.used is None and not self._is_harmless(sys._getframe()):
                self.used = source

    def take_from(self, source: str) -> None:
        """Comes before an item is taken from an iterator or a queue, which a refused model must leave there."""
        self.use(source)
        if self.is_watching() and self.used:
            raise RuntimeError(f"the model uses {source}")


class Spy:
    __slots__ = ("_armops_old_items", "_armops_source", "_armops_surveillance", "_armops_value")

    def __init__(self, value: Any, source: str, surveillance: Surveillance) -> None:
        old_items = list(contents(value).values()) if isinstance(value, COLLECTIONS) else None
        for name, part in zip(Spy.__slots__, (old_items, source, surveillance, value), strict=True):
            object.__setattr__(self, name, part)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # Protocols, such as NumPy's, that would bypass the methods here.
            raise AttributeError(name)
        if self._armops_old_items is not None and name in MUTATORS and name != "popitem":
            method = getattr(self._armops_value, name)
            return (lambda *args: _item(self, method(*args))) if name.startswith(("pop", "setdefault")) else method
        return _derived(self, getattr(self._armops_value, name))

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._armops_value, name, value)

    def __getitem__(self, key: Any) -> Any:
        item = self._armops_value[plain(key)]
        return _item(self, item) if type(key) in (int, str) else _derived(self, item)

    def __setitem__(self, key: Any, item: Any) -> None:
        self._armops_value[plain(key)] = item if self._armops_old_items is not None else plain(item)

    def __delitem__(self, key: Any) -> None:
        del self._armops_value[plain(key)]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return call_spied(self._armops_value, self._armops_source, self._armops_surveillance, args, kwargs)

    def __next__(self) -> Any:
        self._armops_surveillance.take_from(self._armops_source)
        return next(self._armops_value)

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        spy = next(x for x in _torch.pytree.tree_leaves((args, kwargs)) if type(x) is Spy)
        name, surveillance = getattr(function, "__name__", ""), spy._armops_surveillance
        is_in_place = name == "__setitem__" or (name.endswith("_") and not name.endswith("__"))
        if (is_in_place and args and type(args[0]) is not Spy) or kwargs.get("out") is not None:
            _use(spy)
        surveillance.met_a_tensor = spy._armops_source
        return _derived(spy, function(*plain(args), **plain(kwargs)))


def plain(tree: Any) -> Any:
    if type(tree) is slice:
        return slice(*plain((tree.start, tree.stop, tree.step)))
    if type(tree) in (tuple, list):
        return type(tree)(map(plain, tree))
    if type(tree) is dict:
        return {key: plain(item) for key, item in tree.items()}
    return tree._armops_value if type(tree) is Spy else tree


def call_spied(function: Any, source: str, surveillance: Surveillance, args: Any, kwargs: Any) -> Any:
    name = getattr(function, "__name__", "")
    if name in ("get", "get_nowait") and isinstance(
        getattr(function, "__self__", None), (queue.Queue, queue.SimpleQueue)
    ):
        surveillance.take_from(source)
    result = function(*plain(args), **plain(kwargs))
    if result is not None:
        return surveillance.spy(result, source)
    if name not in ("seed", "put", "put_nowait"):  # It has acted in place, as `shuffle` does.
        surveillance.use(source)
    return None


def _derived(spy: Spy, result: Any) -> Any:
    if result is None:  # No spy can stand for it, since code asks `is None`.
        return _use(spy)
    return spy._armops_surveillance.spy(result, spy._armops_source)


def _item(spy: Spy, item: Any) -> Any:
    """What this very call has put into a collection is no state."""
    is_new = spy._armops_old_items is not None and not any(item is old for old in spy._armops_old_items)
    return item if is_new and not isinstance(item, (int, float, str, type(None))) else _derived(spy, item)


def _use(spy: Spy) -> None:
    spy._armops_surveillance.use(spy._armops_source)


def _deriving(function: Callable[..., Any], reflected: bool = False) -> Callable[..., Any]:
    def method(spy: Spy, *others: Any) -> Any:
        operands = plain((*others, spy) if reflected else (spy, *others))
        return _derived(spy, function(*operands))

    return method


def _using(function: Callable[..., Any]) -> Callable[..., Any]:
    def method(spy: Spy, *args: Any, **kwargs: Any) -> Any:
        _use(spy)
        return function(spy._armops_value, *plain(args), **kwargs)

    return method


def _define_operators() -> None:
    def as_array(value: Any, *args: Any, **kwargs: Any) -> Any:
        return sys.modules["numpy"].asarray(value, *args, **kwargs)

    methods = {}
    arithmetic = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift"
    for name in arithmetic.split():
        methods[name] = _deriving(getattr(operator, f"__{name}__"))
        methods[f"r{name}"] = _deriving(getattr(operator, f"__{name}__"), reflected=True)
        methods[f"i{name}"] = _deriving(getattr(operator, f"__i{name}__"))
    for name in ("lt", "le", "gt", "ge", "eq", "ne", "neg", "pos", "abs", "invert"):
        methods[name] = _deriving(getattr(operator, name))
    methods |= {x.__name__: _deriving(x) for x in (round, divmod, math.floor, math.ceil, math.trunc)}
    methods |= {x.__name__: _using(x) for x in (bool, int, float, len, hash, iter, reversed, str, repr, format)}
    methods |= {"index": _using(operator.index), "contains": _using(operator.contains), "array": _using(as_array)}
    for name, method in methods.items():
        setattr(Spy, f"__{name}__", method)


_define_operators()
