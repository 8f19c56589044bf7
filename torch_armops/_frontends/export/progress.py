"""A line on the terminal for work that takes seconds."""

import contextlib
import sys
import threading
import time
from collections.abc import Iterator

THREAD_NAME = "torch_armops progress"
_REDRAW_SECONDS = 0.5


@contextlib.contextmanager
def progress(activity: str) -> Iterator[None]:
    """Shows the activity and its time so far, and erases them after. Writes nothing to a file or a pipe."""
    stream = sys.stderr
    if not getattr(stream, "isatty", bool)():
        yield
        return
    start, finished = time.monotonic(), threading.Event()

    def draw() -> None:
        line = ""
        while not finished.wait(_REDRAW_SECONDS):
            line = f"torch_armops: {activity}, {time.monotonic() - start:.0f} s"
            print(f"\r{line}", end="", file=stream, flush=True)
        if line:
            print(f"\r{' ' * len(line)}\r", end="", file=stream, flush=True)

    drawer = threading.Thread(target=draw, name=THREAD_NAME, daemon=True)
    drawer.start()
    try:
        yield
    finally:
        finished.set()
        drawer.join()
