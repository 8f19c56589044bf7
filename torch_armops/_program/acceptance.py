"""Whether a call is one that an `Interface` describes."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _torch
from .classes import class_mismatch
from .guards import all_hold
from .plain import plain
from .program import Interface
from .sealing import SealedCall, blanked_call
from .spelling import difference
from .structure import keywords_of, unordered

_MAX_REMEMBERED_SHAPES = 256
_is_dynamo_compiling = torch.compiler.is_dynamo_compiling


class Acceptance:
    def __init__(self, interface: Interface) -> None:
        self.interface = interface
        self.sealed = SealedCall(interface) if interface.seal is not None else None
        self.layouts, self.written = interface.layouts, interface.written
        self.keywords = list(interface.keywords)
        self.identities = [(i, j, is_one) for i, j, is_one in interface.identities]
        count = len(interface.tensors)
        if not all(type(i) is type(j) is int and 0 <= i < j < count for i, j, _ in self.identities):
            raise ValueError("a program compares inputs that it does not have")
        # Otherwise a call like an earlier one may still differ in where its tensors are.
        self.depends_on_strides_alone = not (self.written and count > 1) and all(
            layout.offset is None for layout in self.layouts or ()
        )
        self._verdicts: dict[tuple[torch.Size, ...], bool] = {}

    def accepts(self, inputs: Any, tensors: Sequence[Tensor]) -> bool:
        """Whether the steps give the model's values for this call."""
        if not (self.takes_call(inputs) and self.takes_sizes(tensors)):
            return False
        if not (self._takes_order(inputs) and self.takes_identities(tensors)):
            return False
        for tensor, (dtype, _, _) in zip(tensors, self.interface.tensors, strict=True):
            if tensor.dtype != dtype:
                return False
        return self.layouts is None or self._has_exact_layouts(tensors)

    def takes_call(self, inputs: Any) -> bool:
        inputs = unordered(inputs)
        if self.interface.takes_any_classes:
            if class_mismatch(inputs, self.interface.classes):
                return False
            inputs = plain(inputs)
        return self.sealed.matches(inputs) if self.sealed else bool(inputs == self.interface.inputs)

    def _takes_order(self, inputs: Any) -> bool:
        return not self.keywords or [name for name in keywords_of(inputs) if name in self.keywords] == self.keywords

    def takes_identities(self, tensors: Sequence[Tensor]) -> bool:
        for i, j, is_one in self.identities:  # noqa: SIM110 (A generator is slower, and this is on every call.)
            if (tensors[i] is tensors[j]) != is_one:
                return False
        return True

    def takes_sizes(self, tensors: Sequence[Tensor]) -> bool:
        if [tensor.dim() for tensor in tensors] != [rank for _, rank, _ in self.interface.tensors]:
            return False
        shapes = tuple([tensor.shape for tensor in tensors])
        if _is_dynamo_compiling():
            return all_hold(self.interface.guards, shapes)
        try:
            return self._verdicts[shapes]
        except (KeyError, TypeError):  # A symbolic size cannot be hashed.
            pass
        verdict = all_hold(self.interface.guards, shapes)
        # A trace may give symbols or tensors as sizes, and has to see each guard.
        if all(type(size) is int for shape in shapes for size in shape):
            if len(self._verdicts) >= _MAX_REMEMBERED_SHAPES:
                self._verdicts = {}
            self._verdicts[shapes] = verdict
        return verdict

    def suits_layout(self, tensors: Sequence[Tensor]) -> bool:
        """Whether the outputs also get the model's strides."""
        for tensor, (_, _, order) in zip(tensors, self.interface.tensors, strict=True):
            if order is not None and not _lies_in_order(tensor, list(order)):
                return False
        return True

    def _has_exact_layouts(self, tensors: Sequence[Tensor]) -> bool:
        assert self.layouts is not None
        for tensor, (_, _, order), (strides, offset) in zip(tensors, self.interface.tensors, self.layouts, strict=True):
            if offset is not None and tensor.storage_offset() != offset:
                return False
            if strides is not None:
                if list(tensor.stride()) != list(strides):
                    return False
            elif order is None or not (
                tensor.permute(list(order)).is_contiguous() and _lies_in_order(tensor, list(order))
            ):
                return False
        return True

    def mismatch(self, inputs: Any, tensors: Sequence[Tensor]) -> str:
        """How a call that this program does not serve differs from those that it does."""
        if not self.takes_call(inputs):
            comparable = plain(inputs) if self.interface.takes_any_classes else inputs
            comparable = blanked_call(comparable)[0] if self.sealed else comparable
            return class_mismatch(inputs, self.interface.classes) or difference(comparable, self.interface)
        if not self.takes_sizes(tensors):
            return f"the shapes {[list(tensor.shape) for tensor in tensors]} are new"
        if not self._takes_order(inputs):
            return f"the model can see the order of its keywords, which was {self.keywords}"
        for i, j, is_one in self.identities:
            if (tensors[i] is tensors[j]) != is_one:
                were = "one object" if is_one else "two objects"
                return f"the model may ask whether input tensors {i} and {j} are the same, and they were {were}"
        return f"the inputs' layout, with the strides {[list(tensor.stride()) for tensor in tensors]}, is new"


def _lies_in_order(tensor: Tensor, order: list[int]) -> bool:
    if tensor.numel() == 0:
        return True
    # Gaps and repeats are gone from these strides, as they are from those of anything computed from the tensor.
    strides, sizes = torch.empty_like(tensor, device="meta").stride(), tensor.shape
    # torch reads an image's memory format even from dimensions of size 1, but a contiguous one's not from its batch.
    # Its 1-D layers make an image of a signal, whose batch then counts too.
    if tensor.dim() < 4:
        order = [dim for dim in order if sizes[dim] > 1 or (dim == 0 and tensor.dim() == 3)]
    if order and order == sorted(order) and order[0] == 0 and sizes[0] == 1:
        order = order[1:]
    for outer, inner in zip(order, order[1:]):  # noqa: B905, RUF007 (Dynamo traces this, and not pairwise.)
        if strides[outer] < strides[inner] or (strides[outer] == strides[inner] and sizes[outer] < sizes[inner]):
            return False
    return True


def require_separate(tensors: Sequence[Tensor], written: Sequence[int]) -> None:
    """A graph reads all of its inputs before it writes to any, so one would not see a write to another."""
    for index, other in itertools.product(written, range(len(tensors))):
        if index != other and _overlap(tensors[index], tensors[other]):
            raise RuntimeError(
                f"the model writes to input tensor {index}, which shares memory with input tensor {other}; "
                "pass a clone of one of them"
            )


def _overlap(a: Tensor, b: Tensor) -> bool:
    if isinstance(a, _torch.TRACING_TENSORS):
        return False
    if a.layout != torch.strided or b.layout != torch.strided or a.numel() == 0 or b.numel() == 0:
        return False
    starts = [a.data_ptr(), b.data_ptr()]
    ends = [
        x.data_ptr() + (1 + sum(s * (n - 1) for s, n in zip(x.stride(), x.shape, strict=True))) * x.itemsize
        for x in (a, b)
    ]
    if min(ends) <= max(starts):
        return False
    # They may still interleave, as two columns of a matrix do.
    used = torch.zeros(max(ends) - min(starts), dtype=torch.bool)

    def bytes_of(x: Tensor) -> Tensor:
        strides = [stride * x.itemsize for stride in x.stride()]
        return used.as_strided((*x.shape, x.itemsize), (*strides, 1), x.data_ptr() - min(starts))

    bytes_of(a).fill_(True)
    return bool(bytes_of(b).any())
