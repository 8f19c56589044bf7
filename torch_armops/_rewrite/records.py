"""A frozen module's record of what went into each of its prepared operands, and how a later trace finds them in it.

Only prepared weights are kept, so a later trace must fold into each exactly what the first did, whatever fusions have
been added since. A record is plain data:

    layer          the lineage's identity
    bias           a description of the layer's own bias
    folds          a description of each fold, in order
    weight_folds   those of them that changed the weight
    arithmetic, input_scale, shares_scale
    refused, offsets
    sources        the paths of the model's tensors that went into it
    summary        of the weight, by which to recognise it in a state_dict that holds it unprepared
    buffers        for each role, the name of the module's buffer
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Protocol

from torch import Tensor
from torch.fx import Node

from .._ops.prepared import dequantized, type_of
from .._runtime import state_dicts
from .lineage import OPERAND, Fold, Lineage, describe

Record = dict[str, Any]

_KINDS_WITHOUT_SUMMARY = ("conv1d", "conv2d", "linear", "scale")  # Every release has prepared their weights.


class Records(Protocol):
    def arithmetics(self, lineage: Lineage) -> set[str]:
        """Those that the layer's weight was prepared for: none if it was not a prepared layer."""

    def continues(self, lineage: Lineage, fold: Fold) -> bool:
        """Whether the layer's weight was prepared with the lineage's folds and then this one."""

    def buffers(self, lineage: Lineage) -> dict[str, str]:
        """The names, by role, of the buffers that hold what the lowered layer needs."""


def _record(lineage: Lineage) -> Record:
    return {
        "layer": lineage.identity(),
        "bias": describe(lineage.bias),
        "folds": [fold.description() for fold in lineage.folds],
        "weight_folds": [fold.description() for fold in lineage.folds if fold.changes_weight],
        "arithmetic": lineage.arithmetic,
        "input_scale": lineage.input_scale,
        "shares_scale": lineage.shares_scale,
        "refused": lineage.refused,
        "offsets": lineage.offsets,
        "sources": lineage.paths(),
        "buffers": {},
    }


def _same_weight(a: Record, b: Record) -> bool:
    return all(a[key] == b[key] for key in ("layer", "weight_folds", "arithmetic"))


def _are_tied(a: Record, b: Record) -> bool:
    """An embedding in blocks reads the same packed weights as a linear layer."""
    as_linear = [record | {"layer": record["layer"] | {"kind": "linear"}} for record in (a, b)]
    kinds = {a["layer"]["kind"], b["layer"]["kind"]}
    return a["arithmetic"] == "int8 blocks" and kinds == {"linear", "embedding"} and _same_weight(*as_linear)


def _same_operands(a: Record, b: Record) -> bool:
    return _same_weight(a, b) and all(a[key] == b[key] for key in ("bias", "folds", "input_scale"))


def record_operands(
    operands: Iterable[Node], evaluate: Callable[[Node], Tensor]
) -> tuple[list[Record], dict[Node, str]]:
    """The records of a first trace, and each operand's buffer name. Calls of a shared layer share their buffers."""
    by_lineage: dict[int, list[Node]] = {}
    for node in operands:
        by_lineage.setdefault(id(node.meta[OPERAND].lineage), []).append(node)
    records: list[Record] = []
    names: dict[Node, str] = {}
    for nodes in by_lineage.values():
        lineage = nodes[0].meta[OPERAND].lineage
        record = _record(lineage)
        if lineage.kind not in _KINDS_WITHOUT_SUMMARY:
            record["summary"] = state_dicts.summary(evaluate(lineage.weight))
        roles = {node: node.meta[OPERAND].role for node in nodes}
        # An int32 bias can make its layer's weights coarser.
        bias_shapes_weight = record["arithmetic"] == "int8" and "bias" in roles.values()
        twins = [other for other in records if _same_operands(record, other)]
        siblings = [] if bias_shapes_weight else [other for other in records if _same_weight(record, other)]
        siblings += [other for other in records if _are_tied(record, other)]
        for node, role in roles.items():
            donors = twins if role == "bias" else twins + siblings
            names[node] = donors[0]["buffers"][role] if donors else _new_name(record, role, set(names.values()))
            record["buffers"][role] = names[node]
        if not twins:
            records.append(record)
    return records, names


def _new_name(record: Record, role: str, taken: set[str]) -> str:
    path = record["sources"][0] if record["sources"] else "constant"
    stem = name = re.sub(r"\W", "_", f"{path.removesuffix('.weight')}_{role}")
    count = 1
    while name in taken:
        count += 1
        name = f"{stem}_{count}"
    return name


def _widened(table: Tensor) -> Tensor:
    return table.float() if table.is_floating_point() else dequantized(table).to(type_of(table))


def widened_embeddings(records: Iterable[Record], buffers: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """By path, the embeddings that were kept only in fewer bits. A later trace may look constant indices up in one."""
    return {
        record["layer"]["weight"]: _widened(buffers[record["buffers"]["weight"]])
        for record in records
        if record["layer"]["kind"] == "embedding" and [record["layer"]["weight"]] == record["sources"]
    }


class LayerRecords:
    """The `Records` that `record_operands` wrote."""

    def __init__(self, records: Sequence[Record]) -> None:
        self._records = records

    def _of(self, lineage: Lineage) -> list[Record]:
        identity = lineage.identity()
        return [record for record in self._records if record["layer"] == identity]

    def arithmetics(self, lineage: Lineage) -> set[str]:
        return {record["arithmetic"] for record in self._of(lineage)}

    def continues(self, lineage: Lineage, fold: Fold) -> bool:
        folds = [*lineage.folds, fold]
        if not fold.changes_weight:  # A bias can be made again from the unprepared tensors, so any constant will do.
            place = len(lineage.folds)
            kinds = [record["folds"][place][0] for record in self._of(lineage) if place < len(record["folds"])]
            return fold.kind in kinds
        wanted = [each.description() for each in folds if each.changes_weight]
        return any(record["weight_folds"][: len(wanted)] == wanted for record in self._of(lineage))

    def buffers(self, lineage: Lineage) -> dict[str, str]:
        wanted = _record(lineage)
        for record in self._records:
            if _same_operands(wanted, record):
                return dict(record["buffers"])
        for record in self._records:
            if _same_weight(wanted, record):
                return {role: name for role, name in record["buffers"].items() if role != "bias"}
        return {}
