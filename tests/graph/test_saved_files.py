"""Files that an earlier build saved on x86 give the same results here, on every instruction set."""

from pathlib import Path

import pytest
import torch
from graph_helpers import error

pytestmark = pytest.mark.emulated

DIRECTORY = Path(__file__).parents[1] / "fixtures" / "saved" / "version-1"
# The float reference is stock torch's, in float64. 8-bit layers give the same bits everywhere.
TOLERANCES = {"float": 2e-5, "int8": 0, "dynamic": 2e-5}


def assert_as_saved(module, name):
    saved = torch.load(DIRECTORY / "expected.pt")
    assert error(module(saved["input"]), saved[name]) <= TOLERANCES[name]


@pytest.mark.parametrize("name", TOLERANCES)
def test_pickled_module(name, isa):
    assert_as_saved(torch.load(DIRECTORY / f"{name}.pt", weights_only=False), name)


@pytest.mark.parametrize("name", ["float", "int8"])
def test_exported_program(name):
    assert_as_saved(torch.export.load(DIRECTORY / f"{name}.pt2").module(), name)


@pytest.mark.parametrize("name", TOLERANCES)
def test_unknown_weight_format_is_refused(name):
    module = torch.load(DIRECTORY / f"{name}.pt", weights_only=False)
    prepared = [buffer for buffer in module.buffers() if buffer.dtype == torch.uint8]
    assert len(prepared) == 5
    for buffer in prepared:
        version = buffer[4].item()  # It follows the header's four-byte mark.
        buffer[4] = 99
        with pytest.raises(RuntimeError, match="version 99"):
            assert_as_saved(module, name)
        buffer[4] = version
