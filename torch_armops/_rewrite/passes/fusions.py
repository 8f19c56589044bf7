"""Folds a layer's neighbours into it. A new fusion is one function here, listed in `_BEFORE` or `_AFTER`.

The graph is functional, so no fusion has to look for in-place writes. One that changes the weight or the bias goes
through `Folder.fold`, which may refuse it.
"""

import itertools
import math
import operator
from collections.abc import Iterator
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
    only_user,
    replace,
    same_shape_and_type,
    statically_known_true,
    value,
)
from ..quantization.grids import dequantize, is_quantized_weight, quantize
from . import weight_math
from .activations import activation_of
from .folds import Folded, Folder, flush_denormals, per_channel
from .layers import ACTIVATION_CALL, Fused, fused_layer, reshaped_to_rows, update

_BATCH_NORM = aten._native_batch_norm_legit_no_training.default
_ARITHMETIC: dict[Any, str] = {
    aten.mul.Tensor: "multiply",
    aten.div.Tensor: "divide",
    aten.add.Tensor: "add",
    aten.sub.Tensor: "subtract",
}
_PICKS = (aten.slice.Tensor, aten.narrow.default, aten.select.int, aten.index.Tensor, aten.embedding.default)


def fuse(graph: Graph, folder: Folder) -> None:
    for layer in find(graph, fused_layer):
        while any(fusion(layer, folder) for fusion in _BEFORE):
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
        _gate(layer)
        while (tail := _tail(layer, Folder())) and any(fusion(tail) for fusion in _AFTER_FLOAT):
            pass
    graph.eliminate_dead_code()


def _fuse_tail(layer: Node, folder: Folder) -> None:
    while (tail := _tail(layer, folder)) and any(fusion(tail) for fusion in _AFTER):
        pass
    flush_denormals(layer)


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


