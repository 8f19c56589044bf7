"""The original model's plain attributes, such as `config` and `names`, which programs read from a frozen module too."""

import contextlib
import pickle
from typing import Any

import torch
from torch import Tensor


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
        return self._values[name]

    def storable(self) -> dict[str, Any]:
        """Those that a file can hold without naming any code."""
        return {name: value for name, value in self._values.items() if _is_storable(value)}

    def state(self) -> dict[str, Any]:
        values, pickles = self.storable(), dict(self._pickles)
        for name in self._values.keys() - values.keys():
            with contextlib.suppress(Exception):  # Of a local class, say. The module is still worth saving.
                pickles[name] = pickle.dumps(self._values[name])
        return {"values": values, "pickles": pickles}
