"""Measurements, and the JSON files that hold them. A partial run replaces only the cases that it measured."""

import dataclasses
import json
import re
from pathlib import Path

DIRECTORY = Path(__file__).resolve().parent / "results"
HOST, ARM, ARM_PEERS = DIRECTORY / "host.json", DIRECTORY / "arm.json", DIRECTORY / "arm_peers.json"

Figures = dict[str, dict[str, float]]  # By contender, then by quantity, such as "seconds" or "cycles".
Key = tuple[str, str, str]  # The suite, the setting (a core, or kernels and threads) and the case.


@dataclasses.dataclass
class Results:
    machine: dict[str, str] = dataclasses.field(default_factory=dict)
    figures: dict[Key, Figures] = dataclasses.field(default_factory=dict)

    @staticmethod
    def load(path: Path) -> "Results":
        if not path.exists():
            return Results()
        stored = json.loads(path.read_text())
        return Results(stored["machine"], {(r["suite"], r["setting"], r["case"]): r["figures"] for r in stored["rows"]})

    def merge_into(self, path: Path) -> None:
        """Figures from another CPU are dropped, so that a file never mixes two machines."""
        stored = Results.load(path)
        kept = stored.figures if stored.machine.get("CPU") == self.machine.get("CPU") else {}
        rows = [
            json.dumps({"suite": suite, "setting": setting, "case": case, "figures": figures})
            for (suite, setting, case), figures in (kept | self.figures).items()
        ]
        # A line a case keeps diffs readable.
        path.write_text(f'{{"machine": {json.dumps(self.machine)},\n"rows": [\n' + ",\n".join(rows) + "\n]}\n")

    def settings(self, *suites: str) -> list[str]:
        return sorted({setting for suite, setting, _ in self.figures if suite in suites})

    def cases(self, suite: str, setting: str) -> dict[str, Figures]:
        return {key[2]: figures for key, figures in self.figures.items() if key[:2] == (suite, setting)}


def host_file(cpu: str) -> Path:
    """`HOST` belongs to the CPU that the manual summarises. Each other CPU gets a file beside it."""
    if Results.load(HOST).machine.get("CPU", cpu) == cpu:
        return HOST
    words = re.findall("[a-z0-9.]+", cpu.lower().replace("(r)", ""))
    return HOST.with_name(f"host-{'-'.join(words)}.json")


def other_hosts() -> list[Results]:
    return [Results.load(path) for path in sorted(HOST.parent.glob("host-*.json"))]


def best(figures: Figures, quantity: str, *excluded: str) -> tuple[float, str]:
    """The least of a quantity among the contenders that are not excluded, and whose it is."""
    return min((each[quantity], name) for name, each in figures.items() if name not in excluded)
