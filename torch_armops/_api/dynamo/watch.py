"""The check, on every call, that none of a graph's weights has changed. It takes under a microsecond a tensor."""

import operator
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from ... import _torch
from ..._ops import cache

_SAMPLES, _SAMPLE_BYTES = 16, 64


class Watch:
    """It holds no tensor, and reads their memory: give `state` only tensors with the same addresses and shapes."""

    def __init__(self, tensors: Sequence[Tensor], when_one_is_freed: Callable[[], object]) -> None:
        self._storages = [weakref.ref(tensor.untyped_storage(), lambda _: when_one_is_freed()) for tensor in tensors]
        self._samples = [sample for tensor in tensors for sample in _samples(tensor)]

    def state(self, tensors: Sequence[Tensor]) -> Any:
        """Version counters miss writes through `.data` and to inference tensors. The samples catch those."""
        return cache.refreshes, _torch.versions_of(tensors), b"".join(map(np.ndarray.tobytes, self._samples))


def _samples(tensor: Tensor) -> list["np.ndarray[Any, Any]"]:
    """Views of all of a small tensor's memory, or of places from the start of a large one to its end."""
    if not tensor.numel() or not tensor.data_ptr():
        return []
    last = sum(map(operator.mul, [size - 1 for size in tensor.shape], tensor.stride()))
    size = (last + 1) * tensor.element_size()
    memory = np.asarray(_Memory(tensor.data_ptr(), size))
    if size <= 2 * _SAMPLES * _SAMPLE_BYTES:
        return [memory]
    gap = (size - _SAMPLE_BYTES) // (_SAMPLES - 1)
    return [np.ndarray(_SAMPLES, f"V{_SAMPLE_BYTES}", memory, strides=[gap])]


class _Memory:
    def __init__(self, address: int, size: int) -> None:
        self.__array_interface__ = {"version": 3, "data": (address, True), "shape": (size,), "typestr": "|u1"}
