"""Arithmetic and activations that no layer took in, joined into chains that pass over memory once."""

import enum
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.fx import Graph, Node

from ..._ops import activations
from ..._ops.fake import shaped_by
from ..._ops.schema import Arguments, arm
from ..nodes import (
    arguments,
    aten,
    become,
    calls,
    emit,
    first_input,
    is_constant,
    note,
    only_user,
    statically_known_true,
    value,
)
from ..passes.activations import ACTIVATION_OPERATORS, activation_of
from .casts import CASTS, dtype_argument, is_cast, output_type, rounds, widens
from .coverage import why_not, why_not_floats

_NUMBER = -1  # In place of a tensor's position.
_BYTE_TYPES = (torch.uint8, torch.int8)  # A float32 chain reads these too, such as a camera's frame.


class Operation(enum.IntEnum):
    """As in csrc/ops/elementwise/kernels.h."""

    ACTIVATE = 0
    ADD = 1
    SUBTRACT = 2
    SUBTRACT_FROM = 3
    MULTIPLY = 4
    DIVIDE = 5
    DIVIDE_INTO = 6
    MINIMUM = 7
    MAXIMUM = 8
    PRELU = 9
    EXP = 10
    SINE = 11
    COSINE = 12


class Step(NamedTuple):
    operation: Operation
    operand: Any = 0.0  # A node, a number or an Activation.


class Chain(NamedTuple):
    start: Any
    steps: list[Step]

    def operands(self) -> list[Any]:
        return [self.start, *(step.operand for step in self.steps)]

    def tensors(self) -> list[Node]:
        return list(dict.fromkeys(operand for operand in self.operands() if isinstance(operand, Node)))


@shaped_by(arm._elementwise.default)
def _shape(call: Arguments) -> tuple[list[int], torch.dtype]:
    tensors = call["tensors"]
    dtype = torch.float32 if tensors[0].dtype in _BYTE_TYPES else tensors[0].dtype
    return list(torch.broadcast_shapes(*(tensor.shape for tensor in tensors))), output_type(call, dtype)


def _activate(*spec: Any) -> Step:
    return Step(Operation.ACTIVATE, activations.parse(spec))


# Each rule gives the chains that compute a call: one for each operand that it could start from.
Rule = Callable[[Arguments], list[Chain]]


def _unary(*steps: Step) -> Rule:
    return lambda call: [Chain(call["self"], list(steps))]


def _binary(forward: Operation, backward: Operation, names: tuple[str, str] = ("self", "other")) -> Rule:
    def rule(call: Arguments) -> list[Chain]:
        x, y, alpha = call[names[0]], call[names[1]], call.get("alpha", 1)
        if call.get("rounding_mode"):
            return []
        if alpha == 1:
            return [Chain(x, [Step(forward, y)]), Chain(y, [Step(backward, x)])]
        if isinstance(y, Node):
            return [Chain(y, [Step(Operation.MULTIPLY, alpha), Step(backward, x)])]
        return [Chain(x, [Step(forward, y * alpha)])]

    return rule


_RECIPROCAL = Step(Operation.DIVIDE_INTO, 1.0)


def _power(call: Arguments) -> list[Chain]:
    x, square, root = call["self"], _activate("square"), _activate("sqrt")
    powers = {
        -2: [square, _RECIPROCAL],
        -1: [_RECIPROCAL],
        -0.5: [root, _RECIPROCAL],
        0.5: [root],
        1: [Step(Operation.MULTIPLY, 1.0)],
        2: [square],
        3: [square, Step(Operation.MULTIPLY, x)],
        4: [square, square],
    }
    return [Chain(x, powers[call["exponent"]])] if call["exponent"] in powers else []


def _mish(call: Arguments) -> list[Chain]:
    return [Chain(call["self"], [_activate("softplus"), _activate("tanh"), Step(Operation.MULTIPLY, call["self"])])]


def _clamp(call: Arguments) -> list[Chain]:
    bounds = [Step(Operation.MAXIMUM, call["min"]), Step(Operation.MINIMUM, call["max"])]
    return [Chain(call["self"], [step for step in bounds if step.operand is not None])]


def _prelu(call: Arguments) -> list[Chain]:
    return [Chain(call["self"], [Step(Operation.PRELU, call["weight"])])]


_RULES: dict[Any, Rule] = {
    overload: rule
    for overloads, rule in [
        ((aten.add.Tensor, aten.add.Scalar), _binary(Operation.ADD, Operation.ADD)),
        ((aten.sub.Tensor, aten.sub.Scalar), _binary(Operation.SUBTRACT, Operation.SUBTRACT_FROM)),
        ((aten.rsub.Tensor, aten.rsub.Scalar), _binary(Operation.SUBTRACT, Operation.SUBTRACT_FROM, ("other", "self"))),
        ((aten.mul.Tensor, aten.mul.Scalar, aten.multiply.Tensor), _binary(Operation.MULTIPLY, Operation.MULTIPLY)),
        (
            (aten.div.Tensor, aten.div.Scalar, aten.div.Tensor_mode, aten.true_divide.Tensor),
            _binary(Operation.DIVIDE, Operation.DIVIDE_INTO),
        ),
        ((aten.minimum.default, aten.min.other), _binary(Operation.MINIMUM, Operation.MINIMUM)),
        ((aten.maximum.default, aten.max.other), _binary(Operation.MAXIMUM, Operation.MAXIMUM)),
        ((aten.neg.default,), _unary(Step(Operation.MULTIPLY, -1.0))),
        ((aten.exp.default,), _unary(Step(Operation.EXP))),
        ((aten.sin.default,), _unary(Step(Operation.SINE))),
        ((aten.cos.default,), _unary(Step(Operation.COSINE))),
        ((aten.reciprocal.default,), _unary(_RECIPROCAL)),
        ((aten.rsqrt.default,), _unary(_activate("sqrt"), _RECIPROCAL)),
        ((aten.pow.Tensor_Scalar,), _power),
        ((aten.clamp.Tensor,), _clamp),
        ((aten.mish.default,), _mish),
        ((aten.prelu.default, aten._prelu_kernel.default), _prelu),
    ]
    for overload in overloads
}


