"""What `torch.save` and `pickle` hold of a frozen module: its stored form, and its origin."""

from typing import Any

from ..._program.settings import QuantizationSettings, Settings
from ..attributes import Attributes
from ..origin import Origin, Parts
from . import document


def write(parts: Parts) -> dict[str, Any]:
    origin, quantization = parts.origin, parts.origin.settings.quantization
    kept = {
        "attributes": origin.attributes.state(),
        "model": origin.pickled_model(),
        "unprepared": origin.unprepared,
        "settings": origin.settings._asdict() | {"quantization": quantization and quantization._asdict()},
        "records": origin.records,
        "float32_reasons": origin.float32_reasons,
        "older": origin.older,
    }
    objects: list[Any] = []
    stored, blocks = document.write(document.Contents(parts.programs, parts.buffers, {"origin": kept}), objects)
    return {"document": stored, "blocks": blocks, "objects": objects}


def read(version: int, state: dict[str, Any]) -> Parts:
    if version > document.FORMAT_VERSION:
        raise RuntimeError(f"the saved module has {document.too_new(str(version))}")
    contents = contents_of(state)
    kept = contents.extras["origin"]
    quantization = kept["settings"]["quantization"]
    settings = Settings(**kept["settings"] | {"quantization": quantization and QuantizationSettings(**quantization)})
    origin = Origin(**kept | {"attributes": Attributes(**kept["attributes"]), "settings": settings})
    return Parts(contents.programs, contents.buffers, origin)


def contents_of(state: dict[str, Any]) -> document.Contents:
    return document.on_a_thread_of_its_own(
        lambda: document.read(state["document"], state["blocks"].__getitem__, state["objects"])
    )
