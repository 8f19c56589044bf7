"""Reads the programs of format version 1.

There a body is (inputs, steps, results), and a step is (operator, args, kwargs, note). In arguments a list is a
sequence, and a tuple is a reference: its kind, then its content.
"""

from collections.abc import Callable
from typing import Any

import torch

from . import norms
from .steps import Body, Buffer, Callee, Note, Step, Value


def program(data: dict[str, Any]) -> dict[str, Any]:
    body = _body(data["body"])
    written = [step.args[0].index for step in body.steps if step.operator == "aten.copy_.default"]
    return data | {"body": body, "written": written}


def _body(body: Any) -> Body:
    inputs, steps, results = body
    return Body(inputs, [_step(*step) for step in steps], _argument(results))


def _step(operator: str, args: list[Any], kwargs: dict[str, Any], note: Any) -> Step:
    name, kind, fused, reason = note
    keywords = {key: _argument(argument) for key, argument in kwargs.items()}
    return Step(_operator(operator), _argument(args), keywords, Note(name, kind, tuple(fused), reason))


def _operator(name: str) -> str:
    return name.removeprefix("torch:ops.").replace("torch_armops._graph.norms:", f"{norms.__name__}:")


_REFERENCES: dict[str, Callable[[Any], Any]] = {
    "value": Value,
    "buffer": Buffer,
    "tensor": lambda tensor: tensor,
    "torch": lambda name: getattr(torch, name),
    "device": torch.device,
    "operator": lambda name: Callee(_operator(name)),
    "body": _body,
}


def _argument(argument: Any) -> Any:
    if isinstance(argument, list):
        return [_argument(item) for item in argument]
    if isinstance(argument, tuple):
        kind, content = argument
        return _REFERENCES[kind](content)
    return argument
