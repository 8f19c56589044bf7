"""Chooses which tensors of a fused graph `quantize` makes 8-bit, and marks them once their ranges are known.

Sites have names that are the same in every trace of a model, so one calibration serves all input sizes.
"""

import collections
import functools
import operator
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

import torch
from torch.fx import Graph, Node

from ..nodes import aten, calls, emit, is_constant, note, retype, same_shape_and_type, value
from ..passes.activations import activation_of, is_clamp
from ..passes.layers import Fused, lineage_of
from .arithmetic import Choice, Policy, choose_arithmetic
from .corrections import correct_bias
from .pools import mean_of
from .qparams import (
    ACTIVATION_INPUTS,
    DYNAMIC,
    GATES,
    QUANTIZE_WEIGHT,
    ROUNDS_ONCE,
    QParams,
    dequantize,
    merge_duplicates,
    moves_values,
    quantize,
)

OUTPUT = -1  # In place of an argument's position.
_RESIDUAL = Fused._fields.index("residual")
ACTIVATION = Fused._fields.index("activation")  # Its inputs are measured for a table, and never rounded.

Site = tuple[Node, int]


def _is_sum(node: Node) -> bool:
    if not calls(node, aten.add.Tensor) or node.kwargs or value(node).dtype != torch.float32:
        return False
    return all(isinstance(x, Node) and not is_constant(x) and same_shape_and_type(x, node) for x in node.args)


def _is_clamp(node: Node) -> bool:
    activation = activation_of(node)
    return activation is not None and is_clamp(activation)


def _numbered(nodes: Iterable[Node], kind: Callable[[Node], str]) -> dict[Node, str]:
    """Saved modules hold these names."""
    counts = collections.Counter[str]()
    names = {}
    for node in nodes:
        name = f"{note(node).name}:{kind(node)}"
        counts[name] += 1
        names[node] = f"{name}:{counts[name]}"
    return names


def _written_in_8_bits(graph: Graph, layers: Collection[Node], policy: Policy) -> set[Node]:
    """The tensors that can be written in 8 bits at no cost."""
    free: set[Node] = set()
    for node in graph.nodes:
        inputs = [x for x in node.all_input_nodes if isinstance(value(x), torch.Tensor)]
        if node in layers:
            if is_clamp(Fused.of(node).activation) or policy.scheme.takes_table(node):
                free.add(node)
        elif policy.scheme.gated_image(node) in free and not policy.skips(note(node).name):
            free.add(node)
        elif inputs and free.issuperset(inputs) and not policy.skips(note(node).name):
            keeps_8_bits = moves_values(node) or mean_of(node) or _is_sum(node) or _is_clamp(node)
            free |= {node} if keeps_8_bits else set()
    return free


def choose_sites(
    graph: Graph, choices: Mapping[Node, Choice], policy: Policy, calibrated: Collection[str] | None = None
) -> dict[str, Site]:
    """Only what an 8-bit operator reads is rounded: a layer whose users want floats writes floats.

    `calibrated` has the sites of an earlier trace.
    """
    layers = _numbered([node for node in choices if choices[node].arithmetic == "int8"], lambda _: "fused_layer")
    free = _written_in_8_bits(graph, layers, policy)
    rounded_anyway = free | {Fused.of(layer).input for layer in layers}

    # Backwards: the tensors that every user wants in 8 bits.
    wanted: set[Node] = set()
    positions: dict[Node, list[int]] = {}

    def wants(user: Node, tensor: Node) -> bool:
        passes_on = user in wanted and (moves_values(user) or (_is_clamp(user) and user in free))
        return passes_on or any(user.args[i] is tensor for i in positions.get(user, ()) if i != OUTPUT)

    def rounds_residual(layer: Node) -> bool:
        """A residual that comes in float may be a mask, whose range is no measure of what matters in it.

        One that goes on in float, as a transformer's does, is not rounded on its way either.
        """
        fused = Fused.of(layer)
        if calibrated is not None:
            return fused.residual is not None and f"{layers[layer]}:{_RESIDUAL}" in calibrated
        return fused.residual in rounded_anyway and (layer in wanted or not is_clamp(fused.activation))

    for node in reversed(graph.nodes):
        users = [user for user in node.users if not calls(user, aten.sym_size.int)]
        if users and all(wants(user, node) for user in users):
            wanted.add(node)
        if node in layers:
            positions[node] = [0]
            if rounds_residual(node):
                positions[node].append(_RESIDUAL)
            # Users with ranges of their own would each make the layer's output be quantised again.
            if node in wanted and node in free and len(users) > 1:
                positions[node].append(OUTPUT)
            if node in wanted and policy.scheme.takes_table(node):
                positions[node].append(ACTIVATION)
        elif node in free and node in wanted:
            positions[node] = [0] if mean_of(node) else [0, 1] if _is_sum(node) else []
            if image := policy.scheme.gated_image(node):
                positions[node] = [node.args.index(image)]
            if policy.scheme.shares_outputs and positions[node] and len(users) > 1:
                positions[node].append(OUTPUT)

    others = [node for node in reversed(positions) if node not in layers]
    names = layers | _numbered(others, lambda node: getattr(node.target, "__name__", ""))
    return {f"{names[node]}:{i}": (node, i) for node in reversed(positions) for i in positions[node]}


