"""A few calls of each short script give stock's answers, call by call and fused."""

import pytest
import torch

import torch_armops as armops
from benchmarks.libraries.first_passes import check_script_answers
from benchmarks.libraries.scripts import SCRIPTS


def answers(name, change):
    torch.manual_seed(0)
    modules, calls = SCRIPTS[name]()
    for module in modules:
        change(module)
    return [calls[index]().clone() for index in (0, 1, len(calls) // 2, -2, -1)]


@pytest.mark.parametrize("name", SCRIPTS)
@pytest.mark.usefixtures("either_pace")
@torch.no_grad()
def test_script(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    check_script_answers(name, answers(name, armops.accelerate), answers(name, lambda module: module))
