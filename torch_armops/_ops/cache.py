"""Prepared forms of live weights, and the one check that notices when the weights have changed.

Forms hang on the weight's storage and die with it. Modules hold nothing, so they copy and pickle as torch's do.
"""

import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from torch import Tensor, UntypedStorage

from .. import _torch
from .._native import extension

MAX_FORMS = 2
_MAX_FOLDS = 8  # Detection heads share one weight between several batch norms and image sizes.
_MAX_REMEMBERED_CALLS = 16


class Forms:
    """What has been prepared from one state of one weight.

    Threads share it without a lock: `_prepared` is replaced whole, and a race only prepares twice.
    """

    def __init__(self, state: Hashable) -> None:
        self.state = state
        self.calls: dict[Hashable, Any] = {}  # The operator arguments of recent calls, to skip planning.
        self._prepared: dict[Hashable, Tensor] = {}
        self._folded: dict[Hashable, tuple[Hashable, Any]] = {}

    def get(self, form: Hashable, prepare: Callable[[], Tensor]) -> Tensor:
        prepared = self._prepared.get(form)
        if prepared is None:
            prepared = prepare()
            self._prepared = dict([*self._prepared.items(), (form, prepared)][-MAX_FORMS:])
            self.calls = {}  # They may hold the form that was dropped.
        return prepared

    def folded(self, recipe: Hashable, dependencies: Sequence[Tensor], prepare: Callable[[], Any]) -> Any:
        """Something prepared from the weight and from other tensors, such as a batch norm's, that may change too."""
        key, state = (recipe, *map(Tensor.data_ptr, dependencies)), tuple(map(state_of, dependencies))
        entry = self._folded.get(key)
        if entry is None or entry[0] != state:
            entry = state, prepare()
            self._folded = dict(list((self._folded | {key: entry}).items())[-_MAX_FOLDS:])
        return entry[1]

    def remember(self, call: Hashable, arguments: Any) -> None:
        if len(self.calls) >= _MAX_REMEMBERED_CALLS:
            self.calls = {}
        self.calls[call] = arguments


_by_storage: weakref.WeakKeyDictionary[UntypedStorage, dict[int, Forms]] = weakref.WeakKeyDictionary()
refreshes = 0  # Counts the calls of `forget`, for those who hold forms between calls.


def state_of(tensor: Tensor) -> Hashable:
    """Changes when the values do. The version counter misses writes through `.data`; sampling catches those."""
    address, shape, strides = tensor.data_ptr(), tensor.shape, tensor.stride()
    version = _torch.version_of(tensor)
    return version, extension.fingerprint(address, tensor.element_size(), shape, strides), shape, strides, tensor.dtype


def forms_of(weight: Tensor) -> Forms:
    """The forms of `weight`: emptied if it has changed."""
    storage = weight.untyped_storage()
    views = _by_storage.get(storage)
    if views is None:
        views = _by_storage[storage] = {}
    state = state_of(weight)
    offset = weight.storage_offset()
    forms = views.get(offset)  # type: ignore[arg-type]
    if forms is None or forms.state != state:
        forms = views[offset] = Forms(state)  # type: ignore[index]
    return forms


def forget(weight: Tensor) -> None:
    global refreshes
    refreshes += 1
    _by_storage.pop(weight.untyped_storage(), None)
