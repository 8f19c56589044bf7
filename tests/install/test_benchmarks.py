"""The benchmarks' bookkeeping, on made-up figures."""

import pytest
import torch

from benchmarks import families, report, results, summary
from benchmarks.arm import cases
from benchmarks.arm import scorecards as arm
from benchmarks.host import scorecards as host
from benchmarks.results import Results
from benchmarks.scorecard import shortfalls
from tools.aarch64 import board, cyclemodel

SETTING = "avx2, 1 thread"


def seconds(**times):
    return {who: {"seconds": time} for who, time in times.items()}


def test_another_cpu_gets_a_file_of_its_own(tmp_path, monkeypatch):
    monkeypatch.setattr(results, "HOST", tmp_path / "host.json")
    for cpu in ("Cortex-A76", "Intel(R) Xeon(R) @ 2.00GHz", "Cortex-A76"):
        Results({"CPU": cpu}, {("gemm", SETTING, "tiny"): seconds(armops=1)}).merge_into(results.host_file(cpu))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["host-intel-xeon-2.00ghz.json", "host.json"]
    assert Results.load(results.HOST).machine == {"CPU": "Cortex-A76"}
    assert [each.machine for each in results.other_hosts()] == [{"CPU": "Intel(R) Xeon(R) @ 2.00GHz"}]


def test_partial_runs_merge_but_machines_do_not(tmp_path):
    path, first, second = tmp_path / "results.json", ("gemm", SETTING, "tiny"), ("gemm", SETTING, "decode-8")
    Results({"CPU": "a"}, {first: seconds(armops=1), second: seconds(armops=2)}).merge_into(path)
    Results({"CPU": "a"}, {first: seconds(armops=3)}).merge_into(path)
    assert Results.load(path).figures == {first: seconds(armops=3), second: seconds(armops=2)}
    Results({"CPU": "b"}, {first: seconds(armops=4)}).merge_into(path)
    assert Results.load(path).figures == {first: seconds(armops=4)}


def test_shortfalls_list_losses_to_the_fastest_peer_and_missed_targets():
    figures = {
        ("gemm", SETTING, "bert-ffn"): seconds(armops=1, linear=9, mm=8),
        ("gemm", SETTING, "decode-8"): seconds(armops=2, linear=1, mm=5),
        ("gemm", SETTING, "tiny"): seconds(armops=10, linear=1),
    }
    cards = host.scorecards(Results({}, figures))
    assert "gemm, mean of 2: 2.00x, target at least 1x: met" in str(cards[0])
    assert shortfalls(cards).splitlines() == [
        "- Layers: avx2, 1 thread",
        "  - Missed: Slowest layer (`decode-8`): 0.50x, target at least 0.85x",
        "  - `decode-8` runs at 0.500x the speed of torch (linear)",
        "  - `tiny` runs at 0.100x the speed of torch (linear)",
    ]


def test_more_memory_traffic_than_acl_misses_a_target():
    key = ("winograd", arm.N1, "resnet-7")
    ours = Results({}, {key: {"armops": {"cycles": 100, "missed_bytes": 30}}})
    peers = Results({}, {key: {"acl": {"cycles": 200, "missed_bytes": 20}, "torch-eager": cycles(900, 0)}})
    assert arm.layers(ours, peers, arm.N1).shortfalls() == [
        "Missed: winograd, most missed bytes over ACL's (`resnet-7`): 1.50x, target at most 1x"
    ]


def cycles(core, missed_bytes):
    return {"cycles": core, "missed_bytes": missed_bytes}


def test_a_family_is_judged_in_board_cycles_against_float32_peers():
    key = ("families", arm.N1, "detector")
    ours = Results({}, {key: {"armops": cycles(90, 80)}})
    theirs = {"ncnn-float32": cycles(80, 800), "onnxruntime-float32": cycles(140, 80), "ncnn-float16": cycles(40, 80)}
    peers = Results({}, {key: theirs})
    assert arm.families(ours, peers, arm.N1).speedups == {"detector": 1.5}
    half = Results({}, {("families-16", *key[1:]): {"float16": cycles(15, 80)}})
    assert arm.families_in_16_bits(half, peers, arm.N1).speedups == {"detector": 2}


