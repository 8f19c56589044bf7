"""Marks the work that the cycle model prices. Runs inside the lane."""

import contextlib
import os
from collections.abc import Iterator


@contextlib.contextmanager
def region(name: str) -> Iterator[None]:
    """Run the work once beforehand, to keep first-call costs out. The plugins watch for these system calls."""
    os.access(f"/cyclemodel/{name}", os.F_OK)
    yield
    os.access("/cyclemodel/", os.F_OK)
