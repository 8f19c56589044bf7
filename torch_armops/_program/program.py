"""A rewritten graph: its steps, and the calls that they serve."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from .guards import Guard
from .steps import Body
from .structure import Structure


class InputType(NamedTuple):
    dtype: torch.dtype
    rank: int
    order: Sequence[int] | None  # Its dimensions from outermost to innermost, or None if no output shows that.


class ExactLayout(NamedTuple):
    strides: Sequence[int] | None  # None for a tensor that is dense in its `InputType.order`.
    offset: int | None  # Into its storage, or None for any.


class Interface(NamedTuple):
    """How a call of the model becomes a body's inputs, and its results the model's outputs.

    Files hold these fields by name, so a new one needs a default that says what older programs meant.
    """

    inputs: Structure = None  # The call, without the order of its keywords.
    outputs: Structure = None
    tensors: Sequence[InputType] = ()
    guards: Sequence[Guard] = ()
    keywords: Sequence[str] = ()  # Those that must come in this order, because the model can see it.
    # (i, j, whether they are one object), for the input tensors of which the model may ask `a is b`.
    identities: Sequence[tuple[int, int, bool]] = ()
    layouts: Sequence[ExactLayout] | None = None  # If the values depend on how the inputs lie in memory.
    written: Sequence[int] = ()  # The input tensors that the model writes to.
    updates: bool = False  # Whether `outputs` is a pair: the model's, and what it does to its arguments.
    example: Sequence[Sequence[int]] = ()  # The shapes that it was traced for.
    # A module's first program says which calls the model cannot tell apart, as in spelling.py: the arguments that
    # may come by position or by name, in order, and the values that may as well be left out.
    parameters: Sequence[str] = ()
    defaults: Sequence[tuple[str, Any]] = ()
    # Saving sets the rest.
    seal: tuple[str, str, str] | None = None  # What stands for the strings of `inputs`, as in sealing.py.
    takes_any_classes: bool = False  # A file knows the model's own classes only as tuples.
    classes: Sequence[Any] = ()  # What those tuples were, as in classes.py.


class Program(NamedTuple):
    body: Body
    interface: Interface = Interface()  # Empty if its front end checks calls itself, and passes it tensors.