def _zero_padding(layer: Node, folder: Folder) -> bool:
    fused = Fused.of(layer)
    if fused.geometry is None or fused.geometry.transposed:
        return False
    # Zero stays zero through quantisation, and a 1-D layer's input has gained a height.
    between, pad = [], fused.input
    while calls(pad, quantize, dequantize) or (calls(pad, aten.unsqueeze.default) and pad.args[1] == 2):
        between.append(pad)
        pad = first_input(pad)
    if not calls(pad, aten.pad.default, aten.constant_pad_nd.default):
        return False
    call = arguments(pad)
    axes = fused.geometry.rank - sum(calls(node, aten.unsqueeze.default) for node in between)
    sides = list(call["pad"])
    if call.get("mode", "constant") != "constant" or call["value"] or not value(pad).is_floating_point():
        return False
    if not all(isinstance(side, int) and side >= 0 for side in sides) or any(sides[2 * axes :]):
        return False
    input = call["self"]
    for node in reversed(between):
        input = emit(layer, node.target, input, *node.args[1:])  # type: ignore[arg-type]
    padding = list(fused.geometry.padding)
    for index, side in enumerate(sides[: 2 * axes]):  # torch lists the last dimension first.
        padding[-2 * (index // 2 + 1) + index % 2] += side
    update(layer, input=input, geometry=fused.geometry._replace(padding=tuple(padding)))
    note(layer).fused += ["pad"] if any(sides) else []
    return True


def _input_scale(layer: Node, folder: Folder) -> bool:
    fused = Fused.of(layer)
    if not calls(fused.input, aten.mul.Tensor, aten.div.Tensor) or is_quantized_weight(fused.weight):
        return False
    input, factor = first_input(fused.input), fused.input.args[1]
    if not isinstance(factor, (int, float)) or not 1e-4 < abs(factor) < 1e4:
        return False
    # Half-precision weights have too little range to spare.
    if value(input).element_size() != 4 or not same_shape_and_type(input, fused.input):
        return False
    factor = factor if calls(fused.input, aten.mul.Tensor) else 1 / factor
    folded = Folded(layer, layer)
    if factor != 1:
        vector = folded.per_channel(factor)
        folded.keep_exact(vector, scales=True)
        folded.scale_input(vector)
    if not folder.fold(folded, Fold("input_scale", (factor,), changes_weight=factor != 1)):
        return False
    update(layer, input=input)
    note(layer).fused.append("scale")
    return True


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

    @property
    def is_affine(self) -> bool:
        return self.fused.residual is None and not self.fused.activation.code

    def other_operand(self) -> Any:
        """What the user combines with the output, or None if it has no such operand or broadcasts the output."""
        others = [operand for operand in self.user.args[:2] if operand is not self.output]
        if len(others) != 1 or self.user.kwargs.get("alpha", 1) != 1:
            return None
        return others[0] if same_shape_and_type(self.user, self.output) else None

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
    user = _only_reader(layer)
    while user is not None and calls(user, aten.permute.default, aten.squeeze.dim, aten.reshape.default):
        channel_dim = None if channel_dim is None else _dim_after(user, channel_dim)
        views.append(user)
        user = _only_reader(user)
    # Fusing moves the layer to the user's place, which must not pass anything that reads its size.
    if user is None or any(other < user and other not in views for node in (layer, *views) for other in node.users):
        return None
    return _Tail(layer, views, channel_dim, user, folder)


def _only_reader(node: Node) -> Node | None:
    """The one user of the node's values. No fusion changes its size."""
    readers = [user for user in node.users if not calls(user, aten.sym_size.int)]
    return readers[0] if len(readers) == 1 else None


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


def _batch_norm(tail: _Tail) -> bool:
    result = _normalised(tail.user)
    if result is None or not tail.is_affine or is_quantized_weight(tail.fused.weight):
        return False
    # One channel could be any of the dimensions of size 1.
    has_one_channel = value(tail.fused.weight).shape[0] == 1 and statically_known_true(value(result).shape[1] == 1)
    if tail.channel_dim != 1 and not has_one_channel:
        return False
    call, folded = arguments(tail.user), Folded(tail.layer, tail.user)
    operands = tuple(call[name] for name in ("running_mean", "running_var", "weight", "bias", "eps"))
    mean, variance, gamma, beta, eps = operands
    folded.shift(mean, -1.0)
    folded.scale(emit(tail.user, weight_math.batch_norm_scale, gamma, variance, eps))
    if beta is not None:
        folded.shift(beta)
    if not tail.folder.fold(folded, Fold("batch_norm", operands, changes_weight=True)):
        return False
    tail.absorb("batch_norm", result)
    return True


def _varies_by_channel_alone(constant: object, tail: _Tail) -> bool:
    if not isinstance(constant, Node):
        return isinstance(constant, (int, float)) and math.isfinite(constant)
    if not is_constant(constant) or not isinstance(value(constant), Tensor):
        return False
    first_dim = value(tail.output).dim() - value(constant).dim()
    return all(size == 1 or dim == tail.channel_dim for dim, size in enumerate(value(constant).shape, first_dim))


def _is_one_position(constant: object, tail: _Tail) -> bool:
    """Whether it may be a position table cut to length 1, which at any other length could not be folded."""
    shape = value(tail.output).shape
    if not any(isinstance(size, int) and size == 1 for dim, size in enumerate(shape) if dim != tail.channel_dim):
        return False
    pending = [constant] if isinstance(constant, Node) else []
    seen: set[Node] = set()
    while pending:
        node = pending.pop()
        if calls(node, *_PICKS) or getattr(node.target, "overloadpacket", None) is aten.arange:
            return True
        pending += set(node.all_input_nodes) - seen
        seen.update(node.all_input_nodes)
    return False


def _constant_scale_or_shift(tail: _Tail) -> bool:
    """Layer scales, separate biases, and batch norms that are written out by hand."""
    scales = calls(tail.user, aten.mul.Tensor, aten.div.Tensor)
    if not (scales or calls(tail.user, aten.add.Tensor, aten.sub.Tensor)) or not tail.is_affine:
        return False
    inverse = calls(tail.user, aten.div.Tensor, aten.sub.Tensor)
    if (inverse and tail.user.args[0] is not tail.output) or (scales and is_quantized_weight(tail.fused.weight)):
        return False
    if scales and value(tail.layer).dtype == torch.float16:  # Scaled weights could leave its narrow range.
        return False
    constant = tail.other_operand()
    if not _varies_by_channel_alone(constant, tail):
        return False
    if _is_one_position(constant, tail) and not tail.folder.is_settled(tail.layer):
        return False
    folded = Folded(tail.layer, tail.user)
    vector = folded.per_channel(constant)
    changes_weight = scales and (isinstance(constant, Node) or constant != 1)
    if changes_weight:
        factors = emit(tail.user, aten.reciprocal.default, vector) if inverse else vector
        folded.keep_exact(factors, scales=True)
        folded.scale(factors)
    elif not scales:
        folded.keep_exact(vector, scales=False)
        folded.shift(vector, -1.0 if inverse else 1.0)
    if not tail.folder.fold(folded, Fold(_ARITHMETIC[tail.user.target], (constant,), changes_weight)):
        return False
    tail.absorb("scale" if scales else "shift")
    return True


def _residual(tail: _Tail) -> bool:
    return tail.is_affine and _take_sum(tail)


def _residual_after_activation(tail: _Tail) -> bool:
    if tail.fused.geometry is None or tail.fused.residual is not None or tail.is_affine or not _take_sum(tail):
        return False
    update(tail.layer, residual_last=True)
    return True


def _take_sum(tail: _Tail) -> bool:
    if not calls(tail.user, aten.add.Tensor) or (tail.fused.geometry and tail.fused.geometry.transposed):
        return False
    residual = tail.other_operand()
    if not isinstance(residual, Node) or not same_shape_and_type(residual, tail.output):
        return False
    # Undoing a reshape takes the layer's output shape before it has run. Only a linear layer's is that of its input.
    reshapes = [view for view in tail.views if calls(view, aten.reshape.default)]
    if reshapes and (tail.fused.geometry or reshapes != tail.views[: len(reshapes)]):
        return False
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
    return True


def _activation(tail: _Tail) -> bool:
    activation = activation_of(tail.user)
    if activation is None or tail.fused.activation.code:
        return False
    tail.layer.meta[ACTIVATION_CALL] = tail.user.target, tail.user.args[1:], dict(tail.user.kwargs)
    tail.absorb(activations.NAMES[activation.code])
    update(tail.layer, activation=activation)
    return True


def _prelu(tail: _Tail) -> bool:
    if not calls(tail.user, aten.prelu.default) or tail.fused.geometry is None or tail.fused.activation.code:
        return False
    slopes = arguments(tail.user)["weight"]
    if not is_constant(slopes) or (tail.channel_dim != 1 and value(slopes).numel() != 1):
        return False
    slopes = emit(tail.user, aten.contiguous.default, per_channel(tail.user, slopes, tail.fused.weight))
    tail.absorb("prelu")
    update(tail.layer, activation=activations.parse("leaky_relu"), slopes=slopes)
    return True


class GatedImage(NamedTuple):
    image: Node
    gate: Node  # A factor for each channel of each image, as a squeeze-excite gives.


def gated_images(product: Node) -> Iterator[GatedImage]:
    """Each way to read the node as such a product."""
    if not calls(product, aten.mul.Tensor) or len(product.all_input_nodes) != 2:
        return
    for image, gate in itertools.permutations(product.all_input_nodes):
        if calls(gate, aten.expand.default, aten.expand_as.default):
            gate = first_input(gate)
        if not isinstance(value(gate), Tensor) or not is_float_image(gate) or value(product).dim() != 4:
            continue
        sizes = zip(value(gate).shape, (*value(product).shape[:2], 1, 1), strict=True)
        if all(statically_known_true(size == wanted) for size, wanted in sizes) and same_shape_and_type(image, product):
            yield GatedImage(image, gate)


def _gate(layer: Node) -> None:
    """A gate before a 1x1 layer."""
    fused = Fused.of(layer)
    geometry, product = fused.geometry, fused.input
    if geometry is None or geometry.transposed or geometry.weight_shape[2:] != (1, 1) or geometry.groups != 1:
        return
    if not any(geometry.padding) and _only_reader(product) is layer and (gated := next(gated_images(product), None)):
        update(layer, input=gated.image, gate=gated.gate)
        note(layer).fused.insert(0, "gate")


_BEFORE = (_zero_padding, _input_scale)
_AFTER = (_batch_norm, _constant_scale_or_shift, _residual, _activation)
_AFTER_FLOAT = (_prelu, _residual_after_activation)
