"""Reads the programs of format version 1.

There a body is (inputs, steps, results), and a step is (operator, args, kwargs, note). In arguments a list is a
sequence, and a tuple is a reference: its kind, then its content.
"""

from collections.abc import Callable
from typing import Any

import torch

from .._program.program import InputType, Interface, Program
from .._program.steps import Body, Buffer, Callee, Note, Step, Value
from . import norms
from .version1_guards import parse_guard


def program(data: dict[str, Any]) -> Program:
    body = _body(data["body"])
    interface = Interface(
        inputs=data["inputs"],
        outputs=data["outputs"],
        tensors=[InputType(*each) for each in data["tensors"]],
        guards=[parse_guard(source) for source in data["guards"]],
        written=[step.args[0].index for step in body.steps if step.operator == "aten.copy_.default"],
    )
    return Program(body, interface)


# For each layer's operator, its arithmetic and the position of each operand.
_LAYERS = {
    "arm._conv2d_prepared.default": ("float", {"weight": 1, "bias": 3}),
    "arm._gemm_prepared.default": ("float", {"weight": 1, "bias": 3}),
    "arm._conv2d_int8.default": ("int8", {"weight": 1, "scales": 5, "bias": 6}),
    "arm._linear_dynamic.default": ("dynamic", {"weight": 1, "scales": 2, "bias": 3}),
}


def layers(body: Body) -> list[dict[str, Any]]:
    """What the first program says of its layers, as plain data. With it the module can still trace again."""
    found = []
    for step in body.steps:
        arithmetic, positions = _LAYERS.get(step.operator, ("", {}))
        operands = {role: step.args[i] for role, i in positions.items() if i < len(step.args)}
        buffers = {role: operand.name for role, operand in operands.items() if isinstance(operand, Buffer)}
        if "weight" in buffers:
            geometry = list(step.args[2]) if "conv2d" in step.operator else None
            said = {"kind": step.note.kind, "fused": list(step.note.fused)}
            found.append({"arithmetic": arithmetic, "buffers": buffers, "geometry": geometry, **said})
    return found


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
