import subprocess
import sys
from functools import partial

import pytest
import torch

import torch_armops as armops
from torch_armops._cli import bench, timing
from torch_armops._cli.main import main
from torch_armops._cli.workloads import WORKLOADS


def test_info_names_the_forced_kernels(monkeypatch):
    monkeypatch.setenv("TORCH_ARMOPS_ISA", "portable")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    output = subprocess.check_output([sys.executable, "-m", "torch_armops", "info"], text=True)
    shown = {line[:18].strip(): line[19:] for line in output.splitlines()}
    assert shown["kernels"] == "portable"
    assert shown["available kernels"].split() == armops.available_isas()
    assert shown["torch"] == torch.__version__
    assert shown["threads"] == "1"


def test_bench_prints_a_row_a_layer_and_leaves_tiny_out_of_the_means(capsys, monkeypatch):
    monkeypatch.setattr(bench, "time_layer", partial(bench.time_layer, seconds=0))
    main(["bench", "--only", "inception-5x5", "mobilenet-7", "tiny"])
    rows = [line.split("|")[1:3] for line in capsys.readouterr().out.splitlines() if line.startswith("|")]
    assert [(name.strip(), kind.strip()) for name, kind in rows[2:]] == [
        ("inception-5x5", "winograd"),
        ("mobilenet-7", "depthwise"),
        ("tiny", "gemm"),
        ("geometric mean", "winograd"),
        ("geometric mean", "depthwise"),
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [([], "required"), (["bench", "--threads", "0"], "positive integer"), (["bench", "--only", "vgg"], "vgg-56")],
)
def test_bad_arguments_are_explained(arguments, message, capsys):
    with pytest.raises(SystemExit):
        main(arguments)
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("wrong", [torch.full((2,), 1.01), torch.tensor([1, torch.nan]), torch.ones(1, 2)])
def test_a_wrong_result_is_not_timed(wrong):
    with pytest.raises(RuntimeError, match="broken gives a wrong result"):
        timing.checked_race({"right": lambda: torch.ones(2), "broken": lambda: wrong}, torch.ones(2), 1e-3, 0)


@pytest.mark.parametrize("name", ["mobilenet-112-s2", "deeplab-dilated", "multiplier-4", "inception-5x5", "classifier"])
def test_workloads_count_their_multiply_adds(name):
    layer, input = WORKLOADS[name].build()
    assert WORKLOADS[name].macs == layer(input).numel() * layer.weight[0].numel()
