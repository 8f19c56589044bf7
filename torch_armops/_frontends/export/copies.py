"""Copies of a model that tracing may run and change."""

import contextlib
import copy
import functools
import itertools
import math
import operator
import threading
import types
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from ... import _torch
from ..._ops.strides import span_of
from ...nn._stand_ins import remove_stand_ins
from .objects import COLLECTIONS, is_standard, parts_of, reachable

_WEIGHTLESS = "armops_weightless"  # An attribute of the tensors that hold no values.
_LARGEST_BORROWED_COPY = 65_536  # Elements. A larger tensor that only a hook refers to is shared.
_POOL_SLACK = 16_384  # Elements by which made-up weights are staggered, so that they differ.
_SMALL = 256  # Elements. An attribute with more is data, and not a setting such as a detector's strides.


def named_weights(model: nn.Module) -> Iterator[tuple[str, Tensor]]:
    """Parameters and buffers, under each of their names."""
    return itertools.chain(model.named_parameters(remove_duplicate=False), model.named_buffers(remove_duplicate=False))


def private_copy(model: nn.Module) -> nn.Module:
    """A copy whose attributes may be set, or else the model itself. The weights are shared."""
    try:
        return _copy(model, _shared_weights(model))
    except MemoryError:
        raise
    except Exception:  # It holds a lock, a file or the like.
        return model


def isolated_copy(model: nn.Module, outside: Mapping[int, Any]) -> nn.Module | None:
    """A copy that also has its own of whatever its hooks close over. None if there can be none.

    It shares the weights, locks and the like, and the `outside` objects, which code that is not copied refers to.
    """
    owned = reachable(model, through_closures=False)
    kept = dict(outside)
    for key, thing in reachable(model).items():
        is_bulky = isinstance(thing, Tensor) and key not in owned and thing.numel() > _LARGEST_BORROWED_COPY
        if is_bulky or _belongs_to_the_process(thing):
            kept[key] = thing
    for isolates in (True, True, False):  # Another thread may change a dict while it is being copied.
        try:
            return _copy(model, kept | _shared_weights(model), isolates)
        except MemoryError:
            raise
        except Exception:
            continue
    return None


def _belongs_to_the_process(thing: Any) -> bool:
    """A finaliser would close the original's file, say, when the copy went."""
    if hasattr(type(thing), "__del__") or isinstance(thing, (threading.Thread, threading.local)):
        return True
    if isinstance(thing, (types.CellType, *COLLECTIONS)) or not is_standard(type(thing)) or parts_of(thing):
        return False
    try:
        copy.deepcopy(thing)
    except Exception:
        return True
    return False


def _shared_weights(model: nn.Module) -> dict[int, Tensor]:
    def shared(weight: Tensor) -> Tensor:
        # Export fails on a parameter that was made in inference mode and requires a gradient.
        return nn.Parameter(weight.data, False) if weight.requires_grad and weight.is_inference() else weight

    return {id(tensor): shared(tensor) for _, tensor in named_weights(model)}


def weightless_copy(model: nn.Module, device: str, known: Mapping[str, Tensor] | None = None) -> nn.Module:
    """A copy without the weights' values, except those in `known`. On the CPU the others hold made-up ones."""
    filler = _Filler()

    def stand_in(name: str, tensor: Tensor) -> Tensor:
        kept = (known or {}).get(name)
        if kept is not None:
            data = kept.detach()
        elif device == "meta":
            data = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=device)
        else:
            data = filler.like(tensor)
        weight = nn.Parameter(data, tensor.requires_grad) if isinstance(tensor, nn.Parameter) else data
        if kept is None and device != "meta":
            setattr(weight, _WEIGHTLESS, True)
        return weight

    replacements: dict[int, Tensor] = {}
    for name, tensor in named_weights(model):
        if id(tensor) not in replacements or name in (known or {}):
            replacements[id(tensor)] = stand_in(name, tensor)
    weightless = _copy(model, replacements)
    # Such a copy is pickled, which torch's parametrised classes and the hooks that come with them would prevent.
    for module in weightless.modules():
        _torch.forget_hooks_that_calls_ignore(module)
        if parametrize.is_parametrized(module):
            module.__class__ = _parametrized(type(module).__bases__[0], list(module.parametrizations))  # type: ignore[arg-type]
    return weightless


