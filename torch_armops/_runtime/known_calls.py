"""A frozen module that is one stretch takes a call like an earlier one in one call into the extension.

`signature(args)` is all that choosing a program depends on: the tensors' types, sizes and strides, and which of them
are one object. It is None unless all are plain tensors that need no gradient.

`run_if_known(calls, buffers, args)` runs the `KnownCall` that `calls` has for that signature. It gives None if there is
none, if the module has other buffers now, or if anything but the kernels should see the call.
"""

import operator
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from torch import Tensor

from .. import _torch
from .._native import extension
from .._program.steps import Value
from .executable import Executable

signature: Callable[[tuple[Any, ...]], bytes | None] = extension.signature
run_if_known: Callable[..., Any] = extension.run_if_known


class KnownCall(NamedTuple):
    """csrc/bindings/known_calls.cpp reads these by their order."""

    handle: int
    places: tuple[int, ...]  # Of the stretch's inputs, among the arguments.
    buffers: tuple[Tensor, ...]
    tensors_from_handles: Callable[..., list[Tensor]]
    package: Callable[[list[Tensor]], Any]  # From the stretch's outputs.
    owner: object  # Of the handle.


def known_call(program: Executable, buffers: Mapping[str, Tensor]) -> KnownCall | None:
    """None unless the program is one stretch that needs no sizes."""
    stretch, results = program.runner.stretches.get(0), program.body.results
    if stretch is None or stretch.sizes or len(stretch.steps) < len(program.body.steps):
        return None
    if not results or not all(isinstance(each, Value) and each.index in stretch.outputs for each in results):
        return None
    order = [stretch.outputs.index(each.index) for each in results]

    def package(outputs: list[Tensor]) -> Any:
        return program.package([outputs[place] for place in order])

    bound, is_bare = program.bound(buffers), program.returns_one_tensor()
    return KnownCall(
        handle=bound.handle_of(0),
        places=tuple(stretch.inputs),
        buffers=tuple(buffers.values()),
        tensors_from_handles=_torch.tensors_from_handles,
        package=operator.itemgetter(order[0]) if is_bare else package,
        owner=bound,
    )
