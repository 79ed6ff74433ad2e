"""Results as a picture: a panel of bars for each model."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from benchmarks.report import number, quartiles
from benchmarks.results import Comparison

_OURS, _THEIRS = "#1f6fb2", "#a9b0b8"
_STYLE = {
    "font.size": 8,
    "font.family": "sans-serif",
    "font.sans-serif": ["DejaVu Sans"],
    "svg.fonttype": "none",  # Text stays text, which keeps the file small.
    "svg.hashsalt": "",  # The same results give the same file.
}


def _panel(axes: Any, comparison: Comparison, cpu: str) -> None:
    entries = [entry for entry in comparison.entries if entry.samples]
    for row, entry in enumerate(entries):
        low, median, high = quartiles(entry.samples)
        axes.barh(row, median, color=_OURS if "pyplex" in entry.name else _THEIRS)
        axes.plot([low, high], [row, row], color="black", linewidth=1)
        axes.annotate(number(median), (high, row), (3, 0), textcoords="offset points", va="center")
    axes.set_yticks(range(len(entries)), [entry.name.replace("`", "") for entry in entries])
    axes.set_title(f"{comparison.title}\n{comparison.unit}, {cpu}", loc="left", fontsize=9)
    axes.set_xticks([])
    axes.tick_params(length=0)
    axes.margins(x=0.2)
    axes.invert_yaxis()
    axes.spines[["top", "right", "bottom"]].set_visible(False)


def draw(comparisons: Sequence[tuple[Comparison, str]], path: Path) -> None:
    """Takes each comparison with the name of its CPU."""
    columns = min(2, len(comparisons))
    rows = -(-len(comparisons) // columns)
    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=(4.8 * columns, 2.6 * rows), layout="constrained")
        for place, (comparison, cpu) in enumerate(comparisons, 1):
            _panel(figure.add_subplot(rows, columns, place), comparison, cpu)
        figure.savefig(path, format="svg", metadata={"Date": None})
