"""Modelled Arm cycles for any Python code, PyTorch's own kernels included.

    python -m tools.aarch64.cyclemodel [--core neoverse-n1 | --pi5 4] [--hot 5] [--full] script.py [arguments]

The script runs under QEMU on one thread and marks its work with `tools.aarch64.region.region(name)`. Every basic
block that ran is priced with llvm-mca's model of the core. That gives core cycles, in which every load hits L1. Board
cycles add the time to fetch the bytes that missed a cold 1 MiB cache.

With `--pi5`, it runs on that many threads of a Raspberry Pi 5, with that board's caches and memory.
"""

import argparse
import itertools
import json
import os
import subprocess
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from . import board, lane
from .pricing import DISPATCH_WIDTHS, Price, instruction_count, price

# llvm-mca's name for a core, and the QEMU CPU that offers the same instructions.
CORES = {
    "neoverse-n1": "neoverse-n1",
    "neoverse-v1": "max,pauth-impdef=on,sme=off,sve-default-vector-length=32",
    "neoverse-v2": "max,pauth-impdef=on,sme=off,sve-default-vector-length=16",
}
# Stored beside the figures, so that those of another pricing are never mixed in.
DESCRIPTION = "llvm-mca 22, " + ", ".join(f"{core} at dispatch {width}" for core, width in DISPATCH_WIDTHS.items())
_MISSED_BYTES_A_CYCLE = 8  # Fitted to published times of a Raspberry Pi 5; see docs/performance.md.
_PI5_CORE = "neoverse-n1"  # It derives from that board's Cortex-A76.
_PRICED_SHARE = 0.995  # The coldest instructions beyond this share are priced at _COLD_IPC.
_COLD_IPC = 2
_BRIEF_INSTRUCTIONS = 4


class Block(NamedTuple):
    runs: int
    price: Price

    @property
    def cycles(self) -> float:
        return self.runs * self.price.cycles


class Region(NamedTuple):
    name: str
    cycles: int
    instructions: int
    missed_bytes: int
    blocks: list[Block]  # The costliest first.
    phases: Sequence[board.Phase] = ()


def board_cycles(core_cycles: float, missed_bytes: float) -> float:
    return core_cycles + missed_bytes / _MISSED_BYTES_A_CYCLE


def _priced(name: str, runs: Counter[str], missed_bytes: int, core: str, prices: dict[str, Price]) -> Region:
    executed = Counter({code: count * instruction_count(code) for code, count in runs.items()})
    total = cold = executed.total()
    hot = []
    for code, instructions in executed.most_common():
        if cold <= total * (1 - _PRICED_SHARE):
            break
        hot.append(code)
        cold -= instructions
    prices.update(price([code for code in hot if code not in prices], core))
    blocks = sorted((Block(runs[code], prices[code]) for code in hot), key=lambda block: -block.cycles)
    cycles = sum(block.cycles for block in blocks) + cold / _COLD_IPC
    return Region(name, round(cycles), total, missed_bytes, blocks)


def _records(plugin: str, arguments: Sequence[str], core: str, variables: Mapping[str, str]) -> Iterator[Any]:
    reader, writer = os.pipe()
    environment = os.environ | {
        **variables,
        "ARM_CPU": CORES[core],
        "QEMU_PLUGIN": f"{lane.DIRECTORY}/{plugin}.so,out=/dev/fd/{writer}",
        "PYTHONHASHSEED": "0",  # So that dictionary probes repeat from run to run.
    }
    with (
        subprocess.Popen([lane.PYTHON, *arguments], env=environment, pass_fds=[writer]) as guest,
        open(reader) as trace,
    ):
        os.close(writer)
        for line in trace:
            if line.endswith("\n"):  # A guest that fails inside a region leaves half a record.
                yield json.loads(line)
    if guest.returncode:
        raise subprocess.CalledProcessError(guest.returncode, guest.args)


