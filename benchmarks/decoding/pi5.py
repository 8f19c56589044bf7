"""Models a token of a decoder with Qwen2.5-0.5B's sizes in int4 on a Raspberry Pi 5, with `generate`'s Python."""

from tools.aarch64 import board, cyclemodel

from .. import results
from ..results import Results
from .scorecard import HEAD_SHARE, LAYERS, MODELLED_LAYERS, TOKEN, pi5_token

_GUEST = ["-m", "benchmarks.decoding.pi5_guest"]


def main() -> None:
    figures = {
        each.name: {"cycles": round(cyclemodel.board_cycles(each.cycles, each.missed_bytes))}
        for each in cyclemodel.model([*_GUEST, "python"], "neoverse-n1")
    }
    for each in cyclemodel.model_pi5([*_GUEST, "kernels"]):
        times = {"layers": LAYERS // MODELLED_LAYERS, "head": HEAD_SHARE}[each.name]
        modelled = board.figures(each.phases)
        figures[each.name] = {"cycles": times * modelled["elapsed_cycles"], "bytes": times * modelled["memory_bytes"]}
    run = Results(Results.load(results.ARM).machine, {TOKEN: {name: dict(each) for name, each in figures.items()}})
    run.merge_into(results.ARM)
    print(pi5_token(run))


if __name__ == "__main__":
    main()
