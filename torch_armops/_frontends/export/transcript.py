"""Labels each tensor of a real call by how it was computed.

Two calls whose outputs get equal labels are the same function of their inputs, whatever values those happened to have.
"""

import ctypes
import hashlib
import weakref
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor, UntypedStorage

from ... import _torch
from ..._ops.schema import Operator, bind, draws
from .sandbox import is_ordinary


def digest(tensor: Tensor) -> str:
    dense = tensor.detach().to_dense().cpu().contiguous()
    data = ctypes.string_at(dense.data_ptr(), dense.nbytes)
    return hashlib.sha256(f"{tensor.dtype}{list(tensor.shape)}".encode() + data).hexdigest()[:16]


class _Source(NamedTuple):
    label: int
    from_inputs: bool
    by_chance: bool = False


class Transcript(_torch.DispatchMode):
    """A tensor that follows from the inputs is labelled by its operator and operands, and a constant by its values."""

    supports_higher_order_operators = True

    def __init__(
        self, weights: Iterable[Tensor], held: Iterable[Tensor], overwritten: dict[UntypedStorage, UntypedStorage]
    ) -> None:
        """Before the first write to one of the `held` tensors, `overwritten` gets a copy of its storage."""
        super().__init__()
        self._sources: weakref.WeakKeyDictionary[UntypedStorage, _Source] = weakref.WeakKeyDictionary()
        self._unusual: dict[int, tuple[Tensor, _Source]] = {}  # Sparse tensors and the like, which have no storage.
        self._weights = {x.untyped_storage() for x in weights if is_ordinary(x)}  # Their values take long to read.
        self._held, self._overwritten = {x.untyped_storage() for x in held}, overwritten
        self._made: weakref.WeakSet[UntypedStorage] = weakref.WeakSet()
        self.reads_a_draw = False  # Whether Python has been given a number that torch drew at random.

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True  # torch.cond compiles its branches.

    def add_inputs(self, tensors: Iterable[Tensor]) -> None:
        for index, tensor in enumerate(tensors):
            self._set(tensor, _Source(index, True))

    def varies(self, thing: Any) -> bool:
        source = self._source(thing) if isinstance(thing, Tensor) else None
        return source is not None and (source.from_inputs or source.by_chance)

    def made(self, thing: Any) -> bool:
        return is_ordinary(thing) and thing.untyped_storage() in self._made

    def label(self, thing: Any) -> Any:
        if isinstance(thing, (list, tuple)):
            return tuple(map(self.label, thing))
        if not isinstance(thing, Tensor):
            return None if callable(thing) or isinstance(thing, (torch.Generator, torch.ScriptObject)) else repr(thing)
        source = self._source(thing)
        if not is_ordinary(thing):
            return source
        storage = thing.untyped_storage()
        if source is None and (storage not in self._weights or storage in self._overwritten):
            return digest(thing)
        return source or id(storage), thing.storage_offset(), thing.shape, thing.stride(), thing.dtype

    def _source(self, tensor: Tensor) -> _Source | None:
        if is_ordinary(tensor):
            return self._sources.get(tensor.untyped_storage())
        return self._unusual.get(id(tensor), (None, None))[1]

    def _set(self, tensor: Tensor, source: _Source | None) -> None:
        if is_ordinary(tensor):
            if tensor.untyped_storage() not in self._held:
                self._made.add(tensor.untyped_storage())
            if source is not None:
                self._sources[tensor.untyped_storage()] = source
        elif source is not None:
            self._unusual[id(tensor)] = tensor, source

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        operands = _tensors_in((args, kwargs))
        written = _written_by(op, args, kwargs)
        for storage in {x.untyped_storage() for x in written if is_ordinary(x)} & self._held:
            if storage not in self._overwritten:
                self._overwritten[storage] = storage.clone()
        source = self._source_of_result(op, args, kwargs, operands)
        self.reads_a_draw |= op is torch.ops.aten._local_scalar_dense.default and bool(source and source.by_chance)
        result = op(*args, **kwargs)
        viewed = {x.untyped_storage() for x in operands if is_ordinary(x)}
        new = [x for x in _tensors_in(result) if not (is_ordinary(x) and x.untyped_storage() in viewed)]
        for index, tensor in enumerate((*written, *new)):
            self._set(tensor, source and source._replace(label=hash((source.label, index))))
        return result

    def _source_of_result(self, op: Any, args: Any, kwargs: dict[str, Any], operands: list[Tensor]) -> _Source | None:
        """None for a constant."""
        name = _torch.name_of(op) if isinstance(op, Operator) else ""
        if name.endswith("_like") or name.startswith("new_"):  # They read only their operand's sizes and type.
            args, operands = (tuple(args[0].shape), args[0].dtype, *args[1:]), operands[1:]
        sources = [source for source in map(self._source, operands) if source is not None]
        is_random = draws(op, args, kwargs)
        if not (sources or is_random or "empty" in name):  # Uninitialised memory has no values to go by.
            return None
        label = hash((str(op), self.label(args), self.label(list(kwargs.items()))))
        return _Source(label, any(x.from_inputs for x in sources), is_random or any(x.by_chance for x in sources))


def _tensors_in(tree: Any) -> list[Tensor]:
    return [leaf for leaf in _torch.pytree.tree_leaves(tree) if isinstance(leaf, Tensor)]


def _written_by(op: Any, args: Any, kwargs: dict[str, Any]) -> list[Tensor]:
    if not isinstance(op, Operator):
        return []
    if op is torch.ops.aten.native_batch_norm.default:  # Its schema does not say that it updates the statistics.
        return _tensors_in(args[3:5]) if args[5] else []
    if not _torch.schema_of(op).is_mutable or torch.Tag.inplace_view in op.tags:
        return []
    given = bind(op, args, kwargs)
    names = [x.name for x in _torch.schema_of(op).arguments if x.alias_info and x.alias_info.is_write]
    return _tensors_in([given.get(name) for name in names])
