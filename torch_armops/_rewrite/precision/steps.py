"""The steps of a lowered graph that can take a `precision`."""

import torch
from torch.fx import Graph, Node

from ..._ops.schema import arm
from ..lineage import LINEAGE, OPERAND, describe
from ..nodes import arguments, aten, calls, find, first_input, is_constant, note, value

_LAYERS = (arm._convolution.default, arm._gemm_prepared.default, arm._recurrence.default, arm._experts.default)
_MIXERS = (*_LAYERS, arm._attention.default, arm._layer_norm.default, aten.sym_size.int)


def prepared_layers(graph: Graph, *operators: object) -> list[Node]:
    """A model may also call our operators itself, on weights that it has prepared. Those stay as they are."""
    layers = [node for node in find(graph, *operators) if OPERAND in arguments(node)["prepared"].meta]
    return [node for node in layers if arguments(node).get("weight_scales") is None]


def reducible(graph: Graph) -> list[Node]:
    """To 16 bits."""
    layers = prepared_layers(graph, *_LAYERS)
    embeddings = [node for node in find(graph, arm._embedding.default) if is_constant(first_input(node))]
    steps = [*layers, *embeddings, *find(graph, arm._attention.default)]
    return [node for node in steps if value(first_input(node)).dtype == torch.float32]


def weight_of(node: Node) -> tuple[Node | None, Node | None]:
    """The step's weight, as it is before preparing, and its bias."""
    if not calls(node, *_LAYERS):
        return first_input(node) if calls(node, arm._embedding.default) else None, None
    call = arguments(node)
    return first_input(call["prepared"]), call.get("bias", call.get("c"))


def exposed_channels(node: Node) -> int | None:
    """Its weight's dimension of output channels, if they reach the model's outputs unmixed, each in its own units.

    Elsewhere a faint channel is lost beside the others anyway, and trained networks have many that are dead.
    """
    if not calls(node, *_LAYERS) or calls(node, arm._recurrence.default) or arguments(node).get("residual"):
        return None
    waiting, seen = list(node.users), set()
    while waiting:
        user = waiting.pop()
        if user.op == "output":
            return 0 if calls(node, arm._convolution.default) else -1
        if user not in seen and not calls(user, *_MIXERS):
            seen.add(user)
            waiting += user.users
    return None


def key_of(node: Node) -> str:
    """The same for every call of a shared layer, and in every trace. Files hold these keys."""
    if calls(node, *_LAYERS):
        return describe(node.meta[LINEAGE].weight)
    is_embedding = calls(node, arm._embedding.default)
    return f"table {describe(first_input(node))}" if is_embedding else f"attention {note(node).name}"
