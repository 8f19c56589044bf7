"""The values of a graph's nodes: tensors without data, whose sizes may be variables."""

import contextlib
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph

from ... import _torch
from ..._ops.schema import Operator, bind
from ..._ops.strides import strides_in_order
from .shapes.rules import RULES, Dataless, Layout, Undeferrable, aten, meta_twin
from .variables import Variable, derived

_tree_map = _torch.pytree.tree_map


def _example(size: Any) -> Any:
    return size.example if isinstance(size, Variable) else size


def hollow(sizes: Sequence[Any], order: Sequence[int], dtype: torch.dtype) -> "Hollow":
    examples = tuple(map(_example, sizes))
    return of_layout(Layout(examples, strides_in_order(examples, order), 0, dtype), sizes)


def of_layout(layout: Layout, sizes: Sequence[Any] = ()) -> "Hollow":
    varies = any(isinstance(size, Variable) for size in sizes)
    tensor: Hollow = _torch.without_memory(Varying if varies else Hollow, *layout)
    if varies:
        vars(tensor)["sizes"] = tuple(sizes)
    return tensor


class Hollow(Dataless):
    def new_empty(self, sizes: Any, dtype: torch.dtype | None = None) -> Tensor:  # type: ignore[override]
        sizes = sizes if isinstance(sizes, Sequence) else [sizes]
        return hollow(sizes, range(len(sizes)), dtype or self.dtype)


class HollowMode:
    """The dispatch mode under which operators take them."""

    def __torch_dispatch__(self, op: Operator, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not types:
            return op(*args, **kwargs)
        return _with_variables(op, args, self._result(op, args, kwargs))

    def _result(self, op: Operator, args: Any, kwargs: dict[str, Any]) -> Any:
        if op in RULES:
            with contextlib.suppress(Undeferrable):
                layout = RULES[op](op, bind(op, args, kwargs))
                if isinstance(layout, Layout):
                    return of_layout(layout)
        elif definition := _torch.native_definition_of(op):
            with _torch.dispatching_to(self):
                return definition(*args, **kwargs)
        # Our operators have fakes. What is left of torch's is work on weights, which costs little to do on zeros.
        stand_in = meta_twin if op.namespace == "arm" else _zeros
        result = op(*_tree_map(stand_in, args), **_tree_map(stand_in, kwargs))
        return _torch.pytree.tree_map_only(Tensor, lambda tensor: of_layout(Layout.of(tensor)), result)


def _zeros(argument: Any) -> Any:
    return torch.zeros(argument.size(), dtype=argument.dtype) if isinstance(argument, Hollow) else argument


class Varying(Hollow):
    """Its `shape` has the variables. To torch it has their examples."""

    @property
    def shape(self) -> Any:  # type: ignore[override]
        return vars(self)["sizes"]

    def numel(self) -> int:
        count = 1
        for size in self.shape:
            count *= size
        return count


class HollowGraph(Graph):
    def value_of_call(self, target: Any, args: Any) -> Any:
        """For `emit`. torch's parser would fix any variable among the arguments."""
        if target is aten.sym_size.int:
            return args[0].shape[args[1]]
        if not isinstance(target, Operator):
            return target(*args)
        return _with_variables(target, args, target(*_tree_map(_example, args)))


def _with_variables(op: Operator, args: Any, result: Any) -> Any:
    """The result's sizes may depend on any variable among the arguments."""
    leaves = _torch.pytree.tree_leaves(args)
    sources = [size for leaf in leaves for size in (leaf.shape if isinstance(leaf, Tensor) else [leaf])]
    if not any(isinstance(size, Variable) for size in sources):
        return result

    def varying(tensor: Tensor) -> Tensor:
        sizes = _sizes_of_view(op, args, tensor) or [derived(size, object(), sources) for size in tensor.size()]
        return of_layout(Layout.of(tensor), sizes)

    return _torch.pytree.tree_map_only(Tensor, varying, result)


def _sizes_of_view(function: Any, args: Any, result: Tensor) -> list[Any] | None:
    if function is aten.permute.default:
        return [args[0].shape[dim] for dim in args[1]]
    if function is aten.unsqueeze.default:
        sizes, dim = list(args[0].shape), args[1] % result.dim()
        return [*sizes[:dim], 1, *sizes[dim:]]
    if function in (aten.select.int, aten.squeeze.dim):
        sizes = list(args[0].shape)
        if len(sizes) > result.dim():
            del sizes[args[1]]
        return sizes
    if function is aten.reshape.default and -1 not in args[1]:
        return list(args[1])
    return None
