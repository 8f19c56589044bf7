"""Calls that mean the same to a model: an argument by position or by name, and a default that is given or left out."""

import reprlib
from collections.abc import Sequence
from typing import Any

from .program import Interface
from .structure import Structure

Call = tuple[tuple[Any, ...], dict[str, Any]]

_ABSENT = object()


def _literal(value: Any) -> Structure:
    return "literal", value, type(value).__name__


def respelled(call: Call, model: Interface, wanted: Structure) -> Call | None:
    """The call with the positions and keywords of the `wanted` one, or None if the model could tell those apart."""
    args, kwargs = call
    _, _, ((_, _, positions), (_, keywords, _)) = wanted
    named = min(len(args), len(model.parameters))
    if any(name in kwargs for name in model.parameters[:named]):
        return None
    if len(args) != len(positions) and max(len(args), len(positions)) > len(model.parameters):
        return None
    defaults = dict(model.defaults)
    given = {name: args[i] for i, name in enumerate(model.parameters[:named])} | kwargs
    by_position = model.parameters[: len(positions)]
    for name, value in given.items():
        is_default = name in defaults and type(value) is type(defaults[name])
        if name not in by_position and name not in keywords and not (is_default and value == defaults[name]):
            return None
    values = given | {name: value for name, value in defaults.items() if name not in given}
    if any(name not in values for name in (*by_position, *keywords)):
        return None
    return (*[values[name] for name in by_position], *args[named:]), {n: values[n] for n in values if n in keywords}


def named_arguments(call: Structure, parameters: Sequence[str]) -> dict[str, Structure]:
    """In the order of their tensors. Those with no known name get their place, as in "args[1]"."""
    _, _, ((_, _, positional), (_, keywords, values)) = call
    names = [parameters[i] if i < len(parameters) else f"args[{i}]" for i in range(len(positional))]
    return dict(zip([*names, *keywords], [*positional, *values], strict=True))


def difference(call: Structure, model: Interface) -> str:
    """How a call differs from the example, by the names of its arguments. It must be as plain and blank as that is."""
    given, example = named_arguments(call, model.parameters), named_arguments(model.inputs, model.parameters)
    defaults = {name: _literal(value) for name, value in model.defaults}
    found = []
    for name in given | example:
        now, before = given.get(name, _ABSENT), example.get(name, _ABSENT)
        default = defaults.get(name, _ABSENT)
        if given.get(name, default) == example.get(name, default):
            continue
        if before is _ABSENT:
            found.append(f"the argument {name!r} is new")
        elif now is _ABSENT:
            found.append(f"the argument {name!r} is missing")
        elif _describe(now) != _describe(before):
            found.append(f"the argument {name!r} is {_describe(now)}, and was {_describe(before)}")
        else:
            found.append(f"what the argument {name!r} holds is new")
    if found:
        return "; ".join(found)
    if _spelling(call) != _spelling(model.inputs):
        return f"the call has {_spelling(call)}, where the example had {_spelling(model.inputs)}"
    texts = [name for name, value in given.items() if "''" in repr(value)]
    return f"a string or a dict's key in {' or '.join(map(repr, texts)) or 'the call'} is new"


def _describe(structure: Structure) -> str:
    if structure is None:
        return "a tensor"
    if structure[0] != "literal":
        return f"a {getattr(structure[0], '__name__', 'container')}"
    return "a string" if isinstance(structure[1], str) else reprlib.repr(structure[1])


def _spelling(call: Structure) -> str:
    _, _, ((_, _, positional), (_, keywords, _)) = call
    return f"{len(positional)} positional arguments and the keywords {list(keywords)}"
