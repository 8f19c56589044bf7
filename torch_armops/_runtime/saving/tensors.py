"""The tensors of a stored module: blocks of data, each kept once, and entries that say how to view and prepare them."""

import hashlib
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..._ops.prepared import block_precision
from ..._ops.strides import span_of
from . import weights
from .errors import MalformedError, expect, integer, look_up

DTYPES = {str(dtype).removeprefix("torch."): dtype for dtype in vars(torch).values() if isinstance(dtype, torch.dtype)}
# Other types are kept as bytes, since safetensors lacks some.
_PLAIN_TYPES = (torch.float32, torch.float16, torch.bfloat16, torch.float64, torch.int8, torch.int32, torch.int64)
# A tensor may repeat its data with strides of 0, but a file should not be able to claim any size that way.
_MAX_ELEMENTS = 2**34


def is_storable(tensor: Tensor) -> bool:
    return tensor.layout == torch.strided and tensor.is_cpu and not (tensor.is_quantized or tensor.is_nested)


def bytes_of(block: Tensor) -> Any:
    """A buffer over a contiguous tensor."""
    return block.as_strided([block.numel()], [1]).view(torch.uint8).numpy() if block.numel() else b""


def _digest(block: Tensor) -> tuple[torch.dtype, bytes]:
    return block.dtype, hashlib.sha256(bytes_of(block)).digest()


class TensorWriter:
    def __init__(self) -> None:
        self.entries: list[dict[str, Any]] = []
        self.blocks: dict[str, Tensor] = {}
        self._indices: dict[int, tuple[int, Tensor]] = {}  # Holding a tensor keeps its id from being reused.
        self._keys: dict[tuple[torch.dtype, bytes], str] = {}
        self._matrix_shapes: set[tuple[int, ...]] = set()

    def add(self, tensor: Tensor, use: weights.Use | None = None) -> int:
        """Returns the index of its entry. The first `use` of prepared weights decides their form at load."""
        if id(tensor) not in self._indices:
            self._indices[id(tensor)] = len(self.entries), tensor
            # Blocks are the same on every CPU, and smaller than the weights that they came from.
            if use is None or block_precision(tensor):
                self.entries.append(self._view(tensor.detach().resolve_conj().resolve_neg()))
            else:
                weight, recipe = weights.unprepare(tensor, use)
                self.entries.append(self._view(weight) | {"prepare": recipe})
        return self._indices[id(tensor)][0]

    def _view(self, tensor: Tensor) -> dict[str, Any]:
        distinct = math.prod(size for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if stride)
        if span_of(tensor.shape, tensor.stride()) > distinct:  # Its gaps hold what is no part of the module.
            tensor = tensor.clone()
        strides = tensor.stride()
        block = tensor.as_strided([span_of(tensor.shape, strides)], [1])
        digest = _digest(block)
        # A matrix may be tied to another's transpose.
        if digest not in self._keys and tuple(tensor.shape[::-1]) in self._matrix_shapes and tensor.is_contiguous():
            transposed = _digest(tensor.t().contiguous())
            if transposed in self._keys:
                digest, strides = transposed, (1, tensor.shape[0])
        if digest not in self._keys:
            key = self._keys[digest] = str(len(self.blocks))
            if tensor.dtype not in _PLAIN_TYPES:
                block = block.view(torch.uint8)
            elif tensor.is_contiguous():
                block = block.view(tensor.shape)
            # safetensors refuses views of one storage, and torch.save would write all of it.
            is_whole = block.untyped_storage().nbytes() == block.nbytes
            self.blocks[key] = block if is_whole and tensor.dtype == block.dtype else block.clone()
            if tensor.dim() == 2:
                self._matrix_shapes.add(tuple(tensor.shape))
        dtype = str(tensor.dtype).removeprefix("torch.")
        return {"data": self._keys[digest], "dtype": dtype, "shape": list(tensor.shape), "strides": list(strides)}


def read_tensors(entries: Any, read_block: Callable[[str], Tensor]) -> list[Tensor]:
    """Reads each block once, and lets go of it as soon as all that comes from it is prepared."""
    places: dict[str, list[int]] = {}
    for index, entry in enumerate(expect(entries, list, "the list of tensors")):
        places.setdefault(expect(entry["data"], str, "a tensor's data"), []).append(index)
    recipes = {i: expect(entry["prepare"], dict, "a recipe") for i, entry in enumerate(entries) if "prepare" in entry}
    lean_forms = weights.forms_that_fit({i: (_without_data(entries[i]), recipe) for i, recipe in recipes.items()})
    tensors: dict[int, Tensor] = {}
    # The largest go first, so that the rest fill the holes which those leave in the heap.
    for key, indices in sorted(places.items(), key=lambda item: -_elements(entries[item[1][0]])):
        block = read_block(key)
        for i in indices:
            tensors[i] = _tensor(entries[i], block)
            if i in recipes:
                tensors[i] = weights.prepare(tensors[i], recipes[i], lean_forms.get(i))
    return [tensors[index] for index in range(len(entries))]


def _elements(entry: dict[str, Any]) -> int:
    return math.prod(weights.shape_from(entry["shape"]))


def _without_data(entry: dict[str, Any]) -> Tensor:
    dtype = look_up(DTYPES, entry["dtype"], "a tensor's type")
    return torch.empty(weights.shape_from(entry["shape"]), dtype=dtype, device="meta")


def _tensor(entry: dict[str, Any], block: Tensor) -> Tensor:
    dtype, shape = look_up(DTYPES, entry["dtype"], "a tensor's type"), weights.shape_from(entry["shape"])
    strides = [integer(stride, "a stride", 0, _MAX_ELEMENTS) for stride in expect(entry["strides"], list, "strides")]
    most = block.nbytes // dtype.itemsize if "prepare" in entry else _MAX_ELEMENTS
    if span_of(shape, strides) * dtype.itemsize != block.nbytes or math.prod(shape) > most:
        raise MalformedError(f"a {dtype} tensor has shape {shape} and strides {strides}, but {block.nbytes} bytes")
    if block.dtype != (dtype if dtype in _PLAIN_TYPES else torch.uint8) or str(dtype).startswith(
        ("torch.q", "torch.bit")
    ):
        raise MalformedError(f"a {dtype} tensor has {block.dtype} data")
    if dtype == torch.bool:  # torch's kernels assume that its bytes are 0 or 1.
        block = block != 0
    values = block.reshape(-1).view(dtype) if block.numel() else torch.empty(0, dtype=dtype)
    return values.as_strided(shape, strides).detach()
