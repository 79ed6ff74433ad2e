"""Runs the guide. Each block of code in a page is one of these:

- A copy of the example file that the line before it links to.
- A `console` block: commands after "$ ", each followed by what it prints, where "..." stands for
  any text. A command may fail only if the page shows pyplex's message.

A page's commands run in one shell, in a folder that stands for the repository's root.
"""

import contextlib
import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ["PYPLEX_TEST_BUILD"])
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "pyplex")
# The programs of the page that runs other projects' clients, which scripts/test --full installs.
PROGRAMS = {"serve-existing-clients": [CACHE / "client-tools/bin", CACHE / "perf-analyzer/bin"]}
# The line before a block, its language and its code.
BLOCK = re.compile(r"^(?:([^\n]*)\n\n)?```(\w+)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
# A command goes on over the indented lines after it.
COMMAND = re.compile(r"^\$ (.*(?:\n {4}.*)*)\n", re.MULTILINE)

each_page = pytest.mark.parametrize(
    "page", sorted((ROOT / "docs/guide").glob("*.md")), ids=lambda page: page.stem
)


def steps_of(text: str) -> list[tuple[str, str]]:
    """Each command, and what the page says that it prints."""
    session = "".join(code for _, language, code in BLOCK.findall(text) if language == "console")
    before, *parts = COMMAND.split(session)
    assert not before
    return list(zip(parts[::2], parts[1::2], strict=True))


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def run_in_one_shell(commands: list[str], folder: Path, programs: list[Path]) -> None:
    """Leaves the files N.out, N.err and N.status in `folder`, for the command at each index N."""
    script = "".join(
        f"{{ {command}\n}} >{index}.out 2>{index}.err; echo $? >{index}.status\n"
        for index, command in enumerate(commands)
    )
    path = os.pathsep.join(
        map(str, [BUILD / "bin", *programs, Path(sys.executable).parent, os.environ["PATH"]])
    )
    variables = {**os.environ, "PATH": path, "no_proxy": "*", "PYTHONDONTWRITEBYTECODE": "1"}
    shell = subprocess.Popen(
        ["bash", "-c", script], cwd=folder, env=variables, start_new_session=True
    )
    try:
        shell.wait(timeout=300)
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)


@each_page
def test_a_page_quotes_its_examples_exactly(page: Path) -> None:
    text = page.read_text()
    blocks = BLOCK.findall(text)
    assert 2 * len(blocks) == text.count("```")
    for line, language, code in blocks:
        if language != "console":
            link = re.search(r"\]\(\.\./\.\./(examples/[^)]+)\):$", line)
            assert link, f"no example is named before this block:\n{code}"
            assert code == (ROOT / link[1]).read_text()


@each_page
def test_the_commands_print_what_the_page_says(page: Path, tmp_path: Path) -> None:
    # The server's usual ports may be taken.
    ports = {usual: str(free_port()) for usual in ("8000", "8001")}
    steps = steps_of(re.sub(r"\b800[01]\b", lambda usual: ports[usual[0]], page.read_text()))
    assert steps
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (tmp_path / "build").symlink_to(BUILD)
    run_in_one_shell([command for command, _ in steps], tmp_path, PROGRAMS.get(page.stem, []))

    for index, (command, expected) in enumerate(steps):
        out, err, status = (
            (tmp_path / f"{index}.{kind}").read_text() for kind in ("out", "err", "status")
        )
        if int(status) != 0:
            assert expected.startswith("pyplex"), f"{command}\n{out}{err}"
            out += err
        pattern = ".*".join(map(re.escape, expected.strip().split("...")))
        assert re.fullmatch(pattern, out.strip(), re.DOTALL), f"{command}\n{out}"
