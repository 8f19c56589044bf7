"""The torch function mode of one accelerated call. The extension records, and calls these methods for all else."""

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from ... import _torch
from ..._native import extension
from ..._ops import changes, holders
from ..._program.settings import Settings
from . import boxes, foreign, functions
from .ahead import Ahead
from .caches import Rooms
from .linking import Binding
from .operations import Work
from .pacing import Pacing, Tally
from .pending import INTERFERENCES, Pending, give_values, take_values, with_stand_ins
from .results import Held, Wanted, deliver
from .shapes.rules import Layout
from .stages import BoundStages, Run, RunStage, run_now
from .structures import Structures
from .translation import Translation, Translator
from .weights import Weights

END_OF_THE_CALL = "the call returns"


class Recorder:
    """All that the recordings of one model share."""

    def __init__(self, settings: Settings) -> None:
        foreign.watch_torchscript()
        self.settings = settings
        self.memo = extension.Memo()
        self.translator, self.weights, self.structures = Translator(), Weights(), Structures(settings)


class _Observer(threading.local):
    """While `explain` runs, it sets this to a function that runs each stage. The last is given the flush's cause."""

    run: Callable[[Any, Binding, list[Tensor], bytes], list[Tensor]] | None = None


observer = _Observer()


class Recording(extension.Recording):  # type: ignore[name-defined,misc]
    # For our modules, which so skip torch's parser.
    conv2d, linear = (staticmethod(extension.Shortcut(each)) for each in (torch.conv2d, torch.nn.functional.linear))

    def __new__(cls, recorder: Recorder, pacing: Pacing, refuse: Callable[[str], None]) -> "Recording":
        weights = recorder.weights
        made: Recording = super().__new__(cls, recorder.memo, weights.known, weights.copies, _torch.function_modes())
        return made

    def __init__(self, recorder: Recorder, pacing: Pacing, refuse: Callable[[str], None]) -> None:
        """`refuse` is given the reason that later calls must not be recorded."""
        self.recorder, self.tally, self._refuse = recorder, Tally(pacing.expected), refuse
        self._observe = observer.run
        self._thread = threading.get_ident()
        self._sentry: Callable[..., None] | None = None
        # What was given, its version then, and what is read in its place.
        self._copies: list[tuple[Tensor, int, Tensor]] | None = None
        self._ahead: Ahead | None = None
        self._loans: list[tuple[Tensor, Tensor]] = []  # The model's tensors that are pending, and their contents.
        if pacing.expected:
            self._expect()

    # Starting and ending

    def start(self) -> None:
        _torch.push_function_mode(self)
        extension.set_current_recording(self)

    def stop(self, cause: Any = END_OF_THE_CALL) -> None:
        """It may be started again."""
        if extension.current_recording() is self:
            extension.set_current_recording(None)
            _remove_mode(self)
        if self._sentry is not None and sys.getprofile() is self._sentry:
            sys.setprofile(None)
        self._sentry = None
        self.flush(cause)

    @contextlib.contextmanager
    def paused(self, cause: str) -> Iterator[None]:
        """For code that must see stock's torch."""
        was_active, had_sentry = self in _modes(), self._sentry is not None
        self.stop(cause)
        try:
            yield
        finally:
            if was_active:  # Otherwise torch has taken it off its stack for a call, and will put it back.
                _torch.push_function_mode(self)
            extension.set_current_recording(self)
            if had_sentry:
                self.post_sentry()

    # What the recorder cannot see

    def be_watchful(self) -> None:
        """Finds any writes and reads that pass torch's overrides by, and makes this call right in spite of them."""
        self._copies = []
        self.protect_all()
        self.post_sentry()

    def post_sentry(self) -> None:
        if sys.getprofile() is None and threading.get_ident() == self._thread:
            self._sentry = foreign.sentry(self._before_extension, self._before_intolerant)
            sys.setprofile(self._sentry)

    def _before_extension(self, name: str) -> None:
        if not self.is_empty():
            self.flush(name)
            self._refuse(f"it calls {name}, which may read a tensor's memory without telling torch")

    def _before_intolerant(self, what: str) -> None:
        self._refuse(f"it calls {what}")
        self.stop(f"it calls {what}")

    def _unprofiled(self, function: Callable[..., Any], *args: Any) -> Any:
        if self._sentry is None or sys.getprofile() is not self._sentry:
            return function(*args)
        sys.setprofile(None)
        try:
            return function(*args)
        finally:
            sys.setprofile(self._sentry)

    # What the extension calls

    def translate(self, *call: Any) -> Translation:
        translator = self.recorder.translator
        known_forms = translator.forms_made
        translation: Translation = self._unprofiled(translator.translate, *call)
        if translator.forms_made != known_forms:  # The model has taken a new branch.
            self.post_sentry()
        return translation

    def protect(self, tensor: Tensor, is_weight: bool) -> Tensor:
        """The tensor to read for one that may change before the flush, or may have changed since it was prepared."""
        protected: Tensor = self._unprofiled(self._protect, tensor, is_weight)
        return protected

    def _protect(self, tensor: Tensor, is_weight: bool) -> Tensor:
        read = self.recorder.weights.watch(tensor) if is_weight else changes.copy_with_strides(tensor)
        if self._copies is not None:
            if read is tensor:
                read = changes.lazy_copy(tensor)
            elif is_weight:  # It is compared with that copy on every call.
                return read
            if tensor.untyped_storage().resizable():  # The others are protected on every call.
                self._copies.append((tensor, _torch.version_of(tensor), read))
        return read

    def borrow(self, tensor: Tensor) -> Tensor | None:
        """Makes a tensor pending, so that a write to it can wait. Returns its contents, unless others can see those."""
        is_alone = type(tensor) is Tensor and holders.is_alone(tensor) and tensor.untyped_storage().resizable()
        if not is_alone or tensor.requires_grad or tensor.storage_offset() or self.reads(tensor):
            return None
        if tensor.is_inference() != torch.is_inference_mode_enabled():
            return None
        self._loans.append((tensor, take_values(tensor)))
        return self._loans[-1][1]

    def advance(self, work: Any) -> int:
        """The recording has reached the end of a stage. Returns where the next one ends."""
        if self._ahead is None or self._copies is not None:
            return 0
        calls: int = self._unprofiled(self._ahead.advance, Work(*work))
        return calls

    def settle(self) -> None:
        """After a flush that followed `borrow` or `advance`, even if it failed."""
        if self._ahead is not None:
            self._ahead.drop()
        for tensor, contents in self._loans:
            if type(tensor) is Pending:
                give_values(tensor, contents)
        self._loans.clear()

    def run_on_stand_ins(self, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        return function(*with_stand_ins(args), **{name: with_stand_ins(each) for name, each in kwargs.items()})

    def run_replacement(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """For torchvision's operators, and for a call that may resize a tensor."""
        if "out" in kwargs or functions.is_resize(function):
            for tensor in _torch.pytree.tree_leaves(kwargs.get("out", args[:1])):
                if type(tensor) in (Tensor, nn.Parameter) and _torch.has_own_storage(tensor):
                    changes.unmark(tensor)
            return function(*args, **kwargs)
        replacement = boxes.REPLACEMENTS[_torch.qualified_name_of(function)]
        is_whole = not kwargs and len(args) == replacement.seconds.__code__.co_argcount
        seconds = replacement.seconds(*args) if is_whole and not _is_interfered_with() else 0
        self.tally.seconds += seconds
        return replacement.run(*args) if seconds else function(*args, **kwargs)

    def run(self, work: Any, roots: list[Layout], held: list[Held], is_inference: bool, cause: Any) -> None:
        """A flush may come from any thread and in any mode, but the calls were recorded in plain inference."""
        if not (torch.is_grad_enabled() or _is_interfered_with() or torch.is_inference_mode_enabled() != is_inference):
            self._unprofiled(self._run, Work(*work), Wanted(roots, held), cause)
            return
        with _torch.as_in_a_new_thread(), torch.inference_mode(is_inference), torch.no_grad():
            self._unprofiled(self._run, Work(*work), Wanted(roots, held), cause)

    def _expect(self) -> None:
        expected = None if self._observe else self.tally.expected.get(self.tally.flushes)
        self._ahead = expected and Ahead(expected)
        self.advance_at(expected.first_calls if expected else 0)

    def _observing(self, bound: BoundStages, cause: Any) -> RunStage:
        observe: Any = self._observe
        return lambda binding, *rest: observe(cause if binding is bound.bindings[-1] else None, binding, *rest)

    def _run(self, work: Work, wanted: Wanted, cause: Any) -> None:
        structures, tally = self.recorder.structures, self.tally
        tally.seconds += work.seconds
        bound = structures.binding_for(work, tally)
        tally.flushes += 1
        finished = self._ahead and self._ahead.finish(bound, work)
        rooms = finished[1] if finished else Rooms()
        try:
            if bound is None:
                recorded, results = structures.run_call_by_call(work, rooms)
            elif finished:
                recorded, results = bound.recorded, finished[0]
            else:
                run_stage = self._observing(bound, cause) if self._observe else run_now
                recorded, results = bound.recorded, Run(bound, rooms).finish(work, run_stage)
            deliver(results, wanted, recorded, work.inputs, rooms, self)
        finally:
            rooms.release()
        if tally.expected:
            self._expect()
        if self._copies:
            if any(_was_written(*each) for each in self._copies):
                self._refuse(
                    "something that torch does not see, such as another thread, writes to a tensor that it reads"
                )
            self._copies.clear()


def _was_written(given: Tensor, version: int, copy: Tensor) -> bool:
    """A write may leave the values as they were, above all in a warm-up on zeros."""
    return _torch.version_of(given) != version or not extension.same_bytes(given, copy)


def _is_interfered_with() -> bool:
    autocast, dispatch_modes, transforms, tracer = INTERFERENCES
    return bool(autocast() or dispatch_modes() or transforms() or tracer())


def _modes() -> list[Any]:
    return [*map(_torch.function_mode_at, range(_torch.function_modes()))]


def _remove_mode(mode: Recording) -> None:
    """The model may have left modes of its own above it."""
    above = []
    while _torch.function_modes() and (top := _torch.pop_function_mode()) is not mode:
        above.append(top)
    for each in reversed(above):
        _torch.push_function_mode(each)


def can_start() -> bool:
    """Whether the calls would reach their kernels unseen. The mode that sets the default device only fills in that."""
    if _is_interfered_with() or _torch.takes_tangents() or _torch.inside_autograd_function():
        return False
    modes = _modes() if _torch.function_modes() else ()
    return all(isinstance(mode, _torch.DefaultDeviceMode) and mode.device.type == "cpu" for mode in modes)
