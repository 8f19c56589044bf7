"""Hands large float32 products to a system's CBLAS, where that is the faster."""

import ctypes
import os
import sys
from typing import Any

from .._native import extension

ACCELERATE = "/System/Library/Frameworks/Accelerate.framework/Accelerate"
_VARIABLE = "TORCH_ARMOPS_BLAS"

_in_use: Any = None  # Also keeps the function alive, since the extension holds only its address.


def use(sgemm: Any, always: bool = False) -> bool:
    """Times a ctypes function, and returns whether it now takes any products. `always` skips the timing.

    None leaves every product to our kernels. No operator may be running.
    """
    global _in_use
    address = None if sgemm is None else ctypes.cast(sgemm, ctypes.c_void_p).value
    _in_use = sgemm if extension.use_blas(address or 0, always) else None
    return _in_use is not None


# Accelerate uses libdispatch, and other libraries have threads of their own. Neither survives a fork.
os.register_at_fork(after_in_child=lambda: use(None))


def library_name() -> str | None:
    name = os.environ.get(_VARIABLE) or (ACCELERATE if sys.platform == "darwin" else "none")
    return None if name == "none" else name


def use_default() -> None:
    if (name := library_name()) is None:
        return
    try:
        library = ctypes.CDLL(name)
        sgemm = library.cblas_sgemm
    except (OSError, AttributeError) as error:
        raise ImportError(
            f"{_VARIABLE} is {name!r}; it must be 'none' or a library with cblas_sgemm ({error})"
        ) from None
    # Its calls share one buffer, so two at once give wrong sums.
    if hasattr(library, "openblas_get_parallel") and library.openblas_get_parallel() == 0:
        raise ImportError(f"{_VARIABLE} is {name!r}, a serial build of OpenBLAS; it must be one with threads")
    use(sgemm)


def describe() -> str:
    if (name := library_name()) is None:
        return "none"
    return f"{name}, " + ("not used: ours is about as fast" if _in_use is None else "for large float32 products")
