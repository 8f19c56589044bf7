"""Puts our public operators into a graph as Dynamo captured it, before it is made functional."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

from ... import _torch
from ..._ops import functional
from ..._ops.schema import arm
from ..._program.settings import Settings
from ..._rewrite.nodes import find
from ...nn._route import why_torch
from .upsampling import keep_upsampling_whole


def is_inference(module: GraphModule) -> bool:
    """Training changes the weights on every step, so it leaves nothing to fold or prepare."""
    results = [_example(node) for node in module.graph.output_node().all_input_nodes]
    return not any(isinstance(result, Tensor) and result.requires_grad for result in results)


def devices_of(example_inputs: Sequence[Any]) -> set[str]:
    return {each.device.type for each in example_inputs if isinstance(each, Tensor)} or {"cpu"}


def _example(argument: Any) -> Any:
    return argument.meta.get("example_value") if isinstance(argument, Node) else argument


def _linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    output: Tensor = arm.gemm(input, weight.t(), bias)
    return output


def use_public_operators(module: GraphModule, convolutions: bool, settings: Settings) -> None:
    """Ours have gradients, and AOTAutograd leaves them whole where it would take torch's linear apart."""
    if any(
        (getattr(node.target, "__module__", None) or "").startswith(_torch.TRANSFORM_MODULES)
        for node in module.graph.nodes
    ):
        return
    if not convolutions:  # The graph will be rewritten.
        keep_upsampling_whole(module.graph)
    layers = (torch.nn.functional.linear, torch.conv2d) if convolutions else (torch.nn.functional.linear,)
    for node in find(module.graph, *layers):
        if len(node.args) < 2 or why_torch(*map(_example, node.args[:2])) or not _example(node.args[1]).numel():
            continue
        if node.target is not torch.conv2d:
            node.target = _linear if _example(node.args[1]).dim() == 2 else node.target
        elif all(isinstance(_example(input), Tensor) for input in node.all_input_nodes):
            options = {"fast_math": settings.fast_math, "algorithm": settings.algorithm}
            node.target, node.kwargs = functional.conv2d, {**node.kwargs, **options}
    module.recompile()
