"""`inspect FILE`, `bench FILE` and a frozen module's repr."""

import os
import re
from functools import partial
from pathlib import Path

import pytest
import safetensors.torch
import torch
from torch import nn

import torch_armops as armops
from torch_armops._cli import saved
from torch_armops._cli.main import main

OLD_FILES = sorted((Path(__file__).resolve().parents[1] / "fixtures" / "saved").rglob("*.safetensors"))


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.places, self.head = nn.Embedding(1, 8), nn.Parameter(torch.randn(50, 8)), nn.Linear(8, 4)

    def forward(self, ids, features, scale=1, **others):
        return self.head(self.words(ids) + self.places[: ids.shape[1]] + features).cumsum(1) * scale


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    example = {"ids": torch.zeros(2, 7).long(), "features": torch.randn(2, 7, 8), "scale": 2, "\x1b[2J\n": "secret"}
    path = tmp_path_factory.mktemp("files") / "tagger.safetensors"
    armops.save(armops.optimize(Tagger().eval(), example, precision="float16"), path)
    return str(path)


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    monkeypatch.setattr(saved, "bench", partial(saved.bench, seconds=0))


def test_repr_shows_the_inputs_and_their_sizes(path):
    text = repr(armops.load(path))
    assert r"takes (\x1b[2J\n = the example's string, features: float32[a, b, 8], ids: int64[a, b], scale = 2)" in text
    assert "where a >= 1, 2 <= b <= 50" in text


def test_inspect(path, capsys):
    main(["inspect", path])
    text = capsys.readouterr().out
    assert text.replace("\n", "").isprintable() and "secret" not in text
    assert "ids: int64[a, b]" in text and "2 <= b <= 50" in text and "shapes 2,7,8 2,7" in text
    assert re.search(r"^precision .*float16", text, re.MULTILINE)
    assert re.search(r"\| cumsum +\| torch +\| +1 \|", text) and re.search(r"\| embedding +\| ours", text)


def test_bench_runs_the_example_or_the_given_shapes(path, capsys):
    main(["bench", path])
    assert "| 2,7,8 2,7 |" in capsys.readouterr().out
    main(["bench", path, "--shapes", "3x9x8", "3,9"])
    assert "| 3,9,8 3,9 |" in capsys.readouterr().out
    with pytest.raises(SystemExit, match=r"no graph takes the shapes 1,51,8 1,51.*ids: int64\[a, b\]"):
        main(["bench", path, "--shapes", "1,51,8", "1,51"])


@pytest.mark.parametrize("old", OLD_FILES, ids=lambda path: path.stem)
def test_files_of_earlier_releases(old, capsys):
    main(["inspect", str(old)])
    main(["bench", str(old)])
    assert re.search("Graph 1 of.*Median", capsys.readouterr().out, re.DOTALL)


@pytest.mark.parametrize("command", ["inspect", "bench"])
@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda bad, _: None, "No such file"),
        (lambda bad, _: bad.mkdir(), "is a directory"),
        (lambda bad, _: os.mkfifo(bad), "or a device"),
        (lambda bad, _: bad.write_bytes(b""), "truncated, damaged or not a file from armops.save"),
        (lambda bad, good: bad.write_bytes(good[:-9]), "truncated"),
        (lambda bad, good: bad.write_bytes(good[:-1] + bytes([good[-1] ^ 1])), "checksum"),
        (lambda bad, _: torch.save({}, bad), "is a zip archive"),
        (lambda bad, _: safetensors.torch.save_file({"w": torch.ones(1)}, bad), "no program"),
    ],
)
def test_a_bad_file_gets_one_line(command, make, message, path, tmp_path):
    bad = tmp_path / "bad\x1b\n"
    make(bad, Path(path).read_bytes())
    with pytest.raises(SystemExit, match=message) as stop:
        main([command, str(bad)])
    assert stop.value.code.isprintable()
