"""Checks the state_dicts of older releases' frozen modules, whose buffers had other names and fewer folds."""

import math
import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from .._ops.prepared import plain_taps
from .._runtime.origin import Origin
from .._runtime.state_dicts import CALIBRATION, ROUNDING, refusal, same_values, summary

_VERSION_1_NAME = re.compile(r"c_(\w+)_[0-9a-f]{16}")
_RECURRENT_WEIGHT = re.compile(r"\b(weight|bias)_(ih|hh|hr)(_l\d+(_reverse)?)?$")


def upgrade_state_dict(state_dict: dict[str, Any], prefix: str, buffers: Mapping[str, Tensor], origin: Origin) -> None:
    """Gives it today's keys, in place. Raises unless its values are the module's."""
    given = {key.removeprefix(prefix): tensor for key, tensor in state_dict.items() if key.startswith(prefix)}
    unprepared, records = origin.unprepared, origin.records
    _adopt_folded_weights(state_dict, prefix, given, buffers, records)
    _adopt_recurrent_weights(state_dict, prefix, given, buffers, unprepared, records)
    _adopt_embeddings(state_dict, prefix, given, buffers, records)
    # Today's steps may hold as a tensor what was a number in torch's. It comes from none of the model's weights.
    for name in buffers if given else ():
        if _VERSION_1_NAME.fullmatch(name) and _stem(name) == "constant":
            state_dict.setdefault(prefix + name, buffers[name])
    if not given or not all(map(_VERSION_1_NAME.fullmatch, given)):
        return
    seen: set[str] = set()
    for name in given.keys() - buffers.keys():
        owners = [x for x in records if _stem(name) in map(_as_stem, x["sources"] + (x["refused"] or []))]
        if owners:
            matches = [record for record in owners if _holds(record, given[name], buffers, unprepared)]
            matches = matches or _unchecked(prefix + name, owners)
            seen |= {buffer for record in matches for buffer in record["buffers"].values()}
            del state_dict[prefix + name]
        elif alike := [kept for path, kept in unprepared.items() if _as_stem(path) == _stem(name)]:
            # Version 1 gave it to one of torch's steps as it was, such as a PReLU's slopes, which a layer now takes in.
            if not any(same_values(given[name], kept) for kept in alike):
                raise refusal(prefix + name)
            del state_dict[prefix + name]
    if seen:  # What is left are constants that version 1 had folded, and today's module has not.
        seen |= {name for name in buffers if name == CALIBRATION or _VERSION_1_NAME.fullmatch(name)}
    state_dict.update({prefix + name: buffers[name] for name in seen})


def _adopt_folded_weights(
    state_dict: dict[str, Any],
    prefix: str,
    given: dict[str, Tensor],
    buffers: Mapping[str, Tensor],
    records: Sequence[Any],
) -> None:
    """Up to 0.2.0 constants were folded into exact filters too. Takes those layers out of `given`."""
    for record in records:
        weight = record["buffers"].get("weight", "")
        if record["refused"] is None or weight not in given or given[weight].dtype != torch.uint8:
            continue
        bias = weight.removesuffix("weight") + "bias"
        theirs, ours = [plain_taps(each[weight]).flatten(1).double() for each in (given, buffers)]
        same_bias = bias in buffers and same_values(given[bias], buffers[bias]) if bias in given else True
        if theirs.shape != ours.shape or (same_bias and torch.equal(theirs, ours)):
            continue
        lengths = theirs.norm(dim=1) * ours.norm(dim=1)
        if not torch.allclose((theirs * ours).sum(1).abs(), lengths, ROUNDING):  # A fold scales whole channels.
            continue
        _unchecked(prefix + weight, [record])
        for name in {weight, bias} & given.keys():
            del state_dict[prefix + name], given[name]
        own = [name for name in buffers if name in (weight, bias) or _VERSION_1_NAME.fullmatch(name)]
        state_dict.update({prefix + name: buffers[name] for name in own if name not in given})


