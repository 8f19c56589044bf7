"""The registries that the other files here fill, and what their rules share."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from .... import _torch
from ...._ops.encoding import FLOAT_TYPES
from ...._ops.schema import Arguments, Operator
from ...._ops.strides import Numbers, contiguous_strides, preserved_strides, strides_in_format, suggest_memory_format

aten = torch.ops.aten


class Undeferrable(Exception):
    """The call may fail, or we do not know what it gives."""


class Dataless(Tensor):
    """A dispatch mode answers its operators. If the class did, torch would import its distributed tensors first."""

    __torch_function__ = _torch.NO_OVERRIDE  # type: ignore[assignment]

    @classmethod
    def __torch_dispatch__(cls, *_: Any) -> Any:
        return NotImplemented


class Layout(NamedTuple):
    sizes: Numbers
    strides: Numbers
    offset: int
    dtype: torch.dtype

    @classmethod
    def of(cls, tensor: Tensor) -> "Layout":
        return cls(tuple(tensor.size()), tensor.stride(), int(tensor.storage_offset()), tensor.dtype)


Rule = Callable[[Operator, Arguments], Layout | tuple[Layout, ...]]
Range = tuple[int, int]  # The lowest and the highest value that a tensor of whole numbers may hold.
RangeOf = Callable[[Tensor], Range | None]
Function = TypeVar("Function", bound=Callable[..., Any])

RULES: dict[Operator, Rule] = {}
DEFINITIONS: dict[Operator, Callable[..., Any]] = {}  # In terms of other operators, which the rewrite knows better.
VIEWS: set[Operator] = set()  # Their result shares the memory of their first argument.
LAYERS: set[Operator] = set()  # They run on our kernels even before their recording is rewritten.
STARTS: set[Operator] = set()  # They are worth recording even if no operand is pending or a weight.
VARYING: set[Operator] = set()  # Their sizes and scalars may differ between calls of one program.
# For each argument that holds indices: the lowest and the highest that it may hold.
INDEX_LIMITS: dict[Operator, Callable[[Arguments], list[tuple[Tensor, int, int]]]] = {}
# For each result, its range if that follows from those of the operands. A view has that of its base.
RANGES: dict[Operator, Callable[[Arguments, RangeOf], list[Range | None]]] = {}


def operators(names: str) -> list[Operator]:
    """From such as "relu add.Tensor"."""
    found = []
    for name in names.split():
        packet, _, overload = name.partition(".")
        found.append(getattr(getattr(aten, packet), overload or "default"))
    return found


def listed(
    registry: dict[Operator, Any], ops: str | Sequence[Operator], *sets: set[Operator]
) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        for op in operators(ops) if isinstance(ops, str) else ops:
            registry[op] = function
            for each in sets:
                each.add(op)
        return function

    return register


def need(condition: object) -> None:
    if not condition:
        raise Undeferrable


def need_floats(first: Tensor, *others: Tensor | None) -> None:
    """All of one type that our kernels have."""
    need(first.dtype in FLOAT_TYPES and all(other is None or other.dtype == first.dtype for other in others))


def need_shape(tensor: Tensor | None, *sizes: int) -> None:
    need(tensor is None or tensor.size() == sizes)


def wrapped(dim: int, rank: int) -> int:
    need(-rank <= dim < rank)
    return dim % rank


def for_each_axis(values: int | Sequence[int], rank: int) -> list[int]:
    given = [values] if isinstance(values, int) else list(values)
    need(len(given) in (1, rank))
    return given * rank if len(given) == 1 else given


def broadcast(*shapes: Sequence[int]) -> Numbers:
    rank = max(map(len, shapes))
    sizes = [1] * rank
    for shape in shapes:
        for dim, size in enumerate(shape, rank - len(shape)):
            need(size == 1 or sizes[dim] in (1, size))
            sizes[dim] = max(size, sizes[dim])
    return tuple(sizes)


def contiguous(sizes: Sequence[int], dtype: torch.dtype) -> Layout:
    return Layout(tuple(sizes), contiguous_strides(sizes), 0, dtype)


def like(tensor: Tensor, dtype: torch.dtype | None = None) -> Layout:
    sizes = tuple(tensor.size())
    return Layout(sizes, preserved_strides(sizes, tensor.stride()), 0, dtype or tensor.dtype)


def in_format_of(tensor: Tensor, sizes: Sequence[int]) -> Layout:
    return Layout(tuple(sizes), strides_in_format(sizes, suggest_memory_format(tensor)), 0, tensor.dtype)


def meta_twin(argument: Any) -> Any:
    if not isinstance(argument, Tensor):
        return argument
    return torch.empty_strided(argument.size(), argument.stride(), dtype=argument.dtype, device="meta")


_tiny_types: dict[Any, torch.dtype] = {}
_MAX_TINY_TYPES = 1024


def type_on_tiny_operands(op: Operator, call: Arguments, longest: int = 1) -> torch.dtype:
    """Runs the real kernel, which so checks the types, the scalars and the dimensions, and raises what it would."""

    def describe(argument: Any) -> Any:
        if isinstance(argument, Tensor):
            return tuple(min(size, longest) for size in argument.size()), argument.dtype
        return repr(argument)

    key = (op, torch.get_default_dtype(), *map(describe, call.values()))
    dtype = _tiny_types.get(key)
    if dtype is None:
        tiny = {
            name: torch.ones(describe(each)[0], dtype=each.dtype) if isinstance(each, Tensor) else each
            for name, each in call.items()
        }
        positional = [tiny.pop(each.name) for each in _torch.schema_of(op).arguments if not each.kwarg_only]
        dtype = op(*positional, **tiny).dtype
        if len(_tiny_types) >= _MAX_TINY_TYPES:
            _tiny_types.clear()
        _tiny_types[key] = dtype
    return dtype
