"""Runs a build's GoogleTest programs on any machine, as ctest would on its one emulator."""

import json
import re
from pathlib import Path

from machines import BUILD, EMULATOR, Command, Machine, output_of


def ctest_commands(label: str, build: Path = BUILD) -> list[Command]:
    listing = output_of("ctest", "--test-dir", build, "-L", f"^{label}$", "--show-only=json-v1")
    commands = []
    for test in json.loads(listing[listing.index("{") :])["tests"]:
        properties = {item["name"]: item["value"] for item in test["properties"]}
        commands.append(
            Command(
                [word for word in test["command"] if word != str(EMULATOR)],
                dict(variable.split("=", 1) for variable in properties.get("ENVIRONMENT", [])),
                Path(properties["WORKING_DIRECTORY"]),
            )
        )
    assert commands, f"no test in {build} has the label {label}"
    return commands


def check_suite(machine: Machine, label: str, build: Path = BUILD) -> None:
    """Every case with this ctest label must pass. A skip is a failure."""
    passed = 0
    for outcome in machine.run_all(ctest_commands(label, build)):
        output = outcome.check()
        assert "[  SKIPPED ]" not in output, output
        passed += sum(map(int, re.findall(r"\[  PASSED  \] (\d+) test", output)))
    assert passed > 0
    print(f"{passed} {label} cases on {machine.name}")
