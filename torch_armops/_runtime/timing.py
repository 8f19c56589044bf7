"""Times a body's steps as they really run: ours inside their stretches, and in bands where those have any."""

import dataclasses
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _torch
from .._native import extension
from .._ops.encoding import DTYPES
from .._program.steps import Step
from .runner import Bound, Runner
from .straight_line import compile_body
from .stretches import Stretch


class Task(NamedTuple):
    """One run of an op, on a whole image or on a band. Without an algorithm, it slides a window of rows."""

    node: int
    algorithm: str
    isa: str
    input_type: int
    is_band: bool
    seconds: float
    cycles: float  # Estimated, on one thread.
    threads: int
    split: tuple[int, int, int, int]  # Rows and units of work, and the parts that each is divided into.


@dataclasses.dataclass
class TimedStep:
    step: Step
    shape: tuple[int, ...]
    dtype: torch.dtype | None
    seconds: float
    tasks: list[Task] | None = None  # None if torch ran it.


def first_tensor(tree: Any) -> Tensor | None:
    return next((leaf for leaf in _torch.pytree.tree_leaves(tree) if isinstance(leaf, Tensor)), None)


def describe(output: Any) -> tuple[tuple[int, ...], torch.dtype | None]:
    """The shape and type of its first tensor."""
    tensor = first_tensor(output)
    return () if tensor is None or tensor.is_nested else tuple(tensor.shape), None if tensor is None else tensor.dtype


def time_steps(runner: Runner, bound: Bound, inputs: Sequence[Any]) -> tuple[list[Any], list[TimedStep]]:
    """The results, and the steps but for sizes and views that cost nothing."""
    timed: list[TimedStep] = []

    def timing(operator: Any, place: int) -> Callable[..., Any]:
        def run_stretch(*args: Any) -> Any:
            extension.time_next_stretch()
            outputs = operator(*args)
            timed.extend(_steps_of(runner, runner.stretches[place], *extension.take_timing()))
            return outputs

        def run_step(*args: Any, **kwargs: Any) -> Any:
            start = time.perf_counter()
            output = operator(*args, **kwargs)
            seconds = time.perf_counter() - start
            if _does_work(args, first_tensor(output)):
                timed.append(TimedStep(runner.body.steps[place], *describe(output), seconds))
            return output

        return run_stretch if place in runner.stretches else run_step

    return compile_body(runner.body, timing)(bound.names, *inputs), timed


def _does_work(args: tuple[Any, ...], output: Tensor | None) -> bool:
    inputs = [leaf for leaf in _torch.pytree.tree_leaves(args) if isinstance(leaf, Tensor)]
    return output is not None and not any(_torch.shares_memory(output, input) for input in inputs)


def _steps_of(runner: Runner, stretch: Stretch, results: Sequence[Any], tasks: Sequence[Any]) -> list[TimedStep]:
    by_node: list[list[Task]] = [[] for _ in results]
    for task in map(Task._make, tasks):
        by_node[task.node].append(task)
    timed = []
    for index, (type_code, shape), own in zip(stretch.steps, results, by_node, strict=True):
        step = runner.original.steps[index - runner.original.inputs]
        if own or step.operator.startswith("arm."):
            timed.append(TimedStep(step, shape, DTYPES[type_code], sum(task.seconds for task in own), own))
    return timed
