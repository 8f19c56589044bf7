"""Modelled Arm cycles for any Python code, PyTorch's own kernels included.

    python -m tools.aarch64.cyclemodel [--core neoverse-n1] [--hot 5] [--full] script.py [arguments]

The script runs under QEMU on one thread and marks its work with `tools.aarch64.region.region(name)`. Every basic
block that ran is priced with llvm-mca's model of the core. That gives core cycles, in which every load hits L1. Board
cycles add the time to fetch the bytes that missed a cold 1 MiB cache.
"""

import argparse
import json
import os
import subprocess
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from . import lane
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


def board_cycles(core_cycles: float, missed_bytes: float) -> float:
    return core_cycles + missed_bytes / _MISSED_BYTES_A_CYCLE


def _priced(record: dict[str, Any], core: str, prices: dict[str, Price]) -> Region:
    runs: Counter[str] = Counter()
    for count, code in record["blocks"]:
        runs[code] += count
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
    return Region(record["name"], round(cycles), total, record["missed_bytes"], blocks)


def model(arguments: Sequence[str], core: str, variables: Mapping[str, str] | None = None) -> Iterator[Region]:
    """Runs the lane's Python with `arguments` and extra environment `variables`, and yields each region as it ends."""
    reader, writer = os.pipe()
    environment = os.environ | {
        **(variables or {}),
        "ARM_CPU": CORES[core],
        "QEMU_PLUGIN": f"{lane.DIRECTORY}/blockcount.so,out=/dev/fd/{writer}",
        "OMP_NUM_THREADS": "1",
        "PYTHONHASHSEED": "0",  # So that dictionary probes repeat from run to run.
    }
    prices: dict[str, Price] = {}  # Regions share most of the interpreter's blocks.
    with (
        subprocess.Popen([lane.PYTHON, *arguments], env=environment, pass_fds=[writer]) as guest,
        open(reader) as trace,
    ):
        os.close(writer)
        for line in trace:
            if line.endswith("\n"):  # A guest that fails inside a region leaves half a record.
                yield _priced(json.loads(line), core, prices)
    if guest.returncode:
        raise subprocess.CalledProcessError(guest.returncode, guest.args)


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
    parser.add_argument("--core", choices=CORES, default="neoverse-n1")
    add_listing_options(parser)
    parser.add_argument("script")
    parser.add_argument("arguments", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    print("region\tcore\tcycles\tinstructions\tmissed_bytes\tboard_cycles")
    for region in model([options.script, *options.arguments], options.core):
        row = f"{region.name}\t{options.core}\t{region.cycles}\t{region.instructions}\t{region.missed_bytes}"
        row += f"\t{board_cycles(region.cycles, region.missed_bytes):.0f}"
        print(row, *hot_blocks(region, options.hot, options.full), sep="\n", flush=True)


if __name__ == "__main__":
    main()
