"""The places of the largest or smallest values along a dimension."""

import operator

import torch
from torch.fx import Graph, Node

from ..._ops.encoding import FLOAT_TYPES
from ..._ops.fake import shaped_by
from ..._ops.schema import Arguments, arm
from ..nodes import arguments, aten, become, calls, emit, find, first_input, is_constant, note, value
from .coverage import why_not
from .reduce import MAXIMUM, MINIMUM, become_reduction

_WITH_VALUES = (aten.max.dim, aten.min.dim)
_SMALLEST = (aten.argmin.default, aten.min.dim)


@shaped_by(arm._arg_reduce.default)
def _shape(call: Arguments) -> tuple[list[int], torch.dtype]:
    sizes, dim = list(call["input"].shape), call["dim"]
    return [*sizes[:dim], *[1] * call["keepdim"], *sizes[dim + 1 :]], torch.int64


def lower(graph: Graph) -> None:
    for node in find(graph, aten.argmax.default, aten.argmin.default, *_WITH_VALUES):
        if is_constant(node):
            continue
        call, input = arguments(node), first_input(node)
        note(node).reason = _why_not(node, call)
        if note(node).reason:
            continue
        finds_smallest = calls(node, *_SMALLEST)
        if not calls(node, *_WITH_VALUES):
            _become_places(node, call, finds_smallest)
            continue
        for user in list(node.users):
            note(user).name = note(node).name
            if user.args[1] == 1:
                _become_places(user, call, finds_smallest)
            else:
                note(user).kind = "amin" if finds_smallest else "amax"
                become_reduction(user, input, [call["dim"]], call["keepdim"], MINIMUM if finds_smallest else MAXIMUM)
        graph.erase_node(node)


def _why_not(node: Node, call: Arguments) -> str:
    if reason := why_not(*node.all_input_nodes, types=FLOAT_TYPES):
        return reason
    if value(call["self"]).dim() == 0:
        return "its input has no dimensions"
    keeps_every_dimension = call["dim"] is None and call["keepdim"]
    is_used_whole = calls(node, *_WITH_VALUES) and not all(calls(user, operator.getitem) for user in node.users)
    return "we have no operator for these arguments" if keeps_every_dimension or is_used_whole else ""


def _become_places(node: Node, call: Arguments, finds_smallest: bool) -> None:
    input, dim = call["self"], call["dim"]
    if dim is None:
        input, dim = emit(node, aten.reshape.default, input, [-1]), 0
    note(node).kind = "argmin" if finds_smallest else "argmax"
    become(node, arm._arg_reduce.default, input, dim % value(input).dim(), call["keepdim"], finds_smallest)
