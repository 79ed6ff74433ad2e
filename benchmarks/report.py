"""Results, and how they are printed."""

import os
import platform
import statistics
from dataclasses import dataclass, field
from pathlib import Path

import torch


@dataclass
class Figure:
    """Samples of one quantity. A target applies to their median."""

    name: str
    samples: list[float]
    at_least: float | None = None
    at_most: float | None = None

    def __str__(self) -> str:
        median = statistics.median(self.samples)
        spread = target = ""
        if len(self.samples) > 1:
            low, _, high = statistics.quantiles(self.samples, method="inclusive")
            spread = f"({_number(low)} to {_number(high)})"
        if self.at_least is not None:
            target = f"at least {self.at_least}: {'met' if median >= self.at_least else 'MISSED'}"
        if self.at_most is not None:
            target = f"at most {self.at_most}: {'met' if median <= self.at_most else 'MISSED'}"
        return f"  {self.name:<48}{_number(median):>8} {spread:<20}{target}".rstrip()


@dataclass
class Result:
    title: str
    figures: list[Figure] = field(default_factory=list)

    def __str__(self) -> str:
        return "\n".join([self.title, *map(str, self.figures)])


def _number(value: float) -> str:
    return f"{value:,.{0 if value >= 1000 else 1 if value >= 10 else 2}f}"


def describe_machine() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return (
        f"{names[0] if names else platform.machine()}, {len(os.sched_getaffinity(0))} cores, "
        f"load {os.getloadavg()[0]:.2f}; "
        f"Python {platform.python_version()}, torch {torch.__version__}"
    )
