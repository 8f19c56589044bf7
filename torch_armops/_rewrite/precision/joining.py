"""Makes one step of the linear layers in blocks that read one input: queries, keys and values, or a gate's two."""

import collections
from collections.abc import Collection, Sequence

import torch
from torch.fx import Graph, Node

from ..._ops.fake import shaped_by
from ..._ops.schema import Arguments, arm
from ..layouts import dense
from ..lowering.elementwise import Operation
from ..nodes import arguments, aten, become, calls, emit, find, first_input, is_view, note, only_reader, replace, value

_MAX_LAYERS = 3
_ACTIVATION = ("activation", "activation_a", "activation_b")


@shaped_by(arm._gemm_joined.default)
def _shape(call: Arguments) -> tuple[list[int], torch.dtype]:
    outputs = call["operand"][2:]
    return [*call["a"].shape[:-1], outputs[0] if call["gates"] else sum(outputs)], call["a"].dtype


def join_layers(graph: Graph, layers: Collection[Node]) -> None:
    """Each keeps its own packed weights, so it gives what it would by itself."""
    groups: dict[Node, list[Node]] = collections.defaultdict(list)
    for layer in layers:
        if arguments(layer)["residual"] is None:
            groups[first_input(layer)].append(layer)
    for product in find(graph, arm._elementwise.default):
        factors = list(arguments(product)["tensors"])
        group = groups.get(first_input(factors[0]), []) if factors[0] in layers else []
        if all(factor in group for factor in factors) and _join_gate(product, factors):
            group[:] = [layer for layer in group if layer not in factors]
    for group in groups.values():
        plain = [layer for layer in group if not arguments(layer)["activation"] and not _is_returned(layer)]
        for first in range(0, len(plain) - 1, _MAX_LAYERS):
            _join_side_by_side(plain[first : first + _MAX_LAYERS])


def separate_calls(call: Arguments) -> list[Arguments]:
    """The arguments of arm::_gemm_prepared for each layer of a joined step."""
    code, depth, *outputs = call["operand"]
    names = zip(("prepared", "second", "third"), ("c", "second_c", "third_c"), outputs, strict=False)
    layers = [{"a": call["a"], "prepared": call[b], "operand": [code, depth, n], "c": call[c]} for b, c, n in names]
    layers[0] |= {name: call[name] for name in _ACTIVATION}
    return layers


def _is_returned(node: Node) -> bool:
    """The caller would get a view of memory that it shares with the others."""
    return any(
        user.op == "output" or ((is_view(user) or calls(user, dense)) and _is_returned(user)) for user in node.users
    )


def _join_gate(product: Node, factors: Sequence[Node]) -> bool:
    if arguments(product)["steps"] != [Operation.MULTIPLY, 1] or any(only_reader(x) is not product for x in factors):
        return False
    gate, other = sorted(factors, key=lambda layer: not arguments(layer)["activation"])
    if arguments(other)["activation"] or arguments(gate)["operand"] != arguments(other)["operand"]:
        return False
    joined = _joined([gate, other], gates=True)
    note(joined).fused += [*note(gate).fused, *note(other).fused, "gate"]
    for node in (product, *factors):  # The factors' sizes may be read.
        replace(node, joined)
    return True


def _join_side_by_side(layers: Sequence[Node]) -> None:
    joined, start = _joined(layers, gates=False), 0
    for layer in layers:
        end = start + arguments(layer)["operand"][-1]
        become(layer, aten.slice.Tensor, joined, -1, start, end, 1)
        start = end
    joined.meta["val"] = value(joined).new_empty([*value(joined).shape[:-1], start])


def _joined(layers: Sequence[Node], gates: bool) -> Node:
    given, missing, earliest = [*map(arguments, layers)], [None] * (_MAX_LAYERS - len(layers)), min(layers)
    weights, biases = ([call[name] for call in given] + missing for name in ("prepared", "c"))
    for constant in filter(None, weights + biases):
        _move_before(earliest, constant)
    first = given[0]
    operand = [*first["operand"][:2], *[call["operand"][-1] for call in given]]
    activation = [first[name] for name in _ACTIVATION]
    joined = emit(
        earliest, arm._gemm_joined.default, first["a"], *weights, operand, *biases, *activation, gates, like=layers[0]
    )
    names = [note(layer).name for layer in layers]
    note(joined).name, note(joined).kind = names[0], "linear"
    parent = names[0][: names[0].rfind(".") + 1]
    note(joined).fused = [name.removeprefix(parent) or "linear" for name in names[1:]]
    return joined


def _move_before(place: Node, constant: Node) -> None:
    if constant > place:
        for source in constant.all_input_nodes:
            _move_before(place, source)
        place.prepend(constant)
