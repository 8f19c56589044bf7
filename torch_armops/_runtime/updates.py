"""Repeats what a model does to the dicts, lists and dataclasses that it is given.

A call's containers are numbered in the order that `containers_in` finds them. An update is plain data:
(the container's number, its keys or None for a list, its items). An item is (a container's number, None) for one that
the caller already holds, and otherwise (None, the value).
"""

import dataclasses
from collections.abc import MutableMapping, MutableSequence, Sequence
from typing import Any

from .._program.structure import attributes_of, is_leaf, split

Update = tuple[int, list[Any] | None, list[tuple[int | None, Any]]]


def containers_in(tree: Any) -> list[Any]:
    if is_leaf(tree):
        return []
    inner = [container for child in split(tree)[2] for container in containers_in(child)]
    return inner if isinstance(tree, tuple) else [tree, *inner]


def _contents(container: Any) -> tuple[Any, list[Any]]:
    if isinstance(container, MutableMapping):
        return list(container), list(container.values())
    if isinstance(container, MutableSequence):
        return None, list(container)
    if dataclasses.is_dataclass(container):
        attributes = attributes_of(container)
        return list(attributes), list(attributes.values())
    return split(container)[1:]


class ArgumentWatch:
    """Made before a call, and asked after it."""

    def __init__(self, call: Any) -> None:
        self._containers = containers_in(call)
        self._before = [_contents(container) for container in self._containers]

    def updates(self) -> list[Update]:
        numbers = {id(container): number for number, container in enumerate(self._containers)}
        found: list[Update] = []
        for number, container in enumerate(self._containers):
            (old_keys, old_values), (keys, values) = self._before[number], _contents(container)
            if keys == old_keys and list(map(id, values)) == list(map(id, old_values)):
                continue
            if not (isinstance(container, (MutableMapping, MutableSequence)) or dataclasses.is_dataclass(container)):
                raise RuntimeError(f"it changes the {type(container).__name__} that it is given; return a new one")
            items = [(numbers.get(id(item)), None if id(item) in numbers else item) for item in values]
            found.append((number, keys, items))
        return found


def apply_updates(call: Any, updates: Sequence[Update]) -> None:
    containers = containers_in(call)
    if len({id(container) for container in containers}) < len(containers):
        raise RuntimeError("the model changes a dict or list that it is given, so pass none of them twice in one call")
    for number, keys, items in updates:
        container = containers[number]
        values = [value if held is None else containers[held] for held, value in items]
        if keys is None:
            container.clear()
            container.extend(values)
        elif isinstance(container, MutableMapping):
            container.clear()
            container.update(zip(keys, values, strict=True))
        else:
            for name in attributes_of(container).keys() - set(keys):
                object.__delattr__(container, name)
            for name, value in zip(keys, values, strict=True):
                object.__setattr__(container, name, value)
