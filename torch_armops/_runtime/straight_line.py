"""Turns a body into straight-line Python."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .. import _torch
from .._ops.schema import Operator
from .._program.steps import Body, Buffer, Callee, Value, find_operator, values_in


def compile_body(body: Body, wrap: Callable[[Any, int], Any]) -> Callable[..., Any]:
    """A function of the buffers and the inputs that returns the results. Step i calls `wrap(operator, i)`."""
    inputs, steps, results = body
    names: dict[str, Any] = {"torch": torch, "inf": math.inf, "nan": math.nan}

    def name(thing: Any) -> str:
        names[f"k{len(names)}"] = thing
        return f"k{len(names) - 1}"

    def source_of(argument: Any) -> str:
        if isinstance(argument, list):
            # A tuple of numbers is built once, when the function is compiled.
            items = "".join(f"{source_of(item)}, " for item in argument)
            return f"({items})" if all(isinstance(item, (int, float)) for item in argument) else f"[{items}]"
        if isinstance(argument, Value):
            return f"v{argument.index}"
        if isinstance(argument, Buffer):
            return f"buffers[{argument.name!r}]"
        if isinstance(argument, Callee):
            return name(find_operator(argument.name))
        if isinstance(argument, Body):
            branch = compile_body(argument, as_it_is)
            return name(lambda *operands: tuple(branch(None, *operands)))
        return repr(argument) if argument is None or isinstance(argument, (int, float, str)) else name(argument)

    last_use = {index: i for i, step in enumerate(steps) for index in step.reads()}
    last_use.update(dict.fromkeys(values_in(results), len(steps)))
    dying: dict[int, list[str]] = {}
    for index, i in last_use.items():
        dying.setdefault(i, []).append(f"v{index}")
    lines = [f"def run(buffers, {', '.join(f'v{index}' for index in range(inputs))}):"]
    for i, step in enumerate(steps):
        sources = [
            *map(source_of, step.args),
            *[f"{key}={source_of(argument)}" for key, argument in step.kwargs.items()],
        ]
        function = wrap(step.stand_in or find_operator(step.operator), i)
        lines.append(f"v{inputs + i} = {name(function)}({', '.join(sources)})")
        if i in dying:  # Freed memory is reused while it is still in the cache.
            lines.append(f"del {', '.join(dying[i])}")
    lines.append(f"return [{', '.join(map(source_of, results))}]")
    exec(compile("\n    ".join(lines), "<torch_armops program>", "exec"), names)
    run: Callable[..., Any] = names["run"]
    return run


def as_it_is(operator: Any, index: int) -> Any:
    return operator


def quickest(operator: Any, index: int) -> Any:
    """An overload's C++ entry point saves a Python frame, but Dynamo cannot trace it."""
    if operator is torch.ops.aten.sym_size.int:
        return Tensor.size
    return _torch.entry_point(operator) if isinstance(operator, Operator) else operator
