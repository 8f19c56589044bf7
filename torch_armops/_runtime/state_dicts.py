"""Loading a state_dict into a frozen module, which only checks that it holds what the module already does.

Scales are in the programs and weights in the origin, so new buffers alone would give a mixture of models.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from .._ops.prepared import is_prepared, plain_taps

CALIBRATION = "calibration"  # A buffer with an 8-bit module's scales and zero points, so that its state_dict has them.

ROUNDING = 1e-5  # The same folds round differently on another CPU.


def require_same_weights(state_dict: dict[str, Any], prefix: str, buffers: Mapping[str, Tensor]) -> None:
    """Raises unless what it has under the buffers' names are their values."""
    given = {key.removeprefix(prefix): tensor for key, tensor in state_dict.items() if key.startswith(prefix)}
    for name, tensor in buffers.items():
        other = given.get(name, tensor)
        if other.shape == tensor.shape and torch.allclose(other, tensor, 0, 0, equal_nan=True):
            continue
        # Ranges that were measured through other kernels differ by their rounding.
        is_rounded = name == CALIBRATION and other.shape == tensor.shape and torch.allclose(other, tensor, ROUNDING, 0)
        if not is_rounded and not (
            is_prepared(other) and is_prepared(tensor) and _same_prepared(other, tensor, rounding=0)
        ):
            raise refusal(prefix + name)
        state_dict[prefix + name] = tensor  # Tuning, or another CPU, chose another form.


def summary(weight: Tensor) -> list[float]:
    """Enough to recognise a weight that is kept only in prepared form, whatever its shape."""
    values = weight.double()
    return [float(values.clamp(min=0).sum()), float(values.clamp(max=0).sum()), float(values.square().sum())]


def refusal(key: str) -> RuntimeError:
    what = "scales" if key.endswith(CALIBRATION) else "weights"
    return RuntimeError(
        f"state_dict changes {key}, but a frozen module's {what} are fixed; load the weights into the original model "
        "and optimize that, or save the whole module with torch.save"
    )


def same_values(a: Tensor, b: Tensor, rounding: float = ROUNDING) -> bool:
    if a.dtype != b.dtype:
        return False
    if is_prepared(a) and is_prepared(b):
        return _same_prepared(a, b, rounding)
    if a.numel() != b.numel():
        return False
    a, b = a.flatten().double(), b.flatten().double()
    largest = float(b.nan_to_num(0, 0, 0).abs().max()) if b.numel() else 0
    return torch.allclose(a, b, rtol=0, atol=rounding * largest, equal_nan=True)


def _same_prepared(a: Tensor, b: Tensor, rounding: float) -> bool:
    """The form may differ, but every one starts with the plain taps."""
    first, second = plain_taps(a), plain_taps(b)
    if first.shape != second.shape or not first.is_floating_point():
        return torch.equal(a, b)
    return same_values(first, second, rounding)
