"""Tells apart the classes that a file knows only as tuples, whose items mean what their class says."""

import re
from collections.abc import Sequence
from typing import Any

from .plain import CLASS_NAMES, keys_in
from .sealing import seal, unseal
from .structure import Structure


def _descriptions(structure: Structure) -> list[list[str] | str | None]:
    """For each container: a named tuple's fields, another such class's name and context, or else None."""
    if structure is None or structure[0] == "literal":
        return []
    kind, context, children = structure
    own: list[str] | str | None
    if kind in CLASS_NAMES or keys_in(kind, context, len(children)) is not None:
        own = None
    elif isinstance(context, type) and issubclass(context, tuple) and hasattr(context, "_fields"):
        own = list(context._fields)
    else:
        own = re.sub(r" at 0x\w+", "", f"{kind.__name__} {context!r}")  # Addresses differ between processes.
    return [own, *[each for child in children for each in _descriptions(child)]]


def class_marks(call: Structure) -> list[Any]:
    """What a file keeps. A context may hold the example's strings, so it is sealed."""
    return [seal([each]) if isinstance(each, str) else each for each in _descriptions(call)]


def class_mismatch(call: Structure, marks: Sequence[Any]) -> str:
    """Why the call's classes cannot stand for the example's, or "". A plain tuple can stand for any."""
    for given, mark in zip(_descriptions(call), marks, strict=False):
        if given is None or mark is None or given == mark:
            continue
        if type(mark) is list:
            what = f"a named tuple has the fields {given}" if isinstance(given, list) else "an input has another class"
            return f"{what}, where the example's had the fields {mark}, in that order"
        if not isinstance(given, str) or unseal(*mark, given) is None:
            return "an input's class, or what it holds besides its items, is not the example's"
    return ""
