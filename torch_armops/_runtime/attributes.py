"""The original model's plain attributes, such as `config` and `names`, which programs read from a frozen module too."""

import contextlib
import pickle
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from .configs import as_config, as_dicts, public_data

_DEEPEST_CONFIG = 2  # A config may hold those of its parts.


def _is_storable(value: Any) -> bool:
    if type(value) in (list, tuple, set, frozenset):
        return all(map(_is_storable, value))
    if type(value) is dict:
        return _is_storable(list(value.items()))
    if type(value) is Tensor:
        return value.layout == torch.strided and value.is_cpu and not value.is_quantized
    if type(value) is int:
        return abs(value) < 2**63
    return value is None or type(value) in (bool, float, str, torch.dtype)


def _storable_data(config: Any, depth: int) -> dict[str, Any] | None:
    if isinstance(config, Mapping):
        data = dict(config)
    elif hasattr(config, "__dict__") and not callable(config):
        data = public_data(config)
    else:
        return None
    kept = {}
    for name, value in data.items():
        if _is_storable([name, value]):
            kept[name] = value
        elif type(name) is str and depth and (inner := _storable_data(value, depth - 1)):
            kept[name] = inner
    return kept


class Attributes:
    """Objects of other classes are pickled one by one, so that a saved module opens without the code of any."""

    def __init__(self, values: dict[str, Any] | None = None, pickles: dict[str, bytes] | None = None) -> None:
        self._values, self._pickles = dict(values or {}), dict(pickles or {})

    def __contains__(self, name: str) -> bool:
        return name in self._values or name in self._pickles

    def __getitem__(self, name: str) -> Any:
        if name not in self._values:
            try:
                self._values[name] = pickle.loads(self._pickles[name])
            except ImportError as error:
                raise AttributeError(f"the attribute {name!r} needs code that is not installed: {error}") from error
        if name == "config":
            self._values[name] = as_config(self._values[name])
        return self._values[name]

    def storable(self) -> dict[str, Any]:
        """Those that a file can hold without naming any code."""
        values = {name: as_dicts(value) for name, value in self._values.items()}
        return {name: value for name, value in values.items() if _is_storable(value)}

    def config_as_data(self) -> dict[str, Any] | None:
        """What a file can hold of a `config` that is an object."""
        try:
            return _storable_data(self["config"], _DEEPEST_CONFIG) if "config" in self else None
        except AttributeError:  # Its class is not installed.
            return None

    def state(self) -> dict[str, Any]:
        values, pickles = self.storable(), dict(self._pickles)
        for name in self._values.keys() - values.keys():
            with contextlib.suppress(Exception):  # Of a local class, say. The module is still worth saving.
                pickles[name] = pickle.dumps(self._values[name])
        return {"values": values, "pickles": pickles}