def lower(graph: Graph) -> None:
    chains: dict[Node, Chain] = {}
    for node in list(graph.nodes):
        if _widens_bytes(node) and not is_constant(node):
            note(node).kind = "float"
            chains[node] = Chain(node.args[0], [])
            continue
        if is_cast(node) and not is_constant(node):
            _add_cast(node, chains)
            continue
        if not calls(node, *_RULES, *ACTIVATION_OPERATORS) or is_constant(node):
            continue
        options = _chains_of(node)
        if not options:
            continue
        note(node).kind = note(node).kind or node.target.__name__.partition(".")[0].strip("_").removesuffix("_kernel")
        chain = next((each for each in options if each.start in chains and _can_continue(each, node)), None)
        if chain is None:
            chains[node] = options[0]
            continue
        earlier = chains.pop(chain.start)
        chains[node] = Chain(earlier.start, earlier.steps + chain.steps)
        _take_note(node, chain.start)
    sources = {node: chain.start for node, chain in chains.items() if widens(node) and not chain.steps}
    for node, chain in chains.items():
        steps = [Step(operation, sources.get(operand, operand)) for operation, operand in chain.steps]
        _emit(node, Chain(sources.get(chain.start, chain.start), steps))
    graph.eliminate_dead_code()


def _add_cast(node: Node, chains: dict[Node, Chain]) -> None:
    """It takes no step: a chain reads and writes any float type."""
    source = first_input(node)
    chains[node], note(node).kind = Chain(source, []), "cast"
    if source in chains and _can_continue(chains[node], node):
        chains[node] = chains.pop(source)
        _take_note(node, source)


def _take_note(node: Node, earlier: Node) -> None:
    """A chain is known by its first call. A cast that is part of one is not worth naming."""
    own, first = note(node), note(earlier)
    kinds = [kind for kind in (first.kind, *first.fused, own.kind, *own.fused) if kind != "cast"] or ["cast"]
    own.name, own.kind, own.fused = first.name, kinds[0], kinds[1:]
    own.refusals |= first.refusals


def _holds_bytes(node: Node) -> bool:
    return not why_not(node, types=_BYTE_TYPES)


def _widens_bytes(node: Node) -> bool:
    return calls(node, *CASTS) and _holds_bytes(first_input(node)) and not why_not(node)


def _chains_of(node: Node) -> list[Chain]:
    """Empty, with the reason noted, if torch keeps it."""
    takes_bytes = not why_not(node)
    operands = [each for each in node.all_input_nodes if not (takes_bytes and _holds_bytes(each))]
    reason = why_not_floats(node, *operands)
    if reason:
        note(node).reason = reason
        return []
    if calls(node, *_RULES):
        call = arguments(node)
        if calls(node, aten.prelu.default):
            call["weight"] = _by_channel(node, call["weight"])
        options = [chain for chain in _RULES[node.target](call) if isinstance(chain.start, Node)]
    else:
        activation = activation_of(node)
        options = [Chain(node.args[0], [Step(Operation.ACTIVATE, activation)])] if activation else []
    if not options:
        note(node).reason = "we have no operator for these arguments"
    return options


def _by_channel(node: Node, slopes: Node) -> Node:
    rank = value(node).dim()
    return emit(node, aten.reshape.default, slopes, [-1, *[1] * (rank - 2)] if rank else [])


def _can_continue(chain: Chain, node: Node) -> bool:
    """Whether nothing else needs the value that it starts from. One that is broadcast would be computed many times."""
    if only_user(chain.start) is not node or chain.start in chain.operands()[1:] or rounds(chain.start):
        return False
    before, after = value(chain.start).shape, value(node).shape
    return len(before) == len(after) and all(statically_known_true(a == b) for a, b in zip(before, after, strict=True))


def _emit(node: Node, chain: Chain) -> None:
    tensors = chain.tensors()
    steps: list[int] = []
    numbers: list[float] = []
    for operation, operand in chain.steps or [Step(Operation.MULTIPLY, 1.0)]:
        if operation == Operation.ACTIVATE:
            argument, parameters = operand.code, [operand.a, operand.b]
        elif isinstance(operand, Node):
            argument, parameters = tensors.index(operand), [0.0, 0.0]
        else:
            argument, parameters = _NUMBER, [float(operand), 0.0]
        steps += [int(operation), argument]
        numbers += parameters
    floats = tensors if value(node).dtype != torch.float32 else [each for each in tensors if not _holds_bytes(each)]
    become(node, arm._elementwise.default, tensors, steps, numbers, dtype_argument(node, *floats))