def model(arguments: Sequence[str], core: str, variables: Mapping[str, str] | None = None) -> Iterator[Region]:
    """Runs the lane's Python with `arguments` and extra environment `variables`, and yields each region as it ends."""
    prices: dict[str, Price] = {}  # Regions share most of the interpreter's blocks.
    for record in _records("blockcount", arguments, core, {**(variables or {}), "OMP_NUM_THREADS": "1"}):
        runs: Counter[str] = Counter()
        for count, code in record["blocks"]:
            runs[code] += count
        yield _priced(record["name"], runs, record["missed_bytes"], core, prices)


def model_pi5(
    arguments: Sequence[str], threads: int = board.CORES, variables: Mapping[str, str] | None = None
) -> Iterator[Region]:
    """As `model`, on a Raspberry Pi 5. Each region has its `phases`, and its other figures are of all threads."""
    environment = {
        **(variables or {}),
        "ARM_BOARD": "pi5",
        "OMP_NUM_THREADS": str(threads),
        "OPENBLAS_NUM_THREADS": "1",
        "OMP_WAIT_POLICY": "passive",  # libgomp spins without a hint, which would count as work.
        "TORCH_ARMOPS_CPUS": str(board.CORES),
        "TORCH_ARMOPS_CACHES": "64,512",
    }
    prices: dict[str, Price] = {}
    for record in _records("board", arguments, _PI5_CORE, environment):
        codes = record["blocks"]
        runs: Counter[str] = Counter()
        for _, blocks in itertools.chain.from_iterable(record["phases"]):
            for block, count in blocks:
                runs[codes[block]] += count
        region = _priced(record["name"], runs, 0, _PI5_CORE, prices)
        cycles = [prices[code].cycles if code in prices else instruction_count(code) / _COLD_IPC for code in codes]
        phases = board.read_phases(record["phases"], cycles)
        yield region._replace(missed_bytes=sum(map(board.memory_bytes, phases)), phases=phases)


def describe_pi5(region: Region) -> str:
    figures = board.figures(region.phases)
    milliseconds = figures["elapsed_cycles"] / board.CYCLES_A_MILLISECOND
    return f"{milliseconds:.2f} ms: " + ", ".join(f"{value:,} {name}" for name, value in figures.items())


def hot_blocks(region: Region, count: int, full: bool) -> list[str]:
    """Lines that describe the costliest blocks: one each, or with `full` their whole listings."""
    lines = []
    for block in region.blocks[:count]:
        cycles, listing = block.price
        mix = Counter(line.split()[0] for line in listing).most_common(3)
        lines.append(
            f"  {block.cycles / region.cycles:4.0%} {block.runs:8} runs of {cycles:6.1f} cycles, {len(listing):3} "
            f"instructions ({', '.join(f'{n} {name}' for name, n in mix)}): "
            + ("" if full else "; ".join(listing[:_BRIEF_INSTRUCTIONS]))
        )
        if full:
            lines += [f"         {line}" for line in listing]
    return lines


def add_listing_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--hot", type=int, default=0, metavar="N", help="show each region's N costliest blocks")
    parser.add_argument("--full", action="store_true", help="list every instruction of those blocks")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    machine = parser.add_mutually_exclusive_group()
    machine.add_argument("--core", choices=CORES, default="neoverse-n1")
    machine.add_argument("--pi5", type=int, choices=range(1, board.CORES + 1), metavar="THREADS")
    add_listing_options(parser)
    parser.add_argument("script")
    parser.add_argument("arguments", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    if options.pi5:
        for region in model_pi5([options.script, *options.arguments], options.pi5):
            row = f"{region.name}\t{describe_pi5(region)}"
            print(row, *hot_blocks(region, options.hot, options.full), sep="\n", flush=True)
        return
    print("region\tcore\tcycles\tinstructions\tmissed_bytes\tboard_cycles")
    for region in model([options.script, *options.arguments], options.core):
        row = f"{region.name}\t{options.core}\t{region.cycles}\t{region.instructions}\t{region.missed_bytes}"
        row += f"\t{board_cycles(region.cycles, region.missed_bytes):.0f}"
        print(row, *hot_blocks(region, options.hot, options.full), sep="\n", flush=True)


if __name__ == "__main__":
    main()