def _adopt_recurrent_weights(
    state_dict: dict[str, Any],
    prefix: str,
    given: dict[str, Tensor],
    buffers: Mapping[str, Tensor],
    unprepared: Mapping[str, Tensor],
    records: Sequence[Any],
) -> None:
    """Up to 0.2.0 torch ran recurrent layers, on weights as they were. Takes those out of `given`, once checked."""
    names = _old_names(given, buffers)
    adopted = set()
    for record in records:
        own = {path: names.get(_as_stem(path), "") for path in record["sources"]}
        if not own or not all(name and _RECURRENT_WEIGHT.search(path) for path, name in own.items()):
            continue
        matrices = [given[name] for name in own.values() if given[name].dim() == 2]
        if len({matrix.shape for matrix in matrices}) != 1:
            continue
        vectors = [(given[name], unprepared.get(path)) for path, name in own.items() if given[name].dim() != 2]
        if not _holds_rows(record, torch.cat(matrices), buffers) or not all(
            kept is not None and same_values(vector, kept) for vector, kept in vectors
        ):
            raise refusal(prefix + next(iter(own.values())))
        adopted |= set(own.values())
        state_dict.update({prefix + name: buffers[name] for name in record["buffers"].values()})
    for name in adopted:
        del state_dict[prefix + name], given[name]


def _adopt_embeddings(
    state_dict: dict[str, Any],
    prefix: str,
    given: dict[str, Tensor],
    buffers: Mapping[str, Tensor],
    records: Sequence[Any],
) -> None:
    """Up to 0.2.0 `quantize` left embeddings in float. Takes those out of `given`, once checked."""
    names = _old_names(given, buffers)
    for record in records:
        name = names.get(_as_stem(record["layer"]["weight"]), "")
        if name in given and record["layer"]["kind"] == "embedding" and record["arithmetic"] == "int8 blocks":
            if not _has_summary(record, given[name]):
                raise refusal(prefix + name)
            del state_dict[prefix + name], given[name]
            state_dict[prefix + record["buffers"]["weight"]] = buffers[record["buffers"]["weight"]]


def _old_names(given: Mapping[str, Tensor], buffers: Mapping[str, Tensor]) -> dict[str, str]:
    """By their stems, the keys with a digest that today's module lacks."""
    return {_stem(name): name for name in given.keys() - buffers.keys() if _VERSION_1_NAME.fullmatch(name)}


def _holds_rows(record: Any, matrix: Tensor, buffers: Mapping[str, Tensor]) -> bool:
    """Whether the layer's prepared weights are these, as far as their type can tell."""
    rows = plain_taps(buffers[record["buffers"]["weight"]]).flatten(1)
    if rows.is_floating_point():
        return same_values(matrix.to(rows.dtype), rows)
    return same_values(matrix, rows * buffers[record["buffers"]["scales"]][:, None], rounding=1 / 127)


def _unchecked(key: str, owners: Sequence[Any]) -> list[Any]:
    """Version 1 made every fold, so where one is now refused its operands are not the module's."""
    unfolded = [record for record in owners if record["refused"] is not None]
    if not unfolded:
        raise refusal(key)
    warnings.warn(
        f"{key} holds a fold that is no longer made, so it cannot be checked; the module keeps its own weights",
        stacklevel=1,
    )
    return unfolded


def _stem(name: str) -> str:
    return name[2:-17]


def _as_stem(path: str) -> str:
    return re.sub(r"\W", "_", path)


def _holds(record: Any, tensor: Tensor, buffers: Mapping[str, Tensor], unprepared: Mapping[str, Tensor]) -> bool:
    """Whether a version-1 buffer is one of the layer's operands, or one of the tensors that they are made from."""
    known: Iterable[Tensor] = [
        *[buffers[name] for name in record["buffers"].values()],
        *[unprepared[path] for path in record["sources"] if path in unprepared],
    ]
    if any(same_values(tensor, other) for other in known) or _is_uncorrected_bias(record, tensor, buffers):
        return True
    return _has_summary(record, tensor)


def _has_summary(record: Any, tensor: Tensor) -> bool:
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
    return torch.allclose(tensor.double(), uncorrected * finer, ROUNDING, slack)
