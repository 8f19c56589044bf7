"""Draws speed-ups as bars that start at parity."""

from collections.abc import Mapping
from pathlib import Path

from matplotlib.figure import Figure

from .summary import Series

_COLOURS = ("#1f6fb2", "#e69f00")


def draw(panels: Mapping[str, Series], path: Path) -> None:
    """A row of bars for each title. The scale is logarithmic, so a loss is as long as the same gain."""
    figure = Figure(figsize=(10, 3.1 * len(panels)), layout="constrained")
    for axes, (title, series) in zip(figure.subplots(len(panels), squeeze=False)[:, 0], panels.items(), strict=True):
        cases = list(dict.fromkeys(case for speedups in series.values() for case in speedups))
        width, crowded = 0.8 / len(series), len(cases) > 8
        for index, (label, speedups) in enumerate(series.items()):
            places = [cases.index(case) - 0.4 + (index + 0.5) * width for case in speedups]
            heights = [speedup - 1 for speedup in speedups.values()]
            bars = axes.bar(places, heights, width, bottom=1, label=label, color=_COLOURS[index])
            axes.bar_label(
                bars,
                [f"{each:.1f}" if crowded else f"{each:.2f}x" for each in speedups.values()],
                fontsize=6 if crowded else 9,
            )
        values = [speedup for speedups in series.values() for speedup in speedups.values()]
        axes.set_yscale("log")
        ticks = [0.25, 0.5, 0.7, 1, 1.5, 2, 3, 5, 10, 20]
        axes.set_yticks(ticks, [f"{tick:g}x" for tick in ticks])
        axes.set_ylim(min(1, *values) / 1.15, max(1, *values) ** 1.2 * 1.1)
        axes.minorticks_off()
        axes.set_xticks(range(len(cases)), cases, **({"rotation": 40, "ha": "right", "fontsize": 8} if crowded else {}))
        axes.axhline(1, color="black", linewidth=0.8)
        axes.margins(x=0.01)
        axes.spines[["top", "right"]].set_visible(False)
        axes.set_title(title, loc="left", fontsize=11)
        axes.legend(frameon=False, ncols=len(series), loc="upper right", borderaxespad=0)
    figure.savefig(path, dpi=110)
