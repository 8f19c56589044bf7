import os
import subprocess
import sys

import pytest

import torch_armops as armops
from torch_armops._native import extension

BEST_FIRST = ["avx512_vnni", "avx512", "avx2", "neon_i8mm", "neon_dotprod", "neon", "portable"]
if sys.platform == "darwin":
    BEST_FIRST[3:5] = ["neon_dotprod", "neon_i8mm"]


@pytest.mark.emulated
def test_the_best_comes_first_and_portable_last():
    available = armops.available_isas()
    assert available == [name for name in BEST_FIRST if name in available]
    assert available[-1] == "portable"
    assert extension.current_isa() == (os.environ.get("TORCH_ARMOPS_ISA") or available[0])


@pytest.mark.emulated
@pytest.mark.parametrize("name", ["sse9", *[name for name in BEST_FIRST if name not in armops.available_isas()]])
def test_a_refused_name_lists_the_choices_and_changes_nothing(name):
    before = extension.current_isa()
    with pytest.raises((RuntimeError, ValueError), match=f"{name}.*portable"):
        extension.select_isa(name)
    assert extension.current_isa() == before


def test_a_wrong_environment_variable_stops_the_import(monkeypatch):
    monkeypatch.setenv("TORCH_ARMOPS_ISA", "sse9")
    result = subprocess.run([sys.executable, "-c", "import torch_armops"], capture_output=True, text=True)
    assert result.returncode == 1
    assert all(word in result.stderr.splitlines()[-1] for word in ("TORCH_ARMOPS_ISA", "sse9", "portable"))