def calibration_for(
    graph: Graph, policy: Policy, calibrated: Policy, calibration: Mapping[str, tuple[float, int]]
) -> dict[str, tuple[float, int]]:
    """The calibration for a policy with more exceptions than the measured one. Its sites are fewer, and renumbered."""
    before, now = [choose_sites(graph, choose_arithmetic(graph, each), each) for each in (calibrated, policy)]
    by_site = {site: calibration[name] for name, site in before.items()}
    return {name: by_site[site] for name, site in now.items()}


def _calibrated_sites(sites: Mapping[str, Site], calibrated: Collection[str]) -> dict[str, Site]:
    """Those that are sure to be the calibrated ones. If a module's calls differ in number, names have slipped."""

    def calls_by_module(names: Iterable[str]) -> collections.Counter[str]:
        calls_with_sites = {name.rpartition(":")[0] for name in names}
        return collections.Counter(call.rpartition(":")[0] for call in calls_with_sites)

    now, before = calls_by_module(sites), calls_by_module(calibrated)
    slipped = {module for module in now if now[module] != before[module]}
    if any(module.endswith(":fused_layer") for module in slipped):
        raise RuntimeError("the model now runs other layers than those that were calibrated")
    return {name: site for name, site in sites.items() if name in calibrated and name.rsplit(":", 2)[0] not in slipped}


def _shared_qparams(
    graph: Graph, sites: Mapping[str, Site], calibration: Mapping[str, tuple[float, int]]
) -> dict[str, QParams]:
    """A layer's output shares them with all the sites that its values reach unchanged, or each would round again."""
    outputs = {node: name for name, (node, position) in sites.items() if position == OUTPUT}

    origins: dict[Any, set[str]] = {}
    for node in graph.nodes:
        if node in outputs:
            origins[node] = {outputs[node]}
        elif moves_values(node):
            origins[node] = set().union(*[origins.get(input, ()) for input in node.all_input_nodes])

    groups = {name: {name} for name in sites}
    for name, (node, position) in sites.items():
        linked = {name} if position in (OUTPUT, ACTIVATION) else {name, *origins.get(node.args[position], ())}
        group = set().union(*[groups[member] for member in linked])
        groups |= dict.fromkeys(group, group)
    return {
        name: QParams.covering({QParams(*calibration[member]) for member in group}) for name, group in groups.items()
    }


def apply_quantization(
    graph: Graph, choices: Mapping[Node, Choice], policy: Policy, calibration: Mapping[str, tuple[float, int]]
) -> None:
    """`calibration` has each site's scale and zero point."""
    for node, (arithmetic, reason) in choices.items():
        note(node).reason = reason
        node.meta |= {QUANTIZE_WEIGHT: arithmetic != "float", DYNAMIC: arithmetic == "dynamic"}
        node.meta[ROUNDS_ONCE] = policy.scheme.rounds_once
        if arithmetic != "float":
            correct_bias(node)
    sites = _calibrated_sites(choose_sites(graph, choices, policy, calibration), calibration)
    for name, qparams in _shared_qparams(graph, sites, calibration).items():
        node, position = sites[name]
        if position == ACTIVATION:
            node.meta[ACTIVATION_INPUTS] = qparams
            continue
        if node in choices and position == 0:
            lineage_of(node).shares_scale = qparams != QParams(*calibration[name])
        if calls(node, aten.mul.Tensor) and position != OUTPUT:
            node.meta[GATES] = position
        tensor, before = (node, node.next) if position == OUTPUT else (node.args[position], node)
        assert isinstance(tensor, Node)
        stored = retype(emit(before, quantize, tensor, *qparams, like=tensor), qparams.dtype)
        rounded = emit(before, dequantize, stored, *qparams, like=tensor)
        if position == OUTPUT:
            node.replace_all_uses_with(rounded, delete_user_cb=functools.partial(operator.is_not, stored))
        else:
            node.update_arg(position, rounded)
    merge_duplicates(graph)
