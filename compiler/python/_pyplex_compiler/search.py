"""Finds the largest modules that compile: it tries the outermost, and then what those call."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from .errors import Refusal
from .recording import Usage
from .report import Row, name_pattern
from .variants import RegionCompiler, Workshop

# Of the model's time, for all the repeats of a layer together. Less is not worth a build.
_MIN_SHARE = 0.02


def compile_regions(
    whole: Usage, usages: list[Usage], workshop: Workshop
) -> tuple[list[dict[str, Any]], list[Row]]:
    """Returns the manifest's regions, and a row for each module that was considered."""
    seconds_by_pattern: defaultdict[tuple[str, type], float] = defaultdict(float)
    for usage in usages:
        seconds_by_pattern[name_pattern(usage.name), type(usage.module)] += usage.seconds
    entries, rows = [], []
    seen = set()
    pending = list(whole.callees)
    while pending:
        usage = pending.pop(0)
        if usage in seen or usage.seconds == 0:
            continue
        seen.add(usage)
        kind = type(usage.module)
        row = Row(usage.name, kind.__name__, usage.seconds / whole.seconds, False, "")
        if seconds_by_pattern[name_pattern(usage.name), kind] < _MIN_SHARE * whole.seconds:
            rows.append(row._replace(note="it takes too little of the time"))
            continue
        try:
            compiler = RegionCompiler(usage, workshop)
            compiler.compile()
        except Refusal as refusal:
            rows.append(row._replace(note=str(refusal)))
            pending[:0] = usage.callees
            continue
        if not compiler.variants:
            rows.append(row._replace(note="compiling gains too little", gain=compiler.gain))
            continue
        entries.append(compiler.entry(compiler.variants))
        is_dynamic = any(variant.is_dynamic for variant in compiler.variants)
        note = "for other sizes too" if is_dynamic else "for the examples' sizes"
        error = max(variant.error for variant in compiler.variants)
        rows.append(row._replace(compiled=True, note=note, gain=compiler.gain, error=error))
    return entries, rows
