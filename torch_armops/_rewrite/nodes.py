"""What every pass needs to read and edit a functional ATen graph."""

import contextlib
import dataclasses
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node

from .. import _torch
from .._ops.schema import Arguments, Operator, bind, draws

aten = torch.ops.aten

# Keys of Node.meta.
SOURCE = "armops_source"  # On a placeholder that holds a parameter or buffer: its name.
PINNED = "armops_pinned"  # On an output whose results already have the layouts that they need.
_CONSTANT = "armops_constant"
_NOTE = "armops_note"


@dataclasses.dataclass
class Note:
    """What `explain` says about a node."""

    name: str = ""
    kind: str = ""  # What the model called, where the operator's name would mislead.
    fused: list[str] = dataclasses.field(default_factory=list)
    reason: str = ""
    refusals: dict[str, str] = dataclasses.field(default_factory=dict)  # By each rule that matched, why it refused.


def note(node: Node) -> Note:
    if _NOTE not in node.meta:
        paths = [path for path, _ in node.meta.get("nn_module_stack", {}).values()]
        # The first component is the wrapper that trace.py puts around the model.
        node.meta[_NOTE] = Note(paths[-1].partition(".")[2] if paths else "")
    found: Note = node.meta[_NOTE]
    return found


def value(node: Node) -> Any:
    """The node's fake tensor. Its strides are eager's until the first layer is lowered, and stale after."""
    return node.meta.get("val")


def calls(node: object, *targets: object) -> bool:
    return isinstance(node, Node) and node.op == "call_function" and node.target in targets


def find(graph: Graph, *targets: object) -> list[Node]:
    return [node for node in graph.nodes if calls(node, *targets)]


def arguments(node: Node) -> Arguments:
    assert isinstance(node.target, Operator)
    return bind(node.target, node.args, dict(node.kwargs))


def first_input(node: Node) -> Node:
    assert isinstance(node.args[0], Node)
    return node.args[0]


def only_user(node: Node) -> Node | None:
    return next(iter(node.users)) if len(node.users) == 1 else None


def only_reader(node: Node) -> Node | None:
    """The one user of its values. Others may read its sizes."""
    readers = [user for user in node.users if not calls(user, aten.sym_size.int)]
    return readers[0] if len(readers) == 1 else None


def is_view(node: Node) -> bool:
    if calls(node, operator.getitem):
        return is_view(first_input(node))
    return isinstance(node.target, Operator) and (node.target.is_view or node.target is aten._unsafe_view.default)


def is_float_image(node: Node) -> bool:
    image = value(node)
    return bool(image.dim() == 4 and image.dtype == torch.float32 and image.device.type == "cpu")


def statically_known_true(condition: bool | torch.SymBool) -> bool:
    """torch's function, whose module imports SymPy, which takes longer than a recording's whole rewrite."""
    return condition if isinstance(condition, bool) else _torch.symbolic_shapes().statically_known_true(condition)


def guard_or_false(condition: bool | torch.SymBool) -> bool:
    return condition if isinstance(condition, bool) else _torch.symbolic_shapes().guard_or_false(condition)


def same_shape_and_type(a: Node, b: Node) -> bool:
    """A symbolic answer becomes one of the graph's guards."""
    x, y = value(a), value(b)
    if not (isinstance(x, Tensor) and isinstance(y, Tensor)) or x.dtype != y.dtype or x.dim() != y.dim():
        return False
    return all(guard_or_false(i == j) for i, j in zip(x.shape, y.shape, strict=True))


def example_size(size: int | torch.SymInt) -> int:
    """What a symbolic size was while tracing, read without adding a guard. One that depends on data counts as 8."""
    if not isinstance(size, torch.SymInt):
        return getattr(size, "example", size)  # A recording's variables have one.
    example = _torch.example_of(size)
    return 8 if example is None else int(example)


def is_constant(argument: object) -> bool:
    """Whether it depends on nothing but weights and literals."""
    return not isinstance(argument, Node) or SOURCE in argument.meta or argument.meta.get(_CONSTANT, False)


def is_pure(node: Node) -> bool:
    """Whether it is known to give the same result for the same arguments, and to do nothing else."""
    return calls(node, operator.getitem) or (
        isinstance(node.target, Operator)
        and node.target.namespace in ("aten", "prims", "quantized_decomposed", "torchao")
        and not _torch.schema_of(node.target).is_mutable
        and torch.Tag.nondeterministic_seeded not in node.target.tags
    )


def is_random(node: Node) -> bool:
    return draws(node.target, node.args, node.kwargs)


def mark_constants(graph: Graph) -> None:
    for node in graph.nodes:
        # A number, such as `item` gives, cannot be stored as a buffer.
        pure = is_pure(node) and not isinstance(value(node), (torch.SymInt, torch.SymFloat, torch.SymBool))
        static = all(isinstance(size, int) for size in getattr(value(node), "shape", ()))
        node.meta[_CONSTANT] = pure and static and all(map(is_constant, node.all_input_nodes))


def mark_variable(node: Node) -> None:
    node.meta[_CONSTANT] = False


def emit(before: Node, target: Callable[..., Any], *args: Any, like: Node | None = None) -> Node:
    """Inserts a call. Its fake value is that of `like`, which saves slow symbolic arithmetic, or is computed."""
    with before.graph.inserting_before(before):
        node = before.graph.call_function(target, args)
    node.meta[_CONSTANT] = all(map(is_constant, node.all_input_nodes))
    node.meta[_NOTE] = Note(note(before).name)
    if like is not None:
        node.meta["val"] = value(like)
    elif hasattr(before.graph, "value_of_call"):  # Its front end has values of its own.
        node.meta["val"] = before.graph.value_of_call(target, torch.fx.map_arg(args, value))
    else:
        fakes = torch.fx.map_arg(args, value)
        with _torch.fake_mode_of(fakes) or contextlib.nullcontext():
            node.meta["val"] = target(*fakes)
    return node


def retype(node: Node, dtype: torch.dtype) -> Node:
    """Corrects the type of a value that was borrowed with `like`."""
    like = value(node)
    if all(isinstance(size, int) for size in like.shape):
        node.meta["val"] = like.new_empty(like.shape, dtype=dtype)
    else:  # torch would take long to work out symbolic strides, which are stale by now.
        with _torch.outside_tracing():
            node.meta["val"] = _torch.fake_tensor(like, like.shape, like.stride(), dtype)
    return node


def replace(old: Node, new: Node) -> None:
    old.replace_all_uses_with(new, delete_user_cb=lambda user: user is not new)
    if not old.users:
        old.graph.erase_node(old)


def become(node: Node, target: Callable[..., Any], *args: Any) -> None:
    """Changes what a node calls, keeping its users and its note."""
    node.target, node.args, node.kwargs = target, args, {}


def set_arguments(node: Node, **changes: Any) -> None:
    """Changes an operator's arguments by their names."""
    node.args, node.kwargs = tuple((arguments(node) | changes).values()), {}
