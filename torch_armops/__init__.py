"""Fast convolution and matrix multiplication for PyTorch on Arm and x86 CPUs."""

import importlib
from typing import TYPE_CHECKING, Any

from . import nn
from ._api.files import load, save
from ._api.frozen import make_frozen
from ._compat.names import serve_old_names
from ._native import available_isas
from ._ops import blas
from ._ops.fake import register_fakes
from ._ops.functional import Quantization, conv2d, depthwise_native, gemm, prepare_gemm, winograd_conv2d
from ._ops.planning import plan
from ._runtime.frozen import RetraceWarning
from .nn._convert import convert, restore

if TYPE_CHECKING:
    from ._api.accelerate import accelerate
    from ._api.compare import compare
    from ._api.explain import explain
    from ._api.optimize import optimize
    from ._api.quantize import quantize

__version__ = "0.3.0"

__all__ = [
    "Quantization",
    "RetraceWarning",
    "accelerate",
    "available_isas",
    "compare",
    "conv2d",
    "convert",
    "depthwise_native",
    "explain",
    "gemm",
    "load",
    "nn",
    "optimize",
    "plan",
    "prepare_gemm",
    "quantize",
    "restore",
    "save",
    "winograd_conv2d",
]


# These two modules are slow to import, so each waits until it is needed.
serve_old_names(make_frozen, lambda *args: importlib.import_module("._api.entries", __name__).install(*args))
register_fakes(lambda: importlib.import_module("._rewrite.pipeline", __name__))
blas.use_default()


def __getattr__(name: str) -> Any:
    # These import torch's tracing machinery, which takes longer than the rest of the package.
    if name in ("accelerate", "compare", "explain", "optimize", "quantize"):
        return getattr(importlib.import_module(f"._api.{name}", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
