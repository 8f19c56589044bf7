"""Decides whether to record a method's next call. One that does not repay it runs on converted layers."""

import logging
from typing import Any

from torch import Tensor

logger = logging.getLogger("torch_armops")

# Estimates, on the scale of `Work.seconds`.
_SHARE_SAVED, _SAVED_BY_FUSING = 0.3, 3e-6  # Of the kernels' time, and for each call that is recorded.
_CALL, _FLUSH, _TORCH_CALL = 6e-5, 8e-5, 1.5e-6  # With the caches cold, as the last call's weights leave them.
# Running an operation call by call costs about this, which a structure that never comes again does not repay.
_NEVER_SEEN = 1e-4
_TINY_CALLS, _NOVEL_CALLS = 3, 8  # In a row, before a rest.
_FIRST_REST, _LONGEST_REST = 256, 16384


def _size_of(args: tuple[Any, ...]) -> int:
    return args[0].numel() if args and type(args[0]) is Tensor else 0


class Pacing:
    def __init__(self) -> None:
        self.rest = 0  # The calls to leave unrecorded.
        self.reason = ""
        self.is_refused = False
        self.is_watchful = True
        self.expected: dict[int, Any] = {}  # An `Expected`, by the count of the call's flushes before it.
        self._next_rest = _FIRST_REST
        self._tiny = self._novel = 0
        self._size_that_wakes = 0

    def rests(self, args: tuple[Any, ...]) -> bool:
        """Call it only if `rest` is not 0."""
        if not self.is_refused:
            self.rest = 0 if _size_of(args) > self._size_that_wakes else self.rest - 1
        return self.rest > 0

    def refuse(self, name: str, reason: str) -> None:
        """For good. The submodules that the method calls are then recorded by themselves."""
        if not self.is_refused:
            self.is_refused, self.rest, self.reason = True, 1, reason
            logger.info("%s is no longer recorded, since %s", name, reason)

    def note(self, name: str, args: tuple[Any, ...], tally: "Tally") -> None:
        saved = _SHARE_SAVED * tally.seconds + _SAVED_BY_FUSING * (tally.seen_before + tally.never_seen)
        spent = _CALL + _FLUSH * tally.flushes + _TORCH_CALL * tally.torch_calls
        self._tiny = self._tiny + 1 if saved < spent else 0
        self._novel = self._novel + 1 if _NEVER_SEEN * tally.never_seen > 0.1 * tally.seconds else 0
        if self.is_refused:
            return
        if self._tiny >= _TINY_CALLS:
            self._start_rest(name, args, "its calls are too small to gain from fusing")
        elif self._novel >= _NOVEL_CALLS:
            self._start_rest(name, args, "its calls do not repeat")
        elif not (self._tiny or self._novel):
            self.reason = ""

    def _start_rest(self, name: str, args: tuple[Any, ...], reason: str) -> None:
        logger.info("%s is not recorded for %d calls, since %s", name, self._next_rest, reason)
        self.rest, self.reason, self._size_that_wakes = self._next_rest, reason, 4 * _size_of(args)
        self._next_rest = min(4 * self._next_rest, _LONGEST_REST)
        self._tiny = self._novel = 0


class Tally:
    """What one call came to, and what it may still spend on rewriting."""

    seconds = 0.0  # An estimate, for torch's own kernels.
    flushes = torch_calls = 0
    seen_before = never_seen = 0  # Recorded calls, by whether their structure was known.
    operations_to_rewrite = 700  # More are left for the next call, so that none waits long.
    rewrites_at_first_sight = False

    def __init__(self, expected: dict[int, Any]) -> None:
        self.expected = expected
