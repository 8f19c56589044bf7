"""Chooses each convolution's algorithm by a stopwatch, among those that the estimate finds worth timing.

A layer that is timed by itself keeps its weights in cache, which flatters Winograd's larger ones. So a trial runs all
of a model's prepared convolutions in their order, as one stretch. The first trial is the estimate's, and the n-th gives
each layer its n-th runner-up.
"""

import dataclasses
import statistics
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .._ops.convolution import Convolution
from .._ops.planning import plan_convolution
from .._ops.prepared import plain_taps, type_of
from .._ops.schema import arm, bind
from .._program.steps import Body, Buffer, Step, Value, find_operator
from .frozen import FrozenModule
from .runner import Runner
from .saving import weights
from .timing import time_steps

# Rounds go on for this long, within those counts.
_SECONDS = 4
_MIN_ROUNDS, _MAX_ROUNDS = 5, 25
# To replace the estimate's choice, a runner-up must be this much faster, and be ahead in this share of the rounds.
_MIN_GAIN = 1.03
_MIN_WINS = 0.75


@dataclasses.dataclass
class Candidate:
    prepared: Tensor
    algorithm: str = ""  # As it ran. Weights of one sign run directly, whatever their form.
    seconds: list[float] = dataclasses.field(default_factory=list)  # In each round.


class _Contest(NamedTuple):
    buffer: str
    layer: Convolution
    input: Tensor  # On the meta device.
    candidates: list[Candidate]  # The estimate's choice comes first.


def require_flag(tune: object) -> None:
    if not isinstance(tune, bool):
        raise TypeError(f"tune is {tune!r}; it must be True or False")


def tuned(module: FrozenModule) -> FrozenModule:
    """A module that shares all with this one, but for the weights that another form runs faster."""
    contests = list(_contests(module))
    buffers, outcomes = dict(module._buffers), {}
    if any(len(contest.candidates) > 1 for contest in contests):
        _time(contests)
    for contest in contests:
        estimated, *others = contest.candidates
        if rivals := [other for other in others if other.algorithm != estimated.algorithm]:
            winner, outcomes[contest.buffer] = judge(estimated, rivals)
            buffers[contest.buffer] = winner.prepared
    return FrozenModule(module._parts()._replace(buffers=buffers), module._services, outcomes)


def judge(estimated: Candidate, rivals: Sequence[Candidate]) -> tuple[Candidate, str]:
    """The one to keep, and what `explain` says of it. Times are compared within rounds, as a machine's load drifts."""

    def gains(rival: Candidate) -> list[float]:
        return [theirs / own for theirs, own in zip(estimated.seconds, rival.seconds, strict=True)]

    def gain(rival: Candidate) -> float:
        return statistics.median(gains(rival))

    def wins(rival: Candidate) -> bool:
        is_steady = statistics.mean(each > 1 for each in gains(rival)) >= _MIN_WINS
        return is_steady and gain(rival) >= _MIN_GAIN and min(rival.seconds) < min(estimated.seconds)

    if winner := max(filter(wins, rivals), key=gain, default=None):
        return winner, f"{gain(winner):.2f}x as fast as the estimate's {estimated.algorithm}"
    closest = max(rivals, key=gain)
    return estimated, f"kept; {closest.algorithm} was {gain(closest):.2f}x as fast"


def prepared_buffer(step: Step) -> str | None:
    """The name of a convolution's prepared weights, if their form was chosen for a known size."""
    if not step.tuned_for:
        return None
    call = bind(find_operator(step.operator), step.args, step.kwargs)
    prepared = None if call.get("transposed") else call.get("prepared")  # That has only one algorithm.
    return prepared.name if isinstance(prepared, Buffer) else None


def _contests(module: FrozenModule) -> Iterator[_Contest]:
    """Of the float convolutions. Weights that several steps share are timed for the first."""
    seen = set()
    for step in module._programs.all[0].body.steps:
        if (name := prepared_buffer(step)) is None or name in seen:
            continue
        seen.add(name)
        layer = weights.Use.of(bind(find_operator(step.operator), step.args, step.kwargs), step.tuned_for).convolution
        prepared = module._buffers[name]
        if layer is not None and all(step.tuned_for) and (dtype := type_of(prepared)).is_floating_point:
            input = torch.empty(step.tuned_for, dtype=dtype, device="meta", memory_format=torch.channels_last)
            yield _Contest(name, layer, input, [*map(Candidate, [prepared, *_runners_up(prepared, layer, input)])])


def _runners_up(prepared: Tensor, layer: Convolution, input: Tensor) -> list[Tensor]:
    shape = input.new_empty(layer.weight_shape)
    forms = [plan_convolution(input, shape, layer).form]
    while (form := plan_convolution(input, shape, layer, runner_up=len(forms)).form) != forms[-1]:
        forms.append(form)
    if len(forms) == 1:
        return []
    weight = plain_taps(prepared)
    return [arm._prepare_convolution(weight, layer.groups, form) for form in forms[1:]]


def _inputs(contests: Sequence[_Contest]) -> list[Tensor]:
    """They share memory, so each is about as near the core as if a layer had just written it."""
    generator = torch.Generator().manual_seed(0)
    values = torch.rand(max(contest.input.numel() for contest in contests), generator=generator, device="cpu")
    typed = {dtype: values.to(dtype) for dtype in {x.input.dtype for x in contests}}
    return [typed[x.input.dtype].as_strided(x.input.shape, x.input.stride()) for x in contests]


def _time(contests: Sequence[_Contest]) -> None:
    steps = [
        Step("arm._convolution.default", [Value(i), Buffer(contest.buffer), None, None], contest.layer.arguments())
        for i, contest in enumerate(contests)
    ]
    runner, inputs = Runner(Body(len(steps), steps, [Value(2 * len(steps) - 1)])), _inputs(contests)
    trials = []
    for place in range(max(len(contest.candidates) for contest in contests)):
        prepared = {x.buffer: x.candidates[place if place < len(x.candidates) else 0].prepared for x in contests}
        trials.append(runner.bind(prepared))

    end = time.perf_counter() + _SECONDS
    for done in range(_MAX_ROUNDS):
        if done >= _MIN_ROUNDS and time.perf_counter() > end:
            break
        for place, trial in enumerate(trials):
            trial(*inputs)  # It leaves the caches as a model's last call would.
            for contest, step in zip(contests, time_steps(runner, trial, inputs)[1], strict=True):
                if place < len(contest.candidates):
                    assert step.tasks
                    contest.candidates[place].algorithm = step.tasks[0].algorithm
                    contest.candidates[place].seconds.append(step.seconds)
