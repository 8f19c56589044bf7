"""Loads the extension, which registers the `arm::` operators, and picks its instruction set."""

import importlib
import os

import torch

if torch.__version__ < "2.10":  # A TorchVersion compares as a version, not as text.
    raise ImportError(f"torch_armops needs torch 2.10 or later, but torch {torch.__version__} is installed")

from . import _torch

extension = importlib.import_module("._C", __package__)
_sample = torch.empty(0)
extension.locate_tensors(_sample, _torch.implementation_of(_sample))


def available_isas() -> list[str]:
    """The names that TORCH_ARMOPS_ISA accepts on this CPU, best first."""
    return list(extension.available_isas())


if _forced := os.environ.get("TORCH_ARMOPS_ISA"):
    extension.select_isa(_forced)
