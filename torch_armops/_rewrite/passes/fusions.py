"""Folds a layer's neighbours into it. A new fusion is one rule here, listed in `_BEFORE` or `_AFTER`.

The graph is functional, so no fusion has to look for in-place writes. One that changes the weight or the bias goes
through `_fold`, which may refuse it.
"""

import contextlib
import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import Graph, Node

from ..._ops import activations
from ..._ops.convolution import Convolution
from ..lineage import Fold
from ..nodes import (
    arguments,
    aten,
    calls,
    emit,
    find,
    first_input,
    is_constant,
    is_float_image,
    note,
    only_reader,
    only_user,
    replace,
    same_shape_and_type,
    statically_known_true,
    value,
)
from ..patterns import (
    Match,
    RefusalError,
    Rule,
    anything,
    apply_first,
    call,
    constant,
    number,
    require,
    rule,
    tensor,
    through,
)
from ..quantization.qparams import dequantize, is_quantized_weight, quantize
from . import weight_math
from .activations import ACTIVATION_OPERATORS, activation_of
from .folds import Folded, Folder, flush_denormals, per_channel
from .layers import ACTIVATION_CALL, Fused, fused_layer, reshaped_to_rows, update

_BATCH_NORM = aten._native_batch_norm_legit_no_training.default
_OUTPUT = tensor("output")  # The layer's, in the patterns of what follows it.
_QUANTIZED = "the weights are already 8-bit"
_TAKEN = "the layer has already taken in a sum or an activation"
_ARITHMETIC: dict[Any, str] = {
    aten.mul.Tensor: "multiply",
    aten.div.Tensor: "divide",
    aten.add.Tensor: "add",
    aten.sub.Tensor: "subtract",
}
_PICKS = (aten.slice.Tensor, aten.narrow.default, aten.select.int, aten.index.Tensor, aten.embedding.default)


def fuse(graph: Graph, folder: Folder) -> None:
    for layer in find(graph, fused_layer):
        while apply_first(_BEFORE, Fused.of(layer).input, _Head(layer, folder), layer):
            pass
        _fuse_tail(layer, folder)
    for norm in filter(_is_pre_activation, find(graph, _BATCH_NORM)):
        layer = _identity_before(norm)
        _fuse_tail(layer, folder)
        if not note(layer).fused:
            replace(layer, first_input(layer))
    graph.eliminate_dead_code()


def fuse_into_float_layers(graph: Graph) -> None:
    """What 8-bit layers cannot take in, so it waits until those are lowered."""
    for layer in find(graph, fused_layer):
        apply_first(_BEFORE_FLOAT, Fused.of(layer).input, _Head(layer, Folder()), layer)
        _apply_to_tail(_AFTER_FLOAT, layer, Folder())
    graph.eliminate_dead_code()


def _fuse_tail(layer: Node, folder: Folder) -> None:
    _apply_to_tail(_AFTER, layer, folder)
    flush_denormals(layer)
    if _is_affine(Fused.of(layer)) and only_reader(layer) is None:
        for each, user in itertools.product((_batch_norm, _activation), layer.users):
            if any(each.pattern.matches(user, output=layer)):
                note(layer).refusals[each.name] = "the layer's output is used elsewhere too"


def _apply_to_tail(rules: Sequence[Rule["_Tail"]], layer: Node, folder: Folder) -> None:
    while (tail := _tail(layer, folder)) and apply_first(rules, tail.user, tail, layer, output=tail.output):
        for each in _AFTER:  # What they refused was this same user.
            note(layer).refusals.pop(each.name, None)


def _is_affine(fused: Fused) -> bool:
    return fused.residual is None and not fused.activation.code


def _fold(folder: Folder, folded: Folded, fold: Fold) -> None:
    is_kept = folder.keeps_linear_weights and Fused.of(folded.layer).geometry is None
    require(not (is_kept and fold.changes_weight), "weights in blocks are packed as the model has them")
    is_settled = folder.is_settled(folded.layer)
    reason = "the weights were prepared without it" if is_settled else "folding it would change the results"
    require(folder.fold(folded, fold), reason)


