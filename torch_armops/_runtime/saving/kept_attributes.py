"""Which of the model's attributes go into a file. Any may be private, so few do unless the caller names them."""

import re
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from ..attributes import Attributes

# What timm, Ultralytics and transformers read to prepare inputs and to name outputs. docs/saving.md has these lists.
_BY_DEFAULT = ("config", "default_cfg", "dtype", "main_input_name", "names", "num_classes", "pretrained_cfg", "stride")
# Within those, strings are kept only under these names. Paths and tokens go by too many others to list.
_MAY_HOLD_TEXT = (
    *("names", "id2label", "label2id", "label_names", "main_input_name"),
    *("architecture", "architectures", "model_type", "problem_type", "hidden_act", "interpolation", "crop_mode"),
)
_LOCATION = re.compile(r"([~.]*|[A-Za-z]:|\w+:/)[/\\].")  # A slash alone is a character's label.
_DROPPED = object()


def kept_attributes(attributes: Attributes, names: Iterable[str]) -> dict[str, Any]:
    storable = attributes.storable()
    if "config" not in storable and (config := attributes.config_as_data()) is not None:
        storable["config"] = config
    harmless = {name: _harmless(storable[name], name) for name in _BY_DEFAULT if name in storable}
    kept = {name: value for name, value in harmless.items() if value is not _DROPPED}
    if not isinstance(names, Iterable):
        raise TypeError(f"attributes is {names!r}; it must hold names, as ('threshold',) does")
    for name in [names] if isinstance(names, str) else names:
        if not isinstance(name, str) or name not in attributes:
            raise ValueError(
                f"attributes holds {name!r}; it must hold names of the module's plain attributes: {sorted(storable)}"
            )
        if name not in storable:
            raise ValueError(
                f"attributes holds {name!r}, whose value a file cannot hold; it must be made of numbers, strings, "
                "tensors, lists, tuples, sets and dicts. Convert it before optimizing the model, or use torch.save"
            )
        kept[name] = storable[name]
    return kept


def _harmless(value: Any, name: Any) -> Any:
    """A dict without its entries that may be private, or any other value whole, or _DROPPED."""
    if name in _MAY_HOLD_TEXT:
        return value if _is_harmless(value, may_be_text=True) else _DROPPED
    if type(value) is dict:
        entries = {key: _harmless(item, key) for key, item in value.items() if _is_name(key)}
        return {key: item for key, item in entries.items() if item is not _DROPPED}
    return value if _is_harmless(value, may_be_text=False) or (name == "stride" and type(value) is Tensor) else _DROPPED


def _is_name(key: Any) -> bool:
    return type(key) is int or (type(key) is str and key.isidentifier())


def _is_harmless(value: Any, may_be_text: bool) -> bool:
    if type(value) is str:
        return may_be_text and not _LOCATION.match(value)
    if type(value) in (list, tuple, set, frozenset, dict):
        return all(_is_harmless(item, may_be_text) for item in (value.items() if type(value) is dict else value))
    return value is None or type(value) in (bool, int, float, torch.dtype)
