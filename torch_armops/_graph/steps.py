"""The steps of a program, as plain data.

A step is (operator's name, args, kwargs, (layer's name, kind, fusions, reason)). In arguments a list is any sequence,
and a tuple is a reference: ("value", index among inputs and steps), ("buffer", name), ("tensor", tensor),
("torch", attribute), ("device", name), ("operator", name) or ("body", body).
"""

import functools
import importlib
from typing import Any

import torch

from .._ops.schema import Operator

Body = tuple[int, list[Any], list[Any]]


def operator_name(target: Any) -> str:
    if isinstance(target, Operator):
        return f"torch:ops.{target}"
    if isinstance(target, torch._ops.HigherOrderOperator):
        return f"torch:ops.higher_order.{target.name()}"
    return f"{target.__module__.removeprefix('_')}:{target.__name__}"


def find_operator(name: str) -> Any:
    module, _, path = name.partition(":")
    if path.startswith("ops.quantized_decomposed."):
        importlib.import_module("torch.ao.quantization.fx._decomposed")
    try:
        return functools.reduce(getattr, path.split("."), importlib.import_module(module))
    except AttributeError:
        raise RuntimeError(f"this module calls {module}.{path}; import the library that defines it first") from None


def references(argument: Any) -> list[int]:
    if isinstance(argument, list):
        return [index for item in argument for index in references(item)]
    return [argument[1]] if isinstance(argument, tuple) and argument[0] == "value" else []
