"""Turns an activation into the table of straight segments that an 8-bit layer looks its outputs up in.

The layer finds a segment and a place in it from its 32-bit sum, so the activation's input is never rounded to 8 bits.
csrc/kernels/int8/contract.h has the arithmetic.
"""

import math
import statistics
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..._ops.activations import NAMES, Activation
from .qparams import QParams

_SEGMENTS = 32  # The two at the ends are flat, and serve all that lies beyond.
_POSITIONS = 256  # In a segment, and also the fractions in a step of the output.
_PLACES = [i / 8 - 0.5 for i in range(9)]  # Where a segment is sampled, from its middle.
_MARGIN = 1.1  # Beyond the calibrated inputs.
_FAR = 100  # Times those, for a table that covers any input.
_FLAT = 0.25  # In steps of the output, as are the next two.
_NEGLIGIBLE_ERROR = 0.5
LARGEST_ERROR = 1.5
_LEAST_STEP = 1e-30


def _sigmoid(x: float) -> float:
    return 0.5 + 0.5 * math.tanh(x / 2)


def _hardsigmoid(x: float) -> float:
    return min(max(x / 6 + 0.5, 0), 1)


_FUNCTIONS: dict[str, Callable[[float, float, float], float]] = {
    "leaky_relu": lambda x, a, b: x if x > 0 else a * x,
    "elu": lambda x, a, b: x if x > 0 else a * math.expm1(x),
    "sigmoid": lambda x, a, b: _sigmoid(x),
    "tanh": lambda x, a, b: a * math.tanh(b * x),
    "hardsigmoid": lambda x, a, b: _hardsigmoid(x),
    "hardswish": lambda x, a, b: x * _hardsigmoid(x),
    "silu": lambda x, a, b: x * _sigmoid(x),
    "gelu": lambda x, a, b: x * math.erfc(-x / math.sqrt(2)) / 2,
    "gelu_tanh": lambda x, a, b: x * _sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3)),
}

_Curve = Callable[[float], float]  # From a real input to an output in steps, clipped but not rounded.


class Table(NamedTuple):
    """These are arguments of arm::_convolution, by the same names."""

    table: list[int]
    table_step: float


class _Segment(NamedTuple):
    middle: int
    rise: int

    def error(self, samples: Sequence[float]) -> float:
        line = [self.middle / _POSITIONS - 0.5 + self.rise * place for place in _PLACES]
        return max(abs(value - sample) for value, sample in zip(line, samples, strict=True))


def has_table(activation: Activation) -> bool:
    return NAMES[activation.code] in _FUNCTIONS


def table_for(activation: Activation, inputs: QParams, output: QParams) -> Table | None:
    """`inputs` covers the activation's calibrated inputs. None if the segments cannot follow it closely enough."""
    function = _FUNCTIONS[NAMES[activation.code]]

    def curve(x: float) -> float:
        steps = function(x, activation.a, activation.b) / output.scale + output.zero_point
        return min(max(steps, output.low), output.high)

    lowest, highest = [_MARGIN * inputs.scale * (q - inputs.zero_point) for q in (inputs.low, inputs.high)]
    # The outputs are clipped only by their own range, if that costs next to nothing.
    far = _FAR * max(-lowest, highest)
    return _table(curve, -far, far, _NEGLIGIBLE_ERROR) or _table(curve, lowest, highest, LARGEST_ERROR)


def _table(curve: _Curve, lowest: float, highest: float, largest_error: float) -> Table | None:
    """It is flat beyond those two inputs."""
    low, high = _where_flat_begins(curve, lowest), _where_flat_begins(curve, highest)
    # Zero is the end of a segment, since that is where most activations bend. That may waste one.
    step = (high - low) / (_SEGMENTS - 3)
    if not step > _LEAST_STEP:
        return None
    # So is the place where the output starts to clip, if that wastes little or the table needs it.
    aligned = [high / math.floor(high / step)] if high >= step else []
    preferred = [*aligned, step] if high > 4 * step else [step, *aligned]
    # A slightly wider segment moves each other bend, perhaps to where it hurts less.
    for width in [*preferred, *[step * (1 + extra / 50) for extra in range(1, 6)]]:
        first = math.floor(low / width) - 1
        starts = [number * width for number in range(first + 1, first + _SEGMENTS - 1)]
        samples = [[curve(min(max(x + (0.5 + place) * width, lowest), highest)) for place in _PLACES] for x in starts]
        segments = [*map(_fitted, samples)]
        if max(map(_Segment.error, segments, samples)) <= largest_error:
            segments = [_line(curve(lowest), curve(lowest)), *segments, _line(curve(highest), curve(highest))]
            return Table([first, *[each.middle for each in segments], *[each.rise for each in segments]], width)
    return None


def _where_flat_begins(curve: _Curve, end: float) -> float:
    """The input nearest to zero from which the output stays as it is at `end`."""
    outermost, start = curve(end), end
    for factor in (0.98, 0.999):
        while abs(start) > abs(end) * 1e-6 and abs(curve(start * factor) - outermost) < _FLAT:
            start *= factor
    return start


def _fitted(samples: Sequence[float]) -> _Segment:
    slope, middle = statistics.linear_regression(_PLACES, samples)
    return _line(middle - slope / 2, middle + slope / 2)


def _line(start: float, end: float) -> _Segment:
    """As near as a segment can be without wrapping. Half a step more makes the kernel's floor a rounding."""
    start, end = [min(max(x, -128), 127) for x in (start, end)]
    rise = min(max(round(end - start), -127), 127)
    limit = 2**15 - 1 - abs(rise) * _POSITIONS // 2
    return _Segment(min(max(round(((start + end) / 2 + 0.5) * _POSITIONS), -limit), limit), rise)
