"""Leaves a forked child with nothing to wait for, since only the thread that forks lives on in it."""

import ctypes
import os
import threading

from .. import _torch

_OMP_PAUSE_SOFT = 1

# torch.export patches process-wide state, so only one thread may trace, and a child must not start in mid-trace.
tracing = threading.RLock()
os.register_at_fork(before=tracing.acquire, after_in_parent=tracing.release, after_in_child=tracing.release)

# Preparing weights starts OpenMP's workers, and GNU's runtime would wait for them in the child for ever. Once they are
# stopped, each process starts its own when it next needs them. LLVM's, known by __kmpc, sees to that itself.
_libraries = ctypes.CDLL(_torch.LIBRARY_PATH)
if hasattr(_libraries, "omp_pause_resource_all") and not hasattr(_libraries, "__kmpc_fork_call"):
    os.register_at_fork(before=lambda: _libraries.omp_pause_resource_all(_OMP_PAUSE_SOFT))
