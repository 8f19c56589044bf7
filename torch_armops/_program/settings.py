"""What the user asked of the rewrite. A frozen module keeps it, so that every later trace is rewritten alike."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch


class QuantizationSettings(NamedTuple):
    skip: Sequence[str]  # Paths of the modules and weights that stay float.
    exceptions: Mapping[str, Sequence[str]]  # By a layer's weight, its arithmetic and the reason for it.
    # The scale and zero point of each tensor that was calibrated. None if each call finds its own.
    calibration: Mapping[str, tuple[float, int]] | None
    embeddings: Sequence[str] = ()  # Paths of the tables that are kept in 8-bit blocks.


class Settings(NamedTuple):
    """Pickles hold these fields by name, so a new one needs a default."""

    fast_math: bool = False
    algorithm: str | None = None  # "direct" rules Winograd out.
    precision: torch.dtype | None = None  # Of the weights: a 16-bit float, or int8 or int4 for blocks.
    fixed_size: bool = False
    quantization: QuantizationSettings | None = None
    tied_shapes: Sequence[tuple[int, ...]] = ()  # Of the embeddings whose weights another module shares.
