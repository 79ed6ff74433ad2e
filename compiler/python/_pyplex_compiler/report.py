"""The table that `pyplex optimize` ends with, and that the file keeps for `pyplex inspect`."""

from __future__ import annotations

import re
from typing import Any, NamedTuple


class Row(NamedTuple):
    module: str
    type: str
    share: float  # of the eager model's time
    compiled: bool
    note: str  # how it was compiled, or why it was not
    gain: float | None = None
    error: float | None = None


def make_report(rows: list[Row], gain: float | None, platform: dict[str, str]) -> dict[str, Any]:
    lines = _table(rows)
    if gain is not None:
        lines.append(f"The whole model runs {gain:.2f} times as fast on the examples.")
        lines.append("Compiled for " + ", ".join(f"{k} {v}" for k, v in platform.items()) + ".")
    modules = [row._asdict() for row in rows]
    return {"gain": gain, "platform": platform, "modules": modules, "text": lines}


def name_pattern(name: str) -> str:
    """The same for the repeats of a layer."""
    return re.sub(r"(?<=[.[])\d+\b", "*", name)


def _table(rows: list[Row]) -> list[str]:
    # Repeated layers share a line, which has their least gain and their largest error.
    groups: dict[tuple[str, str, str], list[Row]] = {}
    for row in rows:
        groups.setdefault((name_pattern(row.module), row.type, row.note), []).append(row)
    cells = [["Module", "Type", "Time", "Gain", "Error", ""]]
    for (pattern, kind, note), group in groups.items():
        gains = [row.gain for row in group if row.gain is not None]
        errors = [row.error for row in group if row.error is not None]
        cells.append(
            [
                f"{pattern} ({len(group)})" if len(group) > 1 else group[0].module,
                kind,
                f"{sum(row.share for row in group):.0%}",
                f"{min(gains):.2f}" if gains else "-",
                f"{max(errors):.0e}" if errors else "-",
                f"compiled {note}" if group[0].compiled else f"eager, because {note}",
            ]
        )
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, line, widths)).rstrip() for line in cells]
