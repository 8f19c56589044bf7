"""The benchmarks' bookkeeping, on made-up figures."""

from benchmarks.arm import scorecards as arm
from benchmarks.host import scorecards as host
from benchmarks.results import Results
from benchmarks.scorecard import shortfalls

SETTING = "avx2, 1 thread"


def seconds(**times):
    return {who: {"seconds": time} for who, time in times.items()}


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
    peers = Results({}, {key: {"acl": {"cycles": 200, "missed_bytes": 20}, "torch-eager": {"cycles": 900}}})
    assert arm.layers(ours, peers, arm.N1).shortfalls() == [
        "Missed: winograd, most missed bytes over ACL's (`resnet-7`): 1.50x, target at most 1x"
    ]
