"""Prices AArch64 basic blocks with llvm-mca. A block's code is its instruction words in hexadecimal."""

import json
import re
import subprocess
from collections.abc import Sequence
from typing import NamedTuple

_FEATURES = "-mattr=+v8.6a,+fullfp16,+fp16fml,+dotprod,+i8mm,+bf16,+sve2"
_ITERATIONS = 50
_DIGITS = 8
# Instructions a cycle, where Arm's optimisation guide for the core differs from LLVM's model.
DISPATCH_WIDTHS = {"neoverse-n1": 4}


class Price(NamedTuple):
    cycles: float
    listing: list[str]


def instruction_count(code: str) -> int:
    return len(code) // _DIGITS


def _run(command: list[str], text: str) -> str:
    return subprocess.run(command, input=text, capture_output=True, text=True, check=True).stdout


def _disassemble(codes: Sequence[str]) -> list[list[str]]:
    words = [bytes.fromhex(code[i : i + _DIGITS])[::-1] for code in codes for i in range(0, len(code), _DIGITS)]
    source = "\n".join(" ".join(map(hex, word)) for word in words)
    listing = _run(["llvm-mc-22", "--disassemble", "-triple=aarch64", _FEATURES], source)
    lines = [" ".join(line.split("//")[0].split()) for line in listing.splitlines()]
    lines = [line for line in lines if line and not line.startswith(".")]
    if len(lines) != len(words):
        raise RuntimeError(f"a block holds an instruction outside {_FEATURES}")
    remaining = iter(lines)
    return [[next(remaining) for _ in range(instruction_count(code))] for code in codes]


def _loops_on_itself(listing: list[str]) -> bool:
    branch = re.fullmatch(r"(?:b\.\w+|cbn?z|tbn?z)\s.*#-(\d+)", listing[-1])
    return branch is not None and int(branch[1]) == 4 * (len(listing) - 1)


def price(codes: Sequence[str], core: str) -> dict[str, Price]:
    """Cycles a run: simulated for a loop, whose latency chains count; else the block's throughput bound."""
    if not codes:
        return {}
    listings = _disassemble(codes)
    source = ""
    for listing in listings:
        # llvm-mca charges a call 100 cycles, although the callee is priced on its own.
        body = ["nop" if re.match(r"(blr?|svc)\s", line) else line for line in listing]
        source += "# LLVM-MCA-BEGIN\n" + "\n".join(body) + "\n# LLVM-MCA-END\n"
    command = ["llvm-mca-22", "-mtriple=aarch64", f"-mcpu={core}", _FEATURES, f"-iterations={_ITERATIONS}", "--json"]
    command += ["--all-views=false", "--summary-view", "--skip-unsupported-instructions=lack-sched"]
    if core in DISPATCH_WIDTHS:
        command.append(f"-dispatch={DISPATCH_WIDTHS[core]}")
    summaries = [item["SummaryView"] for item in json.loads(_run(command, source))["CodeRegions"]]
    return {
        code: Price(
            each["TotalCycles"] / _ITERATIONS if _loops_on_itself(listing) else each["BlockRThroughput"], listing
        )
        for code, listing, each in zip(codes, listings, summaries, strict=True)
    }
