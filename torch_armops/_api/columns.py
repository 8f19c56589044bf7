"""How the reports print."""

from collections.abc import Sequence


def in_columns(lines: Sequence[Sequence[str]]) -> str:
    """The first line has the titles."""
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    aligns = [">" if title in ("count", "ms", "share") else "<" for title in lines[0]]
    return "\n".join("  ".join(map("{:{}{}}".format, line, aligns, widths)).rstrip() for line in lines)
