"""A program that is ready to run: in stretches, or an operator call for each step."""

import operator
from collections.abc import Mapping
from typing import Any

from torch import Tensor

from .. import _torch
from .._program.acceptance import Acceptance
from .._program.program import Program
from .._program.structure import unflatten
from .runner import Bound, Runner
from .straight_line import as_it_is, compile_body


class Executable:
    def __init__(self, program: Program) -> None:
        self.program, self.body, self.interface = program, program.body, program.interface
        self.acceptance = Acceptance(program.interface)
        # An operator call for each step, which is what torch can trace, export and transform.
        self.traceable = compile_body(program.body, as_it_is)
        self.runner = Runner(program.body)
        self._binding: tuple[list[Tensor], Bound] | None = None

    def bound(self, buffers: Mapping[str, Tensor]) -> Bound:
        """A module's buffers never change their values, but `torch.func.functional_call` puts others in their place."""
        binding = self._binding
        if binding is None or not all(map(operator.is_, binding[0], buffers.values())):
            binding = self._binding = list(buffers.values()), self.runner.bind(buffers)
        return binding[1]

    @staticmethod
    def is_traced() -> bool:
        """Whether torch must see each step."""
        return bool(_torch.dispatch_modes() or _torch.transforms_active() or _torch.jit_is_tracing())

    def run(self, buffers: Mapping[str, Tensor], *tensors: Tensor) -> list[Any]:
        if self.is_traced():
            results: list[Any] = self.traceable(buffers, *tensors)
            return results
        return self.bound(buffers)(*tensors)

    def returns_one_tensor(self) -> bool:
        return (self.acceptance.sealed or self.interface).outputs is None

    def package(self, results: list[Any]) -> Any:
        sealed = self.acceptance.sealed
        outputs = sealed.outputs if sealed else self.interface.outputs
        return results[0] if outputs is None else unflatten(outputs, iter(results))
