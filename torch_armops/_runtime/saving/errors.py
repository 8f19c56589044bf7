"""How reading a stored module fails."""

import reprlib
from typing import Any, TypeVar

T = TypeVar("T")


class MalformedError(ValueError):
    """The stored data is not what `save` writes."""


def expect(value: Any, kind: type[T], what: str) -> T:
    """The type must be exact, since a bool is an int to `isinstance`."""
    if type(value) is not kind:
        raise MalformedError(f"{what} is {reprlib.repr(value)}; it must be of type {kind.__name__}")
    return value


def integer(value: Any, what: str, low: int, high: int) -> int:
    if not low <= expect(value, int, what) <= high:
        raise MalformedError(f"{what} is {reprlib.repr(value)}; it must be from {low} to {high}")
    return int(value)


def tagged(value: Any, what: str) -> tuple[str, Any]:
    """The only key of an object, which says what it is, and its content."""
    if len(expect(value, dict, what)) != 1:
        raise MalformedError(f"{what} is {reprlib.repr(value)}; it must have one key")
    [(tag, content)] = value.items()
    return tag, content


def look_up(known: dict[str, T], name: Any, what: str) -> T:
    if expect(name, str, what) not in known:
        raise MalformedError(f"{what} is {reprlib.repr(name)}, which this torch_armops does not know")
    return known[name]
