"""A rewritten graph as plain data, which is what pickles hold, and the straight-line Python that runs it.

A program is a dict:
    inputs, outputs   structures, as in structure.py
    tensors           for each input tensor, (dtype, number of dimensions, memory order or None for any)
    guards            Python conditions on `shapes`, the input tensors' shapes, that the steps rely on
    body              a Body, as in steps.py
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .. import _torch
from .._ops.schema import Operator
from .acceptance import Acceptance
from .steps import Body, Buffer, Callee, Value, find_operator, values_in
from .structure import unflatten


def compile_body(body: Body, wrap: Callable[[Any, int], Any]) -> Callable[..., Any]:
    """A function of the buffers and the inputs that returns the results. Step i calls `wrap(operator, i)`."""
    inputs, steps, results = body
    names: dict[str, Any] = {"torch": torch, "inf": math.inf, "nan": math.nan}

    def name(thing: Any) -> str:
        names[f"k{len(names)}"] = thing
        return f"k{len(names) - 1}"

    def spell(argument: Any) -> str:
        if isinstance(argument, list):
            # A tuple of numbers is built once, when the function is compiled.
            items = "".join(f"{spell(item)}, " for item in argument)
            return f"({items})" if all(isinstance(item, (int, float)) for item in argument) else f"[{items}]"
        if isinstance(argument, Value):
            return f"v{argument.index}"
        if isinstance(argument, Buffer):
            return f"buffers[{argument.name!r}]"
        if isinstance(argument, Callee):
            return name(find_operator(argument.name))
        if isinstance(argument, Body):
            branch = compile_body(argument, lambda operator, index: operator)
            return name(lambda *operands: tuple(branch(None, *operands)))
        return repr(argument) if argument is None or isinstance(argument, (int, float, str)) else name(argument)

    last_use = {index: i for i, step in enumerate(steps) for index in step.reads()}
    last_use.update(dict.fromkeys(values_in(results), len(steps)))
    dying: dict[int, list[str]] = {}
    for index, i in last_use.items():
        dying.setdefault(i, []).append(f"v{index}")
    lines = [f"def run(buffers, {', '.join(f'v{index}' for index in range(inputs))}):"]
    for i, (operator, args, kwargs, *_) in enumerate(steps):
        spelt = [*map(spell, args), *[f"{key}={spell(argument)}" for key, argument in kwargs.items()]]
        lines.append(f"v{inputs + i} = {name(wrap(find_operator(operator), i))}({', '.join(spelt)})")
        if i in dying:  # Freed memory is reused while it is still in the cache.
            lines.append(f"del {', '.join(dying[i])}")
    lines.append(f"return [{', '.join(map(spell, results))}]")
    exec(compile("\n    ".join(lines), "<torch_armops program>", "exec"), names)
    run: Callable[..., Any] = names["run"]
    return run


def _quickest(operator: Any) -> Any:
    """An overload's C++ entry point saves a Python frame, but Dynamo cannot trace it."""
    if operator is torch.ops.aten.sym_size.int:
        return Tensor.size
    return _torch.entry_point(operator) if isinstance(operator, Operator) else operator


class Program:
    def __init__(self, data: dict[str, Any]) -> None:
        self.data = data
        self.outputs = data["outputs"]
        self.acceptance = Acceptance(data)
        self.traceable = compile_body(data["body"], lambda operator, index: operator)
        self.run = compile_body(data["body"], lambda operator, index: _quickest(operator))

    def package(self, results: list[Any]) -> Any:
        return results[0] if self.outputs is None else unflatten(self.outputs, iter(results))
