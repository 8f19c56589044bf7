"""Makes an exported graph functional without tracing it a second time, which takes three times as long as the first.

The result is what `run_decompositions({})` would give, and that still serves the graphs that this cannot.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node

from ... import _torch
from ..._ops.schema import Operator
from ..._rewrite.nodes import aten, calls, first_input, value


def _batch_norm(
    input: Tensor,
    weight: Any,
    bias: Any,
    mean: Any,
    variance: Any,
    training: bool,
    momentum: float,
    eps: float,
    _: bool,
) -> Any:
    """Up to 2.14 at least, torch's own takes another path for an empty batch, on which nothing could be folded."""
    if training or mean is None or variance is None:
        return NotImplemented
    return aten._native_batch_norm_legit_no_training.default(input, weight, bias, mean, variance, momentum, eps)[0]


def _dropout(input: Tensor, p: float, train: bool) -> Any:
    """In eval mode it returns the very tensor that it is given, so a write to one shows in the other."""
    return NotImplemented if train and p else input


_DEFINITIONS: dict[Operator, Callable[..., Any]] = {aten.batch_norm.default: _batch_norm}
for _name in ("dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout"):
    _DEFINITIONS |= dict.fromkeys([getattr(aten, _name).default, getattr(aten, f"{_name}_").default], _dropout)


@functools.cache
def _may_alias(op: Operator) -> bool:
    """Whether it is like reshape: only the operators that it calls show whether it copies, aliases or writes."""
    schema = _torch.schema_of(op)
    unclear = torch.Tag.maybe_aliasing_or_mutating in op.tags or any(x.alias_info for x in schema.arguments)
    return unclear and _torch.decomposition_of(op) is not None


class Definitions:
    """The operators that tracing looks through, as decompositions for `_torch.decomposing`."""

    def __init__(self, more: Mapping[Operator, Callable[..., Any]]) -> None:
        self._special = {**_DEFINITIONS, **more}

    def __contains__(self, op: object) -> bool:
        return op in self._special or (isinstance(op, Operator) and _may_alias(op))

    def __getitem__(self, op: Operator) -> Any:
        return self._special.get(op) or _torch.decomposition_of(op)


@functools.cache
def _out_of_place(op: Operator) -> Operator | None:
    """The operator that returns what `op` writes to its first argument."""
    name, arguments = _torch.name_of(op), _torch.schema_of(op).arguments
    if op.namespace != "aten" or not name.endswith("_") or torch.Tag.inplace_view in op.tags:
        return None
    packet = getattr(aten, name[:-1], None)
    for overload in packet.overloads() if packet else ():
        other = getattr(packet, overload)
        schema = _torch.schema_of(other)
        if not schema.is_mutable and [(x.name, x.type) for x in schema.arguments] == [
            (x.name, x.type) for x in arguments
        ]:
            return other  # type: ignore[no-any-return]
    return None


def _is_write(node: Node) -> bool:
    return isinstance(node.target, Operator) and _torch.schema_of(node.target).is_mutable


def _is_opaque(node: Node) -> bool:
    if isinstance(node.target, Operator):
        return _may_alias(node.target) or node.target is aten.native_batch_norm.default
    return isinstance(node.target, _torch.HigherOrderOperator) or isinstance(value(node), torch.ScriptObject)


def _memory(node: Node) -> int | None:
    fake = value(node)
    return _torch.memory_of(fake) if isinstance(fake, Tensor) and fake.layout == torch.strided else None


def remove_writes(graph: Graph) -> bool:
    """Replaces in-place operators. Changes nothing and returns False if a write is seen through another tensor."""
    nodes = list(graph.nodes)
    position = {node: index for index, node in enumerate(nodes)}
    sharing: dict[int | None, list[Node]] = {}
    for node in nodes:
        sharing.setdefault(_memory(node), []).append(node)
    reads_past_views = any(calls(node, aten.as_strided.default) for node in nodes)

    def is_private(write: Node) -> bool:
        target = first_input(write)
        for alias in sharing[_memory(target)]:
            if position[alias] >= position[write]:
                continue
            if alias.op != "call_function" or (reads_past_views and alias is not target):
                return False
            later = [user for user in alias.users if position[user] > position[write]]
            if not all(calls(user, aten.sym_size.int) for user in later):
                return False
        return _memory(target) is not None

    if any(map(_is_opaque, nodes)):
        return False
    replacements: dict[Node, Any] = {}
    for node in filter(_is_write, nodes):
        if calls(node, aten.detach_.default):
            replacements[node] = aten.detach.default
            continue
        replacements[node] = _out_of_place(node.target)
        if replacements[node] is None or not is_private(node) or not _keeps_its_type(node, replacements[node]):
            return False
    for node, op in replacements.items():
        node.target = op
    return True


def _keeps_its_type(write: Node, op: Operator) -> bool:
    args, kwargs = torch.fx.map_arg((write.args, write.kwargs), value)
    if torch.Tag.pointwise in op.tags or op is aten.floor_divide.default:
        # The type of such a result is settled by the operands' types and ranks, so tiny ones serve.
        def tiny(x: Any) -> Any:
            if isinstance(x, Tensor):
                return torch.ones([1] * x.dim(), dtype=x.dtype)
            return 1 if isinstance(x, torch.SymInt) else 1.0 if isinstance(x, torch.SymFloat) else x

        result = op(*map(tiny, args), **{name: tiny(x) for name, x in kwargs.items()})
    else:
        with _torch.fake_mode_of(args):  # type: ignore[union-attr]
            result = op(*args, **kwargs)
    return bool(result.dtype == value(write).dtype)
