"""Removes what does no work, and spells each operation one way so that the other passes match less."""

import operator

import torch
from torch.fx import Graph, Node

from ..nodes import arguments, aten, become, calls, emit, find, first_input, replace, statically_known_true, value
from .activations import recognise_formulas

_MATRIX_PRODUCTS = (aten.matmul.default, aten.bmm.default, aten.scaled_dot_product_attention.default)


def simplify(graph: Graph) -> None:
    for node in find(graph, aten._assert_tensor_metadata.default):
        graph.erase_node(node)
    # A view that eager's strides allowed may be impossible on channels-last ones.
    for node in find(graph, aten.view.default, aten._unsafe_view.default):
        node.target = aten.reshape.default
    for node in find(graph, aten.transpose.int):
        _transpose_to_permute(node)
    for node in find(graph, aten.reshape.default):
        _tokens_to_image(node)
    for node in find(graph, aten.alias.default, aten.detach.default):
        replace(node, first_input(node))
    for node in find(graph, aten.clone.default, aten._to_copy.default, aten.type_as.default):
        _drop_copy(node)
    recognise_formulas(graph)
    for node in find(graph, aten.max_pool2d_with_indices.default):
        _drop_indices(node)
    graph.eliminate_dead_code()
    # A size that is read as soon as a layer has run would keep that layer from moving to fuse with its user.
    for node in find(graph, aten.sym_size.int):
        min(node.users).prepend(node)


def _transpose_to_permute(node: Node) -> None:
    call, order = arguments(node), list(range(value(node).dim()))
    if order:
        order[call["dim0"]], order[call["dim1"]] = order[call["dim1"]], order[call["dim0"]]
        become(node, aten.permute.default, call["self"], order)


def _tokens_to_image(node: Node) -> None:
    """Splits [N, H*W, C] before it moves the channels, and not after.

    The usual order gives a batch of 1 a stride that hides channels-last from torch, whose upsampling is then 25 times
    slower.
    """
    source = first_input(node)
    if not calls(source, aten.permute.default) or source.args[1] != [0, 2, 1] or value(node).dim() != 4:
        return
    if all(statically_known_true(value(node).shape[dim] == value(source).shape[dim]) for dim in (0, 1)):
        batch, channels, height, width = arguments(node)["shape"]
        pixels = emit(node, aten.reshape.default, first_input(source), [batch, height, width, channels])
        become(node, aten.permute.default, pixels, [0, 3, 1, 2])


def _drop_copy(node: Node) -> None:
    """Nothing in a functional graph is written to, so a copy matters only for its layout."""
    source = first_input(node)
    before, after = value(source), value(node)
    if (before.dtype, before.device, before.layout) != (after.dtype, after.device, after.layout):
        return
    is_image = after.dim() == 4 and not any(calls(user, *_MATRIX_PRODUCTS) for user in node.users)
    is_reshaped = all(calls(user, aten.reshape.default) for user in node.users)
    if node.kwargs.get("memory_format") == torch.contiguous_format and not is_image and not is_reshaped:
        become(node, aten.contiguous.default, source)
    else:
        replace(node, source)


def _drop_indices(node: Node) -> None:
    picks = [user for user in node.users if user.users]
    if len(picks) == 1 and calls(picks[0], operator.getitem) and picks[0].args[1] == 0:
        become(picks[0], aten.max_pool2d.default, *arguments(node).values())
