"""Has a norm or a matrix product take in the activation that follows it."""

from collections.abc import Iterator

from torch.fx import Node

from ..._ops import activations
from ..nodes import arguments, aten, calls, first_input, note, only_reader, replace, set_arguments
from ..passes.activations import ACTIVATION_OPERATORS, activation_of
from ..patterns import Match, RefusalError, apply_first, call, require, rule, tensor, through


def fuse_activation(node: Node) -> None:
    """Views that only rearrange may come between."""
    for user in _users_behind_views(node):
        if apply_first([_activation], user, node, node, output=node):
            return


def _rearranges(node: Node) -> bool:
    return calls(node, aten.permute.default, aten.reshape.default, aten.contiguous.default)


def _users_behind_views(node: Node) -> Iterator[Node]:
    for user in node.users:
        yield from _users_behind_views(user) if _rearranges(user) else [user]


@rule("activation", call(ACTIVATION_OPERATORS, through(_rearranges, tensor("output"), "views"), ...).named("user"))
def _activation(match: Match, node: Node) -> None:
    user = match("user")
    activation = activation_of(user)
    if activation is None:
        raise RefusalError("our kernels do not take its arguments")
    require(all(map(only_reader, [node, *match("views")])), "the output is used elsewhere too")
    require(not arguments(node)["activation"], "the step already has one")
    set_arguments(node, activation=activation.code, activation_a=activation.a, activation_b=activation.b)
    note(node).fused.append(activations.NAMES[activation.code])
    replace(user, first_input(user))
