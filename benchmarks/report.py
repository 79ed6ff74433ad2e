"""Results as Markdown."""

import math
import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks.results import Comparison, Result, Target
from benchmarks.settings import BenchmarkError

BEGIN = "<!-- benchmarks/run --write-docs writes from here -->"
END = "<!-- to here -->"


def quartiles(samples: Sequence[float]) -> Sequence[float]:
    if len(samples) == 1:
        return [samples[0]] * 3
    return statistics.quantiles(samples, method="inclusive")


def number(value: float) -> str:
    """To three significant digits, or as a whole number if that has more."""
    if abs(value) >= 99.95 or (value >= 10 and value == int(value)) or value == 0:
        return f"{value:,.0f}"
    return f"{value:.{2 - math.floor(math.log10(abs(value)))}f}"


def _summary(samples: Sequence[float]) -> str:
    if not samples:
        return ""
    low, median, high = quartiles(samples)
    return number(median) + (f" ({number(low)} to {number(high)})" if low != high else "")


def _row(*cells: str) -> str:
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def _head(*cells: str) -> list[str]:
    return ["", _row(*cells), "|" + "---|" * len(cells)]


def _target_row(target: Target, cpu: str) -> str:
    limits = {"at least": target.at_least, "at most": target.at_most, "under": target.below}
    limit = ", ".join(f"{word} {value:.3g}" for word, value in limits.items() if value is not None)
    verdict = "not measured" if not target.samples else "met" if target.is_met else "**missed**"
    return _row(target.name, _summary(target.samples), limit, verdict, cpu)


def _comparison_rows(comparison: Comparison, cpu: str) -> Iterator[str]:
    yield _row(f"**{comparison.title}**", f"**{comparison.unit}**", "", "", cpu)
    first = comparison.entries[0]
    for entry in comparison.entries:
        yield _row(
            entry.name,
            _summary(entry.samples) or "not run",
            "" if entry is first else _summary(first.over(entry)),
            "" if entry.memory_mib is None else f"{entry.memory_mib:,.0f}",
            entry.note,
        )


def targets(results: Sequence[Result]) -> str:
    measures: dict[str, list[str]] = {}
    for result in results:
        measures.setdefault(result.conditions, []).append(result.measure)
    lines = [
        f"- {conditions}" + (f": {', '.join(names)}." if len(measures) > 1 else ".")
        for conditions, names in measures.items()
    ]
    lines += _head("Measure", "Median (quartiles)", "Target", "Verdict", "CPU")
    lines += [
        _target_row(each, result.cpu) for result in results for each in result.findings.targets
    ]
    return "\n".join(lines)


def tables(results: Sequence[Result]) -> str:
    """The targets, and then every system's own figures."""
    lines = [targets(results)]
    lines += _head("System", "Median (quartiles)", "The first / this", "MiB in all", "Note")
    for result in results:
        for comparison in result.findings.comparisons:
            lines += _comparison_rows(comparison, result.cpu)
    return "\n".join(lines)


def replace_marked_part(page: Path, text: str) -> None:
    before, begin, rest = page.read_text().partition(BEGIN)
    _, end, after = rest.partition(END)
    if not (begin and end):
        raise BenchmarkError(f"{page} lacks the lines {BEGIN} and {END}")
    page.write_text(f"{before}{BEGIN}\n\n{text}\n\n{END}{after}")
