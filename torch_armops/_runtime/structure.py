"""Splits nested inputs and outputs into tensors and a description of the rest, made of plain data.

torch's TreeSpec would do, but its pickles change between releases. A description is None for a tensor,
("literal", value, type's name) for another leaf, and otherwise (type, context, children).
"""

import dataclasses
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from .._torch import pytree, pytree_type

Structure = Any


def flatten(tree: Any, leaves: list[Any]) -> Structure:
    """Appends the tensors to `leaves`."""
    if isinstance(tree, (Tensor, torch.SymInt, torch.SymFloat, torch.SymBool)):
        leaves.append(tree)
        return None
    kind: Any = type(tree)
    if kind in (tuple, list):
        children, context = tree, None
    elif kind is dict:
        children, context = list(tree.values()), list(tree)
    elif tree is None or kind in (bool, int, float, str):
        return "literal", tree, kind.__name__  # The name tells 1 from 1.0 and True.
    elif pytree_type(tree) in pytree.SUPPORTED_NODES:
        kind = pytree_type(tree)
        children, context = pytree.SUPPORTED_NODES[kind].flatten_fn(tree)
    elif dataclasses.is_dataclass(tree):
        context = [field.name for field in dataclasses.fields(tree)]
        children = [getattr(tree, name) for name in context]
    elif isinstance(tree, (torch.dtype, torch.device)):
        return "literal", tree, kind.__name__
    else:
        raise TypeError(
            f"an input or output is a {kind.__name__}; they must be tensors, numbers, strings or None, "
            "in tuples, lists, dicts, dataclasses or types registered with torch's pytree"
        )
    return kind, context, [flatten(child, leaves) for child in children]


def unflatten(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    if structure[0] == "literal":
        return structure[1]
    kind, context = structure[:2]
    children = [unflatten(child, leaves) for child in structure[2]]
    if kind in (tuple, list):
        return kind(children)
    if kind in pytree.SUPPORTED_NODES:
        return pytree.SUPPORTED_NODES[kind].unflatten_fn(children, context)
    instance = object.__new__(kind)  # A dataclass, whose __post_init__ has already had its effect.
    for name, child in zip(context, children, strict=True):
        object.__setattr__(instance, name, child)
    return instance


def flatten_call(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[list[Tensor], Structure]:
    tensors: list[Tensor] = []
    return tensors, flatten((args, {name: kwargs[name] for name in sorted(kwargs)}), tensors)
