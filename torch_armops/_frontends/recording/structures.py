"""Finds the program for a recording, and decides when its structure has earned one."""

import functools
import logging
import os
import threading
import time
from typing import NamedTuple

import numpy as np
from torch import Tensor

from ..._native import extension
from ..._program.settings import Settings
from . import stages
from .caches import Rooms
from .call_by_call import CallByCall, Schedule
from .operations import Recorded, Work
from .pacing import Tally
from .pieces import Piece, cut
from .recent import Recent
from .rewriter import Part, Rewriter
from .stages import BoundStages, Stage
from .variables import Pattern

logger = logging.getLogger("torch_armops")

_MAX_CALLS = 30_000  # In all of a model's structures that have come again.
_MAX_NEW, _MAX_DIGESTS = 16, 4096  # Of those seen once, the last few are kept whole, and of the rest a digest.
_MAX_PROGRAMS, _MAX_BINDINGS = 4, 256  # For one structure, and for one program.

# Estimates, on the scale of `Work.seconds`. They count work, so that every run rewrites at the same call.
_REWRITE_SECONDS, _LINK_SECONDS = 1e-3, 1e-4  # For each operation.
_CALL_BY_CALL_SECONDS = 2e-5
_PATIENCE = 0.25  # A structure is rewritten once it has run call by call for this share of what that costs.
_RUNS_THAT_REPAY = 8
# A program runs beside the model's Python if that takes at least this long, and this share of the kernels' time.
_PYTHON_SECONDS, _LEAST_PYTHON_SECONDS, _LEAST_PYTHON_SHARE = 4e-6, 1e-3, 0.02  # The first is for each call.

# Rewriting holds the GIL anyway. A forked child must not find it half done.
_lock = threading.RLock()
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


class _Program:
    def __init__(self, pattern: Pattern, parts: list[Part], linked: list[Stage]) -> None:
        self.pattern, self.parts, self.linked = pattern, parts, linked
        self.bindings: dict[bytes, BoundStages] = {}
        self.last_numbers = b""
        self.runs = 0

    def admits(self, numbers: bytes) -> bool:
        if numbers != self.last_numbers:
            if not self.pattern.admits(np.frombuffer(numbers, np.int64)):
                return False
            self.last_numbers = numbers
        return True


