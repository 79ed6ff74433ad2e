"""The ways in which ending_host ends, and what it must print. tests/aarch64 runs them too."""

from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Ending:
    how: str
    variables: dict[str, str] = field(default_factory=dict)
    # How many interpreters finalise, which flushes their output. None where that is a race.
    finalised: int | None = 2

    def __str__(self) -> str:
        suffix = "-torch" if "TORCH" in self.variables else ""
        return f"{self.how}-{self.variables.get('OWNER', 'main')}{suffix}"

    def command(self, build: Path) -> list[str | Path]:
        folder = build / "tests/robustness"
        return [folder / "ending_host", self.how, folder / "libending_plugin.so"]

    def check(self, status: int, output: str) -> None:
        lines = sorted(output.splitlines())
        if self.how == "autograd":
            assert (status, lines) == (0, ["[1.0, 1.0]"])
            return
        assert status == 7, output
        if self.how == "plugin":
            assert lines[0].startswith("cannot start interpreters inside dlopen"), output
            assert lines[1:] == ["exit handler"]
        elif self.finalised is None:
            assert set(lines) <= {"buffered", "exit handler"}
        else:
            assert lines == ["buffered"] * self.finalised + ["exit handler"] * self.finalised


STATIC = {"OWNER": "global"}
AUTOGRAD = [Ending("autograd", STATIC), Ending("autograd")]
ENDINGS = [
    Ending("return"),
    Ending("return", STATIC),
    Ending("return", {"OWNER": "function"}),
    Ending("exit", finalised=0),
    Ending("exit", STATIC),
    Ending("exit", {"TORCH": "1"}, finalised=0),
    Ending("exit", STATIC | {"TORCH": "1"}),
    Ending("exit-on-a-thread", STATIC),
    Ending("exit-in-a-child", STATIC),
    Ending("exit-in-a-host-function", STATIC, finalised=1),
    Ending("exit-in-a-library", finalised=0),
    Ending("exit-in-a-library", STATIC | {"IMPATIENT": "1"}, finalised=None),
    Ending("plugin"),
    AUTOGRAD[0],
]
