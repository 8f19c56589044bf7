"""The inputs that a program takes, and their sizes, in words. Names may come from a file, so all are made printable."""

import contextlib
import random
import string
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from .guards import Apply, Expression, Guard, Size, evaluate
from .program import Interface
from .spelling import named_arguments
from .structure import Structure

_SIGNS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "floor_div": "//", "mod": "%", "and": "and", "or": "or"}
_SIGNS |= {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_LONGEST_NAME, _LONGEST_CONDITION = 80, 100
_SPREADS = 4 * (1, 2, 4, 16, 64, 256, 1024, 4096)  # How far above their least the sizes that are tried may be.


def printable(text: Any, longest: int = _LONGEST_NAME) -> str:
    """With escapes for control characters, which a terminal would obey."""
    text = str(text)
    shown = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text[:longest])
    return shown + "..." * (len(text) > longest)


def _leaves(structure: Structure, name: str) -> Iterator[tuple[str, Structure]]:
    if structure is None or structure[0] == "literal":
        yield name, structure
        return
    _, keys, children = structure
    has_keys = isinstance(keys, list) and len(keys) == len(children)
    for i, child in enumerate(children):
        yield from _leaves(child, f"{name}[{keys[i]!r}]" if has_keys and keys[i] != "" else f"{name}[{i}]")


def _sizes_in(expression: Expression) -> Iterator[Size]:
    if isinstance(expression, Size):
        yield expression
    elif isinstance(expression, Apply):
        for operand in expression.operands:
            yield from _sizes_in(operand)


class Description:
    """A free size is a letter. One that follows from others is their formula."""

    def __init__(self, interface: Interface, parameters: Sequence[str]) -> None:
        self._interface, self._parameters = interface, parameters
        self._derived: dict[Size, Expression] = {}
        self._conditions: list[Guard] = []
        in_formulas: set[Size] = set()
        for guard in interface.guards:
            match guard:
                case Apply("eq", (Size() as size, int() as value)) if size not in self._derived:
                    self._derived[size] = value
                # Formulas hold no size that has a formula itself, so they can form neither cycles nor long chains.
                case Apply("eq", (Size() as size, formula)) if size not in {
                    *self._derived,
                    *in_formulas,
                    *_sizes_in(formula),
                } and all(type(self._derived.get(each, 0)) is int for each in _sizes_in(formula)):
                    self._derived[size] = formula
                    in_formulas.update(_sizes_in(formula))
                case _:
                    self._conditions.append(guard)
        sizes = [Size(i, dim) for i, tensor in enumerate(interface.tensors) for dim in range(tensor.rank)]
        as_shown = [each for size in sizes for each in _sizes_in(self._derived.get(size, size))]
        self.free = [size for size in dict.fromkeys(as_shown) if size not in self._derived]
        letters = string.ascii_lowercase
        self._letters = {size: letters[i] if i < len(letters) else f"s{i}" for i, size in enumerate(self.free)}

    def inputs(self) -> list[str]:
        """A line for each tensor, and for each other value that a call must have."""
        lines, tensors = [], enumerate(self._interface.tensors)
        for argument, structure in named_arguments(self._interface.inputs, self._parameters).items():
            for name, leaf in _leaves(structure, argument):
                if leaf is None:
                    i, (dtype, rank, _) = next(tensors)
                    sizes = ", ".join(self._formula(Size(i, dim)) for dim in range(rank))
                    lines.append(f"{printable(name)}: {printable(dtype).removeprefix('torch.')}[{sizes}]")
                else:
                    value = "the example's string" if isinstance(leaf[1], str) else printable(leaf[1])
                    lines.append(f"{printable(name)} = {value}")
        return lines

    def conditions(self) -> list[str]:
        """The bounds come first. Tracing leaves many others that hardly any size breaks, which are only counted."""
        lows: dict[Size, int] = {}
        highs: dict[Size, int] = {}
        others = []
        for guard in self._conditions:
            match guard:
                case Apply("ge" | "gt" as sign, (Size() as size, int(bound))) if size in self._letters:
                    lows[size] = max(lows.get(size, 0), bound + (sign == "gt"))
                case Apply("le" | "lt" as sign, (Size() as size, int(bound))) if size in self._letters:
                    highs[size] = min(highs.get(size, bound), bound - (sign == "lt"))
                case Apply("ge" | "le", (Size() as size, int())) if type(self._derived.get(size)) is int:
                    pass  # A fixed size meets its own bounds.
                case _:
                    others.append(guard)
        bounds = [
            f"{lows.get(size, 0)} <= {letter} <= {highs[size]}" if size in highs else f"{letter} >= {lows[size]}"
            for size, letter in self._letters.items()
            if size in lows or size in highs
        ]
        binding = self._binding(others, lows, highs)
        rest = [f"{len(others) - len(binding)} minor conditions hold"] * (len(others) > len(binding))
        return [*bounds, *[printable(self._formula(guard), _LONGEST_CONDITION) for guard in binding], *rest]

    def shapes_with(self, free_sizes: Mapping[Size, int]) -> list[list[int]]:
        tensors = self._interface.tensors
        shapes = [[free_sizes.get(Size(i, dim), 1) for dim in range(x.rank)] for i, x in enumerate(tensors)]
        for (i, dim), formula in 2 * list(self._derived.items()):  # One may follow from a later one.
            shapes[i][dim] = int(evaluate(formula, shapes))
        return shapes

    def _binding(self, guards: list[Guard], lows: dict[Size, int], highs: dict[Size, int]) -> list[Guard]:
        """Those that are the first to refuse one of some sizes within the bounds."""
        draws, found = random.Random(0), set()
        for spread in _SPREADS:
            sizes = {size: lows.get(size, 1) + draws.randrange(spread) for size in self.free}
            with contextlib.suppress(ArithmeticError, StopIteration, TypeError, ValueError):
                shapes = self.shapes_with({size: min(x, highs.get(size, x)) for size, x in sizes.items()})
                found.add(next(i for i, guard in enumerate(guards) if not evaluate(guard, shapes)))
        return [guards[i] for i in sorted(found)]

    def _formula(self, expression: Expression, inner: bool = False) -> str:
        if isinstance(expression, Size):
            return self._letters.get(expression) or self._formula(self._derived[expression], inner)
        if not isinstance(expression, Apply):
            return str(expression)
        if expression.operation == "neg":
            return f"-{self._formula(expression.operands[0], True)}"
        sign = _SIGNS.get(expression.operation)
        operands = [self._formula(operand, sign is not None) for operand in expression.operands]
        if sign is None:
            return f"{expression.operation}({', '.join(operands)})"
        text = printable(f" {sign} ".join(operands), _LONGEST_CONDITION)
        return f"({text})" if inner else text
