"""Chooses which tensors of a fused graph `quantize` makes 8-bit, and marks them once their ranges are known.

Sites have names that are the same in every trace of a model, so one calibration serves all input sizes.
"""

import collections
import functools
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.fx import Graph, Node

from ..._capture.nodes import aten, calls, emit, find, is_constant, note, retype, same_shape_and_type, value
from ..lowering.pooling import mean_of
from ..passes.activations import activation_of, is_clamp
from ..passes.layers import Fused, fused_layer
from .grids import DYNAMIC, QUANTIZE_WEIGHT, Grid, dequantize, merge_duplicates, moves_values, quantize

OUTPUT = -1  # In place of an argument's position.
_RESIDUAL = Fused._fields.index("residual")

Site = tuple[Node, int]


def _is_skipped(node: Node, skip: Sequence[str]) -> bool:
    return any(f"{note(node).name}.".startswith(f"{name}.") for name in skip)


def _layers(graph: Graph, skip: Sequence[str]) -> list[Node]:
    layers = find(graph, fused_layer)
    return [node for node in layers if value(node).dtype == torch.float32 and not _is_skipped(node, skip)]


def _is_sum(node: Node) -> bool:
    if not calls(node, aten.add.Tensor) or node.kwargs or value(node).dtype != torch.float32:
        return False
    return all(isinstance(x, Node) and not is_constant(x) and same_shape_and_type(x, node) for x in node.args)


def _is_clamp(node: Node) -> bool:
    activation = activation_of(node)
    return activation is not None and is_clamp(activation)


def choose_sites(graph: Graph, skip: Sequence[str]) -> dict[str, Site]:
    """Only what an 8-bit operator reads is rounded: a layer whose users want floats writes floats."""
    layers = set(_layers(graph, skip))
    # Forwards: the tensors that can be written in 8 bits at no cost.
    free: set[Node] = set()
    for node in graph.nodes:
        inputs = [x for x in node.all_input_nodes if isinstance(value(x), torch.Tensor)]
        if node in layers:
            free |= {node} if is_clamp(Fused.of(node).activation) else set()
        elif inputs and free.issuperset(inputs) and not _is_skipped(node, skip):
            free |= {node} if moves_values(node) or mean_of(node) or _is_sum(node) or _is_clamp(node) else set()

    # Backwards: the tensors that every user wants in 8 bits.
    wanted: set[Node] = set()
    positions: dict[Node, list[int]] = {}

    def wants(user: Node, tensor: Node) -> bool:
        passes_on = user in wanted and (moves_values(user) or (_is_clamp(user) and user in free))
        return passes_on or any(user.args[i] is tensor for i in positions.get(user, ()) if i != OUTPUT)

    for node in reversed(graph.nodes):
        users = [user for user in node.users if not calls(user, aten.sym_size.int)]
        if users and all(wants(user, node) for user in users):
            wanted.add(node)
        if node in layers:
            fused = Fused.of(node)
            # A residual stream that goes on in float, as a transformer's does, is not rounded on its way.
            adds = fused.residual is not None and (node in wanted or not is_clamp(fused.activation))
            # Users with ranges of their own would each make the layer's output be quantised again.
            shared = node in wanted and node in free and len(users) > 1
            positions[node] = [0, *[_RESIDUAL] * adds, *[OUTPUT] * shared]
        elif node in free and node in wanted:
            positions[node] = [0] if mean_of(node) else [0, 1] if _is_sum(node) else []

    sites: dict[str, Site] = {}
    counts = collections.Counter[str]()
    for node in reversed(positions):
        name = f"{note(node).name}:{getattr(node.target, '__name__', '')}"
        counts[name] += 1
        sites |= {f"{name}:{counts[name]}:{position}": (node, position) for position in positions[node]}
    return sites


def _shared_grids(sites: Mapping[str, Site], grids: Mapping[str, tuple[float, int]]) -> dict[str, Grid]:
    """One grid for a layer's output and all the sites that its values reach unchanged, or each would round again."""
    outputs = {node: name for name, (node, position) in sites.items() if position == OUTPUT}

    def origins(tensor: Any) -> set[str]:
        if tensor in outputs:
            return {outputs[tensor]}
        return set().union(*map(origins, tensor.all_input_nodes)) if moves_values(tensor) else set()

    groups = {name: {name} for name in sites}
    for name, (node, position) in sites.items():
        linked = {name} if position == OUTPUT else {name, *origins(node.args[position])}
        group = set().union(*[groups[member] for member in linked])
        groups |= dict.fromkeys(group, group)
    return {name: Grid.covering({Grid(*grids[member]) for member in group}) for name, group in groups.items()}


def apply_quantization(graph: Graph, skip: Sequence[str], grids: Mapping[str, tuple[float, int]] | None) -> None:
    """`grids` has each site's scale and zero point. Without it, linear layers are quantised dynamically."""
    layers = _layers(graph, skip)
    for node in find(graph, fused_layer):
        if node not in layers:
            note(node).reason = "float: named in skip" if _is_skipped(node, skip) else "float: it is not float32"
        elif grids is None and Fused.of(node).geometry:
            note(node).reason = "float: dynamic quantisation is for linear layers"
        else:
            node.meta |= {QUANTIZE_WEIGHT: True, DYNAMIC: grids is None}
    if grids is None:
        return
    sites = choose_sites(graph, skip)
    if sites.keys() != grids.keys():
        raise RuntimeError("the model now runs other layers than those that were calibrated")
    for name, grid in _shared_grids(sites, grids).items():
        node, position = sites[name]
        tensor, before = (node, node.next) if position == OUTPUT else (node.args[position], node)
        assert isinstance(tensor, Node)
        stored = retype(emit(before, quantize, tensor, *grid, like=tensor), grid.dtype)
        rounded = emit(before, dequantize, stored, *grid, like=tensor)
        if position == OUTPUT:
            node.replace_all_uses_with(rounded, delete_user_cb=functools.partial(operator.is_not, stored))
        else:
            node.update_arg(position, rounded)
    merge_duplicates(graph)
