"""What a model's Python does during a trace that the graph does not record."""

import operator
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx import Node
from torch.overrides import TorchFunctionMode

from ... import _torch
from ..._ops.schema import Operator
from ..._rewrite.nodes import aten, calls, is_pure
from .boxes import is_nms_of_ours, traced_nms
from .copies import is_weightless, named_weights
from .symbolic import Budget, require_simple

_READ_LAYOUT = {
    "stride",
    "is_contiguous",
    "dim_order",
    "storage_offset",
    "as_strided",
    "as_strided_",
    "as_strided_copy",
}
_MAY_COPY = {"contiguous", "reshape", "reshape_as", "flatten", "ravel"}


class WeightReader:
    """Gives Python the real value of what depends on weights alone, as in `self.temperature.item()`.

    Export would make that a number that is unknown until the graph runs, on which Python cannot branch.
    """

    def __init__(self, model: nn.Module, weights: Mapping[str, Tensor]) -> None:
        """`model` is being traced, and holds fake tensors in place of `weights`."""
        self._weights = {_torch.traced_node(fake): weights[name] for name, fake in named_weights(model)}
        self._names = {_torch.traced_node(fake): name for name, fake in named_weights(model)}
        self._constant: dict[Node, bool] = {}
        self.read: set[str] = set()  # The weights whose values Python has needed.

    def definitions(self) -> dict[Operator, Callable[..., Any]]:
        return {
            aten.item.default: lambda tensor: self._read(tensor, Tensor.item),
            aten._local_scalar_dense.default: lambda tensor: self._read(tensor, Tensor.item),
            aten.is_nonzero.default: lambda tensor: self._read(tensor, bool),
        }

    def is_constant(self, tensor: Tensor) -> bool:
        node = _torch.traced_node(tensor)
        return not isinstance(tensor, _torch.TRACING_TENSORS) if node is None else self._is_constant(node)

    def _is_constant(self, node: Node) -> bool:
        if node not in self._constant:
            unknown = [node]
            while unknown:  # No recursion: a model may be a thousand operators deep.
                last = unknown[-1]
                is_computed = is_pure(last) or calls(last, aten.detach_.default)
                inputs = [self._constant.get(input) for input in last.all_input_nodes]
                if is_computed and None in inputs and False not in inputs:
                    unknown.append(last.all_input_nodes[inputs.index(None)])
                else:
                    is_given = last in self._weights or (last.op == "get_attr" and self._attribute(last) is not None)
                    self._constant[unknown.pop()] = is_given or (is_computed and False not in inputs)
        return self._constant[node]

    def _attribute(self, node: Node) -> Tensor | None:
        found = operator.attrgetter(str(node.target))(_torch.traced_root())
        return found if isinstance(found, Tensor) and not isinstance(found, _torch.TRACING_TENSORS) else None

    def _read(self, tensor: Tensor, convert: Callable[[Tensor], Any]) -> Any:
        if not self.is_constant(tensor):
            return NotImplemented
        node = _torch.traced_node(tensor)
        values: dict[Node, Any] = {}
        sources = {} if node is None else {x: self._attribute(x) for x in node.graph.find_nodes(op="get_attr")}

        def evaluate(node: Node) -> Any:
            if node not in values:
                if node.op == "call_function":
                    args, kwargs = torch.fx.map_arg((node.args, node.kwargs), evaluate)
                    values[node] = node.target(*args, **kwargs)  # type: ignore[operator]
                else:
                    values[node] = self._weights.get(node, sources.get(node))
                    if node in self._names:
                        self.read.add(self._names[node])
                    if is_weightless(values[node]):
                        raise RuntimeError("its Python reads a weight of which only the prepared form was kept")
            return values[node]

        with _torch.outside_tracing():
            return convert(tensor if node is None else evaluate(node))


class Watcher(TorchFunctionMode):
    """Notes whether the values depend on how the inputs lie in memory, and stops a trace whose sizes blow up."""

    def __init__(self, is_constant: Callable[[Tensor], bool], budget: Budget) -> None:
        super().__init__()
        self._is_constant, self._budget = is_constant, budget
        self._read: set[str] = set()
        self._maybe_copies: list[tuple[Tensor, int]] = []

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_dynamo_compiling():  # In a branch of torch.cond.
            return function(*args, **kwargs)
        require_simple(_torch.pytree.tree_leaves((args, kwargs)))
        if is_nms_of_ours(function, args):
            return traced_nms(*args)
        result = function(*args, **kwargs)
        name = getattr(function, "__name__", "").partition(".")[0]
        source = args[0] if args else kwargs.get("input")
        if isinstance(source, Tensor):
            if name in _READ_LAYOUT and not self._is_constant(source):
                self._read.add(name)
            elif name in _MAY_COPY or ("memory_format" in kwargs and name != "clone" and not name.endswith("_like")):
                self._maybe_copies += [(x, _torch.version_of(x)) for x in (source, result) if isinstance(x, Tensor)]
        if isinstance(result, Tensor) and not result.is_nested:
            require_simple(result.shape)
            self._budget.add_operator()
        return result

    def depends_on_layout(self) -> bool:
        """After `contiguous` or `reshape`, a write to one tensor shows in the other for some layouts only."""
        return bool(self._read) or any(_torch.version_of(x) != version for x, version in self._maybe_copies)

    def read_strides(self) -> bool:
        return "stride" in self._read

    def depends_on_offset(self) -> bool:
        return "storage_offset" in self._read
