"""What `accelerate` puts into a module: stand-ins for its methods, which record the calls that they can."""

import weakref
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn

from .._frontends.recording import recording
from .._frontends.recording.pacing import Pacing
from .._frontends.recording.recording import Recorder, Recording
from .._native import extension
from .._ops.encoding import precision_type
from .._program.settings import Settings
from .._runtime import forks
from ..nn._encoders import without_padding, would_nest
from ..nn._route import is_recorded
from ..nn._stand_ins import StandIn, once_it_has_its_state, stand_ins_of, take_stand_ins_out

_REDUCE = "__reduce_ex__"
_is_dynamo_compiling, _current_recording = torch.compiler.is_dynamo_compiling, extension.current_recording

Keywords = dict[str, Any]  # Those of `accelerate`. The modules of one model share one such object.
_recorders: weakref.WeakValueDictionary[int, "_ModelRecorder"] = weakref.WeakValueDictionary()


class _ModelRecorder(Recorder):
    def __init__(self, keywords: Keywords) -> None:
        super().__init__(Settings(**keywords)._replace(precision=precision_type(keywords["precision"])))
        self.keywords = keywords


def install(module: nn.Module, names: Iterable[str], keywords: Keywords) -> None:
    recorder = _recorders.get(id(keywords)) or _recorders.setdefault(id(keywords), _ModelRecorder(keywords))
    for name in names:
        kind = _STAND_INS.get(getattr(type(module), name, None), Entry) if name not in vars(module) else Entry
        vars(module)[name] = kind(module, name, recorder)
    if not isinstance(vars(module).get(_REDUCE), _Reducer):
        vars(module)[_REDUCE] = _Reducer(module, _REDUCE)


class Entry(StandIn):
    """Only the outermost entry of a call starts a recording."""

    def __init__(self, module: nn.Module, name: str, recorder: _ModelRecorder) -> None:
        super().__init__(module, name)
        self.recorder, self.pacing = recorder, Pacing()
        self._generation = -1  # Of the recorder's weights, when it last learnt this module's.

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if not _is_dynamo_compiling():
            outer = _current_recording()
            if outer is None:
                if not (self.pacing.rest and self._rests(args)) and self._may_record(args, kwargs):
                    return self._record(args, kwargs)
            elif outer.recorder is not self.recorder:
                with outer.paused("another accelerated model is called"):
                    return self(*args, **kwargs)
            elif self.displaced is None and type(self) is Entry:  # A decoder's token comes here a hundred times.
                return getattr(type(self.module), self.name)(self.module, *args, **kwargs)
        return self.call_own(*args, **kwargs)

    def _rests(self, args: tuple[Any, ...]) -> bool:
        return self.pacing.rests(args) and (self.pacing.is_refused or recording.observer.run is None)

    def _may_record(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        arguments = (*args, *kwargs.values())
        gradients = torch.is_grad_enabled()
        for each in arguments:
            if isinstance(each, Tensor) and (each.is_nested or (gradients and each.requires_grad)):
                return False
        if gradients and any(weight.requires_grad for weight in self.module.parameters()):
            return False
        return (
            recording.can_start() and torch.fx.Proxy not in map(type, arguments) and not forks.tracing._is_owned()  # type: ignore[attr-defined]  # optimize is running the model.
        )

    def _record(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        weights, pacing = self.recorder.weights, self.pacing
        weights.calls += 1
        may_have_changed = self._generation != weights.generation
        if may_have_changed:
            self._generation = weights.generation
            weights.learn(self.module)
        call = Recording(self.recorder, pacing, self._refuse)
        is_observed = recording.observer.run is not None
        call.tally.rewrites_at_first_sight |= is_observed
        try:
            call.start()
            if pacing.is_watchful:
                call.be_watchful()
            elif may_have_changed:
                call.post_sentry()
            result = self.call_own(*args, **kwargs)
        except BaseException:
            pacing.is_watchful = True  # It may have come to an extension that no call had reached before.
            raise
        finally:
            call.stop()
        pacing.is_watchful = False
        tally = call.tally
        if tally.never_seen:  # A weight that we do not know makes a new structure.
            weights.generation += 1
        # With a precision, all calls must round alike.
        if not (tally.rewrites_at_first_sight or self.recorder.settings.precision):
            tally.torch_calls = call.calls_seen()
            pacing.note(self.title, args, tally)
        return result

    @property
    def title(self) -> str:
        return f"{type(self.module).__name__}.{self.name}"

    def _refuse(self, reason: str) -> None:
        self.pacing.refuse(self.title, reason)


class _EncoderEntry(Entry):
    """torch's fast path steps aside while calls are recorded, and the other path does not give zeros for padding."""

    def call_own(
        self, src: Tensor, mask: Any = None, src_key_padding_mask: Any = None, is_causal: Any = None
    ) -> Tensor:
        if _is_recorded_without_autocast() and would_nest(self.module, src, mask, src_key_padding_mask):
            return without_padding(self.module, src, src_key_padding_mask, bool(is_causal))
        output: Tensor = super().call_own(src, mask, src_key_padding_mask, is_causal)
        return output


class _EncoderLayerEntry(Entry):
    """Its fast path hides every position whose mask is not 0, where the other path adds the mask."""

    def call_own(self, src: Tensor, *args: Any, **kwargs: Any) -> Any:
        masks = [each for each in (*args, *kwargs.values()) if isinstance(each, Tensor) and each.is_floating_point()]
        if _is_recorded_without_autocast() and not all(((x == 0) | (x == -torch.inf)).all() for x in masks):
            with _current_recording().paused(
                "a transformer layer has a mask that torch's fast path reads in its own way"
            ):
                return super().call_own(src, *args, **kwargs)
        return super().call_own(src, *args, **kwargs)


def _is_recorded_without_autocast() -> bool:
    return is_recorded() and not torch.is_autocast_enabled("cpu")


_STAND_INS: dict[Any, type[Entry]] = {
    nn.TransformerEncoder.forward: _EncoderEntry,
    nn.TransformerEncoderLayer.forward: _EncoderLayerEntry,
}


class _Reducer(StandIn):
    """Has copies and pickles leave the stand-ins out, and make their own."""

    def __call__(self, protocol: int) -> tuple[Any, ...]:
        make, args, *rest = self.call_own(protocol)
        entries = {name: each for name, each in stand_ins_of(self.module).items() if isinstance(each, Entry)}
        if not entries or not rest or not isinstance(rest[0], dict):
            return make, args, *rest
        state = dict(rest[0])
        take_stand_ins_out(state)
        keywords = next(iter(entries.values())).recorder.keywords
        return new_accelerated, (make, args, list(entries), keywords), state, *rest[1:]


def new_accelerated(make: Callable[..., nn.Module], args: Any, names: list[str], keywords: Keywords) -> nn.Module:
    """A module that gets its stand-ins once it has its state. Pickles name this function, and nothing else of ours."""
    return once_it_has_its_state(make(*args), lambda module: install(module, names, keywords))
