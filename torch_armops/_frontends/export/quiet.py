"""Hides the noise of this thread's tracing. What other threads warn of or log still shows."""

import contextlib
import logging
import threading
import warnings
from collections.abc import Iterator
from typing import Any


@contextlib.contextmanager
def ignoring(category: type[Warning] = Warning) -> Iterator[None]:
    """Ignores this thread's warnings of that kind. `catch_warnings` would take every thread's."""
    threads = {threading.get_ident()}

    class OnThisThread(type):
        def __subclasscheck__(cls, given: type) -> bool:
            return threading.get_ident() in threads and issubclass(given, category)

    ignored: Any = OnThisThread("Ignored", (Warning,), {})
    warnings.simplefilter("ignore", ignored)
    try:
        yield
    finally:
        threads.clear()  # Another thread's `catch_warnings` may have copied the filter.
        with contextlib.suppress(ValueError):
            warnings.filters.remove(("ignore", None, ignored, None, 0))  # type: ignore[attr-defined]


@contextlib.contextmanager
def quiet(*loggers: str) -> Iterator[None]:
    """Hides this thread's warnings, and what it gives these loggers."""
    thread = threading.get_ident()

    def is_from_elsewhere(record: logging.LogRecord) -> bool:
        return threading.get_ident() != thread

    with contextlib.ExitStack() as stack, ignoring():
        for logger in map(logging.getLogger, loggers):
            logger.addFilter(is_from_elsewhere)
            stack.callback(logger.removeFilter, is_from_elsewhere)
        yield
