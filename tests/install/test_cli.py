import re
import subprocess
import sys
from functools import partial

import pytest
import torch

import torch_armops as armops
from torch_armops._cli import bench, networks, report, timing
from torch_armops._cli.main import main
from torch_armops._cli.workloads import WORKLOADS
from torch_armops._ops.encoding import PRECISIONS


def test_info_names_the_forced_kernels_and_caches(monkeypatch):
    monkeypatch.setenv("TORCH_ARMOPS_CACHES", "48,8192")
    monkeypatch.setenv("TORCH_ARMOPS_ISA", "portable")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    output = subprocess.check_output([sys.executable, "-m", "torch_armops", "info"], text=True)
    shown = {line[:18].strip(): line[19:] for line in output.splitlines()}
    assert shown["kernels"] == "portable"
    assert shown["available kernels"].split() == armops.available_isas()
    assert shown["torch"] == torch.__version__
    assert shown["threads"] == "1"
    assert shown["caches of a core"] == "L1 48 KiB, L2 4096 KiB"  # The largest that is believed.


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
    [
        ([], "required"),
        (["bench", "--threads", "0"], "positive integer"),
        (["bench", "file", "--models"], "not allowed"),
        (["bench", "file", "--shapes", "1,a"], "'1,a' is not a shape"),
        (["bench", "--shapes", "1,2"], "needs a file"),
        (["bench", "--only", "vgg"], "vgg-56"),
        (["bench", "--models", "--only", "vgg-56"], "no model is named vgg-56; choose from resnet18"),
    ],
)
def test_bad_arguments_are_explained(arguments, message, capsys):
    with pytest.raises(SystemExit):
        main(arguments)
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("wrong", [torch.full((2,), 1.01), torch.tensor([1, torch.nan]), torch.ones(1, 2)])
def test_a_wrong_result_stops_the_run(wrong):
    with pytest.raises(RuntimeError, match="broken gives a wrong result"):
        timing.check_all({"right": lambda: torch.ones(2), "broken": lambda: wrong}, torch.ones(2), 1e-3)


@pytest.mark.parametrize("name", ["mobilenet-112-s2", "deeplab-dilated", "multiplier-4", "inception-5x5", "classifier"])
def test_workloads_count_their_multiply_adds(name):
    layer, input = WORKLOADS[name].build()
    assert WORKLOADS[name].macs == layer(input).numel() * layer.weight[0].numel()


@pytest.fixture
def quick_report(monkeypatch):
    monkeypatch.setitem(networks.NETWORKS, "images", (partial(networks.convolutions, 3, 8), (1, 3, 16, 16)))
    monkeypatch.setitem(networks.NETWORKS, "tokens", (partial(networks.Transformer, 64, 1), (1, 4, 64)))
    monkeypatch.setattr(report, "measure", partial(report.measure, seconds=0))


def table_in(text):
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in text.splitlines() if line.startswith("|")][2:]


def test_the_report_has_each_precision_and_nothing_private(quick_report, capsys, monkeypatch):
    monkeypatch.setenv("TORCH_ARMOPS_BLAS", "/home/someone/libopenblas.so")
    main(["bench", "--models", "--only", "images", "tokens"])
    text = capsys.readouterr().out
    rows = table_in(text)
    assert [row[1] for row in rows if row[0] == "images"] == ["float32", "float16", "bfloat16", "quantize"]
    assert [row[1] for row in rows if row[0] == "tokens"] == ["float32", *PRECISIONS]
    assert all(row[-1] == "ok" and float(row[5].rstrip("x")) > 0 for row in rows)
    assert f"- torch: {torch.__version__}" in text and "- BLAS: libopenblas.so" in text
    assert "someone" not in text and not re.search(r"(^|\s)/\w", text)


def test_the_report_survives_faults_and_shows_them(quick_report, capsys, monkeypatch):
    def faulty(model, input, precision):
        if precision == "float16":
            raise OSError("/home/someone")
        return model if precision == "float32" else lambda x: -model(x)

    monkeypatch.setattr(report, "_frozen", faulty)
    with pytest.raises(SystemExit, match="3 of the 4 checks failed"):
        main(["bench", "--models", "--only", "images"])
    text = capsys.readouterr().out
    assert [row[-1] for row in table_in(text)] == ["ok", "FAILED: OSError", "WRONG", "WRONG"]
    assert "someone" not in text


@pytest.mark.parametrize(("name", "parameters"), [("resnet18", 11_689_512), ("mobilenetv2", 3_504_872)])
def test_the_networks_have_their_namesakes_sizes(name, parameters):
    assert sum(each.numel() for each in networks.NETWORKS[name][0]().parameters()) == parameters


def test_torch_may_be_inexact_only_when_the_user_asked_for_it(monkeypatch):
    exact = torch.nn.functional.linear

    def in_bfloat16(input, weight, bias=None):
        rounded = [each.bfloat16().float() if each.dtype == torch.float32 else each for each in (input, weight)]
        return exact(*rounded, bias)

    monkeypatch.setattr(torch.nn.functional, "linear", in_bfloat16)
    monkeypatch.delenv("ONEDNN_DEFAULT_FPMATH_MODE", raising=False)
    monkeypatch.setenv("DNNL_DEFAULT_FPMATH_MODE", "STRICT")
    with pytest.raises(RuntimeError, match="linear gives a wrong result"):
        bench.time_layer(WORKLOADS["tiny"], 0)
    monkeypatch.setenv("DNNL_DEFAULT_FPMATH_MODE", "BF16")
    assert bench.time_layer(WORKLOADS["tiny"], 0).keys() >= {"armops", "linear"}
