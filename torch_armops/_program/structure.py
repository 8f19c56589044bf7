"""Splits nested inputs and outputs into tensors and a description of the rest, made of plain data.

torch's TreeSpec would do, but its pickles change between releases. A description is None for a tensor,
("literal", value, type's name) for another leaf, and otherwise (type, context, children).
"""

import contextlib
import dataclasses
import types
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from .._torch import pytree, pytree_type

Structure = Any

_COMPUTED = (Tensor, torch.SymInt, torch.SymFloat, torch.SymBool)
_TORCH_LITERALS = (torch.dtype, torch.device)
# What transformers' BatchEncoding and BatchFeature remember of how they were made. No model computes with it.
_BOOKKEEPING = ("_encodings", "_n_sequences", "skip_tensor_conversion")


class UnsupportedValueError(TypeError):
    """An input or output that cannot be taken apart into tensors and literals."""

    def __init__(self, name: str) -> None:
        message = (
            f"an input or output is a {name}; they must be tensors, numbers, strings or None, "
            "in tuples, lists, dicts, dataclasses or types registered with torch's pytree"
        )
        if name.endswith("Cache"):
            message += (
                ". This is a decoder's cache, which a frozen module cannot keep: pass use_cache=False, "
                "or use torch_armops.accelerate(model) to generate with the cache"
            )
        super().__init__(message)


def is_leaf(tree: Any) -> bool:
    return tree is None or type(tree) in (bool, int, float, str) or isinstance(tree, (*_COMPUTED, *_TORCH_LITERALS))


def split(tree: Any) -> tuple[Any, Any, list[Any]]:
    """A container's type, what else it takes to rebuild it, and its children."""
    kind: Any = type(tree)
    if kind in (tuple, list):
        return kind, None, list(tree)
    if kind is dict:
        return kind, list(tree), list(tree.values())
    if pytree_type(tree) in pytree.SUPPORTED_NODES:
        children, context = pytree.SUPPORTED_NODES[pytree_type(tree)].flatten_fn(tree)
        return pytree_type(tree), context, list(children)
    if dataclasses.is_dataclass(tree):
        attributes = attributes_of(tree)
        return kind, list(attributes), list(attributes.values())
    if isinstance(tree, Mapping):
        _require_only_items(tree)
        return dict if kind is types.MappingProxyType else kind, list(tree), list(tree.values())
    raise UnsupportedValueError(kind.__name__)


def _require_only_items(mapping: Mapping[Any, Any]) -> None:
    """It is rebuilt from its items, so a model that read anything else of it would get another value."""
    slots = [name for owner in type(mapping).__mro__ for name in vars(owner).get("__slots__", ())]
    for name, value in (
        getattr(mapping, "__dict__", {}) | {name: getattr(mapping, name, None) for name in slots}
    ).items():
        is_item = name in mapping and mapping[name] is value
        if not (is_item or name in _BOOKKEEPING or (isinstance(value, Mapping) and _has_items(mapping, value))):
            raise UnsupportedValueError(f"{type(mapping).__name__} that holds {name!r} besides its items")


def _has_items(mapping: Mapping[Any, Any], items: Mapping[Any, Any]) -> bool:
    return list(mapping) == list(items) and all(mapping[key] is items[key] for key in items)


def _rebuilt_mapping(kind: Any, items: dict[Any, Any]) -> Any:
    with contextlib.suppress(Exception):
        if _has_items(mapping := kind(items), items):
            return mapping
    raise UnsupportedValueError(f"{kind.__name__} that cannot be made from a dict of its items")


def attributes_of(instance: Any) -> dict[str, Any]:
    """A dataclass's fields, then whatever else it was given, as by __post_init__, that can be described."""
    fields = [field.name for field in dataclasses.fields(instance) if hasattr(instance, field.name)]
    attributes = {name: getattr(instance, name) for name in fields}
    for name, extra in getattr(instance, "__dict__", {}).items():
        if name not in attributes and _can_flatten(extra):
            attributes[name] = extra
    return attributes


def _can_flatten(tree: Any) -> bool:
    try:
        flatten(tree, [])
    except UnsupportedValueError:
        return False
    return True


def flatten(tree: Any, leaves: list[Any]) -> Structure:
    """Appends the tensors to `leaves`."""
    if isinstance(tree, _COMPUTED):
        leaves.append(tree)
        return None
    if is_leaf(tree):
        return "literal", tree, type(tree).__name__  # The name tells 1 from 1.0 and True.
    kind, context, children = split(tree)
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
    if not hasattr(kind, "__dataclass_fields__"):
        return _rebuilt_mapping(kind, dict(zip(context, children, strict=True)))
    instance = object.__new__(kind)  # A dataclass, whose __post_init__ has already had its effect.
    for name, child in zip(context, children, strict=True):
        object.__setattr__(instance, name, child)
    return instance


def in_order(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """A call, whatever the order of its keywords."""
    return args, {name: kwargs[name] for name in sorted(kwargs)}


def flatten_call(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[list[Tensor], Structure]:
    """Keywords are sorted, and the structure notes the order that they were given in."""
    tensors: list[Tensor] = []
    return tensors, with_keywords(flatten(in_order(args, kwargs), tensors), list(kwargs))


def unflatten_call(call: Structure, tensors: Iterable[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    args, kwargs = unflatten(call, iter(tensors))
    return args, {name: kwargs[name] for name in keywords_of(call)}


def keywords_of(call: Structure) -> list[str]:
    """In the order that they were given in."""
    _, given, (_, (_, names, _)) = call
    return list(given or names)


def with_keywords(call: Structure, order: list[str]) -> Structure:
    kind, _, parts = call
    return kind, None if order == sorted(order) else order, parts


def unordered(call: Structure) -> Structure:
    """Equal for calls that differ only in the order of their keywords."""
    return with_keywords(call, [])
