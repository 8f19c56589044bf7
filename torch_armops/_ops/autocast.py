"""Under CPU autocast the public operators run in the lower precision, as torch's do."""

from typing import Any

import torch
from torch import Tensor

from .. import _torch
from .encoding import FLOAT_TYPES
from .schema import PUBLIC, Operator, library


def lowered(value: Any) -> Any:
    if isinstance(value, Tensor) and value.dtype in FLOAT_TYPES:
        return value.to(torch.get_autocast_dtype("cpu"))
    return value


def _register(op: Operator) -> None:
    # torch.library.register_autocast would fix one dtype, and cast quantisation scales too.
    def kernel(*args: Any) -> Any:
        with _torch.below_autocast():
            return op(*map(lowered, args[:3]), *args[3:])

    library.impl(op, kernel, "AutocastCPU")


for _op in PUBLIC:
    _register(_op)
