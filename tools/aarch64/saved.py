"""Runs a frozen module in the lane, through the file that `save` writes here."""

import os
import subprocess
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

import torch_armops as armops

from . import lane

_GUEST = """
import platform, sys, torch, torch_armops
module, inputs = torch_armops.load(sys.argv[1]), torch.load(sys.argv[2])
machine = f"{platform.machine()}, torch {torch.__version__}, {torch_armops.available_isas()[0]} kernels"
with torch.no_grad():
    torch.save((machine, [module(input) for input in inputs]), sys.argv[2])
"""


class Outcome(NamedTuple):
    machine: str
    outputs: list[Any]


def run_saved(module: nn.Module, inputs: list[Tensor], cpu: str = "neoverse-n1") -> Outcome:
    """`cpu` is QEMU's name for it. On an Arm machine it is that machine's own."""
    with tempfile.TemporaryDirectory() as directory:
        saved, exchange = Path(directory, "model.safetensors"), Path(directory, "exchange.pt")
        armops.save(module, saved)
        torch.save(inputs, exchange)
        subprocess.run([lane.PYTHON, "-c", _GUEST, saved, exchange], check=True, env=os.environ | {"ARM_CPU": cpu})
        return Outcome(*torch.load(exchange))
