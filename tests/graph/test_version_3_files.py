"""What release 0.3.0 saved on x86 gives the same results here."""

from pathlib import Path

import pytest
import torch
from graph_helpers import error

import torch_armops as armops

DIRECTORY = Path(__file__).parents[1] / "fixtures" / "saved" / "version-3"
# Against what that release gave. Arm rounds the inputs of 16-bit layers too, and an 8-bit value may move by a step.
TOLERANCES = {"float": 2e-5, "quantized": 4e-3, "listener": 2e-5}
TOLERANCES |= {f"listener-{kind}": 1e-2 for kind in ("dynamic", "float16", "int8", "int4")}
OTHERS = {"mixture": 2e-2, "accelerated": 1e-2, "converted": 2e-5}


def opened(name):
    return torch.load(DIRECTORY / f"{name}.pt", weights_only=False)


@torch.no_grad()
def assert_as_saved(module, name, count=1):
    for input, output in opened("calls")[name][:count]:
        assert error(module(input), output) <= (TOLERANCES | OTHERS)[name]


@pytest.mark.parametrize("name", [*TOLERANCES, "mixture"])
@pytest.mark.emulated
def test_file(name, isa):
    assert_as_saved(armops.load(DIRECTORY / f"{name}.safetensors"), name)


@pytest.mark.parametrize("name", [*TOLERANCES, "accelerated", "converted"])
def test_pickle_runs_and_traces_again(name):
    assert_as_saved(opened(name), name, count=2)


@pytest.mark.parametrize(("name", "precision"), [("listener", None), ("listener-int4", "int4")])
def test_exported_program_and_state_dict(name, precision):
    assert_as_saved(torch.export.load(DIRECTORY / f"{name}.pt2").module(), name)
    module = armops.optimize(opened("model"), opened("calls")[name][0][:1], precision=precision)
    module.load_state_dict(opened("state_dicts")[name])
    assert_as_saved(module, name)
