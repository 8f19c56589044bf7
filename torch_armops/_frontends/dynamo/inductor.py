"""Has Inductor compile each run of torch's steps between two stretches. It can do so only while Dynamo traces."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx import Graph, GraphModule, Interpreter, Node

from ... import _torch
from ..._program.steps import Body, Buffer, Callee, Step, Value, find_operator
from ..._runtime.runner import Part

Reference = Value | Buffer
_UNKNOWN = object()  # In place of a value whose size depends on data.


class Inductor:
    """Compiles the parts of one body. `inputs` and `buffers` are fakes, with the symbols of Dynamo's trace."""

    def __init__(
        self, options: dict[str, Any], body: Body, inputs: Sequence[Any], buffers: Mapping[str, Tensor]
    ) -> None:
        self._options = options
        given: dict[Reference, Any] = {Value(index): fake for index, fake in enumerate(inputs)}
        # Inductor cannot solve a size such as (n + 1) // 2 for n, so every part is told all of the symbols.
        self._symbols = [reference for reference, fake in given.items() if isinstance(fake, torch.SymInt)]
        steps = dict(enumerate(body.steps, body.inputs))
        with _torch.working_out_fakes():
            given |= {Buffer(name): fake.clone() for name, fake in buffers.items()}
            # The rewrite has left the graph's own fakes with stale strides.
            results = _KnownSizes(_module(steps, list(given), [*map(Value, steps)])).run(*given.values())
        self._fakes = given | dict(zip(map(Value, steps), results, strict=True))

    def compile(self, steps: Mapping[int, Step], outputs: Sequence[int]) -> Part | None:
        read = _torch.pytree.tree_leaves([[step.args, step.kwargs] for step in steps.values()], _is_body)
        outside = [x for x in read if isinstance(x, Buffer) or (isinstance(x, Value) and x.index not in steps)]
        inputs = list(dict.fromkeys([*self._symbols, *outside]))
        fakes = [self._fakes[reference] for reference in inputs]
        if not any(map(_does_work, steps.values())) or not all(isinstance(x, _PASSED) for x in fakes):
            return None
        symbols = len(self._symbols)
        strides_for = _strides_function(fakes[:symbols], fakes)
        if strides_for is None:
            return None
        with torch.no_grad():
            module = _module(steps, inputs, [*map(Value, outputs)])
            compiled = _torch.compile_with_inductor(module, fakes, self._options)
        return Part(lambda *args: compiled(*map(_with_strides, args, strides_for(*args[:symbols]))), inputs)


_PASSED = (Tensor, torch.SymInt, int)


def _is_body(argument: Any) -> bool:
    return isinstance(argument, Body)


def _does_work(step: Step) -> bool:
    """Sizes and views cost less to run as they are than a call of a compiled function does."""
    operator = find_operator(step.operator)
    if isinstance(operator, _torch.Operator):
        return not operator.is_view and not _torch.name_of(operator).startswith(("sym_", "_assert"))
    return isinstance(operator, _torch.HigherOrderOperator)


def _module(steps: Mapping[int, Step], inputs: Sequence[Reference], results: list[Any]) -> GraphModule:
    graph, root = Graph(), nn.Module()
    nodes = {reference: graph.placeholder(f"input_{place}") for place, reference in enumerate(inputs)}

    def decode(argument: Any) -> Any:
        if isinstance(argument, list):
            return [decode(item) for item in argument]
        if isinstance(argument, Reference):
            return nodes[argument]
        if isinstance(argument, Body):
            branch = dict(enumerate(argument.steps, argument.inputs))
            argument = _module(branch, [*map(Value, range(argument.inputs))], argument.results)
        if isinstance(argument, (Tensor, GraphModule)):
            setattr(root, name := f"held_{len(graph.nodes)}", argument)
            return graph.get_attr(name)
        return find_operator(argument.name) if isinstance(argument, Callee) else argument

    for index, step in steps.items():
        kwargs = {name: decode(argument) for name, argument in step.kwargs.items()}
        nodes[Value(index)] = graph.call_function(find_operator(step.operator), tuple(decode(step.args)), kwargs)
    graph.output(tuple(decode(results)))
    return GraphModule(root, graph)


class _KnownSizes(Interpreter):
    def run_node(self, node: Node) -> Any:
        if node.op != "call_function":
            return super().run_node(node)
        if any(self.env[input] is _UNKNOWN for input in node.all_input_nodes):
            return _UNKNOWN
        result = super().run_node(node)
        return _UNKNOWN if _torch.depends_on_data(result) else result


def _strides_function(symbols: Sequence[Any], fakes: Sequence[Any]) -> Callable[..., Any] | None:
    """From the symbols' values to the strides that each of the fakes then has, or None for a number.

    After a graph break, a stride may hold a symbol that the graph is not given. Then there is no such function.
    """
    printer = _torch.python_printer()()

    def spell(size: int | torch.SymInt) -> str:
        return f"{printer.doprint(_torch.expression_of(size)) if isinstance(size, torch.SymInt) else size}, "

    names = [str(_torch.symbol_of(size)) for size in symbols]
    used = [_torch.expression_of(n) for x in filter(_is_strided, fakes) for n in x.stride() if not isinstance(n, int)]
    if any(str(symbol) not in names for expression in used for symbol in expression.free_symbols):
        return None
    # Two inputs may have one symbol, and one may have become a constant.
    parameters = [name if name.isidentifier() and name not in names[:i] else f"_{i}" for i, name in enumerate(names)]
    strides = [f"({''.join(map(spell, fake.stride()))})" if _is_strided(fake) else "None" for fake in fakes]
    source = f"lambda {', '.join(parameters)}: [{', '.join(strides)}]"
    function: Callable[..., Any] = eval(source, {"math": math, "torch": torch})
    return function


def _is_strided(fake: Any) -> bool:
    return isinstance(fake, Tensor) and fake.layout == torch.strided


def _with_strides(tensor: Any, strides: tuple[int, ...] | None) -> Any:
    """Compiled code relies on its inputs' strides, and a stretch may order a reshaped copy as torch would not."""
    if strides is None or tensor.stride() == strides:
        return tensor
    dims = list(zip(tensor.shape, tensor.stride(), strides, strict=True))
    if all(size == 1 or own == wanted for size, own, wanted in dims):
        return tensor
    distinct = tuple(slice(None if wanted else 1) for wanted in strides)  # An expanded dimension is written once.
    moved = tensor.new_empty_strided(tensor.shape, strides)
    moved[distinct] = tensor[distinct]
    return moved
