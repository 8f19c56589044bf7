"""The conditions on input sizes under which an exported graph is the model, as Python expressions."""

from collections.abc import Sequence
from typing import Any

import sympy
import torch
from torch import Tensor

from ... import _torch


def size_symbols(inputs: Sequence[Tensor]) -> dict[Any, tuple[int, int]]:
    """For each symbol, the input and the dimension whose size it is."""
    places: dict[Any, tuple[int, int]] = {}
    for i, tensor in enumerate(inputs):
        for dim, size in enumerate(tensor.shape):
            if isinstance(size, torch.SymInt) and _torch.symbol_of(size).is_Symbol:
                places.setdefault(_torch.symbol_of(size), (i, dim))
    return places


def free_batches(inputs: Sequence[Tensor]) -> list[Any]:
    """The symbols of first dimensions, but for those that the model fixes, as it does a recurrent state's."""
    return [
        symbol
        for symbol, (i, dim) in size_symbols(inputs).items()
        if dim == 0 and not _torch.expression_of(inputs[i].shape[0]).is_Integer  # type: ignore[arg-type]
    ]


def size_guards(
    inputs: Sequence[Tensor], batch_may_be_one: bool, batch_is_one: bool, may_be_one: Sequence[Any]
) -> list[str]:
    """`inputs` are the graph's fake inputs. Tracing assumes, with no guard, that symbolic sizes exceed 1."""
    places = size_symbols(inputs)
    names = {symbol: f"shapes[{i}][{dim}]" for symbol, (i, dim) in places.items()}

    class Printer(_torch.python_printer()):  # type: ignore[misc]
        def _print_Symbol(self, symbol: Any) -> str:
            return names[symbol]

    spell = Printer().doprint
    guards, shape_env = [], None
    for i, tensor in enumerate(inputs):
        for dim, size in enumerate(tensor.shape):
            shape_env = _torch.shape_env_of(size) if isinstance(size, torch.SymInt) else shape_env
            expression = _torch.expression_of(size) if isinstance(size, torch.SymInt) else sympy.Integer(size)
            if places.get(expression) != (i, dim):
                guards.append(f"shapes[{i}][{dim}] == {spell(expression)}")
    if shape_env is None:
        return guards
    batches = [names[symbol] for symbol in free_batches(inputs) if batch_may_be_one]
    for symbol, name in names.items():
        bounds = shape_env.var_to_range[symbol]
        takes_one = (name in batches or symbol in may_be_one) and bounds.lower == 2
        guards.insert(0, f"{name} >= {1 if takes_one else bounds.lower}")
        if bounds.upper.is_Integer:
            guards.append(f"{name} <= {bounds.upper}")
    guards += [f"({name} == 1) == ({batches[0]} == 1)" for name in batches[1:]]
    if batch_is_one:
        guards += [f"{name} == 1" for name in batches]
    conditions = [guard.expr for guard in shape_env.guards]
    # Assertions about sizes that depend on data stay in the graph.
    asserted = [check.expr for checks in shape_env.deferred_runtime_asserts.values() for check in checks]
    conditions += [condition for condition in asserted if condition.free_symbols <= places.keys()]
    return list(dict.fromkeys([*guards, *map(spell, conditions)]))
