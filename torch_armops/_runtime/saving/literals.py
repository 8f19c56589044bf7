"""Python's and torch's plain values as JSON. What JSON lacks is an object with one key, such as {"dtype": "int8"}."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .errors import MalformedError, expect, integer, look_up, tagged
from .tensors import DTYPES, TensorWriter, is_storable


def _by_name(kind: type) -> dict[str, Any]:
    return {str(each).removeprefix("torch."): each for each in vars(torch).values() if isinstance(each, kind)}


_NAMED: dict[str, dict[str, Any]] = {
    "dtype": DTYPES,
    "layout": {"strided": torch.strided},
    "memory_format": _by_name(torch.memory_format),
    "device": {"cpu": torch.device("cpu")},
    "float": {"inf": math.inf, "-inf": -math.inf, "nan": math.nan},
}
_COLLECTIONS: dict[str, Callable[[list[Any]], Any]] = {
    "tuple": tuple,
    "set": set,
    "frozenset": frozenset,
    "dict": dict,
    "complex": lambda parts: complex(*[expect(part, float, "part of a complex number") for part in parts]),
}
_LOWEST, _HIGHEST = -(2**63), 2**64 - 1


class LiteralWriter:
    """`objects` collects what has no plain form, for a pickle. Without it such things are refused."""

    def __init__(self, objects: list[Any] | None) -> None:
        self.objects = objects
        self.tensors = TensorWriter()

    def write(self, value: Any) -> Any:
        kind = type(value)
        if value is None or kind in (bool, str):
            return value
        if (kind is int and _LOWEST <= value <= _HIGHEST) or (kind is float and math.isfinite(value)):
            return value
        if isinstance(value, Tensor) and is_storable(value):
            return {"tensor": self.tensors.add(value)}
        if kind is list:
            return [self.write(item) for item in value]
        if kind in (tuple, set, frozenset):
            return {kind.__name__: self.write(list(value))}
        if kind is dict:
            return {"dict": self.write([list(pair) for pair in value.items()])}
        if kind is complex:
            return {"complex": self.write([value.real, value.imag])}
        if kind in (float, torch.dtype, torch.layout, torch.memory_format, torch.device):
            name = str(value).removeprefix("torch.")
            if name in _NAMED[kind.__name__]:
                return {kind.__name__: name}
        return self.write_object(value)

    def write_object(self, value: Any) -> Any:
        if self.objects is None:
            what = f"a {value.layout} {value.dtype} tensor" if isinstance(value, Tensor) else repr(value)
            raise ValueError(f"the module holds {what}, which armops.save cannot store; torch.save can")
        self.objects.append(value)
        return {"object": len(self.objects) - 1}


class LiteralReader:
    def __init__(self, tensors: Sequence[Tensor], objects: Sequence[Any] | None) -> None:
        self.tensors, self.objects = tensors, objects

    def read(self, stored: Any) -> Any:
        if stored is None or type(stored) in (bool, float, str):
            return stored
        if type(stored) is int:
            return integer(stored, "an integer", _LOWEST, _HIGHEST)
        if type(stored) is list:
            return [self.read(item) for item in stored]
        tag, content = tagged(stored, "a value")
        if tag in _NAMED:
            return look_up(_NAMED[tag], content, f"a {tag}")
        if tag in _COLLECTIONS:
            return _COLLECTIONS[tag](self.read(expect(content, list, f"a {tag}")))
        if tag == "tensor":
            return self.tensors[integer(content, "a tensor's number", 0, len(self.tensors) - 1)]
        if tag == "object" and self.objects is not None:
            return self.objects[content]
        raise MalformedError(f"a value is of the kind {tag!r}, which this torch_armops does not know")
