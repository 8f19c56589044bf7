"""Loading a state_dict into a frozen module, which only checks that it holds what the module already does.

Scales are in the programs and weights in the origin, so new buffers alone would give a mixture of models.
"""

import math
import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from .saving.weights import plain_taps

CALIBRATION = "calibration"  # A buffer with an 8-bit module's scales and zero points, so that its state_dict has them.

VERSION_1_KINDS = ("conv1d", "conv2d", "linear", "scale")  # It left any other layer's weight as it was.
_VERSION_1_NAME = re.compile(r"c_(\w+)_[0-9a-f]{16}")
_RECURRENT_WEIGHT = re.compile(r"\b(weight|bias)_(ih|hh|hr)(_l\d+(_reverse)?)?$")
_HEADER_BYTES = 64
_ROUNDING = 1e-5  # The same folds round differently on another CPU.


def require_same_weights(
    state_dict: dict[str, Any], prefix: str, buffers: Mapping[str, Tensor], spares: Mapping[str, Tensor], options: Any
) -> None:
    """Raises unless the values are the module's. Gives a version-1 state_dict today's keys, in place."""
    given = {key.removeprefix(prefix): tensor for key, tensor in state_dict.items() if key.startswith(prefix)}
    for name, tensor in buffers.items():
        other = given.get(name, tensor)
        if other.shape == tensor.shape and torch.allclose(other, tensor, 0, 0, equal_nan=True):
            continue
        # Ranges that were measured through other kernels differ by their rounding.
        is_rounded = name == CALIBRATION and other.shape == tensor.shape and torch.allclose(other, tensor, _ROUNDING, 0)
        if not is_rounded and not (
            _is_prepared(other) and _is_prepared(tensor) and _same_prepared(other, tensor, rounding=0)
        ):
            raise _refusal(prefix + name)
        state_dict[prefix + name] = tensor  # Tuning, or another CPU, chose another form.
    _adopt_recurrent_weights(state_dict, prefix, given, buffers, spares, options.get("layers", []))
    if not given or not all(map(_VERSION_1_NAME.fullmatch, given)):
        return
    records, seen = options.get("layers", []), set()
    for name in given.keys() - buffers.keys():
        owners = [x for x in records if _stem(name) in map(_as_stem, x["sources"] + (x["refused"] or []))]
        if owners:
            matches = [record for record in owners if _holds(record, given[name], buffers, spares)]
            matches = matches or _unchecked(prefix + name, owners)
            seen |= {buffer for record in matches for buffer in record["buffers"].values()}
            del state_dict[prefix + name]
        elif alike := [spare for path, spare in spares.items() if _as_stem(path) == _stem(name)]:
            # Version 1 gave it to one of torch's steps as it was, such as a PReLU's slopes, which a layer now takes in.
            if not any(_same_values(given[name], spare) for spare in alike):
                raise _refusal(prefix + name)
            del state_dict[prefix + name]
    if seen:  # What is left are constants that version 1 had folded, and today's module has not.
        seen |= {name for name in buffers if name == CALIBRATION or _VERSION_1_NAME.fullmatch(name)}
    state_dict.update({prefix + name: buffers[name] for name in seen})


def _adopt_recurrent_weights(
    state_dict: dict[str, Any],
    prefix: str,
    given: dict[str, Tensor],
    buffers: Mapping[str, Tensor],
    spares: Mapping[str, Tensor],
    records: Sequence[Any],
) -> None:
    """Up to 0.2.0 torch ran recurrent layers, on weights as they were. Takes those out of `given`, once checked."""
    names = {_stem(name): name for name in given.keys() - buffers.keys() if _VERSION_1_NAME.fullmatch(name)}
    adopted = set()
    for record in records:
        own = {path: names.get(_as_stem(path), "") for path in record["sources"]}
        if not own or not all(name and _RECURRENT_WEIGHT.search(path) for path, name in own.items()):
            continue
        matrices = [given[name] for name in own.values() if given[name].dim() == 2]
        if len({matrix.shape for matrix in matrices}) != 1:
            continue
        vectors = [(given[name], spares.get(path)) for path, name in own.items() if given[name].dim() != 2]
        if not _holds_rows(record, torch.cat(matrices), buffers) or not all(
            spare is not None and _same_values(vector, spare) for vector, spare in vectors
        ):
            raise _refusal(prefix + next(iter(own.values())))
        adopted |= set(own.values())
        state_dict.update({prefix + name: buffers[name] for name in record["buffers"].values()})
    for name in adopted:
        del state_dict[prefix + name], given[name]


