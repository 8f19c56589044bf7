"""Finds the convolutions and linear layers that our kernels can run, and gives them all one form."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor
from torch.fx import Graph, Node

from ..._ops.activations import Activation
from ..._ops.convolution import Convolution, outputs_first, weight_as_2d, why_no_kernel
from ..._ops.encoding import ALGORITHMS, DTYPE_CODES, FLOAT_TYPES
from ..._ops.planning import plan_convolution
from ..._ops.schema import CONVOLUTIONS, Arguments, Operator, arm, convolution_of
from ..lineage import LINEAGE, Lineage, detached
from ..lowering.coverage import why_not
from ..nodes import SOURCE, arguments, aten, become, emit, example_size, find, is_constant, note, replace, value

ACTIVATION_CALL = "armops_activation_call"  # In Node.meta of a layer: the operator, other args and kwargs it took in.
FAST_MATH = "armops_fast_math"  # In Node.meta of a linear layer: whether the model's own call asked for it.


def fused_layer(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    residual: Tensor | None,
    geometry: Sequence[Any] | None,
    activation: Sequence[Any],
    *float_only: Any,
) -> Tensor:
    """activation(layer(input) + bias + residual): a convolution, or with no geometry a linear layer.

    Lowering replaces every call, so this runs only to calibrate.
    """
    weight, bias = weight.to(input.dtype), None if bias is None else bias.to(input.dtype)
    if geometry is None:
        prepared, operand = arm._prepare_gemm(weight.t()), [DTYPE_CODES[input.dtype], *weight.t().shape]
        output: Tensor = arm._gemm_prepared(input, prepared, operand, bias, residual, 1, 1, *activation)
    else:
        layer = Convolution(*geometry)
        weight = weight_as_2d(weight, layer.stride, layer.dilation, layer.transposed)
        prepared = arm._prepare_convolution(weight, layer.groups, plan_convolution(input, weight, layer).form)
        output = arm._convolution(input, prepared, bias, residual, *layer, *activation, *float_only)
    return output


class Fused(NamedTuple):
    """The arguments of a `fused_layer` node."""

    input: Node
    weight: Node
    bias: Node | None = None
    residual: Node | None = None
    geometry: Convolution | None = None
    activation: Activation = Activation()
    # As in arm::_convolution. Only float convolutions have these.
    slopes: Node | None = None
    residual_last: bool = False
    gate: Node | None = None

    @classmethod
    def of(cls, node: Node) -> "Fused":
        args: Any = node.args
        return cls(*args)._replace(geometry=args[4] and Convolution(*args[4]), activation=Activation(*args[5]))

    def args(self) -> tuple[Any, ...]:
        return (*self[:4], self.geometry and list(self.geometry), list(self.activation), *self[6:])


def update(node: Node, **changes: Any) -> None:
    node.args = Fused.of(node)._replace(**changes).args()


def lineage_of(layer: Node) -> Lineage:
    """A fold must read this before it changes the layer."""
    if LINEAGE not in layer.meta:
        fused = Fused.of(layer)
        weight, bias = detached(fused.weight), detached(fused.bias)
        layer.meta[LINEAGE] = Lineage(note(layer).kind, weight, bias, _settings(fused.geometry))
    lineage: Lineage = layer.meta[LINEAGE]
    return lineage


def _settings(geometry: Convolution | None) -> dict[str, Any]:
    """Saved modules hold these. Padding is not among them, since one prepared weight serves any."""
    if geometry is None:
        return {}
    return {
        "stride": list(geometry.stride),
        "dilation": list(geometry.dilation),
        "groups": geometry.groups,
        "algorithm": ALGORITHMS[geometry.algorithm],
        "fast_math": geometry.fast_math,
    }


def reshaped_to_rows(before: Node, tensor: Node, input: Node, like: Node) -> Node:
    """`tensor` in the shape of the linear layer `like`, whose sizes that vary are read from its `input`."""
    *rows, columns = value(like).shape
    if len(rows) == 1:
        rows = [-1]
    sizes = [n if isinstance(n, int) else emit(before, aten.sym_size.int, input, dim) for dim, n in enumerate(rows)]
    # The weight fixes the columns, though torch may spell their number with the symbols of the rows.
    return emit(before, aten.reshape.default, tensor, [*sizes, example_size(columns)], like=like)


_TRANSPOSED = (aten.conv_transpose1d.default, aten.conv_transpose2d.input, aten.conv_transpose3d.input)
_TORCH_CONVOLUTIONS = (
    aten.conv1d.default,
    aten.conv1d.padding,
    aten.conv2d.default,
    aten.conv2d.padding,
    aten.conv3d.default,
    aten.conv3d.padding,
    aten.convolution.default,
    *_TRANSPOSED,
)
# The names of each one's input, weight and bias.
_PRODUCTS: dict[Any, tuple[str, ...]] = {
    aten.mm.default: ("self", "mat2", ""),
    aten.matmul.default: ("self", "other", ""),
    aten.addmm.default: ("mat1", "mat2", "self"),
    arm.gemm.default: ("a", "b", "c"),
}


def recognise_layers(graph: Graph) -> None:
    for node in find(graph, *_TORCH_CONVOLUTIONS, *CONVOLUTIONS, arm._convolution_live.default):
        if not is_constant(node):
            note(node).reason = _recognise_convolution(node, arguments(node))
    for node in find(graph, aten.linear.default, arm._linear_live.default, *_PRODUCTS):
        if not is_constant(node):
            note(node).reason = _recognise_linear(node, arguments(node))


def _why_not(node: Node, input: Node, weight: Node, bias: Node | None) -> str:
    if not is_constant(weight) or not is_constant(bias):
        return "its weight or bias is computed from the input"
    for operand in filter(None, (node, input, weight, bias)):
        if reason := why_not(operand, types=FLOAT_TYPES):
            return reason
    if value(input).dtype != value(node).dtype:
        return "its input and output differ in type"
    if not all(isinstance(size, int) and size > 0 for size in value(weight).shape):
        return "its weight is empty or has no fixed shape"
    return ""


def _name_after_weight(node: Node, weight: Node) -> None:
    """Graphs that were traced before have lost their module paths."""
    while SOURCE not in weight.meta and weight.all_input_nodes:
        weight = weight.all_input_nodes[0]
    note(node).name = note(node).name or weight.meta.get(SOURCE, "").removesuffix(".weight")


def _activation(call: Arguments) -> Activation:
    return Activation(call.get("activation", 0), call.get("activation_a", 0.0), call.get("activation_b", 0.0))


def _geometry_of_ours(op: Operator, call: Arguments) -> Convolution:
    layer = convolution_of(op, {name: value(x) if isinstance(x, Node) else x for name, x in call.items()})
    algorithm = ALGORITHMS.index("winograd") if op is arm.winograd_conv2d.default else call.get("algorithm", 0)
    return layer._replace(algorithm=algorithm, fast_math=call.get("fast_math", False), groups=int(layer.groups))


def _geometry(call: Arguments, weight_shape: Sequence[int], transposed: bool) -> Convolution:
    """`weight_shape` has two spatial dimensions where the call has one."""
    rank, kernel = value(call["weight"]).dim() - 2, weight_shape[2:]

    def for_each_axis(values: Sequence[int], missing: int) -> tuple[int, ...]:
        return (missing, *[values[axis % len(values)] for axis in range(rank)])[-len(kernel) :]

    stride, dilation = for_each_axis(call["stride"], 1), for_each_axis(call["dilation"], 1)
    if isinstance(call["padding"], str):
        totals = [d * (k - 1) if call["padding"] == "same" else 0 for d, k in zip(dilation, kernel, strict=True)]
        padding = tuple(side for total in totals for side in (total // 2, total - total // 2))
    elif len(call["padding"]) == 2 * rank:  # Only arm::_convolution_live takes both sides.
        padding = (0, 0, *call["padding"])[-2 * len(kernel) :]
    else:
        padding = tuple(side for side in for_each_axis(call["padding"], 0) for _ in ("before", "after"))
    extra = for_each_axis(call["output_padding"], 0) if transposed else (0,)
    options = {name: call[name] for name in ("algorithm", "fast_math") if name in call}
    return Convolution(tuple(weight_shape), stride, padding, dilation, call["groups"], transposed, extra, **options)


def _recognise_convolution(node: Node, call: Arguments) -> str:
    """Returns the reason that the node was left alone, if it was."""
    input, weight, bias = call["input"], call["weight"], call["bias"]
    if call.get("tile") or call.get("ceil_mode"):
        return "a fixed tile or ceil_mode cannot be prepared"
    if not set(node.all_input_nodes) <= {input, weight, bias}:
        return "its stride, padding or groups depend on the input's size"
    if reason := _why_not(node, input, weight, bias):
        return reason
    rank, transposed = value(weight).dim() - 2, call.get("transposed", node.target in _TRANSPOSED)
    # Our own operators without that argument are 2-D and not transposed.
    if reason := why_no_kernel(value(weight).shape, call.get("groups", 1), transposed):
        return reason
    _name_after_weight(node, weight)
    if transposed:
        weight = emit(node, outputs_first, weight, call["groups"])
    # Everything becomes a batch of images or volumes: a 1-D signal gets a height of 1.
    added = [0] if value(input).dim() < value(weight).dim() else []
    if rank == 1:
        added.append(2)
        weight = emit(node, aten.unsqueeze.default, weight, 2)
    assert isinstance(node.target, Operator)
    is_ours = node.target in CONVOLUTIONS
    geometry = _geometry_of_ours(node.target, call) if is_ours else _geometry(call, value(weight).shape, transposed)
    fake = value(node)
    for dim in added:
        input = emit(node, aten.unsqueeze.default, input, dim)
        fake = fake.unsqueeze(dim)
    output = emit(node, fused_layer, *Fused(input, weight, bias, None, geometry, _activation(call)).args(), like=node)
    output.meta["val"] = fake
    note(output).kind = f"conv_transpose{rank}d" if transposed else f"conv{rank}d"
    for dim in reversed(added):
        output = emit(node, aten.squeeze.dim, output, dim)
    replace(node, output)
    return ""


def _recognise_linear(node: Node, call: Arguments) -> str:
    if call.get("alpha", 1) != 1 or call.get("beta", 1) != 1:
        return "it scales by alpha or beta"
    names = _PRODUCTS.get(node.target, ("input", "weight", "bias"))
    input, weight, bias = call[names[0]], call[names[1]], call.get(names[2])
    if reason := _why_not(node, input, weight, bias):
        return reason
    if value(weight).dim() != 2 or (bias is not None and value(bias).shape != value(node).shape[-1:]):
        return "its weight is not a matrix, or its bias not a vector"
    _name_after_weight(node, weight)
    note(node).kind = "linear"
    node.meta[FAST_MATH] = call.get("fast_math", False)
    if node.target in _PRODUCTS:
        weight = emit(node, aten.t.default, weight)
    become(node, fused_layer, *Fused(input, weight, bias, activation=_activation(call)).args())
    return ""