def _normalised(norm: Node) -> Node | None:
    """The output of a batch norm that is a constant scale and shift, if nothing reads its other results."""
    result = only_user(norm)
    if not calls(norm, _BATCH_NORM) or not all(map(is_constant, norm.args[1:])):
        return None
    return result if result and calls(result, operator.getitem) and result.args[1] == 0 else None


def _is_pre_activation(norm: Node) -> bool:
    """A batch norm and an activation that follow no layer, as in DenseNet. torch would make two passes."""
    result = _normalised(norm)
    user = result and only_user(result)
    if user is None or activation_of(user) is None or is_constant(norm):
        return False
    return is_float_image(first_input(norm))


def _identity_before(norm: Node) -> Node:
    """A 1x1 depthwise layer that changes nothing, for the batch norm to fold into."""
    input = first_input(norm)
    weight = emit(norm, weight_math.identity_filter, arguments(norm)["running_var"])
    channels = value(weight).shape[0]
    geometry = Convolution.pointwise(channels, 1, groups=channels)
    layer = emit(norm, fused_layer, *Fused(input, weight, geometry=geometry).args(), like=input)
    note(layer).kind = "scale"
    norm.update_arg(0, layer)
    return layer


class _Head(NamedTuple):
    """A layer, for the rules that match its input."""

    layer: Node
    folder: Folder


def _keeps_zeros(node: Node) -> bool:
    """Zero stays zero through quantisation, and a 1-D layer's input has gained a height."""
    return calls(node, quantize, dequantize) or (calls(node, aten.unsqueeze.default) and arguments(node)["dim"] == 2)


_PAD = call((aten.pad.default, aten.constant_pad_nd.default), ...).named("pad")


