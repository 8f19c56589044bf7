"""A table of measurements with the targets that they meet or miss, for the terminal and for the docs."""

import dataclasses
import statistics
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from torch_armops._cli.markdown import markdown


class Target(NamedTuple):
    what: str
    measured: float
    goal: float
    unit: str = "x"
    at_most: bool = False

    @property
    def met(self) -> bool:
        return self.measured <= self.goal if self.at_most else self.measured >= self.goal

    def __str__(self) -> str:
        bound = "at most" if self.at_most else "at least"
        return f"{self.what}: {self.measured:.2f}{self.unit}, target {bound} {self.goal:g}{self.unit}"


@dataclasses.dataclass
class Scorecard:
    title: str
    header: list[str]
    rows: list[list[str]] = dataclasses.field(default_factory=list)
    targets: list[Target] = dataclasses.field(default_factory=list)
    losses: list[str] = dataclasses.field(default_factory=list)
    speedups: dict[str, float] = dataclasses.field(default_factory=dict)

    def speedup(self, case: str, ours: float, theirs: float, peer: str) -> str:
        """Records a comparison of two costs, and returns its cell."""
        ratio = self.speedups[case] = theirs / ours
        if ratio < 1:
            self.losses.append(f"`{case}` runs at {ratio:.3f}x the speed of {peer}")
        return f"{ratio:.2f}x"

    def target_mean(self, kind: str, ratios: Mapping[str, float], goal: float) -> None:
        if ratios:
            self.targets.append(
                Target(f"{kind}, mean of {len(ratios)}", statistics.geometric_mean(ratios.values()), goal)
            )

    def target_worst(
        self, what: str, ratios: Mapping[str, float], goal: float, at_most: bool = False, unit: str = "x"
    ) -> None:
        if ratios:
            case = (max if at_most else min)(ratios, key=ratios.__getitem__)
            self.targets.append(Target(f"{what} (`{case}`)", ratios[case], goal, unit, at_most))

    def shortfalls(self) -> list[str]:
        return [*(f"Missed: {target}" for target in self.targets if not target.met), *self.losses]

    def __str__(self) -> str:
        verdicts = "\n".join(f"- {target}: {'met' if target.met else '**missed**'}" for target in self.targets)
        return f"### {self.title}\n\n{markdown(self.header, self.rows)}\n\n{verdicts}".rstrip()


def render(cards: Iterable[Scorecard]) -> str:
    return "\n\n".join(str(card) for card in cards if card.rows)


def shortfalls(cards: list[Scorecard]) -> str:
    lines = []
    for card in cards:
        if card.shortfalls():
            lines += [f"- {card.title}", *(f"  - {each}" for each in card.shortfalls())]
    return "\n".join(lines) or "None among the stored results."