class Expected(NamedTuple):
    """A recording that has several stages, and is likely to come again."""

    structure: bytes
    weight_addresses: bytes
    program: _Program

    @property
    def first_calls(self) -> int:
        return self.program.linked[0].calls

    def find(self, start: Work, bytes_checked: int) -> BoundStages | None:
        """None unless it starts so."""
        if not (
            self.structure.startswith(start.structure) and self.weight_addresses.startswith(start.weight_addresses)
        ):
            return None
        numbers = np.frombuffer(start.numbers, np.int64)
        is_admitted = self.program.pattern.admits_so_far(numbers, bytes_checked // numbers.itemsize)
        bound = self.program.bindings.get(self.weight_addresses) if is_admitted else None
        return None if bound is None or bound.has_expired else bound


class _Structure:
    def __init__(self, work: Work, has_precision: bool) -> None:
        self.recorded = Recorded(work)
        self._has_precision = has_precision
        self.history = Pattern(np.frombuffer(work.numbers, np.int64))
        self.programs: list[_Program] = []
        self.sightings = 0
        self.seconds_call_by_call = 0.0
        self.has_failed = False
        python = len(work.forms) * _PYTHON_SECONDS
        self._has_much_python = python >= max(_LEAST_PYTHON_SECONDS, _LEAST_PYTHON_SHARE * work.seconds)

    @functools.cached_property
    def pieces(self) -> list[Piece]:
        return cut(self.recorded)

    @functools.cached_property
    def schedule(self) -> Schedule:
        return Schedule(self.recorded, self._has_precision)

    def link(self, parts: list[Part]) -> list[Stage]:
        return stages.link(self.recorded, parts, self._has_much_python and extension.threads() > 1)


class Structures:
    """All that one model has recorded. Its threads share it."""

    def __init__(self, settings: Settings) -> None:
        self._rewriter = Rewriter(settings)
        self._call_by_call = CallByCall(self._rewriter)
        self._structures: Recent[bytes, _Structure] = Recent(_MAX_CALLS)
        self._new: Recent[bytes, _Structure] = Recent(_MAX_NEW)
        self._digests: Recent[int, bool] = Recent(_MAX_DIGESTS)
        self._unrepaid = 0  # The programs that have hardly run. The more there are, the longer the next must wait.

    def binding_for(self, work: Work, tally: Tally) -> BoundStages | None:
        """None if it must run call by call."""
        structure = self._structures.get(work.structure)
        if structure is None:
            with _lock:
                structure = self._meet(work, tally)
        else:
            tally.seen_before += len(work.forms)
        for program in structure.programs:
            if program.admits(work.numbers):
                break
        else:
            with _lock:
                return self._rewrite_if_earned(structure, work, tally)
        program.runs += 1
        self._unrepaid -= program.runs == _RUNS_THAT_REPAY
        if len(program.linked) > 1:
            tally.expected[tally.flushes] = Expected(work.structure, work.weight_addresses, program)
        binding = program.bindings.get(work.weight_addresses)
        if binding is None or binding.has_expired:
            with _lock:
                return self._bind(structure, program, work)
        return binding

    def _find(self, work: Work) -> _Structure:
        known = self._structures.get(work.structure) or self._new.get(work.structure)
        return known or _Structure(work, self._rewriter.settings.precision is not None)

    def _meet(self, work: Work, tally: Tally) -> _Structure:
        structure, digest = self._find(work), hash(work.structure)
        if self._digests.get(digest):
            tally.seen_before += len(work.forms)
            return self._structures.add(work.structure, structure, len(work.forms) + 20)
        tally.never_seen += len(work.forms)
        self._digests.add(digest, True, 1)
        return self._new.add(work.structure, structure, 1)

    def run_call_by_call(self, work: Work, rooms: Rooms) -> tuple[Recorded, list[Tensor]]:
        structure = self._find(work)
        return structure.recorded, self._call_by_call.run(structure.schedule, work, rooms)

    def _rewrite_if_earned(self, structure: _Structure, work: Work, tally: Tally) -> BoundStages | None:
        count = len(structure.recorded.operations)
        structure.history = structure.history.widened(np.frombuffer(work.numbers, np.int64))
        structure.sightings += 1
        spent = structure.seconds_call_by_call
        structure.seconds_call_by_call += work.seconds + count * _CALL_BY_CALL_SECONDS
        affordable = spent / (_PATIENCE * (1 + self._unrepaid / 4)) - count * _LINK_SECONDS
        if structure.has_failed or not (tally.rewrites_at_first_sight or affordable >= 0):
            return None
        views = [(piece, piece.view(structure.history)) for piece in structure.pieces]
        new = {
            (piece.structure, view.key): (piece, view) for piece, view in views if not self._rewriter.find(piece, view)
        }
        to_rewrite = sum(len(piece.operations) for piece, _ in new.values())
        if not tally.rewrites_at_first_sight and to_rewrite * _REWRITE_SECONDS > affordable:
            return None
        start = time.perf_counter()
        try:
            for piece, view in new.values():
                if tally.operations_to_rewrite <= 0 and not tally.rewrites_at_first_sight:
                    return None
                tally.operations_to_rewrite -= len(piece.operations)
                self._rewriter.rewrite(piece, view)
            parts = [(piece, view, self._rewriter.rewrite(piece, view)) for piece, view in views]
            program = _Program(_with_what_was_fixed(structure.history, parts), parts, structure.link(parts))
            self._call_by_call.forget()
            binding = self._bind(structure, program, work)
        except Exception as error:
            if tally.rewrites_at_first_sight:
                raise
            structure.has_failed = True
            logger.warning("%d operations stay unfused, since their rewrite failed with %r", count, error)
            return None
        structure.programs = [*structure.programs, program][-_MAX_PROGRAMS:]
        structure.seconds_call_by_call = 0.0
        self._unrepaid += 1
        logger.info(
            "rewrote %d operations, %d of them new, in %.3f s, since their structure has been seen %d times",
            *(count, to_rewrite, time.perf_counter() - start, structure.sightings),
        )
        return binding

    def _bind(self, structure: _Structure, program: _Program, work: Work) -> BoundStages:
        given = structure.recorded.given(work)
        parts = [self._rewriter.for_weights(part, given) for part in program.parts]
        is_usual = all(part is usual for part, usual in zip(parts, program.parts, strict=True))
        bindings, key = program.bindings, work.weight_addresses
        linked = program.linked if is_usual else structure.link(parts)
        binding = BoundStages(structure.recorded, linked, work, lambda: bindings.pop(key, None))
        if not is_usual:
            program.pattern, program.last_numbers = _with_what_was_fixed(program.pattern, parts), b""
        if len(bindings) >= _MAX_BINDINGS:
            bindings.clear()
        bindings[key] = binding
        return binding


def _with_what_was_fixed(pattern: Pattern, parts: list[Part]) -> Pattern:
    return pattern.with_fixed([view.classes[each] for _, view, rewritten in parts for each in rewritten.fixed])
