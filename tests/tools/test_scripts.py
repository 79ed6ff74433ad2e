"""The parts of scripts/ that decide things. Nothing here installs anything."""

import os
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest


@pytest.fixture
def shell(run, root, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    start = f"set -euo pipefail; source '{root}/scripts/lib/all.sh'\n"
    return lambda code, **options: run("bash", "-c", start + code, **options)


@pytest.mark.parametrize("script", ["build", "test", "demo", "lint"])
def test_help_and_bad_usage(run, root, script):
    assert run(root / "scripts" / script, "--help").stdout.startswith(f"Usage: scripts/{script}")
    assert "--bogus" in run(root / "scripts" / script, "--bogus", status=2).stderr


@pytest.mark.parametrize(
    ("python", "cause"), [("absent", "no such"), ("/bin/true", "not a Python")]
)
def test_build_refuses_what_is_no_python(run, root, python, cause):
    assert cause in run(root / "scripts/build", "--python", python, status=1).stderr


def test_an_interrupted_set_up_is_done_again_and_a_finished_one_is_kept(shell):
    steps = 'check() { [[ -d $1 ]]; }; create() { mkdir "$1"; %s; }; ensure_cached env check create'
    shell(steps % 'touch "$1/half"; false; touch "$1/whole"', status=1)
    assert os.listdir("pyplex/env") == ["half"]
    assert "made again" in shell(steps % 'touch "$1/whole"').stderr
    assert shell(steps % 'touch "$1/needless"').stderr == ""
    assert os.listdir("pyplex/env") == ["whole"]


def test_without_apt_the_missing_packages_are_listed(shell):
    packages = "bash:bash libc6-dev:stdio.h libnone-dev:none/none.h none:no-such-program"
    error = shell(f"apt_install() {{ false; }}; require_packages {packages}", status=1).stderr
    listed = [line.split()[:2] for line in error.splitlines() if line.startswith(" ")]
    assert listed == [["none/none.h", "(libnone-dev"], ["no-such-program", "(none"]]


@pytest.fixture
def count(run, root):
    def count(output, status, entry_status="run"):
        suite = ElementTree.Element("testsuite")
        entry = ElementTree.SubElement(suite, "testcase", name="entry", status=entry_status)
        ElementTree.SubElement(entry, "system-out").text = output
        ElementTree.ElementTree(suite).write("report.xml")
        script = root / "scripts/lib/count_tests.py"
        return run(sys.executable, script, "report.xml", status=status).stdout

    return count


@pytest.mark.parametrize(("reason", "status"), [("needs a GPU", 0), ("no lld", 1), ("", 1)])
def test_only_a_gpu_excuses_a_skip(count, run, reason, status):
    googletest = (
        "[ RUN      ] A.One\n[       OK ] A.One (0 ms)\n"
        f"[ RUN      ] A.Two\na.cpp:3: Skipped\n{reason}\n[  SKIPPED ] A.Two (0 ms)\n"
        "[  SKIPPED ] 1 test, listed below:\n[  SKIPPED ] A.Two\n"
    )
    assert "GoogleTest cases: 1 passed, 1 skipped" in count(googletest, status)
    assert "ctest entries: 1 skipped" in count(reason, status, entry_status="notrun")

    tests = f"import pytest\ndef test_a(): pass\ndef test_b(): pytest.skip({reason!r})"
    Path("test_sample.py").write_text(tests)
    output = run(sys.executable, "-m", "pytest", "-q", "-rs", "--color=no").stdout
    assert "pytest cases: 1 passed, 1 skipped" in count(output, status)


@pytest.mark.parametrize("output", ["YOU HAVE 2 DISABLED TESTS", "3 passed, 1 skipped in 0.1s"])
def test_a_skip_without_a_reason_fails(count, output):
    assert "not for want of a GPU" in count(output, 1)
