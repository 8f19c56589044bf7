"""What the recurrent modules and the rewrite both know of arm::_recurrence, and of torch's lists of weights."""

import math
from typing import Generic, TypeVar

# The cells of csrc/ops/recurrent/kernels.h.
TANH, RELU, GRU, LSTM = range(4)

Weight = TypeVar("Weight")


class LayerWeights(Generic[Weight]):
    """One layer's. Each list has an entry for each direction, or is empty."""

    def __init__(self, flat: list[Weight], directions: int, has_biases: bool) -> None:
        count = len(flat) // directions
        self.input, self.state = flat[0::count], flat[1::count]
        self.input_bias, self.state_bias = (flat[2::count], flat[3::count]) if has_biases else ([], [])
        self.projection = flat[count - 1 :: count] if count % 2 else []


def by_layer(flat: list[Weight], layers: int, directions: int, has_biases: bool) -> list[LayerWeights[Weight]]:
    count = len(flat) // layers
    return [LayerWeights(flat[first : first + count], directions, has_biases) for first in range(0, len(flat), count)]


def state_steps(cell: int, width: int, gates: int) -> int:
    """How many steps' room the final states take, after the outputs."""
    return 1 + math.ceil(gates // 4 / width) if cell == LSTM else 1
