"""The Python that a call of a model can run, and the variables outside the model that it can reach.

Methods are followed by name: one counts if any code that counts mentions it. torch's own code, NumPy's and the
standard library's are taken to keep no state that matters.
"""

import dis
import functools
import sys
import types
from collections.abc import Iterator
from typing import Any, NamedTuple

from torch import nn

from .objects import Variables, reachable

_TRUSTED = frozenset({"torch", "torch_armops", "numpy", "sympy", *sys.stdlib_module_names}) - {"__main__"}
_ENTRY_POINTS = {"forward", "__call__", "__getattr__", "__getitem__", "__iter__", "__next__", "__enter__", "__exit__"}


def is_trusted(module_name: object) -> bool:
    return str(module_name).partition(".")[0] in _TRUSTED


class Mentions(NamedTuple):
    names: frozenset[str]  # Of attributes and globals, and strings that could be such names.
    globals: frozenset[str]


def with_inner(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from with_inner(constant)


@functools.lru_cache(maxsize=4096)
def mentions(code: types.CodeType) -> Mentions:
    """In it, and in the functions and comprehensions that it defines."""
    codes = list(with_inner(code))
    names = {name for each in codes for name in each.co_names}
    names |= {x for each in codes for x in each.co_consts if isinstance(x, str) and x.isidentifier()}
    variables = {x.argval for each in codes for x in dis.get_instructions(each) if x.opname.endswith("_GLOBAL")}
    return Mentions(frozenset(names), frozenset(variables))


class Reach:
    """Without `held`, it leaves out the hooks and other functions that the model holds, which a copy has its own of."""

    def __init__(self, model: nn.Module, held: bool = True) -> None:
        self.names = set(_ENTRY_POINTS)
        self.codes: set[types.CodeType] = set()
        self.things: dict[int, Any] = {}  # By their ids, the objects that this code reaches without being given them.
        self.cell_names: dict[int, str] = {}
        self._variables: dict[int, Variables] = {}
        self._searched: dict[int, Variables] = {}  # Classes and modules, with the names that have been followed.
        self._followed: set[int] = set()
        self._waiting: list[Any] = []
        for thing in reachable(model).values():
            self._follow(thing if held else type(thing))
        while self._waiting or self._search():
            found = self._waiting.pop()
            new = reachable(found, known=self.things)
            self.things |= new
            for thing in (found, *new.values()):
                self._follow(thing)
        for key in self._searched:  # A call may also make an attribute, as `type(self).calls += 1` does in a subclass.
            self._variables[key].names |= {name for name in self.names if not name.startswith("__")}

    def variables(self) -> list[Variables]:
        return list(self._variables.values())

    def _follow(self, thing: Any) -> None:
        if isinstance(thing, types.FunctionType):
            self._follow_function(thing)
        elif isinstance(thing, types.ModuleType):
            if not is_trusted(vars(thing).get("__name__")):
                self._searched.setdefault(id(vars(thing)), Variables(vars(thing), set()))
        elif isinstance(thing, (staticmethod, classmethod)):
            self._waiting.append(thing.__func__)
        elif isinstance(thing, property):
            self._waiting += [thing.fget, thing.fset]
        elif isinstance(thing, functools.cached_property):
            self._waiting.append(thing.func)
        elif id(kind := thing if isinstance(thing, type) else type(thing)) not in self._followed:
            self._followed.add(id(kind))
            for base in kind.__mro__:
                if not is_trusted(base.__module__):
                    self._searched.setdefault(id(base), Variables(base, set()))

    def _follow_function(self, function: types.FunctionType) -> None:
        if id(function) in self._followed or is_trusted(function.__globals__.get("__name__")):
            return
        self._followed.add(id(function))
        code = function.__code__
        self.codes.update(with_inner(code))
        self.names |= mentions(code).names
        self.cell_names |= zip(map(id, function.__closure__ or ()), code.co_freevars, strict=True)
        self._waiting.append(vars(function))
        self._add(function.__globals__, mentions(code).globals)

    def _add(self, owner: Any, names: frozenset[str] | set[str]) -> None:
        variables = self._variables.setdefault(id(owner), Variables(owner, set()))
        namespace = owner if isinstance(owner, dict) else vars(owner)
        self._waiting += [namespace.get(name) for name in names - variables.names]
        variables.names |= names

    def _search(self) -> bool:
        """Follows the attributes of classes and modules that code has come to mention. False if there are none."""
        for searched in self._searched.values():
            owner = searched.owner
            new = (self.names & (owner if isinstance(owner, dict) else vars(owner)).keys()) - searched.names
            searched.names |= new
            self._add(owner, {name for name in new if name in _ENTRY_POINTS or not name.startswith("__")})
        return bool(self._waiting)
