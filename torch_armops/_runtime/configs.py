"""A model's `config` as plain data, which libraries go on reading by attribute."""

import contextlib
from typing import Any

# Properties of transformers' configs. Others are left alone, since reading some gives a warning.
_PROPERTIES = ("num_labels", "output_attentions")


class Config(dict[Any, Any]):
    """A dict whose entries are attributes too."""

    def __getattr__(self, name: str) -> Any:
        if name in self:
            return self[name]
        raise AttributeError(
            f"config has no {name!r}. A file keeps few of its strings, unless it is saved with attributes=('config',)"
        )


def as_config(value: Any) -> Any:
    return Config({key: as_config(item) for key, item in value.items()}) if type(value) is dict else value


def as_dicts(value: Any) -> Any:
    return {key: as_dicts(item) for key, item in value.items()} if type(value) is Config else value


def public_data(config: Any) -> dict[str, Any]:
    """What can be read from an object, and from its class, without calling anything."""
    found: dict[str, Any] = {}
    for owner in (*reversed(type(config).__mro__), config):
        found |= getattr(owner, "__dict__", {})
    data = {name: x for name, x in found.items() if not (name.startswith("_") or hasattr(type(x), "__get__"))}
    aliases = data.get("attribute_map")
    for name in (*_PROPERTIES, *(aliases if type(aliases) is dict else ())):
        with contextlib.suppress(Exception):
            data[name] = getattr(config, name)
    return data
