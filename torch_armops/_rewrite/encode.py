"""Writes a graph as the plain data that steps.py describes."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.fx import Graph, Node

from .. import _torch
from .._ops.schema import Operator
from .._program.steps import Body, Callee, Note, Step, Value, operator_name
from .lowering.layers import TUNED_FOR
from .nodes import SOURCE, is_constant, note

_LITERALS = (bool, int, float, complex, str, torch.dtype, torch.layout, torch.memory_format, torch.device)


class UnencodableError(RuntimeError):
    """The graph holds something that a step cannot."""


def encode_body(graph: Graph, constants: Mapping[Node, Any], inputs: Sequence[Node] | None = None) -> Body:
    """`constants` has the reference to use for each constant tensor that the graph reads.

    `inputs` are the placeholders that the body takes: by default, all but the weights.
    """
    references = dict(constants)
    if inputs is None:
        inputs = [node for node in graph.find_nodes(op="placeholder") if SOURCE not in node.meta]
    references |= {node: Value(index) for index, node in enumerate(inputs)}
    steps: list[Step] = []

    def encode(argument: Any) -> Any:
        if isinstance(argument, Node):
            if argument not in references:
                add_step(argument)
            return references[argument]
        if isinstance(argument, (list, tuple)):
            return [encode(item) for item in argument]
        if isinstance(argument, Operator):
            return Callee(operator_name(argument))
        if argument is None or isinstance(argument, _LITERALS):
            return argument
        raise UnencodableError(f"an operator has the argument {argument!r}, which cannot be saved")

    def add_step(node: Node) -> None:
        if node.op == "get_attr":  # A literal tensor, a branch or a loop's body.
            held = getattr(graph.owning_module, str(node.target))
            references[node] = held if isinstance(held, torch.Tensor) else encode_body(held.graph, {})
            return
        args, kwargs = encode(_without_defaults(node)), {key: encode(item) for key, item in node.kwargs.items()}
        references[node] = Value(len(inputs) + len(steps))
        said = note(node)
        not_fused = tuple(f"{name}: {reason}" for name, reason in said.refusals.items())
        remarks = Note(said.name, said.kind, tuple(said.fused), said.reason, not_fused)
        tuned_for = next((input.meta[TUNED_FOR] for input in node.all_input_nodes if TUNED_FOR in input.meta), ())
        steps.append(Step(operator_name(node.target), args, kwargs, remarks, tuned_for))

    for node in graph.nodes:
        if node.op == "call_function" and not is_constant(node):
            add_step(node)
    return Body(len(inputs), steps, encode(graph.output_node().args[0]))


def _without_defaults(node: Node) -> list[Any]:
    """The dispatcher fills a default in faster than it converts an argument."""
    args = list(node.args)
    if isinstance(node.target, Operator) and node.target.namespace == "arm":
        schema = _torch.schema_of(node.target).arguments
        while schema[len(args) - 1].has_default_value() and args[-1] == schema[len(args) - 1].default_value:
            args.pop()
    return args
