"""Runs a build's tests on any machine, as ctest would on its one emulator."""

import json
import re
from pathlib import Path

from machines import BUILD, EMULATOR, Command, Machine, output_of


def ctest_entries(label: str, build: Path) -> list[tuple[Command, str]]:
    """Each test's command, and a pattern that its output must hold."""
    listing = output_of("ctest", "--test-dir", build, "-L", f"^{label}$", "--show-only=json-v1")
    entries = []
    for test in json.loads(listing[listing.index("{") :])["tests"]:
        properties = {item["name"]: item["value"] for item in test["properties"]}
        command = Command(
            [word for word in test["command"] if word != str(EMULATOR)],
            dict(variable.split("=", 1) for variable in properties.get("ENVIRONMENT", [])),
            Path(properties["WORKING_DIRECTORY"]),
        )
        entries.append((command, "|".join(properties.get("PASS_REGULAR_EXPRESSION", []))))
    assert entries, f"no test in {build} has the label {label}"
    return entries


def check_suite(machine: Machine, label: str, build: Path = BUILD) -> None:
    """Every case with this ctest label must pass. A skip is a failure."""
    passed = 0
    commands, patterns = zip(*ctest_entries(label, build), strict=True)
    for outcome, pattern in zip(machine.run_all(commands), patterns, strict=True):
        output = outcome.check()
        assert re.search(pattern, output, re.DOTALL), output
        assert "[  SKIPPED ]" not in output, output
        passed += sum(map(int, re.findall(r"\[  PASSED  \] (\d+) test", output)))
    assert passed > 0
    print(f"{passed} {label} cases on {machine.name}")
