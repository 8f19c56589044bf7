"""Quick fake results for the commonest operators.

torch works out a fake result by running the operator's definition in Python. For a clamp that is a dozen operators,
each of which compares symbolic strides, and in a MobileNet they take four fifths of the trace.
"""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import sympy
import torch
from torch import Tensor

from ... import _torch
from ..._ops.schema import Operator
from ..._rewrite.layouts import memory_order
from ..._rewrite.nodes import aten, example_size


def _overloads(names: str, overloads: Sequence[str] = ("default",)) -> set[Operator]:
    return {getattr(getattr(aten, name), overload) for name in names.split() for overload in overloads}


_ACTIVATIONS = "relu hardtanh hardswish hardsigmoid silu gelu sigmoid tanh leaky_relu elu mish clamp"
_UNARY = _overloads(_ACTIVATIONS) | _overloads("softplus")
_UNARY_IN_PLACE = _overloads(" ".join(f"{name}_" for name in _ACTIVATIONS.split()))
_BINARY = _overloads("add sub mul div", ["Tensor"])
_BINARY_IN_PLACE = _overloads("add_ sub_ mul_ div_", ["Tensor"])


def quick_answer(op: Operator, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """The operator's result where that is beyond doubt, and otherwise None."""
    if op in _UNARY or op in _UNARY_IN_PLACE:
        if _is_plain(args[0]):
            return _like(args[0]) if op in _UNARY else args[0]
    elif op in _BINARY or op in _BINARY_IN_PLACE:
        if _is_plain(args[0]) and _fits_into(args[1], args[0]):
            return _like(args[0]) if op in _BINARY else args[0]
    elif op in _ANSWERS and not kwargs and _is_known(args[0]):
        return _ANSWERS[op](*args)
    return None


def _is_known(tensor: Any) -> bool:
    """A fake float tensor that needs no gradient, and none of whose sizes depends on data."""
    if isinstance(tensor, (list, tuple)):
        return bool(tensor) and all(map(_is_known, tensor))
    if not isinstance(tensor, _torch.FakeTensor) or not tensor.is_floating_point() or tensor.is_nested:
        return False
    if tensor.layout != torch.strided or (tensor.requires_grad and torch.is_grad_enabled()):
        return False
    return _have_examples(tensor.shape)


def _have_examples(sizes: Sequence[Any]) -> bool:
    return not any(isinstance(size, torch.SymInt) and _torch.example_of(size) is None for size in sizes)


def _is_plain(tensor: Any) -> bool:
    """A dense float tensor whose strides allow one reading. Results computed from it then have the same strides."""
    if not isinstance(tensor, Tensor) or not _is_known(tensor):
        return False
    sizes, order, extent = list(map(example_size, tensor.shape)), memory_order(tensor), 1
    for dim in reversed(order):
        if example_size(tensor.stride(dim)) != extent:
            return False
        extent *= sizes[dim]
    return extent > 0 and (1 not in sizes or order == sorted(order))


def _as_literal(size: int | torch.SymInt) -> Any:
    return _torch.expression_of(size) if isinstance(size, torch.SymInt) else size


def _fits_into(other: Any, tensor: Tensor) -> bool:
    """Whether `other` broadcasts to `tensor` at every size, and leaves its type alone."""
    if not isinstance(other, Tensor):
        return type(other) in (int, float)
    if type(other) is not type(tensor) or (other.dtype, other.layout) != (tensor.dtype, tensor.layout):
        return False
    if other.dim() > tensor.dim() or (1 in map(example_size, tensor.shape) and not _is_contiguous(other)):
        return False
    pairs = zip(reversed(other.shape), reversed(tensor.shape), strict=False)
    return all(_as_literal(a) in (1, _as_literal(b)) for a, b in pairs)


def _is_contiguous(tensor: Tensor) -> bool:
    return memory_order(tensor) == list(range(tensor.dim()))


def _like(tensor: Tensor) -> Tensor:
    return _dense(tensor, tensor.shape)


def _dense(like: Tensor, sizes: Sequence[Any], order: Sequence[int] | None = None) -> Tensor:
    """The strides are worked out afresh: a slice can be dense at the example's size, and at no other."""
    strides: list[Any] = [1] * len(sizes)
    for inner, outer in itertools.pairwise(reversed(memory_order(like) if order is None else order)):
        strides[outer] = strides[inner] * sizes[inner]
    return _torch.fake_tensor(like, sizes, strides)


def _contiguous(like: Tensor, sizes: Sequence[Any]) -> Tensor:
    return _dense(like, sizes, range(len(sizes)))


def _all_fit(tensors: Sequence[Tensor | None], like: Tensor, sizes: Sequence[Any]) -> bool:
    """Whether those that are given have these sizes, and the type and device of `like`."""
    wanted = like.dtype, like.device, [*map(_as_literal, sizes)]
    return all(x is None or (x.dtype, x.device, [*map(_as_literal, x.shape)]) == wanted for x in tensors)


def _batch_norm(image: Tensor, *others: Any) -> Any:
    if not _is_plain(image) or image.dim() < 2 or not _has_a_format(image):
        return None
    if not _all_fit(others[:4], image, image.shape[1:2]):
        return None
    return _like(image), _contiguous(image, [0]), _contiguous(image, [0])


def _instance_norm(image: Tensor, weight: Any, bias: Any, training: bool, *_: Any) -> Any:
    """torch spells it as a batch norm of one image, which keeps no statistics."""
    if not (training and _is_plain(image) and _is_contiguous(image) and image.dim() > 2):
        return None
    if image.dtype != torch.float32 or not _all_fit((weight, bias), image, channels := image.shape[1:2]):
        return None
    return _like(image), _contiguous(image, channels), _contiguous(image, channels)


def _layer_norm(input: Tensor, normalised: Sequence[Any], weight: Any, bias: Any, _: float) -> Any:
    kept = input.dim() - len(normalised)
    if not 0 <= kept < input.dim() or [*map(_as_literal, input.shape[kept:])] != [*map(_as_literal, normalised)]:
        return None
    if input.dtype != torch.float32 or 0 in map(example_size, input.shape):
        return None
    if not _all_fit((weight, bias), input, normalised):
        return None
    statistics = [*input.shape[:kept], *[1] * len(normalised)]
    return _contiguous(input, input.shape), _contiguous(input, statistics), _contiguous(input, statistics)


def _cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor | None:
    first = tensors[0]
    if not -first.dim() <= dim < first.dim() or not _has_a_format(first):
        return None
    sizes = list(first.shape)
    for each in tensors:
        if not _is_plain(each) or memory_order(each) != memory_order(first):
            return None
        sizes[dim] = each.shape[dim]
        if not _all_fit([each], first, sizes):
            return None
    sizes[dim] = functools.reduce(operator.add, [each.shape[dim] for each in tensors])
    return _dense(first, sizes)


def _permute(tensor: Tensor, dims: Sequence[int]) -> Tensor | None:
    order = [dim + tensor.dim() if dim < 0 else dim for dim in dims]
    if sorted(order) != list(range(tensor.dim())):
        return None
    return _torch.fake_view(tensor, [tensor.shape[dim] for dim in order], [tensor.stride(dim) for dim in order])


def _transpose(tensor: Tensor, a: int, b: int) -> Tensor | None:
    if not all(-tensor.dim() <= dim < tensor.dim() for dim in (a, b)):
        return None
    order = list(range(tensor.dim()))
    order[a], order[b] = order[b], order[a]
    return _permute(tensor, order)


def _same_product(a: Sequence[Any], b: Sequence[Any]) -> bool:
    return bool(sympy.expand(math.prod(map(_as_literal, a)) - math.prod(map(_as_literal, b))) == 0)


def _view(tensor: Tensor, given: Sequence[Any]) -> Tensor | None:
    if not given or not tensor.dim() or not _have_examples(given) or 0 in map(example_size, (*given, *tensor.shape)):
        return None
    sizes, literals = list(given), [*map(_as_literal, given)]
    if literals.count(-1) == 1:
        sizes[literals.index(-1)] = math.prod(tensor.shape) // math.prod(x for x in given if _as_literal(x) != -1)
    old = [(size, stride) for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if _as_literal(size) != 1]
    new = [size for size in sizes if _as_literal(size) != 1]
    # The stride of a last dimension of 1 has a say in torch's choice of the others.
    if min(map(example_size, [*new, *[size for size, _ in old], sizes[-1], tensor.shape[-1]])) < 2:
        return None
    strides = _strides_of_view(old, new)
    if strides is None:
        return None
    for dim in reversed([dim for dim, size in enumerate(sizes) if _as_literal(size) == 1]):
        inner = len(sizes) - dim - 1
        strides.insert(-inner, strides[-inner] * sizes[-inner])
    return _torch.fake_view(tensor, sizes, strides)


def _strides_of_view(old: list[tuple[Any, Any]], new: list[Any]) -> list[Any] | None:
    """Pairs runs of old sizes and strides with runs of new sizes by the example, then checks that any size would do."""
    strides: list[Any] = []
    while old and new:
        (size, stride), split = old.pop(), [new.pop()]
        merged = [size]
        while surplus := math.prod(map(example_size, merged)) - math.prod(map(example_size, split)):
            if surplus > 0 and new:
                split.append(new.pop())
            elif surplus < 0 and old and _same_product(old[-1][1:], [stride, *merged]):
                merged.append(old.pop()[0])
            else:
                return None
        if not _same_product(merged, split):
            return None
        strides += itertools.accumulate(split[:-1], operator.mul, initial=stride)
    return None if old or new else strides[::-1]


def _has_a_format(image: Tensor) -> bool:
    return _is_contiguous(image) or memory_order(image) == [0, 2, 3, 1]


def _convolution(
    image: Tensor,
    weight: Tensor,
    bias: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    transposed: bool,
    _: Any,
    groups: int,
) -> Tensor | None:
    if (
        transposed
        or image.dim() != weight.dim()
        or not (_is_plain(image) and _has_a_format(image) and _is_plain(weight))
    ):
        return None
    numbers = [*weight.shape, *stride, *padding, *dilation, groups]
    if not all(type(n) is int for n in numbers) or len(numbers) != 4 * image.dim() - 5 or not _is_contiguous(weight):
        return None
    if weight.dtype != image.dtype or _as_literal(image.shape[1]) != weight.shape[1] * groups:
        return None
    sizes = [image.shape[0], weight.shape[0]]
    for size, kernel, step, pad, gap in zip(image.shape[2:], weight.shape[2:], stride, padding, dilation, strict=True):
        sizes.append((size + (2 * pad - gap * (kernel - 1) - 1)) // step + 1)
    # These comparisons become guards. Strides are ambiguous at a size of 1, so torch is left to choose them.
    if not all(size > 1 for size in sizes[1:]):
        return None
    return _dense(image, sizes)


_ANSWERS: dict[Operator, Callable[..., Any]] = {
    aten._native_batch_norm_legit_no_training.default: _batch_norm,
    aten._native_batch_norm_legit.no_stats: _instance_norm,
    aten.native_layer_norm.default: _layer_norm,
    aten.convolution.default: _convolution,
    aten.cat.default: _cat,
    aten.permute.default: _permute,
    aten.transpose.int: _transpose,
    aten.view.default: _view,
    aten._unsafe_view.default: _view,
}
