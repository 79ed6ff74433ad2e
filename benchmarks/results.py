"""What a measure finds, and the file that keeps it."""

import json
import statistics
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path


@dataclass
class Entry:
    """One system's samples, one from each round. Without any, the note says why."""

    name: str
    samples: list[float] = field(default_factory=list)
    memory_mib: float | None = None
    note: str = ""

    def median(self) -> float:
        return statistics.median(self.samples)

    def over(self, other: "Entry") -> list[float]:
        """The ratio within each round, so that slow drift in the machine cancels out."""
        if not (self.samples and other.samples):
            return []
        return [a / b for a, b in zip(self.samples, other.samples, strict=True)]


@dataclass
class Comparison:
    title: str
    unit: str
    entries: list[Entry]  # pyplex's is the first
    plotted: bool = False


@dataclass
class Target:
    """Bounds that the median of the samples should keep."""

    name: str
    samples: list[float]
    at_least: float | None = None
    at_most: float | None = None
    below: float | None = None

    @property
    def is_met(self) -> bool:
        median = statistics.median(self.samples)
        return (
            (self.at_least is None or median >= self.at_least)
            and (self.at_most is None or median <= self.at_most)
            and (self.below is None or median < self.below)
        )


@dataclass
class Findings:
    comparisons: list[Comparison] = field(default_factory=list)
    targets: list[Target] = field(default_factory=list)


@dataclass
class Result:
    measure: str
    conditions: str  # the options, the machine and the versions
    findings: Findings
    cpu: str = ""

    def save(self, folder: Path) -> None:
        (folder / f"{self.measure}.json").write_text(json.dumps(asdict(self), indent=1) + "\n")


def read_results(folder: Path, measures: Sequence[str]) -> list[Result]:
    """Leaves out each measure that has no saved result."""
    results = []
    for path in (folder / f"{measure}.json" for measure in measures):
        if not path.exists():
            continue
        saved = json.loads(path.read_text())
        comparisons = [
            Comparison(**{**each, "entries": [Entry(**entry) for entry in each["entries"]]})
            for each in saved["findings"]["comparisons"]
        ]
        targets = [Target(**each) for each in saved["findings"]["targets"]]
        results.append(Result(**{**saved, "findings": Findings(comparisons, targets)}))
    return results