class _Filler:
    """Weights of a usual size, on which a graph can be compared with its model. They overlap, to save memory."""

    def __init__(self) -> None:
        self._generator = torch.Generator().manual_seed(0)
        self._pools: dict[tuple[torch.dtype, int], Tensor] = {}
        self._starts = itertools.cycle(range(0, _POOL_SLACK, 16))

    def like(self, weight: Tensor) -> Tensor:
        if not weight.is_floating_point() or weight.itemsize < 2 or weight.numel() == 0:
            return torch.empty_strided(weight.shape, weight.stride(), dtype=weight.dtype, device="cpu").zero_()
        span = span_of(weight.shape, weight.stride())
        depth = math.ceil(math.log(weight.numel() // len(weight), 4)) if weight.dim() > 1 else -1
        pool = self._pools.get((weight.dtype, depth))
        if pool is None or len(pool) < span + _POOL_SLACK:
            low, high = (0.5, 1.0) if depth < 0 else (-(0.5**depth), 0.5**depth)  # A vector may be a variance.
            pool = torch.empty(span + _POOL_SLACK, dtype=weight.dtype, device="cpu")
            self._pools[weight.dtype, depth] = pool.uniform_(low, high, generator=self._generator)
        # Through DLPack each gets a storage of its own, so that none passes for a view of another.
        return torch.from_dlpack(pool[next(self._starts) :][:span]).as_strided(weight.shape, weight.stride())


def is_weightless(tensor: Tensor) -> bool:
    return hasattr(tensor, _WEIGHTLESS)


def _parametrized(base: type, names: list[str]) -> type:
    def computed(name: str) -> property:
        return property(lambda module: module.parametrizations[name]())

    def reduce(module: nn.Module, protocol: int) -> tuple[Any, ...]:
        return new_parametrized, (base, names), vars(module)

    return type(f"Parametrized{base.__name__}", (base,), {"__reduce_ex__": reduce} | {n: computed(n) for n in names})


def new_parametrized(base: type, names: list[str]) -> object:
    """Pickles name this function."""
    return object.__new__(_parametrized(base, names))


def _copy(model: nn.Module, replacements: Mapping[int, Any], isolates: bool = False) -> nn.Module:
    """A deep copy in which the objects with these ids are replaced."""
    everything = list(reachable(model, known=replacements).values())
    # Such as the weight that weight_norm leaves behind, or features that a hook stored, which deepcopy refuses.
    memo: dict[int, Any] = {id(x): x.detach().clone() for x in everything if isinstance(x, Tensor) and not x.is_leaf}
    memo |= replacements
    functions = _Functions(model, everything, memo, isolates)
    copied = copy.deepcopy(model, memo)
    functions.fill()
    remove_stand_ins(copied)
    return copied


class _Functions:
    """Copies the hooks and wrappers that refer to the model. deepcopy would share them, and so the original's state.

    What else they close over stays shared, unless it `isolates`: code that is not copied may refer to that too.
    """

    def __init__(self, model: nn.Module, everything: list[Any], memo: dict[int, Any], isolates: bool) -> None:
        self._kept = {key: x for key, x in memo.items() if id(x) == key and not isinstance(x, Tensor)}
        self._isolates = isolates
        owned = reachable(model, through_closures=False, known=self._kept)
        self._owned = {key for key, x in owned.items() if not isinstance(x, (tuple, types.FunctionType))}
        self._memo = memo
        self._cells: dict[int, tuple[types.CellType, types.CellType]] = {}
        self._copies: list[tuple[types.FunctionType, types.FunctionType]] = []
        self._methods: list[tuple[Any, Any]] = []
        for thing in everything:
            if isinstance(thing, types.FunctionType) and self._needs_copying(thing):
                self._begin(thing)
        for thing in everything:
            # deepcopy would keep a method's function, and share the likes of `self.seen.append` whole.
            if isinstance(thing, types.MethodType) and id(thing.__func__) in memo:
                memo[id(thing)] = self._bound(memo[id(thing.__func__)], thing)
            elif isinstance(thing, types.BuiltinMethodType) and self._is_copied(thing.__self__):
                memo[id(thing)] = self._bound(getattr(type(thing.__self__), thing.__name__), thing)

    def _bound(self, function: Any, method: Any) -> Any:
        """Its object is copied only in `fill`, since that object may hold the method itself."""
        bound = functools.partial(function)
        self._methods.append((bound, method))
        return bound

    def _is_copied(self, owner: Any) -> bool:
        is_borrowed = isinstance(owner, COLLECTIONS) and id(owner) not in self._kept
        return id(owner) in self._owned or (self._isolates and is_borrowed)

    def _needs_copying(self, thing: Any) -> bool:
        if id(thing) in self._kept:
            return False
        holds_nothing = isinstance(thing, types.FunctionType) and not (thing.__closure__ or thing.__defaults__)
        return (self._isolates and not holds_nothing) or self._refers(thing)

    def _refers(self, thing: Any) -> bool:
        found = reachable(thing)
        functions = [x for x in found.values() if isinstance(x, types.FunctionType)]
        return not self._owned.isdisjoint(found) or any(map(self._globals_of, functions))

    def _globals_of(self, function: types.FunctionType) -> list[str]:
        """The names that it reads from its module and that lead to the model, as in a script or a notebook."""
        names = [name for name in _names_in(function.__code__) if name in function.__globals__]
        return [name for name in names if not self._owned.isdisjoint(reachable(function.__globals__[name]))]

    def _begin(self, function: types.FunctionType) -> None:
        def own(cell: types.CellType) -> types.CellType:
            return self._cells.setdefault(id(cell), (cell, types.CellType()))[1] if self._needs_copying(cell) else cell

        namespace = dict(function.__globals__) if self._globals_of(function) else function.__globals__
        closure = tuple(map(own, function.__closure__ or ()))
        copied = types.FunctionType(function.__code__, namespace, function.__name__, None, closure)
        self._memo[id(function)] = copied
        self._copies.append((function, copied))

    def fill(self) -> None:
        """Comes after the model's own copy, which the functions refer to and are part of."""

        def own(thing: Any) -> Any:
            if isinstance(thing, types.ModuleType) or not self._needs_copying(thing):
                return thing
            return self._swapped(copy.deepcopy(thing, self._memo))

        for cell, copied_cell in self._cells.values():
            for item in parts_of(cell):  # It may have no value yet.
                copied_cell.cell_contents = own(item)
        for bound, method in self._methods:
            bound.__setstate__((bound.func, (own(method.__self__),), {}, None))
        for function, copied in self._copies:
            copied.__defaults__ = tuple(map(own, function.__defaults__ or ()))
            copied.__kwdefaults__ = {name: own(x) for name, x in (function.__kwdefaults__ or {}).items()}
            vars(copied).update({name: own(x) for name, x in vars(function).items()})
            copied.__globals__.update({name: own(function.__globals__[name]) for name in self._globals_of(function)})
        if self._copies or self._methods:
            for key, made in list(self._memo.items()):
                if id(made) != key:  # Otherwise it is the user's own.
                    self._swap_within(made)

    def _swapped(self, thing: Any) -> Any:
        """From Python 3.14, deepcopy keeps a function even if the memo has a copy of it."""
        if type(thing) is tuple:
            parts = tuple(map(self._swapped, thing))
            return thing if all(map(operator.is_, parts, thing)) else parts
        is_function = isinstance(thing, (types.FunctionType, types.BuiltinFunctionType))
        return self._memo.get(id(thing), thing) if is_function else thing

    def _swap_within(self, made: Any) -> None:
        if isinstance(made, Tensor):  # It may be the user's own.
            return
        if isinstance(made, functools.partial):
            parts = self._swapped(made.func), self._swapped(made.args), made.keywords, vars(made)
            made.__setstate__(parts)  # type: ignore[attr-defined]
        for holder in (made, getattr(made, "__dict__", None)):
            if isinstance(holder, (dict, list)):
                for key, item in list(holder.items() if isinstance(holder, dict) else enumerate(holder)):
                    if (swapped := self._swapped(item)) is not item:
                        holder[key] = swapped


def _names_in(code: types.CodeType) -> set[str]:
    inner = [_names_in(constant) for constant in code.co_consts if isinstance(constant, types.CodeType)]
    return set(code.co_names).union(*inner)


def plain_attributes(model: nn.Module) -> dict[str, Any]:
    """Copies of the public data of the model and its class, and its `dtype`: nothing that computes or holds weights."""
    weights = {id(tensor): tensor for _, tensor in named_weights(model)}
    found: dict[str, Any] = {}
    for owner in (*reversed(type(model).__mro__), model):
        found |= vars(owner)
    attributes = {}
    for name, value in found.items():
        if name.startswith("_") or name == "training" or hasattr(nn.Module, name) or hasattr(type(value), "__get__"):
            continue
        parts = reachable(value)
        tensors = [x for x in parts.values() if isinstance(x, Tensor)]
        computes = callable(value) or any(isinstance(x, nn.Module) for x in parts.values())
        if not computes and weights.keys().isdisjoint(parts) and sum(x.numel() for x in tensors) <= _SMALL:
            with contextlib.suppress(Exception):  # A lock, a file or the like.
                attributes[name] = copy.deepcopy(value)
    dtypes = [tensor.dtype for tensor in weights.values() if tensor.is_floating_point()]
    return {"dtype": dtypes[0]} | attributes if dtypes else attributes
