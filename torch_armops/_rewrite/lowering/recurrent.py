"""Recurrent layers and cells. Each layer becomes a linear layer over all its steps, and then a recurrence.

No step holds the sequence's length or the batch's size, so one program serves all of them.
"""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import Graph, Node

from ..._ops.encoding import DTYPE_CODES, matrix_form
from ..._ops.fake import shaped_by
from ..._ops.recurrence import GRU, LSTM, RELU, TANH, LayerWeights, by_layer, state_steps
from ..._ops.schema import Arguments, arm
from ..lineage import LINEAGE, OPERAND, Lineage, Operand, detached, sources_of
from ..nodes import (
    SOURCE,
    arguments,
    aten,
    become,
    calls,
    emit,
    find,
    first_input,
    is_constant,
    is_random,
    mark_variable,
    note,
    replace,
    value,
)
from ..passes import weight_math
from ..quantization.arithmetic import FEEDS_RECURRENCE
from ..quantization.qparams import QUANTIZE_WEIGHT
from .coverage import why_not
from .layers import TUNED_FOR, Target, operand

_LAYERS: dict[Any, int] = {
    aten.rnn_tanh.input: TANH,
    aten.rnn_relu.input: RELU,
    aten.gru.input: GRU,
    aten.lstm.input: LSTM,
}
_PACKED: dict[Any, int] = {layer.overloadpacket.data: cell for layer, cell in _LAYERS.items()}
_CELLS: dict[Any, int] = {
    aten.rnn_tanh_cell.default: TANH,
    aten.rnn_relu_cell.default: RELU,
    aten.gru_cell.default: GRU,
    aten.lstm_cell.default: LSTM,
}
_KINDS = {TANH: "rnn", RELU: "rnn", GRU: "gru", LSTM: "lstm"}


@shaped_by(arm._recurrence.default)
def _shape(call: Arguments) -> tuple[list[int], torch.dtype]:
    _, directions, width, gates = call["operand"]
    sizes, more = list(call["gates"].shape), state_steps(call["cell"], width, gates)
    sizes[0] = sizes[0] + (more if call["batch_sizes"] is None else more * call["hidden"].shape[1])
    return [*sizes[:-1], directions * width], torch.float32


def recurrence(
    gates: Tensor,
    weight: Tensor,
    cell: int,
    bias: Tensor | None,
    hidden: Tensor | None,
    memory: Tensor | None,
    projection: Tensor | None,
    batch_sizes: Tensor | None,
) -> Tensor:
    """arm::_recurrence on plain weights, as [directions, outputs, inputs]. It runs only to calibrate."""
    shape = [DTYPE_CODES[weight.dtype], *weight.mT.shape]
    projection = None if projection is None else arm._prepare_gemm(projection.mT)
    operands = cell, bias, hidden, memory, projection, batch_sizes
    output: Tensor = arm._recurrence(gates, arm._prepare_gemm(weight.mT), shape, *operands)
    return output


