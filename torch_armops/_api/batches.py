"""The calls that `quantize` and `compare` are given, and the outputs that count in each."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from .._frontends.export.comparison import map_once
from .._frontends.export.export import plain_inference
from .._ops.changes import copy_with_strides
from .._program.structure import Structure, UnsupportedValueError, flatten_call, is_leaf, split, unflatten_call
from .arguments import as_call

Outputs = dict[str, Tensor]  # By the expression that gives each, such as "output[0]".
Selector = Callable[[Any], Any]  # The argument `outputs`.


class Batch(NamedTuple):
    """A call, as `flatten_call` gives it."""

    tensors: list[Tensor]
    structure: Structure

    def arguments(self) -> Any:
        """Copies, since a model may write to its inputs."""
        return unflatten_call(self.structure, self.copy().tensors)

    def copy(self) -> "Batch":
        """A data loader may fill the same tensors again for its next batch."""
        return self._replace(tensors=map_once(_copy, self.tensors))

    def like(self, other: "Batch") -> bool:
        return self.structure == other.structure and [x.shape for x in self.tensors] == [x.shape for x in other.tensors]


def _copy(tensor: Tensor) -> Tensor:
    """With the same strides, which a model may read. Of a large base, it takes only what the tensor spans."""
    is_strided = tensor.layout == torch.strided and tensor.numel() > 0
    return copy_with_strides(tensor) if is_strided else tensor.detach().clone()


def as_batches(batches: Iterable[Any]) -> Iterator[Batch]:
    """Reads them one at a time. There must be at least one. A mapping, such as a tokenizer's result, is one batch."""
    if isinstance(batches, Tensor) or not hasattr(batches, "__iter__"):
        raise TypeError(f"batches is a {type(batches).__name__}; it must yield tuples of inputs, as [(x,), (y,)] does")
    index = None
    for index, batch in enumerate([batches] if isinstance(batches, Mapping) else batches):
        yield Batch(*flatten_call(*as_call(f"batch {index} of batches", batch)))
    if index is None:
        raise ValueError("batches is empty; it must yield at least one tuple of the model's inputs")


def require_selector(outputs: object) -> None:
    if outputs is not None and not callable(outputs):
        raise TypeError(
            f"outputs is {outputs!r}; it must be None, or a function from the model's output to the tensors that "
            "count, such as lambda y: y[0]"
        )


def run(module: nn.Module, batch: Batch) -> Any:
    """What it returns, or its arguments afterwards if it leaves its results in those."""
    args, kwargs = batch.arguments()
    with plain_inference():
        output = module(*args, **kwargs)
    return (args, kwargs) if output is None else output


def counted(output: Any, select: Selector | None) -> Outputs:
    """The tensors that `select` picks. Without it, those in floating point if there are any, and else all."""
    if select is None:
        tensors = dict(_named_tensors(output, "output"))
        return {name: x for name, x in tensors.items() if is_continuous(x)} or tensors
    with plain_inference():
        picked = select(output)
    try:
        tensors = dict(_named_tensors(picked, "outputs(output)"))
    except UnsupportedValueError:
        tensors = {}
    if not tensors:
        raise TypeError(
            f"outputs returned a {type(picked).__name__}; it must return a tensor, or tensors in tuples, lists or dicts"
        )
    own_names = {id(x): name for name, x in _named_tensors(output, "output")}
    return {own_names.get(id(x), name): x for name, x in tensors.items()}


def is_continuous(tensor: Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def _named_tensors(tree: Any, name: str) -> Iterator[tuple[str, Tensor]]:
    if isinstance(tree, Tensor):
        yield name, tree
    elif not is_leaf(tree):
        _, context, children = split(tree)
        if isinstance(tree, Mapping):
            places = [f"[{key!r}]" for key in tree]
        else:
            places = [f".{field}" for field in getattr(tree, "_fields", context if isinstance(context, list) else ())]
        if len(places) != len(children):
            places = [f"[{index}]" for index in range(len(children))]
        for place, child in zip(places, children, strict=True):
            yield from _named_tensors(child, name + place)
