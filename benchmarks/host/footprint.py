"""The memory and time that a model takes to load and to call, as Linux counts them in a process of its own.

A used process would hide memory that an earlier call had taken and kept. `python -m` runs the measured side.
"""

import ctypes
import gc
import json
import os
import pickle
import re
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn

from .. import families


class Footprint(NamedTuple):
    """Sizes are in bytes, and leave out the pages of mapped files, such as the libraries' code."""

    seconds: float  # To load and to make the first call.
    loaded: int  # Held after loading.
    load_peak: int
    call_peak: int  # Beyond what is held after loading, so with whatever the calls take and keep.

    @property
    def peak(self) -> int:
        return max(self.load_peak, self.loaded + self.call_peak)


def family_model(name: str) -> nn.Module:
    return families.load(name)[0]


def measure(load: Callable[[], nn.Module], input: Tensor, warm_up: Callable[[], object] | None = None) -> Footprint:
    """What `warm_up` takes, such as the code that it imports, is not counted."""
    # glibc then returns large blocks as they are freed, so that the peak is of the memory in use.
    environment = os.environ | {"MALLOC_MMAP_THRESHOLD_": str(64 * 1024), "OMP_NUM_THREADS": "1"}
    output = subprocess.check_output(
        [sys.executable, "-m", __name__], input=pickle.dumps((load, input, warm_up)), env=environment
    )
    return Footprint(*json.loads(output.splitlines()[-1]))


def _status(field: str) -> int:
    match = re.search(rf"^{field}:\s*(\d+) kB", Path("/proc/self/status").read_text(), re.MULTILINE)
    assert match
    return 1024 * int(match[1])


def _reset_peak() -> int:
    """Returns the bytes in use."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    return _status("RssAnon")


def _peak() -> int:
    return _status("VmHWM") - _status("RssFile")


@torch.no_grad()
def _measure_here(load: Callable[[], nn.Module], input: Tensor, warm_up: Callable[[], object] | None) -> Footprint:
    if warm_up:
        warm_up()
    empty = _reset_peak()
    start = time.perf_counter()
    model = load()
    seconds, load_peak = time.perf_counter() - start, _peak()
    loaded = _reset_peak()
    start = time.perf_counter()
    model(input)
    seconds += time.perf_counter() - start
    model(input)  # The first call was still reading in the libraries' code, which blurs its peak.
    return Footprint(seconds, loaded - empty, load_peak - empty, _peak() - loaded)


if __name__ == "__main__":
    print(json.dumps(_measure_here(*pickle.load(sys.stdin.buffer))))