class _Steps(NamedTuple):
    """Emits the nodes that replace one of torch's. Their values are set here, since torch's shape rules are slow."""

    before: Node

    def add(self, sizes: Sequence[Any], target: Any, *args: Any, dtype: torch.dtype | None = None) -> Node:
        source = args[0][0] if isinstance(args[0], list) else args[0]
        node = emit(self.before, target, *args, like=source)
        node.meta["val"] = value(source).new_empty(sizes, dtype=dtype)
        return node

    def permuted(self, node: Node, *order: int) -> Node:
        return self.add([value(node).shape[dim] for dim in order], aten.permute.default, node, list(order))

    def unsqueezed(self, node: Node) -> Node:
        return self.add([1, *value(node).shape], aten.unsqueeze.default, node, 0)

    def selected(self, node: Node, index: int) -> Node:
        return self.add(value(node).shape[1:], aten.select.int, node, 0, index)

    def sliced(self, node: Node, dim: int, start: int | Node, end: int | Node | None, length: Any) -> Node:
        sizes = list(value(node).shape)
        sizes[dim] = length
        return self.add(sizes, aten.slice.Tensor, node, dim, start, end, 1)

    def length_of(self, node: Node) -> int | Node:
        length = value(node).shape[0]
        if isinstance(length, int):
            return length
        size = emit(self.before, aten.sym_size.int, node, 0, like=node)
        size.meta["val"] = length
        mark_variable(size)
        return size

    def joined(self, parts: list[Node]) -> Node:
        first, *rest = value(parts[0]).shape
        return self.add([len(parts) * first, *rest], aten.cat.default, parts, 0)

    def end_to_end(self, weights: list[Node]) -> Node | None:
        return self.joined(weights) if len(weights) > 1 else next(iter(weights), None)

    def stacked(self, weights: list[Node]) -> Node | None:
        return self.joined([*map(self.unsqueezed, weights)]) if weights else None

    def layer(
        self,
        cell: int,
        input: Node,
        weights: LayerWeights[Node],
        states: Sequence[Node | None],
        batch_sizes: Node | None = None,
    ) -> tuple[Node, list[Node]]:
        """For [steps, batch, features] or packed rows: the outputs, and final states of [directions, batch, units]."""
        *rows, _ = value(input).shape
        directions, (gates, width) = len(weights.state), value(weights.state[0]).shape
        matrix, bias = self.end_to_end(weights.input), self.end_to_end(weights.input_bias)
        products = self.add([*rows, directions * gates], aten.linear.default, input, matrix, bias)
        products.meta[FEEDS_RECURRENCE] = True
        more, columns = state_steps(cell, width, gates), directions * width
        hidden, memory = [*states, None][:2]
        batch = value(hidden).shape[1] if hidden and batch_sizes else rows[1]
        operands = self.stacked(weights.state), cell, self.end_to_end(weights.state_bias), hidden, memory
        sizes = [rows[0] + more * batch, columns] if batch_sizes else [rows[0] + more, batch, columns]
        result = self.add(sizes, recurrence, products, *operands, self.stacked(weights.projection), batch_sizes)
        mark_variable(result)
        note(result).kind = _KINDS[cell]

        end: int | Node = -more
        ending = result  # Its last steps are the final states.
        if batch_sizes:
            end = self.length_of(input)
            sizes = [more, batch, columns]
            ending = self.add(sizes, aten.unflatten.int, self.sliced(result, 0, end, None, more * batch), 0, [more, -1])
        split = self.add([*sizes[:2], directions, width], aten.unflatten.int, ending, 2, [directions, width])
        finals = [self.permuted(self.selected(split, -more), 1, 0, 2)]
        if cell == LSTM:
            pieces = self.permuted(self.sliced(split, 0, 1 - more, None, more - 1), 2, 1, 0, 3)
            padded = self.add([directions, batch, (more - 1) * width], aten.flatten.using_ints, pieces, 2, 3)
            finals.append(self.sliced(padded, 2, 0, gates // 4, gates // 4))
        return self.sliced(result, 0, 0, end, rows[0]), finals


def recognise_recurrences(graph: Graph) -> None:
    """Comes before `recognise_layers`, which takes the linear layers that this makes."""
    for node in find(graph, *_LAYERS, *_PACKED, *_CELLS):
        if is_constant(node):
            continue
        call = arguments(node)
        states = list(call["hx"]) if isinstance(call["hx"], (list, tuple)) else [call["hx"]]
        weights = _weights_of_cell(call) if node.target in _CELLS else call["params"]
        note(node).reason = _why_not(node, first_input(node), states, weights)
        if note(node).reason:
            continue
        if not note(node).name:  # Graphs that were traced before have lost their module paths.
            paths = [source.meta[SOURCE] for source in sources_of(weights)]
            note(node).name = paths[0].rpartition(".")[0] if paths else ""
        results = (_split_cell if node.target in _CELLS else _split_layers)(node, call, states)
        if isinstance(value(node), Tensor):
            replace(node, results[0])
            continue
        for user in list(node.users):
            position: Any = user.args[1]
            replace(user, results[position])
        graph.erase_node(node)
    graph.eliminate_dead_code()


def _weights_of_cell(call: Arguments) -> list[Node]:
    return [call[name] for name in ("w_ih", "w_hh", "b_ih", "b_hh") if call[name] is not None]


def _why_not(node: Node, input: Node, states: list[Node], weights: list[Node]) -> str:
    if reason := why_not(input, *states, *weights):
        return reason
    if not all(map(is_constant, weights)):
        return "its weight or bias is computed from the input"
    if not all(isinstance(size, int) and size > 0 for weight in weights for size in value(weight).shape):
        return "its weight is empty or has no fixed shape"
    if is_random(node):
        return "it has dropout, and is in training mode"
    input_rank, state_rank = 3 if node.target in _LAYERS else 2, 2 if node.target in _CELLS else 3
    if value(input).dim() != input_rank or any(value(state).dim() != state_rank for state in states):
        return f"its input does not have {input_rank} dimensions, or its state {state_rank}"
    if not isinstance(value(node), Tensor) and not all(calls(user, operator.getitem) for user in node.users):
        return "its results are used as one tuple"
    result = value(node) if isinstance(value(node), Tensor) else value(node)[0]
    return "" if result.dtype == torch.float32 else "its input and output differ in type"


def _unless_zeros(state: Node) -> Node | None:
    """The operator starts from zeros by itself, so nothing needs to know their size."""
    return None if calls(state, aten.zeros.default, aten.new_zeros.default, aten.zeros_like.default) else state


def _split_layers(node: Node, call: Arguments, states: list[Node]) -> list[Node]:
    steps, directions, layers = _Steps(node), 1 + call["bidirectional"], call["num_layers"]
    cell, batch_sizes, batch_first = (_LAYERS | _PACKED)[node.target], call.get("batch_sizes"), call.get("batch_first")
    sequence = steps.permuted(first_input(node), 1, 0, 2) if batch_first else first_input(node)
    given = states if batch_sizes else [*map(_unless_zeros, states)]  # Packed rows do not show the batch's size.
    finals = []
    for number, weights in enumerate(by_layer(list(call["params"]), layers, directions, call["has_biases"])):
        # The last slice runs to the end, so that the operator refuses a state with too many layers.
        first, end = number * directions, (number + 1) * directions if number + 1 < layers else None
        own = [state and steps.sliced(state, 0, first, end, directions) for state in given]
        sequence, final = steps.layer(cell, sequence, weights, own, batch_sizes)
        finals.append(final)
    output = steps.permuted(sequence, 1, 0, 2) if batch_first else sequence
    return [output, *[steps.joined(list(parts)) for parts in zip(*finals, strict=True)]]


def _split_cell(node: Node, call: Arguments, states: list[Node]) -> list[Node]:
    steps = _Steps(node)
    weights = LayerWeights([call["w_ih"], call["w_hh"]], 1, has_biases=False)
    weights.input_bias, weights.state_bias = ([*filter(None, [call[name]])] for name in ("b_ih", "b_hh"))
    own = [state and steps.unsqueezed(state) for state in map(_unless_zeros, states)]
    _, finals = steps.layer(_CELLS[node.target], steps.unsqueezed(call["input"]), weights, own)
    # Joining one part copies it, so that no two results share memory.
    return [steps.selected(steps.joined([final]), 0) for final in finals]


def lower_recurrences(graph: Graph) -> None:
    """Comes before the linear layers are lowered. The recurrent weights take 8 bits where the inputs' weights do."""
    for node in find(graph, recurrence):
        args: Any = node.args
        gates, weight, cell, bias, hidden, memory, projection, batch_sizes = args
        steps, (directions, outputs, width) = _Steps(node), value(weight).shape
        lineage = node.meta[LINEAGE] = Lineage(note(node).kind, detached(weight), detached(bias), {})
        scales = None
        if gates.meta.get(QUANTIZE_WEIGHT):
            lineage.arithmetic = "dynamic"
            rows = steps.add([directions * outputs, width], aten.flatten.using_ints, weight, 0, 1)
            scales = steps.add([directions * outputs], weight_math.symmetric_scales, rows)
            scales.meta[OPERAND] = Operand(lineage, "scales")
            rows = steps.add(value(rows).shape, weight_math.to_int8, rows, scales, dtype=torch.int8)
            weight = steps.add(value(weight).shape, aten.unflatten.int, rows, 0, [directions, outputs])
        prepared = _prepared(node, steps.permuted(weight, 0, 2, 1), lineage)
        bias = bias and operand(node, "bias", weight_math.packed, bias, torch.float32, like=bias)
        if projection is not None:
            own = Lineage("projection", detached(projection), None, {})
            projection = _prepared(node, steps.permuted(projection, 0, 2, 1), own)
        shape = [DTYPE_CODES[value(weight).dtype], directions, width, outputs]
        operands = gates, prepared, shape, cell, bias, hidden, memory, projection, batch_sizes, scales
        become(node, arm._recurrence.default, *operands)


def _prepared(node: Node, matrices: Node, lineage: Lineage, form: int = 0) -> Node:
    prepared = emit(node, arm._prepare_gemm.default, matrices, form)
    prepared.meta[OPERAND] = Operand(lineage, "weight")
    return prepared


def prepared_in_16_bits(node: Node, matrices: Node, target: Target) -> Node:
    """The form suits the rows of one step, and not those of the whole sequence."""
    call = arguments(node)
    rows = target.example_shape(call["hidden"] if call["batch_sizes"] else call["gates"])[1], value(matrices).shape[1]
    prepared = _prepared(node, matrices, node.meta[LINEAGE], matrix_form(value(matrices).dtype, rows, True))
    prepared.meta[TUNED_FOR] = rows
    return prepared
