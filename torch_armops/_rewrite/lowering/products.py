"""Matrix products that are not linear layers, since neither operand is a constant matrix."""

import math
from typing import Any

import torch
from torch.fx import Graph, Node

from ..._ops.encoding import FLOAT_TYPES
from ..._ops.fake import shaped_by
from ..._ops.schema import Arguments, arm
from ..nodes import (
    arguments,
    aten,
    become,
    calls,
    emit,
    example_size,
    find,
    first_input,
    is_constant,
    note,
    replace,
    value,
)
from .coverage import why_not
from .epilogues import fuse_activation
from .neighbours import permuted, same_sizes, skip_reshapes_back, source_of

_MANY_MATRICES, _TINY_MULTIPLY_ADDS = 256, 64
# The names of each one's two factors and its addend.
_PRODUCTS: dict[Any, tuple[str, str, str]] = {
    aten.matmul.default: ("self", "other", ""),
    aten.mm.default: ("self", "mat2", ""),
    aten.bmm.default: ("self", "mat2", ""),
    aten.addmm.default: ("mat1", "mat2", "self"),
    aten.baddbmm.default: ("batch1", "batch2", "self"),
}


@shaped_by(arm._matmul.default)
def _shape(call: Arguments) -> tuple[list[int], torch.dtype]:
    a, b = call["a"].shape, call["b"].shape
    return [*torch.broadcast_shapes(a[:-2], b[:-2]), *a[-2:-1], *(b[-1:] if len(b) > 1 else ())], call["a"].dtype


def lower(graph: Graph) -> None:
    for node in find(graph, *_PRODUCTS, aten.einsum.default):
        if not is_constant(node):
            lower_one = _lower_einsum if calls(node, aten.einsum.default) else _lower_product
            note(node).reason = lower_one(node, arguments(node))
    graph.eliminate_dead_code()
    for node in find(graph, arm._matmul.default):
        fuse_activation(node)


def _lower_product(node: Node, call: Arguments) -> str:
    """Returns the reason that the node was left alone, if it was."""
    a, b, c = (call.get(name) for name in _PRODUCTS[node.target])
    assert isinstance(a, Node) and isinstance(b, Node)
    alpha, beta = call.get("alpha", 1), call.get("beta", 1)
    if reason := why_not(node, *filter(None, (a, b, c)), types=FLOAT_TYPES):
        return reason
    if isinstance(alpha, Node) or isinstance(beta, Node) or alpha == 0:
        return "its alpha is zero, or its alpha or beta is computed"
    if _are_many_and_tiny(a, node):
        return "torch is faster on many tiny matrices"
    whole_a, whole_b = _with_batches(a), _with_batches(b)
    batch = value(whole_a).shape[:-2]
    if calls(node, aten.bmm.default) and len(batch) > 1 and same_sizes(batch, value(whole_b).shape[:-2]):
        # AOTAutograd's matmul, whose merging of the batch dimensions would copy heads that lie side by side.
        product = _emit_product(node, source_of(whole_a), source_of(whole_b))
        become(node, aten.flatten.using_ints, product, 0, len(batch) - 1)
        skip_reshapes_back(node, product)
    else:
        note(node).kind = "matmul"
        become(node, arm._matmul.default, source_of(a), source_of(b), c, float(alpha), float(beta))
    return ""


def _are_many_and_tiny(a: Node, product: Node) -> bool:
    """Such as poses or rotations. Starting each product would take us longer than its arithmetic takes torch."""
    sizes = [*map(example_size, value(product).shape)]
    multiply_adds = math.prod(sizes[-2:]) * example_size(value(a).shape[-1])
    return math.prod(sizes[:-2]) >= _MANY_MATRICES and multiply_adds <= _TINY_MULTIPLY_ADDS


def _with_batches(matrices: Node) -> Node:
    """What they were before a reshape merged their batch dimensions."""
    if calls(matrices, aten.reshape.default, aten.flatten.using_ints):
        source = first_input(matrices)
        if value(source).dim() > 2 and same_sizes(value(source).shape[-2:], value(matrices).shape[-2:]):
            return source
    return matrices


def _emit_product(before: Node, a: Node, b: Node) -> Node:
    """Both have the same rank, and each batch size of `a` is that of `b` unless one of them is a plain 1."""
    *batch, rows, _ = value(a).shape
    batch = [other if same_sizes([size], [1]) else size for size, other in zip(batch, value(b).shape, strict=False)]
    product = emit(before, arm._matmul.default, a, b, like=a)
    product.meta["val"] = value(a).new_empty([*batch, rows, value(b).shape[-1]])
    note(product).kind = "matmul"
    return product


def _lower_einsum(node: Node, call: Arguments) -> str:
    operands = call["tensors"]
    if reason := why_not(node, *operands, types=FLOAT_TYPES):
        return reason
    terms, arrow, result = call["equation"].replace(" ", "").partition("->")
    if len(operands) != 2 or not arrow or "." in terms + result:
        return "it is not of two operands, with an explicit result and no ellipsis"
    left, right = terms.split(",")
    summed = [letter for letter in left if letter not in result]
    if (
        any(len(set(term)) < len(term) for term in (left, right))
        or not summed
        or set(summed) != set(right) - set(result)
    ):
        return "it is not a matrix product"
    a, b = operands
    shared = [letter for letter in left if letter in right]
    if not same_sizes(*([value(x).shape[term.index(each)] for each in shared] for x, term in ((a, left), (b, right)))):
        return "its operands may broadcast"

    # One letter of each operand's own numbers the rows or columns. Any others are batches that the other lacks.
    rows = [letter for letter in result if letter not in right][-1:] or ["rows"]
    columns = [letter for letter in result if letter not in left][-1:] or ["columns"]
    batch = [letter for letter in result if letter not in rows + columns]
    a, b = _arranged(node, a, left, batch + rows + summed), _arranged(node, b, right, batch + summed + columns)
    if len(summed) > 1:
        a = emit(node, aten.flatten.using_ints, a, len(batch) + 1, -1)
        b = emit(node, aten.flatten.using_ints, b, len(batch), -2)
    product, letters = _emit_product(node, a, b), batch + rows + columns
    for absent in [name for name in ("rows", "columns") if name in letters]:
        product = emit(node, aten.select.int, product, letters.index(absent), 0)
        letters.remove(absent)
    replace(node, permuted(node, product, [letters.index(letter) for letter in result]))
    return ""


def _arranged(before: Node, tensor: Node, term: str, letters: list[str]) -> Node:
    """With its dimensions in the order of `letters`, and a size of 1 for each that it lacks."""
    own = list(term)
    tensor = permuted(before, tensor, [own.index(letter) for letter in letters if letter in own])
    for dim, letter in enumerate(letters):
        if letter not in own:
            tensor = emit(before, aten.unsqueeze.default, tensor, dim)
    return tensor
