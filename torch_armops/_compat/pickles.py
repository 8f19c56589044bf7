"""Reads the pickles of frozen modules in formats 1 and 2, which kept their settings and records in one dict."""

from typing import Any

from .._ops.encoding import precision_type
from .._program.settings import QuantizationSettings, Settings
from .._runtime.attributes import Attributes
from .._runtime.origin import Origin, Parts
from .._runtime.saving import pickling
from . import norms, version1


def read(version: int, state: dict[str, Any]) -> Parts:
    if version == 1:
        programs = [version1.program(each) for each in state["programs"]]
        options = state["options"] | {"version1_layers": version1.layers(programs[0].body)}
        return Parts(programs, state["buffers"], _origin(state | {"options": options}))
    contents = pickling.contents_of(state | {"document": _with_todays_names(state["document"])})
    return Parts(contents.programs, contents.buffers, _origin(contents.extras["origin"]))


def _origin(kept: dict[str, Any]) -> Origin:
    options = kept["options"]
    quantization = None
    if "skip" in options:
        quantization = QuantizationSettings(options["skip"], options.get("exceptions", {}), options["grids"])
    settings = Settings(
        fast_math=options.get("fast_math", False),
        algorithm=options.get("algorithm"),
        precision=precision_type(options.get("precision")),
        fixed_size=options.get("fixed_size", False),
        quantization=quantization,
    )
    return Origin(
        attributes=Attributes(**kept.get("attributes", {})),
        model=kept["model"],
        unprepared=kept["spares"],
        settings=settings,
        records=options.get("layers", ()),
        float32_reasons=options.get("ranges"),
        older=options.get("version1_layers"),
    )


def _with_todays_names(stored: Any) -> Any:
    """A pickle names a step's Python function by its module."""
    if isinstance(stored, list):
        return [_with_todays_names(item) for item in stored]
    if not isinstance(stored, dict):
        return stored
    renamed = {key: _with_todays_names(item) for key, item in stored.items()}
    if isinstance(stored.get("unlisted"), str):
        renamed["unlisted"] = stored["unlisted"].replace("torch_armops._runtime.norms:", f"{norms.__name__}:")
    return renamed
