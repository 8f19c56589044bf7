"""Finds the steps whose numbers come too near the ends of float16's range, and so stay in float32."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from ..._capture.comparison import interpret
from ..._capture.layouts import Runner
from ..._capture.nodes import arguments, calls, first_input
from ..._capture.trace import Trace
from ..._ops.schema import Arguments, arm
from .steps import exposed_channels, key_of, reducible, weight_of

# An eighth of the largest float16, which leaves room for other inputs and for partial sums.
_LARGEST = 2.0**13
# If the largest value is under this, most are so far among the subnormal numbers that they lose digits.
_FAINTEST = 2.0**-11


def _peak(tensor: Tensor) -> float:
    return float(torch.linalg.vector_norm(tensor, torch.inf)) if tensor.numel() else 0.0


def _too_large(what: str, peak: float) -> str:
    return "" if peak <= _LARGEST else f"float32: {what} reach {peak:.3g}, too large for float16"


def _out_of_range(what: str, tensor: Tensor) -> str:
    peak = _peak(tensor)
    return (
        f"float32: {what} reach only {peak:.3g}, too small for float16"
        if 0 < peak < _FAINTEST
        else _too_large(what, peak)
    )


def why_not_weights(weight: Tensor, bias: Tensor | None, channel_dim: int | None) -> str:
    """The reason that a layer with them cannot be float16, if any. `channel_dim` is from `exposed_channels`."""
    if reason := _out_of_range("its weights", weight) or (
        "" if bias is None else _too_large("its biases", _peak(bias))
    ):
        return reason
    if channel_dim is None:
        return ""
    peaks = weight.movedim(channel_dim, 0).flatten(1).abs().amax(1)
    return _out_of_range("one output's weights", peaks[peaks > 0].min()) if peaks.any() else ""


def judge_weights(evaluate: Callable[[Node], Tensor]) -> Callable[[Node], str]:
    """The same for a step."""

    def judge(node: Node) -> str:
        weight, bias = weight_of(node)
        if weight is None:
            return ""
        return why_not_weights(evaluate(weight), None if bias is None else evaluate(bias), exposed_channels(node))

    return judge


def _why_not_attention(call: Arguments) -> str:
    # No sum of some of a product's terms exceeds the product of the two lengths.
    query, key = (_peak(call[name].norm(dim=-1)) for name in ("query", "key"))
    return (
        _out_of_range("its queries", call["query"])
        or _out_of_range("its keys", call["key"])
        or _out_of_range("its values", call["value"])
        or _too_large("its scores", query * key)
        or _too_large("its sums", 2 * _peak(call["value"]))
    )


def _why_not_recurrence(call: Arguments, output: Tensor, weight: Tensor) -> str:
    hidden = output[: len(call["gates"])].reshape(-1, call["operand"][2])
    if call["hidden"] is not None:
        hidden = torch.cat([hidden, call["hidden"].flatten(0, 1)])
    # No sum of some of a product's terms exceeds the product of the two lengths.
    sums = _peak(hidden.norm(dim=-1)) * _peak(weight.norm(dim=1))
    return _out_of_range("its states", hidden) or _too_large("its sums", sums)


def _why_not_layer(operator: Any, call: Arguments, output: Tensor) -> str:
    input = next(iter(call.values()))
    # An activation could hide an overflow, or turn it into NaN.
    bare = {"activation": 0, "residual": None} | ({"slopes": None} if "slopes" in call else {})
    return (
        _out_of_range("its inputs", input)
        or (call.get("gate") is not None and _out_of_range("its gated inputs", input * call["gate"]))
        or _out_of_range("its sums", operator(**call | bare))
        or (call["residual"] is not None and _too_large("its residuals", _peak(call["residual"])))
        or _out_of_range("its outputs", output)
    )


def measure_ranges(traced: Trace, example: Sequence[Tensor], evaluate: Callable[[Node], Tensor]) -> dict[str, str]:
    """By `key_of`, each step's reason to stay float32, or an empty one. The graph is lowered, and still float32."""
    steps, judge = dict.fromkeys(reducible(traced.graph)), judge_weights(evaluate)
    reasons: dict[str, str] = {}
    for node in steps:
        reasons[key_of(node)] = reasons.get(key_of(node)) or judge(node)

    class Measurer(Runner):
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

    interpret(traced, example, Measurer)
    return reasons
