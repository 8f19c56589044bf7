"""Chooses each layer's arithmetic for `quantize`: 8 bits at a fixed scale, 8 bits with a scale a row, or float."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch.fx import Graph, Node

from ..._program.settings import QuantizationSettings
from ..constants import Constants
from ..lineage import describe, paths_of
from ..nodes import find, note, value
from ..passes.layers import Fused, fused_layer, lineage_of
from ..records import Records
from .scheme import Scheme

NO_8BIT_KERNEL = "float: 3-D layers have no 8-bit kernel"

# In Node.meta of the linear layer before a recurrence. Errors would add up over the steps, so it has no fixed scale.
FEEDS_RECURRENCE = "armops_feeds_recurrence"

_INT32_MAX = 2**31 - 1
_LEAST_ROOM_FOR_BIAS = 2**24
_WIDEST_DYNAMIC = _INT32_MAX // (128 * 128)


class Choice(NamedTuple):
    arithmetic: str  # As in a Lineage.
    reason: str = ""  # For `explain`, where it is not what the user asked for.


class Policy(NamedTuple):
    """What `quantize` was asked for, and what it has found out."""

    skip: Sequence[str]  # Paths of modules and of weights.
    dynamic: bool
    exceptions: Mapping[str, Sequence[str]]  # The fields of a Choice, by `weight_key`.
    scheme: Scheme = Scheme()

    @classmethod
    def of(cls, settings: QuantizationSettings, scheme: Scheme) -> "Policy":
        return cls(settings.skip, settings.calibration is None, settings.exceptions, scheme)

    def skips(self, path: str) -> bool:
        return any(f"{path}.".startswith(f"{name}.") for name in self.skip)


def weight_key(layer: Node) -> str:
    """The same for every call of a shared layer, and in every trace."""
    return describe(lineage_of(layer).weight)


def room_for_bias(layer: Node, weight_zero_point: int = 0) -> int:
    """What the largest sum of products leaves of an int32, or 0 if the layer is too wide for a fixed scale."""
    largest_weight = max(weight_zero_point + 128, 127 - weight_zero_point)
    room = _INT32_MAX - _depth(layer) * 255 * largest_weight
    return room if room >= _LEAST_ROOM_FOR_BIAS else 0


def has_8bit_kernel(layer: Node) -> bool:
    geometry = Fused.of(layer).geometry
    return geometry is None or geometry.rank == 2


def can_be_dynamic(layer: Node) -> bool:
    return Fused.of(layer).geometry is None and _depth(layer) <= _WIDEST_DYNAMIC


def _depth(layer: Node) -> int:
    return int(math.prod(value(Fused.of(layer).weight).shape[1:]))


def unquantizable(graph: Graph, constants: Constants) -> dict[str, list[str]]:
    """The exceptions for layers whose values no integer can stand for."""
    exceptions = {}
    for layer in find(graph, fused_layer):
        fused = Fused.of(layer)
        if not all(constants.value(operand).isfinite().all() for operand in (fused.weight, fused.bias) if operand):
            exceptions[weight_key(layer)] = list(Choice("float", "float: its weight or bias is not finite"))
    return exceptions


def choose_arithmetic(graph: Graph, policy: Policy, records: Records | None = None) -> dict[Node, Choice]:
    """When tracing again, a weight keeps the arithmetic that it was prepared for."""
    choices = {layer: _choose(layer, policy) for layer in find(graph, fused_layer)}
    if records is None:
        return choices
    for layer, choice in choices.items():
        prepared = records.arithmetics(lineage_of(layer))
        if prepared and choice.arithmetic not in prepared:
            choices[layer] = Choice(min(prepared), "as it was when the module was made")
        elif not prepared and (choice.arithmetic == "int8" or FEEDS_RECURRENCE in layer.meta):
            choices[layer] = Choice("float", "float: it was not calibrated")
    return choices


def _choose(layer: Node, policy: Policy) -> Choice:
    if any(map(policy.skips, [note(layer).name, *paths_of([lineage_of(layer).weight])])):
        return Choice("float", "float: named in skip")
    if value(layer).dtype != torch.float32:
        return Choice("float", "float: it is not float32")
    if not has_8bit_kernel(layer):
        return Choice("float", NO_8BIT_KERNEL)
    if not policy.scheme.was_calibrated(layer):
        return Choice("float", "float: it was not calibrated")
    if weight_key(layer) in policy.exceptions:
        return Choice(*policy.exceptions[weight_key(layer)])
    if policy.dynamic and Fused.of(layer).geometry:
        return Choice("float", "float: dynamic quantisation is for linear layers")
    if FEEDS_RECURRENCE in layer.meta and can_be_dynamic(layer):
        return Choice("dynamic")
    # With less room a large bias would make the weights coarse, so that is the last resort before float.
    needed_room = _INT32_MAX // 2 if can_be_dynamic(layer) else 1
    if not policy.dynamic and room_for_bias(layer) >= needed_room:
        return Choice("int8")
    if can_be_dynamic(layer):
        return Choice("dynamic", "" if policy.dynamic else "a scale for each row: too wide for a fixed one")
    return Choice("float", "float: too wide for 32-bit sums")
