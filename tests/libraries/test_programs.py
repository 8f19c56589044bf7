"""Accelerated models inside the real libraries. `make test-libraries` makes the environment that these need."""

import re
from pathlib import Path

import pytest
import torch

from benchmarks.libraries import programs
from benchmarks.libraries.answers import check_answers
from benchmarks.libraries.scorecard import GOALS


@pytest.mark.parametrize("name", GOALS)
@pytest.mark.usefixtures("either_pace")
@torch.no_grad()
def test_program_gives_stock_answers_on_our_kernels(name):
    stock, ours = programs.stock_and_ours(name)
    expected = stock.run()
    for _ in range(2):  # The first image of the second run follows one of another size.
        check_answers(name, ours.run(), expected)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        answers = ours.run()
    check_answers(name, answers, expected)
    names = {event.name for event in profile.events()}
    assert not names & {"aten::convolution", "aten::addmm"}


def test_the_recipes_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = Path(__file__).resolve().parents[2] / "docs" / "recipes.md"
    examples = re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
    assert len(examples) > 1
    exec(compile("".join(examples), page.name, "exec"), {"__name__": "example"})
