"""Counts the cases in ctest's JUnit report, and fails on any skip other than for a GPU.

One ctest entry is usually a whole GoogleTest program or pytest run, so the cases are read from
each entry's output. pytest must run with -rs, which prints the reason for each skip.
"""

import re
import sys
from collections import Counter
from collections.abc import Iterator
from xml.etree import ElementTree

GOOGLETEST_CASE = re.compile(
    r"\[ RUN      \] (?P<name>\S+)\n(?P<output>.*?)"
    r"\[ +(?P<result>OK|FAILED|SKIPPED) +\] (?P=name)[ ,]",
    re.DOTALL,
)
GOOGLETEST_DISABLED = re.compile(r"YOU HAVE (\d+) DISABLED TEST")
PYTEST_SUMMARY = re.compile(r"^=* ?((?:\d+ [a-z]+(?:, )?)+) in \d[\d.]*s", re.MULTILINE)
PYTEST_SKIP = re.compile(r"^SKIPPED \[(\d+)\] (\S+): (.*)", re.MULTILINE)
FOR_A_GPU = re.compile(r"\b(GPU|CUDA)\b", re.IGNORECASE)


class Tally:
    def __init__(self) -> None:
        self.counts: dict[str, Counter[str]] = {
            kind: Counter() for kind in ("ctest entries", "GoogleTest cases", "pytest cases")
        }
        self.bad_skips: list[str] = []

    def skip(self, name: str, reason: str) -> None:
        if not FOR_A_GPU.search(reason):
            self.bad_skips.append(f"{name}: {reason.strip() or 'no reason given'}")

    def add_entry(self, entry: ElementTree.Element) -> None:
        name, output = entry.get("name", ""), entry.findtext("system-out") or ""
        result = {"run": "passed", "fail": "failed"}.get(entry.get("status", ""), "skipped")
        self.counts["ctest entries"][result] += 1
        if result == "skipped":
            self.skip(name, output)
        self.add_googletest(name, output)
        self.add_pytest(name, output)

    def add_googletest(self, entry: str, output: str) -> None:
        for case in GOOGLETEST_CASE.finditer(output):
            result = "passed" if case["result"] == "OK" else case["result"].lower()
            self.counts["GoogleTest cases"][result] += 1
            if result == "skipped":
                self.skip(case["name"], case["output"].rpartition("Skipped")[2])
        for count in GOOGLETEST_DISABLED.findall(output):
            self.counts["GoogleTest cases"]["skipped"] += int(count)
            self.skip(entry, f"{count} disabled")

    def add_pytest(self, entry: str, output: str) -> None:
        unexplained = 0
        for summary in PYTEST_SUMMARY.findall(output):
            for count, word in re.findall(r"(\d+) ([a-z]+)", summary):
                if word not in ("warning", "warnings", "deselected"):
                    self.counts["pytest cases"][word] += int(count)
                if word in ("skipped", "xfailed"):
                    unexplained += int(count)
        for count, place, reason in PYTEST_SKIP.findall(output):
            unexplained -= int(count)
            self.skip(place, reason)
        if unexplained > 0:
            self.skip(entry, f"{unexplained} skipped or expected to fail")

    def lines(self) -> Iterator[str]:
        for kind, results in self.counts.items():
            parts = ", ".join(f"{count} {word}" for word, count in sorted(results.items()))
            yield f"{kind}: {parts or 'none'}"
        for skip in self.bad_skips:
            yield f"Skipped, and not for want of a GPU: {skip}"


def main(report: str) -> int:
    tally = Tally()
    for entry in ElementTree.parse(report).iter("testcase"):
        tally.add_entry(entry)
    print(*tally.lines(), sep="\n")
    return 1 if tally.bad_skips else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
