"""Makes frozen modules, and gives them the means to trace again, to pickle and to read older state_dicts."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor

from .._compat.state_dicts import upgrade_state_dict
from .._program.program import Program
from .._program.structure import Structure
from .._runtime.frozen import FrozenModule, Services
from .._runtime.origin import Origin, Parts
from .._runtime.saving import pickling


def make_frozen(parts: Parts) -> FrozenModule:
    return FrozenModule(parts, Services(_trace_again, upgrade_state_dict, unpickle))


def unpickle(version: int, state: dict[str, Any]) -> FrozenModule:
    """Pickles name this function."""
    return make_frozen(pickling.read(version, state))


def _trace_again(
    origin: Origin, buffers: Mapping[str, Tensor], inputs: Structure, tensors: Sequence[Tensor]
) -> Program:
    # Loading and running a saved module needs none of these, which take longer to import than the whole package.
    from .._compat.version1_records import older_history
    from .._frontends.export.freeze import History, trace_again
    from .._rewrite.records import LayerRecords

    history = older_history(origin) or History(LayerRecords(origin.records))
    return trace_again(origin, history, buffers, inputs, tensors)
