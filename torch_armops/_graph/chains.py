"""Joins a depthwise layer with the layers on either side, so that the wide images between them stay in cache.

It happens when a program is loaded, so saved programs keep a step for each layer.
"""

import collections
from typing import Any

from .._ops.encoding import Layer
from .._ops.schema import Arguments, arm, bind
from .steps import Body, operator_name, references

_CONVOLUTION = arm._conv2d_prepared.default
_REMOVED: Any = (None, [], {}, None)  # Keeps the numbers of the values after it.


def chained(body: Body) -> Body:
    inputs, steps, results = body
    uses = collections.Counter(references([results, *[[*args, *kwargs.values()] for _, args, kwargs, _ in steps]]))
    calls = {
        i: bind(_CONVOLUTION, args, kwargs)
        for i, (operator, args, kwargs, _) in enumerate(steps)
        if operator == operator_name(_CONVOLUTION)
    }

    def feeds_next(i: int) -> bool:
        if i not in calls or i + 1 not in calls or calls[i]["residual"] is not None:
            return False
        return calls[i + 1]["input"] == ("value", inputs + i) and uses[inputs + i] == 1

    joined = list(steps)
    for i in list(calls):
        if i not in calls or not _is_compact_depthwise(Layer(*calls[i]["layer"])):
            continue
        first = i - 1 if feeds_next(i - 1) and _has_light_weights(Layer(*calls[i - 1]["layer"])) else i
        last = i + 1 if feeds_next(i) and _has_light_weights(Layer(*calls[i + 1]["layer"])) else i
        if first < last:
            arguments = _arguments([calls.pop(j) for j in range(first, last + 1)])
            chain: Any = (operator_name(arm._conv2d_chain.default), arguments, {}, None)
            joined[first : last + 1] = [*[_REMOVED] * (last - first), chain]
    return inputs, joined, results


def _is_compact_depthwise(layer: Layer) -> bool:
    """A tall window would make the bands mostly overlap."""
    return layer.group_channels == 1 < layer.groups and layer.dilation_h == 1 and layer.kernel_h <= 5


def _has_light_weights(layer: Layer) -> bool:
    """A pointwise layer or a stem. Winograd needs larger bands than the cache holds."""
    return layer.kernel_h == layer.kernel_w == 1 or 1 < layer.group_channels <= 4


def _arguments(links: list[Arguments]) -> list[Any]:
    layers = [value for link in links for value in link["layer"]]
    activations = [link[name] for link in links for name in ("activation_a", "activation_b")]
    weights = [link[name] for link in links for name in ("prepared", "bias")]
    return [links[0]["input"], layers, activations, links[-1]["residual"], *weights]