@rule("pad", through(_keeps_zeros, _PAD, "between"))
def _zero_padding(match: Match, head: _Head) -> None:
    layer, geometry, given = head.layer, Fused.of(head.layer).geometry, arguments(match("pad"))
    if geometry is None or geometry.transposed:
        raise RefusalError("the layer is linear or transposed")
    axes = geometry.rank - sum(calls(node, aten.unsqueeze.default) for node in match("between"))
    sides = list(given["pad"])
    require(given.get("mode", "constant") == "constant" and not given["value"], "it does not pad with zeros")
    require(value(match("pad")).is_floating_point(), "it pads 8-bit values")
    require(all(isinstance(side, int) and side >= 0 for side in sides), "it crops, or depends on the input's size")
    require(not any(sides[2 * axes :]), "it pads the channels or the batch")
    input = given["self"]
    for node in reversed(match("between")):
        input = emit(layer, node.target, input, *node.args[1:])
    padding = list(geometry.padding)
    for index, side in enumerate(sides[: 2 * axes]):  # torch lists the last dimension first.
        padding[-2 * (index // 2 + 1) + index % 2] += side
    update(layer, input=input, geometry=geometry._replace(padding=tuple(padding)))
    note(layer).fused += ["pad"] if any(sides) else []


@rule("input scale", call((aten.mul.Tensor, aten.div.Tensor), tensor("input"), number("factor")).named("scaled"))
def _input_scale(match: Match, head: _Head) -> None:
    layer, input, factor = head.layer, match("input"), match("factor")
    require(not is_quantized_weight(Fused.of(layer).weight), _QUANTIZED)
    require(1e-4 < abs(factor) < 1e4, "its factor is too large or too small to move")
    require(value(input).element_size() == 4, "only float32 weights have range to spare")
    require(same_shape_and_type(input, match("scaled")), "it changes its input's type")
    factor = factor if calls(match("scaled"), aten.mul.Tensor) else 1 / factor
    folded = Folded(layer, layer)
    if factor != 1:
        vector = folded.per_channel(factor)
        folded.keep_exact(vector, scales=True)
        folded.scale_input(vector)
    _fold(head.folder, folded, Fold("input_scale", (factor,), changes_weight=factor != 1))
    update(layer, input=input)
    note(layer).fused.append("scale")


class _Tail(NamedTuple):
    """A layer whose output goes, through views alone, to one user."""

    layer: Node
    views: list[Node]
    channel_dim: int | None  # Where the output channels are after the views, unless a reshape has mixed them in.
    user: Node
    folder: Folder

    @property
    def output(self) -> Node:
        return self.views[-1] if self.views else self.layer

    @property
    def fused(self) -> Fused:
        return Fused.of(self.layer)

    def require_affine(self) -> None:
        require(_is_affine(self.fused), _TAKEN)

    def require_same_shape(self) -> None:
        require(same_shape_and_type(self.user, self.output), "it changes the output's shape or type")

    def absorb(self, name: str, result: Node | None = None) -> None:
        """Removes the user. The layer moves to its place, where all of the user's operands exist."""
        for node in (self.layer, *self.views):
            self.user.prepend(node)
        replace(result or self.user, self.output)
        if result is not None:
            self.user.graph.erase_node(self.user)
        note(self.layer).fused.append(name)


def _tail(layer: Node, folder: Folder) -> _Tail | None:
    views: list[Node] = []
    channel_dim: int | None = 1 if Fused.of(layer).geometry else value(layer).dim() - 1
    user = only_reader(layer)
    while user is not None and calls(user, aten.permute.default, aten.squeeze.dim, aten.reshape.default):
        channel_dim = None if channel_dim is None else _dim_after(user, channel_dim)
        views.append(user)
        user = only_reader(user)
    # Fusing moves the layer to the user's place, which must not pass anything that reads its size.
    if user is None or any(other < user and other not in views for node in (layer, *views) for other in node.users):
        return None
    return _Tail(layer, views, channel_dim, user, folder)


def _dim_after(view: Node, dim: int) -> int | None:
    """Where a dimension of fixed size is after a view, if it is still whole."""
    before, after = value(first_input(view)).shape, value(view).shape
    if calls(view, aten.permute.default):
        order: Any = view.args[1]
        return [each % len(before) for each in order].index(dim)
    # A reshape keeps a dimension if it keeps the number of elements that one step along it skips.
    inner = math.prod(before[dim + 1 :])
    for new in reversed(range(len(after))):
        if statically_known_true(after[new] == before[dim]) and statically_known_true(
            math.prod(after[new + 1 :]) == inner
        ):
            return new
    return None


@rule("batch_norm", call(_BATCH_NORM, _OUTPUT, ...))
def _batch_norm(match: Match, tail: _Tail) -> None:
    result = _normalised(tail.user)
    if result is None:
        raise RefusalError("its statistics are computed, or are used elsewhere")
    tail.require_affine()
    require(not is_quantized_weight(tail.fused.weight), _QUANTIZED)
    # One channel could be any of the dimensions of size 1.
    has_one_channel = value(tail.fused.weight).shape[0] == 1 and statically_known_true(value(result).shape[1] == 1)
    require(tail.channel_dim == 1 or has_one_channel, "its channels are not the layer's")
    given, folded = arguments(tail.user), Folded(tail.layer, tail.user)
    operands = tuple(given[name] for name in ("running_mean", "running_var", "weight", "bias", "eps"))
    mean, variance, gamma, beta, eps = operands
    folded.shift(mean, -1.0)
    folded.scale(emit(tail.user, weight_math.batch_norm_scale, gamma, variance, eps))
    if beta is not None:
        folded.shift(beta)
    _fold(tail.folder, folded, Fold("batch_norm", operands, changes_weight=True))
    tail.absorb("batch_norm", result)


def _varies_by_channel_alone(operand: object, tail: _Tail) -> bool:
    if not isinstance(operand, Node):
        return isinstance(operand, (int, float)) and math.isfinite(operand)
    if not is_constant(operand) or not isinstance(value(operand), Tensor):
        return False
    first_dim = value(tail.output).dim() - value(operand).dim()
    return all(size == 1 or dim == tail.channel_dim for dim, size in enumerate(value(operand).shape, first_dim))


def _is_one_position(operand: object, tail: _Tail) -> bool:
    """Whether it may be a position embedding cut to length 1, which at any other length could not be folded."""
    shape = value(tail.output).shape
    if not any(isinstance(size, int) and size == 1 for dim, size in enumerate(shape) if dim != tail.channel_dim):
        return False
    pending = [operand] if isinstance(operand, Node) else []
    seen: set[Node] = set()
    while pending:
        node = pending.pop()
        if calls(node, *_PICKS) or getattr(node.target, "overloadpacket", None) is aten.arange:
            return True
        pending += set(node.all_input_nodes) - seen
        seen.update(node.all_input_nodes)
    return False


def _require_channel_constant(operand: Any, tail: _Tail) -> None:
    tail.require_same_shape()
    require(_varies_by_channel_alone(operand, tail), "it is not one finite number for each channel")
    is_position = _is_one_position(operand, tail) and not tail.folder.is_settled(tail.layer)
    require(not is_position, "it may be a table of positions, cut to one")


@rule("scale", call((aten.mul.Tensor, aten.div.Tensor), _OUTPUT, constant("factor")))
def _scale(match: Match, tail: _Tail) -> None:
    """With `_shift`: layer scales, separate biases, and batch norms that are written out by hand."""
    factor = match("factor")
    tail.require_affine()
    require(not is_quantized_weight(tail.fused.weight), _QUANTIZED)
    require(value(tail.layer).dtype != torch.float16, "scaled weights could leave float16's range")
    _require_channel_constant(factor, tail)
    folded = Folded(tail.layer, tail.user)
    changes_weight = isinstance(factor, Node) or factor != 1
    if changes_weight:
        factors = folded.per_channel(factor)
        if calls(tail.user, aten.div.Tensor):
            factors = emit(tail.user, aten.reciprocal.default, factors)
        folded.keep_exact(factors, scales=True)
        folded.scale(factors)
    _fold(tail.folder, folded, Fold(_ARITHMETIC[tail.user.target], (factor,), changes_weight))
    tail.absorb("scale")


@rule("shift", call((aten.add.Tensor, aten.sub.Tensor), _OUTPUT, constant("term")))
def _shift(match: Match, tail: _Tail) -> None:
    tail.require_affine()
    _require_channel_constant(match("term"), tail)
    folded = Folded(tail.layer, tail.user)
    terms = folded.per_channel(match("term"))
    folded.keep_exact(terms, scales=False)
    folded.shift(terms, -1.0 if calls(tail.user, aten.sub.Tensor) else 1.0)
    _fold(tail.folder, folded, Fold(_ARITHMETIC[tail.user.target], (match("term"),), changes_weight=False))
    tail.absorb("shift")


@rule("add", _OUTPUT + tensor("residual"))
def _residual(match: Match, tail: _Tail) -> None:
    tail.require_affine()
    _take_sum(match("residual"), tail)


@rule("add", _OUTPUT + tensor("residual"))
def _residual_after_activation(match: Match, tail: _Tail) -> None:
    require(tail.fused.residual is None, "the layer has already taken in a sum")
    # Without an activation, `_residual` has had its turn.
    require(tail.fused.activation.code, note(tail.layer).refusals.get("add", "the sum was not next to the layer"))
    require(tail.fused.geometry, "a linear layer can only add before its activation")
    _take_sum(match("residual"), tail)
    update(tail.layer, residual_last=True)


def _take_sum(residual: Node, tail: _Tail) -> None:
    require(not (tail.fused.geometry and tail.fused.geometry.transposed), "the layer is transposed")
    require(residual is not tail.output, "it adds the output to itself")
    tail.require_same_shape()
    require(same_shape_and_type(residual, tail.output), "the other operand has another shape or type")
    # Undoing a reshape takes the layer's output shape before it has run. Only a linear layer's is that of its input.
    reshapes = [view for view in tail.views if calls(view, aten.reshape.default)]
    can_be_undone = not tail.fused.geometry and reshapes == tail.views[: len(reshapes)]
    require(not reshapes or can_be_undone, "a reshape comes between")
    tail.absorb("add")
    for view in reversed(tail.views[len(reshapes) :]):
        rank = value(first_input(view)).dim()
        dims: Any = view.args[1]
        if calls(view, aten.permute.default):
            order = [dim % rank for dim in dims]
            residual = emit(tail.layer, aten.permute.default, residual, [order.index(dim) for dim in range(rank)])
        elif value(view).dim() < rank:
            residual = emit(tail.layer, aten.unsqueeze.default, residual, dims % rank)
    if reshapes:
        residual = reshaped_to_rows(tail.layer, residual, tail.fused.input, like=tail.layer)
    update(tail.layer, residual=residual)


@rule("activation", call(ACTIVATION_OPERATORS, _OUTPUT, ...))
def _activation(match: Match, tail: _Tail) -> None:
    activation = activation_of(tail.user)
    if activation is None:
        raise RefusalError("our kernels do not take its arguments")
    require(not tail.fused.activation.code, "the layer already has one")
    tail.layer.meta[ACTIVATION_CALL] = tail.user.target, tail.user.args[1:], dict(tail.user.kwargs)
    tail.absorb(activations.NAMES[activation.code])
    update(tail.layer, activation=activation)


@rule("prelu", call(aten.prelu.default, _OUTPUT, tensor("slopes")))
def _prelu(match: Match, tail: _Tail) -> None:
    slopes = match("slopes")
    require(tail.fused.geometry, "the layer is linear")
    require(not tail.fused.activation.code, "the layer already has an activation")
    require(is_constant(slopes), "its slopes are computed")
    require(tail.channel_dim == 1 or value(slopes).numel() == 1, "its channels are not the layer's")
    slopes = emit(tail.user, aten.contiguous.default, per_channel(tail.user, slopes, tail.fused.weight))
    tail.absorb("prelu")
    update(tail.layer, activation=activations.parse("leaky_relu"), slopes=slopes)


class GatedImage(NamedTuple):
    image: Node
    gate: Node  # A factor for each channel of each image, as a squeeze-excite gives.


def _is_one_pixel(gate: object) -> bool:
    if not isinstance(gate, Node) or not isinstance(value(gate), Tensor):
        return False
    return is_float_image(gate) and all(statically_known_true(size == 1) for size in value(gate).shape[2:])


def _expands(node: Node) -> bool:
    return calls(node, aten.expand.default, aten.expand_as.default)


_GATE = through(_expands, anything("gate").where(_is_one_pixel), "expands")
_GATED = (tensor("image") * _GATE).named("product")


def _gated_image(match: Match) -> GatedImage:
    image, gate, product = match("image"), match("gate"), match("product")
    require(len(product.all_input_nodes) == 2 and value(product).dim() == 4, "it is not an image times its gate")
    sizes = zip(value(gate).shape[:2], value(product).shape[:2], strict=True)
    require(all(statically_known_true(a == b) for a, b in sizes), "it is shared among images or channels")
    require(same_shape_and_type(image, product), "it changes the image's shape or type")
    return GatedImage(image, gate)


def gated_images(product: Node) -> Iterator[GatedImage]:
    """Each way to read the node as such a product."""
    for match in _GATED.matches(product):
        with contextlib.suppress(RefusalError):
            yield _gated_image(match)


@rule("gate", _GATED)
def _gate(match: Match, head: _Head) -> None:
    geometry = Fused.of(head.layer).geometry
    is_pointwise = (
        geometry and geometry.weight_shape[2:] == (1, 1) and not (geometry.transposed or any(geometry.padding))
    )
    require(geometry and is_pointwise and geometry.groups == 1, "the layer is not a plain 1x1 convolution")
    require(only_reader(match("product")) is head.layer, "the gated image is used elsewhere too")
    gated = _gated_image(match)
    update(head.layer, input=gated.image, gate=gated.gate)
    note(head.layer).fused.insert(0, "gate")


_BEFORE = (_zero_padding, _input_scale)
_AFTER = (_batch_norm, _scale, _shift, _residual, _activation)
# 8-bit layers cannot have these.
_BEFORE_FLOAT = (_gate,)
_AFTER_FLOAT = (_prelu, _residual_after_activation)
