"""The operators that only stored programs name, in terms of today's.

A frozen module's steps are translated as it is opened. Exported and traced programs call the old operators, of which
csrc/ops/compat/ defines the rest.
"""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from .._ops.convolution import Convolution
from .._ops.encoding import POOL_MAX
from .._ops.fake import fake_of
from .._ops.planning import NativePlan
from .._ops.pool import Windows
from .._ops.schema import Arguments, Operator, arm, bind, library
from .._program.steps import Body, Step, find_operator, operator_name
from .._runtime.origin import Parts
from .._runtime.saving.weights import CONVOLUTION_FIELDS, convolution_from

_LAYER_SIZE = len(CONVOLUTION_FIELDS)


def _unpacked(layer: Sequence[int]) -> tuple[Convolution, int]:
    """The convolution and the activation's code, which these operators take as one list."""
    if len(layer) != _LAYER_SIZE:
        raise RuntimeError(f"layer has {len(layer)} entries; it must have {_LAYER_SIZE}")
    fields = dict(zip(CONVOLUTION_FIELDS, layer, strict=True))
    if fields["fast_math"] not in (0, 1):
        raise RuntimeError(f"fast_math is {fields['fast_math']}; it must be 0 or 1")
    return convolution_from(fields), fields["activation"]


def _convolution(call: Arguments) -> tuple[Operator, Arguments]:
    convolution, activation = _unpacked(call["layer"])
    return arm._convolution.default, call | convolution.arguments() | {"activation": activation}


def _pool2d(call: Arguments) -> tuple[Operator, Arguments]:
    window = list(call["window"])
    windows = Windows(window[:2], window[2:4], window[4:], [1, 1]) if any(window) else Windows.adaptive([1, 1])
    ignored = {"scales": [], "float_output": False} if call["mode"] == POOL_MAX else {}
    return arm._pool.default, call | windows._asdict() | ignored | {"channels_last": True}


def _adaptive_pool(call: Arguments) -> tuple[Operator, Arguments]:
    return arm._pool.default, call | Windows.adaptive(call["size"])._asdict()


# Each gives today's operator, and its arguments by name among others.
_TRANSLATIONS: dict[Operator, Callable[[Arguments], tuple[Operator, Arguments]]] = {
    arm._conv2d_prepared.default: _convolution,
    arm._conv2d_int8.default: _convolution,
    arm._pool2d.default: _pool2d,
    arm._adaptive_pool.default: _adaptive_pool,
}
_OLD_STEPS = {operator_name(op) for op in _TRANSLATIONS}


def _translated(op: Operator, call: Arguments) -> tuple[Operator, list[Any]]:
    todays, named = _TRANSLATIONS[op](call)
    return todays, list(bind(todays, (), named).values())


@fake_of(*_TRANSLATIONS)
def _fake(op: Operator, call: Arguments, plan: NativePlan | None) -> Tensor:
    todays, args = _translated(op, call)
    output: Tensor = todays(*args)
    return output


def with_todays_steps(parts: Parts) -> Parts:
    return parts._replace(programs=[program._replace(body=_body(program.body)) for program in parts.programs])


def _body(body: Body) -> Body:
    return body._replace(steps=[*map(_step, body.steps)])


def _step(step: Step) -> Step:
    if step.operator not in _OLD_STEPS:
        return step._replace(args=[_body(each) if isinstance(each, Body) else each for each in step.args])
    op = find_operator(step.operator)
    todays, args = _translated(op, bind(op, step.args, step.kwargs))
    return step._replace(operator=operator_name(todays), args=args, kwargs={})


def _conv2d_chain(
    input: Tensor,
    layers: Sequence[int],
    activations: Sequence[float],
    residual: Tensor | None,
    first: Tensor,
    first_bias: Tensor | None,
    second: Tensor,
    second_bias: Tensor | None,
    third: Tensor | None = None,
    third_bias: Tensor | None = None,
) -> Tensor:
    links = [(first, first_bias), (second, second_bias)]
    if third is not None:
        links.append((third, third_bias))
    elif third_bias is not None:
        raise RuntimeError("third_bias was given without third; it must be None")
    if len(layers) != len(links) * _LAYER_SIZE or len(activations) != len(links) * 2:
        raise RuntimeError(
            f"layers has {len(layers)} values and activations has {len(activations)}; "
            f"for {len(links)} layers they must have {len(links) * _LAYER_SIZE} and {len(links) * 2}"
        )
    for i, (prepared, bias) in enumerate(links):
        added = residual if i == len(links) - 1 else None
        layer, parameters = layers[i * _LAYER_SIZE : (i + 1) * _LAYER_SIZE], activations[2 * i : 2 * i + 2]
        input = arm._conv2d_prepared(input, prepared, layer, bias, added, *parameters)
    return input


def _conv2d_live(input: Tensor, weight: Tensor, layer: Sequence[int], bias: Tensor | None = None) -> Tensor:
    convolution, activation = _unpacked(layer)
    if convolution.weight_shape != weight.shape or convolution.layout or activation:
        raise RuntimeError(
            f"layer is {list(layer)}; it must start with the weight's {list(weight.shape)}, and end with two zeros"
        )
    named = convolution.arguments() | {"input": input, "weight": weight, "bias": bias}
    output: Tensor = arm._convolution_live(*bind(arm._convolution_live.default, (), named).values())
    return output


library.define(
    "_conv2d_chain(Tensor input, int[] layers, float[] activations, Tensor? residual, Tensor first, "
    "Tensor? first_bias, Tensor second, Tensor? second_bias, Tensor? third=None, Tensor? third_bias=None) -> Tensor"
)
library.impl("_conv2d_chain", _conv2d_chain, "CompositeImplicitAutograd")
library.define("_conv2d_live(Tensor input, Tensor weight, int[] layer, Tensor? bias=None) -> Tensor")
library.impl("_conv2d_live", _conv2d_live, "CompositeImplicitAutograd")
