"""The Python objects that a model holds, and undoing what a call does to them."""

import collections
import contextlib
import functools
import sys
import types
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

_COLLECTIONS = (dict, list, set, collections.deque)
_OPAQUE = (type, types.ModuleType, Tensor, torch.fx.Graph, str, int, float, type(None))


def _parts(thing: Any, through_closures: bool) -> Iterable[Any]:
    if isinstance(thing, types.FunctionType):
        captured = [*(thing.__closure__ or ()), thing.__defaults__, thing.__kwdefaults__]
        return captured if through_closures else ()
    if isinstance(thing, types.CellType):
        return _held(thing)
    if isinstance(thing, types.MethodType):
        return thing.__self__, thing.__func__
    if isinstance(thing, types.BuiltinMethodType):
        return (thing.__self__,)
    if isinstance(thing, functools.partial):
        return thing.func, thing.args, thing.keywords
    parts = (
        list(thing.values() if isinstance(thing, dict) else thing) if isinstance(thing, (tuple, *_COLLECTIONS)) else []
    )
    # Loggers, queues and threads belong to the process, and not to the model.
    is_standard = str(type(thing).__module__).partition(".")[0] in sys.stdlib_module_names
    if isinstance(thing, (nn.Module, types.SimpleNamespace)) or not is_standard:
        parts.append(getattr(thing, "__dict__", None))
    return parts


def reachable(root: Any, through_closures: bool = True) -> dict[int, Any]:
    """By their ids: `root`, its items and attributes, theirs, and so on, without numbers and strings."""
    found: dict[int, Any] = {}
    waiting = [root]
    while waiting:
        thing = waiting.pop()
        if isinstance(thing, Tensor):
            found[id(thing)] = thing
        elif id(thing) not in found and not isinstance(thing, _OPAQUE):
            found[id(thing)] = thing
            waiting += _parts(thing, through_closures)
    return found


def _held(holder: Any) -> list[Any]:
    if isinstance(holder, types.CellType):
        with contextlib.suppress(ValueError):  # A variable that has no value yet.
            return [holder.cell_contents]
        return []
    return [*holder, *holder.values()] if isinstance(holder, dict) else list(holder)


def _put(holder: Any, held: list[Any]) -> None:
    if isinstance(holder, types.CellType):
        if held:
            holder.cell_contents = held[0]
        else:
            del holder.cell_contents
        return
    holder.clear()
    if isinstance(holder, dict):
        for key, item in zip(held[: len(held) // 2], held[len(held) // 2 :], strict=True):
            holder[key] = item
    elif isinstance(holder, set):
        holder.update(held)
    else:
        holder.extend(held)


class Snapshot:
    """What each attribute, collection and closure of a model holds. As a context, it puts that back on leaving."""

    def __init__(self, model: nn.Module) -> None:
        everything = reachable(model).values()
        self._held = [(x, _held(x)) for x in everything if isinstance(x, (types.CellType, *_COLLECTIONS))]
        self._in_tensors_and_tuples = sum(x.numel() for x in everything if isinstance(x, Tensor))
        self._in_tensors_and_tuples += sum(len(x) for x in everything if isinstance(x, tuple))

    def _changes(self) -> Iterator[tuple[Any, list[Any], list[Any]]]:
        for holder, before in self._held:
            now = _held(holder)
            if len(now) != len(before) or any(a is not b for a, b in zip(before, now, strict=True)):
                yield holder, before, now

    def has_changed(self) -> bool:
        return any(self._changes())

    def size(self) -> int:
        """Items and tensors' elements, as they were. It grows from call to call in a model that keeps a history."""
        return sum(len(held) for _, held in self._held) + self._in_tensors_and_tuples

    def advance_counters(self, calls: int) -> bool:
        """Moves each number that has changed as far as `calls` more such changes would. False if none has."""
        advanced = False
        for holder, before, now in list(self._changes()):
            if len(now) == len(before):
                moved = [
                    type(a) is type(b) and type(a) in (int, float) and a != b for a, b in zip(before, now, strict=True)
                ]
                if any(moved):
                    _put(holder, [b + (b - a) * calls if m else b for a, b, m in zip(before, now, moved, strict=True)])
                    advanced = True
        return advanced

    def __enter__(self) -> "Snapshot":
        return self

    def __exit__(self, *error: object) -> None:
        for holder, before, _ in self._changes():
            _put(holder, before)


class Values:
    """What is in a model's tensors and NumPy arrays, which its Python can write to without a trace noticing."""

    def __init__(self, model: nn.Module) -> None:
        everything = reachable(model).values()
        tensors = [
            x for x in everything if type(x) in (Tensor, nn.Parameter) and x.layout == torch.strided and x.is_cpu
        ]
        self._tensors = [(x, x.data, x.detach().clone()) for x in tensors if not x.is_quantized]
        self._arrays = [(x, x.copy()) for x in everything if type(x).__name__ == "ndarray"]

    def restore(self) -> list[Tensor]:
        """Returns the tensors that had changed."""
        for array, saved in self._arrays:
            if array.tobytes() != saved.tobytes():
                array[...] = saved
        changed = [(x, data, saved) for x, data, saved in self._tensors if not _same_values(x, saved)]
        for tensor, data, saved in changed:
            with torch.inference_mode(data.is_inference()):
                tensor.data = data.copy_(saved)
        return [tensor for tensor, _, _ in changed]


def _same_values(a: Tensor, b: Tensor) -> bool:
    if (a.shape, a.dtype) != (b.shape, b.dtype):
        return False
    return torch.equal(a, b) or torch.allclose(a, b, rtol=0, atol=0, equal_nan=True)
