"""What `torch.save` and `pickle` hold of a frozen module."""

from typing import Any

from .. import version1
from ..frozen import FrozenModule, Origin

FORMAT_VERSION = 2


def reduce(module: FrozenModule) -> tuple[Any, ...]:
    programs = [program.data for program in module._programs.all]
    return load, (FORMAT_VERSION, {"programs": programs, "buffers": dict(module._buffers), **module._origin.state()})


def load(version: int, state: dict[str, Any]) -> FrozenModule:
    """Pickles name this function, and nothing else of ours."""
    if version == 1:
        state = state | {"programs": [version1.program(each) for each in state["programs"]]}
    elif version != FORMAT_VERSION:
        raise RuntimeError(
            f"the saved module has format version {version}; this torch_armops reads up to {FORMAT_VERSION}. "
            "Upgrade it, or optimize the original model again"
        )
    return FrozenModule(state["programs"], state["buffers"], Origin(state["model"], state["spares"], state["options"]))
