"""Loads the extension, which registers the `arm::` operators, and applies the environment's overrides."""

import importlib.util
import os
import re
from pathlib import Path
from types import ModuleType

import torch

if torch.__version__ < "2.10":  # A TorchVersion compares as a version, not as text.
    raise ImportError(f"torch_armops needs torch 2.10 or later, but torch {torch.__version__} is installed")

from . import _torch


def _import_extension() -> ModuleType:
    if importlib.util.find_spec("._C", __package__) is None:
        checkout = Path(__file__).resolve().parents[1]
        raise ImportError(
            f"torch_armops was imported from the sources in {checkout}, which have no compiled library. To use the "
            "copy that pip installed, run Python from another directory. To use these sources, build them there with "
            "`pip install --no-build-isolation --editable .`"
        )
    return importlib.import_module("._C", __package__)


extension = _import_extension()
_sample = torch.empty(0)
extension.locate_tensors(_sample, _torch.implementation_of(_sample))


def available_isas() -> list[str]:
    """The names that TORCH_ARMOPS_ISA accepts on this CPU, best first."""
    return list(extension.available_isas())


if _forced := os.environ.get("TORCH_ARMOPS_ISA"):
    extension.select_isa(_forced)

if _cpus := os.environ.get("TORCH_ARMOPS_CPUS"):
    if not re.fullmatch("[1-9][0-9]{0,3}", _cpus):
        raise ImportError(f"TORCH_ARMOPS_CPUS is {_cpus!r}; it must be a number of CPUs from 1 to 9999")
    extension.assume_cpus(int(_cpus))
