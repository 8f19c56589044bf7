"""Runs a script twice over in a new process, on one thread, as stock or with `accelerate`, whose import and call count.

Run as a program, it is that process: first_passes NAME SIDE FILE.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any

from ..results import Figures

_ROOT = Path(__file__).resolve().parents[2]
_TOLERANCE = 1e-3


def _run_here(name: str, side: str, path: str) -> None:
    start = time.process_time()
    import torch

    import_seconds = time.process_time() - start
    from .scripts import SCRIPTS

    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    modules, calls = SCRIPTS[name]()
    start, seconds, answers = time.process_time(), [], []
    if side == "ours":
        import torch_armops as armops

        for module in modules:
            armops.accelerate(module)
    for call in [*calls, *calls]:
        answers.append(call().clone())
        seconds.append(time.process_time() - start)
        start = time.process_time()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    torch.save(
        {"seconds": torch.tensor(seconds).view(2, -1), "answers": answers, "import": import_seconds, "peak": peak}, path
    )


def _run(name: str, side: str) -> Any:
    import torch

    # Without its bytecode, every import would be compiled again.
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    with tempfile.TemporaryDirectory() as folder:  # Ultralytics writes to the working directory.
        command = [sys.executable, "-m", __name__, name, side, "run.pt"]
        subprocess.run(command, cwd=folder, env=environment | {"PYTHONPATH": str(_ROOT)}, check=True)
        return torch.load(Path(folder, "run.pt"))


def check_script_answers(name: str, ours: list[Any], stock: list[Any]) -> None:
    for number, (result, expected) in enumerate(zip(ours, stock, strict=True)):
        limit = _TOLERANCE * expected.abs().max() if expected.is_floating_point() else 0
        if result.shape != expected.shape or not (result - expected).abs().max() <= limit:
            raise RuntimeError(f"call {number} of {name} does not give stock's answer")


def measure_script(name: str) -> Figures:
    """In CPU seconds."""
    runs = {"eager": _run(name, "stock"), "ours": _run(name, "ours")}
    check_script_answers(name, runs["ours"]["answers"], runs["eager"]["answers"])
    figures: Figures = {}
    for who, run in runs.items():
        first, second = run["seconds"].sum(1).tolist()
        figures[who] = {"first": first, "seconds": second, "peak": run["peak"], "import": run["import"]}
    figures["ours"]["stall"] = float((runs["ours"]["seconds"] - runs["eager"]["seconds"]).max())
    return figures


if __name__ == "__main__":
    _run_here(*sys.argv[1:])