def test_the_stored_arm_figures_share_todays_pricing_and_cover_every_familys_peers():
    ours, peers = Results.load(results.ARM), Results.load(results.ARM_PEERS)
    assert ours.machine == peers.machine == {"CPU": cyclemodel.DESCRIPTION}
    stored = {
        (name, who, core) for core in arm.NAMES for name, each in peers.cases("families", core).items() for who in each
    }
    assert stored == {
        (name, who, core)
        for name in cases.FAMILIES
        for who, cores in cases.family_peers(name).items()
        for core in cores
    }


def test_a_phase_waits_for_its_busiest_core_and_for_the_memory_that_all_share():
    def milliseconds(*phase):
        return board.phase_cycles(phase) / board.CYCLES_A_MILLISECOND

    def work(ms=0, from_memory=0):
        return board.Work(ms * board.CYCLES_A_MILLISECOND, 0, 0, from_memory, 0)

    assert milliseconds(work(5), work(2), work(2), work(1)) == pytest.approx(5.001)
    assert milliseconds(*[work(from_memory=11_500_000)] * 4) == pytest.approx(4)
    assert milliseconds(*[work(1, from_memory=11_500_000)] * 4) == pytest.approx(4.801)


def test_what_one_thread_does_between_two_barriers_is_one_phase():
    alone, idle, looking = ([[0, 0, 64, 0], [[0, runs]]] for runs in (100, 0, 1))
    records = [[alone, idle], [alone, looking], [alone, alone], [alone, idle]]
    phases = board.read_phases(records, cycles_of_block=[10])
    assert [[work.cycles for work in phase] for phase in phases] == [[2000, 10], [1000, 1000], [1000, 0]]
    assert board.figures(phases)["barriers"] == 1


def family_times(ours, **others):
    return seconds(**others) | {"armops": {"seconds": ours, "torch_share": 0.05}}


def test_a_family_without_both_peers_sets_no_speed_target():
    figures = {
        ("families", SETTING, "resnet18"): family_times(1, eager=4, onnxruntime=2, openvino=0.9),
        ("families", SETTING, "vocoder"): family_times(1, eager=9),
    }
    assert [str(target) for target in host.scorecards(Results({}, figures))[0].targets] == [
        "Over the fastest peer, mean of 1: 0.90x, target at least 1.2x",
        "Slowest family (`resnet18`): 0.90x, target at least 0.95x",
        "Most time in torch's operators (`resnet18`): 5.00%, target at most 3%",
    ]


def test_growth_is_judged_only_where_a_plain_copy_keeps_its_speed():
    figures = {
        "armops": {"as listed": 1, "10x batch": 3, "10x area": 1.1},
        "copy": {"as listed": 1, "10x batch": 2, "10x area": 1},
    }
    (target,) = host.scorecards(Results({}, {("family-growth", SETTING, "resnet18"): figures}))[0].targets
    assert (target.measured, target.met) == (1.1, True)


def test_the_page_stays_short_when_every_family_loses():
    measured, modelled, peers = map(Results.load, (results.HOST, results.ARM, results.ARM_PEERS))
    kernels = measured.machine["available kernels"].split()[0]
    for name in families.FAMILIES:
        for threads in ("1 thread", "2 threads"):
            measured.figures["families", f"{kernels}, {threads}", name] = family_times(2, eager=8, openvino=1)
    for name in cases.FAMILIES:
        modelled.figures["families", arm.N1, name] = {"armops": cycles(1e10, 0)}
    page = report.summarised(report.PAGE.read_text(), measured, modelled, peers)
    assert summary.host_families(measured).splitlines()[-1].split()[-6::2] == ["4.00x", "0.50x", "0.50x"]
    assert "| 20 of 20" in " ".join(page.split())
    assert len(page.splitlines()) <= 200


def test_a_family_is_the_same_on_every_load_and_takes_its_larger_inputs():
    (model, input), (again, _) = families.load("upscaler"), families.load("upscaler")
    with torch.no_grad():
        assert torch.equal(model(input), again(input))
    sizes = {name: each.numel() / input.numel() for name, each in families.larger_inputs("upscaler", input).items()}
    assert sizes == {"10x batch": 10, "10x area": 9}
