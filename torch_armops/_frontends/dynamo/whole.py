"""A rewritten graph that our runtime cannot take. Inductor compiles it whole, and calls our operators one by one."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, GraphModule, Node

from ... import _torch
from ..._rewrite.nodes import value


class WholeGraph:
    """Stands in for a `Runner`. Without Inductor's `options`, the graph runs uncompiled."""

    def __init__(
        self, module: GraphModule, inputs: Sequence[Node], constants: Sequence[Node], options: dict[str, Any] | None
    ) -> None:
        self._names = [node.name for node in constants]
        graph = Graph()
        copies = {node: graph.placeholder(node.name) for node in (*inputs, *constants)}
        for node in module.graph.nodes:
            # What reads a placeholder that is not among the inputs only goes into the constants.
            if node not in copies and node.op != "placeholder" and copies.keys() >= set(node.all_input_nodes):
                copies[node] = graph.node_copy(node, copies.__getitem__)
                copies[node].meta = {}
        graph.eliminate_dead_code()
        self._run: Callable[..., Any] = (whole := GraphModule(module, graph))
        if options is not None:
            with _torch.working_out_fakes():
                fakes = [*map(value, inputs), *[value(node).clone() for node in constants]]
            with torch.no_grad():
                self._run = _torch.compile_with_inductor(whole, fakes, options)

    def bind(self, buffers: Mapping[str, Tensor]) -> Callable[..., list[Any]]:
        constants = [buffers[name] for name in self._names]
        return lambda *inputs: list(self._run(*inputs, *constants))
