"""`save` and `load`."""

import os
from collections.abc import Iterable

from torch import nn

from .._compat.operators import with_todays_steps
from .._runtime.frozen import FrozenModule
from .._runtime.saving import document, files
from .frozen import make_frozen


def save(module: nn.Module, path: str | os.PathLike[str], *, attributes: Iterable[str] = ()) -> None:
    """Writes a module from `optimize`, `quantize` or `load` to a file that holds no code and opens on any CPU.

    Of the model's attributes it keeps a few harmless ones, such as `names`, and all of those named in `attributes`.
    A file that is already at `path` must be writable. It keeps its owner and permissions, and if saving fails, its
    contents.
    """
    if not isinstance(module, FrozenModule):
        raise TypeError(f"module is a {type(module).__name__}; it must be what optimize, quantize or load returned")
    files.write(module._parts(), path, attributes)


def load(path: str | os.PathLike[str], tune: bool = False) -> nn.Module:
    """Opens a file from `save`, and prepares its weights for this CPU. Nothing in the file is run as code.

    With `tune`, each convolution's algorithms are timed on this machine, which takes a few seconds.
    """
    from .._runtime.tuning import require_flag, tuned  # It would add a tenth to the package's time to import.

    require_flag(tune)
    module = files.read(path, lambda parts: make_frozen(with_todays_steps(parts)))
    return document.on_a_thread_of_its_own(lambda: tuned(module)) if tune else module
