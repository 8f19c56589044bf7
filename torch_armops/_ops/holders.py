"""Finds out whether something besides torch may write to a tensor's memory: an array, or another process."""

import collections
import gc
import os
import time
import weakref

from torch import Tensor, UntypedStorage, nn

from .. import _torch
from .._native import extension

_CENSUS_SECONDS = 1.0  # One search of the heap serves all of a model's weights.
_census: weakref.WeakKeyDictionary[UntypedStorage, int] = weakref.WeakKeyDictionary()
_census_time = -_CENSUS_SECONDS
_checkpoints: set[tuple[int, int]] = set()


def is_alone(tensor: Tensor) -> bool:
    """Whether no other tensor has its storage, and nothing outside Python has the tensor itself."""
    return _torch.tensors_on_storage(tensor) == 1 and not _may_be_in_a_capsule(tensor)


def may_be_exported(tensor: Tensor) -> bool:
    """Whether an array may share its memory. Each array keeps a tensor alive."""
    count, base = _torch.tensors_on_storage(tensor), _torch.base_of(tensor)
    if count == 1:
        return _may_be_in_a_capsule(tensor)
    if count == 2 and base is not None:
        return False
    # `numpy()` fixes the storage's size. DLPack leaves no such trace, so every other holder must be a plain tensor.
    return not tensor.untyped_storage().resizable() or _count_plain_holders(tensor) < count


def _may_be_in_a_capsule(tensor: Tensor, views: int = 0) -> bool:
    """DLPack refuses a tensor that requires a gradient."""
    return not tensor.requires_grad and _torch.references_to(tensor) > 1 + views


def _count_plain_holders(tensor: Tensor) -> int:
    global _census, _census_time
    storage = tensor.untyped_storage()
    if storage not in _census or time.monotonic() > _census_time + _CENSUS_SECONDS:
        _census, _census_time = _take_census(tensor), time.monotonic()
    return _census.pop(storage, 0)


def _take_census(asked: Tensor) -> weakref.WeakKeyDictionary[UntypedStorage, int]:
    """An operator that is running holds the tensor that it asks about, so that one always counts."""
    kinds = {Tensor, nn.Parameter}
    found = [each for each in gc.get_objects() if type(each) in kinds and _torch.has_own_storage(each)]
    views = collections.Counter(id(_torch.base_of(each)) for each in found)
    plain = [each for each in found if each is asked or not _may_be_in_a_capsule(each, views[id(each)])]
    return weakref.WeakKeyDictionary(collections.Counter(map(Tensor.untyped_storage, plain)))


def is_mapped_checkpoint(tensor: Tensor) -> bool:
    """Whether it alone has a private mapping of part of a file of weights, so that nobody could tell if it moved."""
    if not is_alone(tensor):
        return False
    address = extension.storage_address(tensor)
    if not any(start <= address < end and _is_mapped(start, end) for start, end in _checkpoints):
        _checkpoints.clear()
        _checkpoints.update(_mapped_checkpoints())
    return any(start <= address < end for start, end in _checkpoints)


def _is_mapped(start: int, end: int) -> bool:
    return os.path.lexists(f"/proc/self/map_files/{start:x}-{end:x}")


def _mapped_checkpoints() -> list[tuple[int, int]]:
    """Only Linux lists them."""
    try:
        with open("/proc/self/maps", errors="surrogateescape") as listing:
            rows = [line.rstrip("\n").split(maxsplit=5) for line in listing]
    except OSError:
        return []
    private = [(row[0], row[5]) for row in rows if len(row) == 6 and row[1] == "rw-p" and int(row[2], 16) == 0]
    spans = [span.partition("-") for span, path in private if _is_checkpoint(path)]
    return [(int(start, 16), int(end, 16)) for start, _, end in spans]


def _is_checkpoint(path: str) -> bool:
    """Whether it starts as a file of safetensors does, or of torch.save. NumPy's files are there to be written to."""
    if not os.path.isfile(path):
        return False
    try:
        with open(path, "rb") as file:
            start = file.read(10)
    except OSError:
        return False
    return start[8:] == b'{"' or start.startswith(b"PK")