def _holds_rows(record: Any, matrix: Tensor, buffers: Mapping[str, Tensor]) -> bool:
    """Whether the layer's prepared weights are these, as far as their type can tell."""
    rows = plain_taps(buffers[record["buffers"]["weight"]])[0].flatten(1)
    if rows.is_floating_point():
        return _same_values(matrix.to(rows.dtype), rows)
    return _same_values(matrix, rows * buffers[record["buffers"]["scales"]][:, None], rounding=1 / 127)


def summary(weight: Tensor) -> list[float]:
    """Enough to recognise a weight that is kept only in prepared form, whatever its shape."""
    values = weight.double()
    return [float(values.clamp(min=0).sum()), float(values.clamp(max=0).sum()), float(values.square().sum())]


def _refusal(key: str) -> RuntimeError:
    what = "scales" if key.endswith(CALIBRATION) else "weights"
    return RuntimeError(
        f"state_dict changes {key}, but a frozen module's {what} are fixed; load the weights into the original model "
        "and optimize that, or save the whole module with torch.save"
    )


def _unchecked(key: str, owners: Sequence[Any]) -> list[Any]:
    """Version 1 made every fold, so where one is now refused its operands are not the module's."""
    unfolded = [record for record in owners if record["refused"] is not None]
    if not unfolded:
        raise _refusal(key)
    warnings.warn(
        f"{key} holds a fold that is no longer made, so it cannot be checked; the module keeps its own weights",
        stacklevel=1,
    )
    return unfolded


def _stem(name: str) -> str:
    return name[2:-17]


def _as_stem(path: str) -> str:
    return re.sub(r"\W", "_", path)


def _holds(record: Any, tensor: Tensor, buffers: Mapping[str, Tensor], spares: Mapping[str, Tensor]) -> bool:
    """Whether a version-1 buffer is one of the layer's operands, or one of the tensors that they are made from."""
    known: Iterable[Tensor] = [
        *[buffers[name] for name in record["buffers"].values()],
        *[spares[path] for path in record["sources"] if path in spares],
    ]
    if any(_same_values(tensor, other) for other in known) or _is_uncorrected_bias(record, tensor, buffers):
        return True
    expected: Sequence[float] = record.get("summary", ())
    return bool(expected) and all(map(lambda a, b: math.isclose(a, b, rel_tol=1e-6), summary(tensor), expected))


def _is_uncorrected_bias(record: Any, tensor: Tensor, buffers: Mapping[str, Tensor]) -> bool:
    """Version 1 did not correct an 8-bit layer's bias, and had fewer tensors share a scale."""
    if record["offsets"] is None or record["arithmetic"] != "int8" or tensor.dtype != torch.int32:
        return False
    bias, scales = [buffers[record["buffers"][role]].double() for role in ("bias", "scales")]
    uncorrected = bias + record["offsets"] / (scales * record["input_scale"])
    if tensor.shape != bias.shape:
        return False
    finer, slack = 1.0, 1.01
    if record.get("shares_scale") and uncorrected.any():
        largest = uncorrected.abs().argmax()
        finer = max(float(tensor[largest] / uncorrected[largest]), 1.0)
        slack *= 2 * finer
    return torch.allclose(tensor.double(), uncorrected * finer, _ROUNDING, slack)


def _same_values(a: Tensor, b: Tensor, rounding: float = _ROUNDING) -> bool:
    if a.dtype != b.dtype:
        return False
    if _is_prepared(a) and _is_prepared(b):
        return _same_prepared(a, b, rounding)
    if a.numel() != b.numel():
        return False
    a, b = a.flatten().double(), b.flatten().double()
    largest = float(b.nan_to_num(0, 0, 0).abs().max()) if b.numel() else 0
    return torch.allclose(a, b, rtol=0, atol=rounding * largest, equal_nan=True)


def _is_prepared(tensor: Tensor) -> bool:
    is_bytes = tensor.dtype == torch.uint8 and tensor.dim() == 1
    return is_bytes and len(tensor) >= _HEADER_BYTES and bytes(tensor[:4].tolist()) == b"ARMW"


def _same_prepared(a: Tensor, b: Tensor, rounding: float) -> bool:
    """The form may differ, but every one starts with the plain taps."""
    first, second = plain_taps(a)[0], plain_taps(b)[0]
    if first.shape != second.shape or not first.is_floating_point():
        return torch.equal(a, b)
    return _same_values(first, second, rounding)
