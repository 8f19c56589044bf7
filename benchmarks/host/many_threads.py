"""Models the gain from more cores than this machine has, from the tasks that plans for that many threads hold."""

import math

import torch

from torch_armops._cli.contenders import OURS
from torch_armops._native import extension
from torch_armops._runtime.frozen import FrozenModule
from torch_armops._runtime.timing import Task, time_steps

from ..results import Figures
from .model_families import optimized
from .model_scorecards import MANY_THREADS

# Handing out one step's tasks and waiting for the last of them, with the threads already spinning.
_HANDOVER_CYCLES = 2000
# Each task of a layer reads its weights again, which the planner prices at this many rows' work.
_WEIGHT_ROWS = 8


def _cycles(task: Task) -> float:
    """Until the busiest thread is done. Memory's bandwidth is taken to grow with the cores."""
    rows, units, row_parts, unit_parts = task.split
    if task.threads == 1 or not rows * units:
        return task.cycles
    weight_rows = _WEIGHT_ROWS if units > 1 else 0
    largest_task = (math.ceil(rows / row_parts) + weight_rows) * math.ceil(units / unit_parts)
    largest_part = largest_task / ((rows + weight_rows) * units)
    turns = math.ceil(row_parts * unit_parts / task.threads)
    return task.cycles * min(1.0, largest_part * turns) + _HANDOVER_CYCLES


def model_gains(name: str) -> Figures:
    _, fast, input = optimized(name)
    assert isinstance(fast, FrozenModule)
    program, tensors = fast._choose((input,), {})
    figures, threads_before = {}, torch.get_num_threads()
    cpus_before = extension.assume_cpus(max(MANY_THREADS))
    try:
        for threads in (1, *MANY_THREADS):
            torch.set_num_threads(threads)
            with torch.no_grad():
                _, steps = time_steps(program.runner, program.bound(fast._buffers), tensors)
            tasks = [task for step in steps for task in step.tasks or ()]
            figures[f"cycles {threads}"] = sum(map(_cycles, tasks))
            figures[f"serial {threads}"] = sum(task.cycles for task in tasks if task.threads == 1)
    finally:
        torch.set_num_threads(threads_before)
        extension.assume_cpus(cpus_before)
    return {OURS: figures}
