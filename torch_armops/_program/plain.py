"""Structures without the model's own classes, which a file cannot name."""

import collections
import dataclasses
from collections.abc import Mapping
from typing import Any

import torch

from .structure import Structure

SEQUENCES: dict[str, type] = {"tuple": tuple, "list": list}
SEQUENCES |= {f"result_of_{kind.__name__}": kind for kind in torch.return_types.all_return_types}
MAPPINGS: dict[str, type] = {"dict": dict, "ordered_dict": collections.OrderedDict}
CLASS_NAMES = {kind: name for name, kind in (SEQUENCES | MAPPINGS).items()}


def plain(structure: Structure) -> Structure:
    """With dicts for other mappings and for dataclasses, and tuples for all other classes."""
    if structure is None or structure[0] == "literal":
        return structure
    kind, context, children = structure
    if kind not in CLASS_NAMES:
        keys = keys_in(kind, context, len(children))
        kind, context = (tuple, None) if keys is None else (dict, list(keys))
    return kind, context, [plain(child) for child in children]


def keys_in(kind: Any, context: Any, count: int) -> Any:
    """The context of a mapping or a dataclass, or the part of it that lists the keys. None for other classes."""
    if kind in CLASS_NAMES:
        return context if CLASS_NAMES[kind] in MAPPINGS else None
    if isinstance(kind, type) and (issubclass(kind, Mapping) or dataclasses.is_dataclass(kind)):
        # The contexts of a defaultdict and of a registered dataclass hold the keys beside something else.
        for keys in (context, *context) if isinstance(context, (list, tuple)) else ():
            if isinstance(keys, (list, tuple)) and len(keys) == count and all(type(key) in (str, int) for key in keys):
                return keys
    return None
