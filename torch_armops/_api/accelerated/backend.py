"""Dynamo's backend for accelerated models: our rewrite, then our runtime for the whole graph."""

import dataclasses
import threading
from typing import Any

from torch.fx import GraphModule

from ... import _torch
from ..._ops.encoding import precision_type
from ..._rewrite.lowering.layers import Target
from ..dynamo.graphs import Graph
from ..dynamo.operators import devices_of, is_inference, use_public_operators
from .sizes import watch_sizes


class _Counter(threading.local):
    count = 0


graphs_made = _Counter()


@dataclasses.dataclass(frozen=True)
class Backend:
    """Dynamo compares backends by value, so models with equal settings share the captures of code that they share."""

    fast_math: bool
    algorithm: str | None
    precision: str | None

    def __call__(self, module: GraphModule, example_inputs: list[Any]) -> Any:
        graphs_made.count += 1
        if not is_inference(module) or devices_of(example_inputs) != {"cpu"}:
            return module.forward
        watch_sizes()  # Dynamo gives its backend a new fake mode.
        target = Target(self.fast_math, algorithm=self.algorithm, precision=precision_type(self.precision))
        graph_break = _torch.graph_break_of(module)
        use_public_operators(module, convolutions=False, target=target)
        return _torch.compile_functional(module, example_inputs, lambda aten, _: Graph(aten, target, graph_break).run)
