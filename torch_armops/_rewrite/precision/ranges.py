"""Finds the steps whose numbers come too near the ends of float16's range, and so stay in float32."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node

from ..._ops.schema import Arguments, arm
from ..layouts import GraphInterpreter
from ..nodes import arguments, calls, first_input
from .steps import key_of, reducible
from .weights import judge_weights, peak_of, why_out_of_range, why_too_large


def _why_not_attention(call: Arguments) -> str:
    # No sum of some of a product's terms exceeds the product of the two lengths.
    query, key = (peak_of(call[name].norm(dim=-1)) for name in ("query", "key"))
    return (
        why_out_of_range("its queries", call["query"])
        or why_out_of_range("its keys", call["key"])
        or why_out_of_range("its values", call["value"])
        or why_too_large("its scores", query * key)
        or why_too_large("its sums", 2 * peak_of(call["value"]))
    )


def _why_not_recurrence(call: Arguments, output: Tensor, weight: Tensor) -> str:
    hidden = output[: len(call["gates"])].reshape(-1, call["operand"][2])
    if call["hidden"] is not None:
        hidden = torch.cat([hidden, call["hidden"].flatten(0, 1)])
    # No sum of some of a product's terms exceeds the product of the two lengths.
    sums = peak_of(hidden.norm(dim=-1)) * peak_of(weight.norm(dim=1))
    return why_out_of_range("its states", hidden) or why_too_large("its sums", sums)


def _why_not_layer(operator: Any, call: Arguments, output: Tensor) -> str:
    input = next(iter(call.values()))
    # An activation could hide an overflow, or turn it into NaN.
    bare = {name: off for name, off in (("activation", 0), ("residual", None), ("slopes", None)) if name in call}
    return (
        why_out_of_range("its inputs", input)
        or (call.get("gate") is not None and why_out_of_range("its gated inputs", input * call["gate"]))
        or why_out_of_range("its sums", operator(**call | bare))
        or (call.get("residual") is not None and why_too_large("its residuals", peak_of(call["residual"])))
        or why_out_of_range("its outputs", output)
    )


def measure_ranges(
    graph: Graph, run: Callable[[type[GraphInterpreter]], object], evaluate: Callable[[Node], Tensor]
) -> dict[str, str]:
    """By `key_of`, each step's reason to stay float32, or an empty one. The graph is lowered, and still float32.

    `run` runs it on the example, with the interpreter that it is given.
    """
    steps, judge = dict.fromkeys(reducible(graph)), judge_weights(evaluate)
    reasons: dict[str, str] = {}
    for node in steps:
        reasons[key_of(node)] = reasons.get(key_of(node)) or judge(node)

    class Measurer(GraphInterpreter):
        def run_node(self, n: Node) -> Any:
            result = super().run_node(n)
            if n in steps and not reasons[key_of(n)] and not calls(n, arm._embedding.default):
                call: Any = dict(torch.fx.map_arg(arguments(n), self.env.__getitem__))
                if calls(n, arm._attention.default):
                    reasons[key_of(n)] = _why_not_attention(call)
                elif calls(n, arm._recurrence.default):
                    weight = evaluate(first_input(arguments(n)["prepared"]))
                    reasons[key_of(n)] = _why_not_recurrence(call, result, weight)
                else:
                    reasons[key_of(n)] = _why_not_layer(n.target, call, result)
            return result

    run(Measurer)
    return reasons
