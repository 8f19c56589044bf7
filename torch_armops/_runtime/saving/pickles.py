"""What `torch.save` and `pickle` hold of a frozen module: its stored form, and its origin."""

from typing import Any

from .. import version1
from ..frozen import FrozenModule, Origin
from . import document

FORMAT_VERSION = 3
DOCUMENT_VERSIONS = (2, 3)  # Version 3 gave programs more fields, which may be absent.


def reduce(module: FrozenModule) -> tuple[Any, ...]:
    programs = [program.data for program in module._programs.all]
    contents = document.Contents(programs, dict(module._buffers), {"origin": module._origin.state()})
    objects: list[Any] = []
    stored, blocks = document.write(contents, objects)
    return load, (FORMAT_VERSION, {"document": stored, "blocks": blocks, "objects": objects})


def load(version: int, state: dict[str, Any]) -> FrozenModule:
    """Pickles name this function."""
    if version == 1:
        programs = [version1.program(each) for each in state["programs"]]
        options = state["options"] | {"version1_layers": version1.layers(programs[0]["body"])}
        return FrozenModule(programs, state["buffers"], Origin(state["model"], state["spares"], options))
    if version not in DOCUMENT_VERSIONS:
        raise RuntimeError(
            f"the saved module has format version {version}; this torch_armops reads up to {FORMAT_VERSION}. "
            "Upgrade it, or optimize the original model again"
        )
    contents = document.on_a_thread_of_its_own(
        lambda: document.read(state["document"], state["blocks"].__getitem__, state["objects"])
    )
    return FrozenModule(contents.programs, contents.buffers, Origin(**contents.extras["origin"]))
